"""The defaults converge, and fine-tuning helps."""

import json

import pytest

from asrflow.base.files import read_json_lines

pytestmark = pytest.mark.acceptance


def test_an4_converges(cli, an4_trained):
    result = cli("train", "--json", f"root={an4_trained.root}", *an4_trained.overrides).json
    assert result["evaluate"]["metrics"]["test"]["wer"] <= 0.08


def test_tuning_on_a_few_speakers_beats_training_on_them_alone(
    cli, an4_trained, real_data, tmp_path
):
    """The parent never heard AN4's test speakers: six are trained on here, and four scored."""
    an4 = real_data / "an4"
    rows = list(read_json_lines(an4 / "test.json"))
    speakers = sorted({row["audio_filepath"].split("/")[-2] for row in rows})
    for name, members in (("few", speakers[2:-2]), ("scored", speakers[:2] + speakers[-2:])):
        chosen = [row for row in rows if row["audio_filepath"].split("/")[-2] in members]
        lines = [json.dumps(r | {"audio_filepath": str(an4 / r["audio_filepath"])}) for r in chosen]
        (tmp_path / f"{name}.json").write_text("\n".join(lines))
    job = [
        "train", "--json", f"root={tmp_path}", f"corpus.train={tmp_path / 'few.json'}",
        f"corpus.dev={an4 / 'dev.json'}", f"corpus.test={tmp_path / 'scored.json'}",
    ]  # fmt: skip
    tuned, alone = (
        cli(*job, *more).json["evaluate"]["metrics"]["test"]
        for more in ([f"init_from={an4_trained.train.path / 'model.nemo'}"], [])
    )
    print(f"tuned: {tuned['wer']:.4f}, alone: {alone['wer']:.4f}, words: {alone['words']}")
    assert tuned["wer_interval"][1] < alone["wer_interval"][0]
