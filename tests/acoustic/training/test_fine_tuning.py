from types import SimpleNamespace

import pytest

from tests.support.training import train_stage

BARELY = ("trainer.max_steps=1", "model.optim.lr=1e-9", "trainer.freeze_encoder_steps=1")


def test_output_rows_are_kept_or_spelled():
    import torch

    from asrflow.acoustic.model.transfer import PieceRows

    parent = SimpleNamespace(pieces=["▁", "a", "b", "▁a"], tokenizer_type="bpe")
    rows = PieceRows(parent, SimpleNamespace(pieces=["b", "▁ab", "x", "Ä"], is_wordpiece=False))
    old = torch.tensor([1.0, 2, 3, 6, 9])
    assert rows.of(old[:, None]).flatten().tolist() == [3, 4.5, 3, 2, 9]
    assert rows.of(old).tolist() == [3, 2.5, 1, 0, 9]
    assert "1 of 4 pieces keep" in rows.describe()


def test_wer_survives_a_changed_vocabulary(capfd, trained, trained_copy):
    size = trained.tokenizer.metrics["vocab_size"] + 6
    overrides = [f"root={trained_copy}", "init_from=shared", f"tokenizer.vocab_size={size}"]
    tuned = train_stage(*overrides, *BARELY)
    assert f"{size - 6} of {size} pieces keep their weights" in capfd.readouterr().err
    assert tuned.metrics["val_wer"] == pytest.approx(trained.train.metrics["val_wer"], abs=0.02)


@pytest.mark.slow
def test_a_nemo_file_with_its_own_tokenizer_and_a_frozen_encoder(trained, trained_copy):
    from asrflow.acoustic.model.weights import weights_in

    parent = trained.train.path / "model.nemo"
    overrides = [f"root={trained_copy}", f"init_from={parent}", f"tokenizer.dir={parent}"]
    job = [*overrides, "trainer.max_steps=2", "trainer.compare_with_start=false"]

    def changed_parts(frozen_steps):
        tuned = train_stage(*job, f"trainer.freeze_encoder_steps={frozen_steps}")
        before, after = weights_in(parent), weights_in(tuned.path / "model.nemo")
        return {name.split(".")[0] for name in before if not before[name].equal(after[name])}

    assert changed_parts(2) == {"decoder"}
    assert changed_parts(1) == {"decoder", "encoder"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["init_from=shared", "model=conformer_ctc_small"], "architecture comes from that model"),
        (["init_from=missing.nemo"], "missing.nemo does not exist"),
        (["init_from=shard"], "Did you mean shared?"),
    ],
)
def test_a_wrong_parent_is_refused(cli, trained_copy, overrides, message):
    result = cli("train", f"root={trained_copy}", *overrides)
    assert result.status == 2
    assert message in result.err
