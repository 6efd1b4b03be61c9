"""Running a very small training job in this process, and stepping into it."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest

from asrflow.acoustic.model.weights import weights_in
from asrflow.base.bundle import DEMO_DIR
from asrflow.base.files import read_json_lines

TRAIN_ROWS, DEV_ROWS = 25, 5


def small_job(folder, *more):
    """Overrides for 24 steps of a one-layer model. Odd numbers of rows divide unevenly."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, source, count in (("train", "train_home", TRAIN_ROWS), ("dev", "dev", DEV_ROWS)):
        rows = list(read_json_lines(DEMO_DIR / f"{source}.json"))[:count]
        rows = [row | {"audio_filepath": str(DEMO_DIR / row["audio_filepath"])} for row in rows]
        (folder / f"{name}.json").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return [
        f"root={folder / 'workspace'}",
        f"corpus.train={folder / 'train.json'}",
        f"corpus.dev={folder / 'dev.json'}",
        "model=conformer_ctc_tiny",
        "model.encoder.n_layers=1",
        "model.encoder.d_model=32",
        "model.encoder.subsampling_conv_channels=8",
        "model.optim.sched.warmup_steps=4",
        "trainer.max_steps=24",
        "trainer.val_check_interval=8",
        "trainer.accelerator=cpu",
        "trainer.threads=1",
        "batch.seconds=18",
        *more,
    ]


def weights_of(result):
    """The weights of the model that a `--json` command reports."""
    return weights_in(Path(result["train"]["path"], "model.nemo"))


def are_identical(first, second):
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in first)


@contextmanager
def before_each_step(action):
    """Call `action(module, batch)` before each optimiser step."""
    from asrflow.acoustic.training.step import CtcModule

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            CtcModule,
            "on_train_batch_start",
            lambda module, batch, _: action(module, batch) and None,
        )
        yield
