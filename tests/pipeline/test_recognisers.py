"""The kinds of model that the commands can start from."""

import json
from pathlib import Path

import pytest

from asrflow.base.files import read_json_lines
from tests.support.models.levels import installed, tones


@pytest.fixture
def levels_model(tmp_path):
    with installed(tmp_path) as path:
        yield path


def test_a_new_recogniser_is_one_file(levels_model, cli, tmp_path):
    short, long = tones(tmp_path / "short.wav", 0.2), tones(tmp_path / "long.wav", 0.4, 0.1, 0.3)
    said = {short: "murmur", long: "shout murmur speech"}
    rows = (json.dumps({"audio_filepath": path, "text": text}) for path, text in said.items())
    (tmp_path / "dev.json").write_text("\n".join(rows))
    words = ("--from", levels_model, f"root={tmp_path}", "--json")

    scored = cli("evaluate", *words, f"corpus.dev={tmp_path / 'dev.json'}").json["evaluate"]
    found = [row["pred_text"] for row in read_json_lines(Path(scored["path"], "dev.jsonl"))]
    assert found == ["murmur", "shout whisper speech"]
    assert scored["metrics"]["dev"]["wer"] == 0.25

    [file] = cli("transcribe", long, *words).json["files"]
    timed = [(word["word"], word["start"], word["end"]) for word in file["words"]]
    assert timed == [("shout", 0, 2), ("whisper", 4, 6), ("speech", 8, 10)]

    labelled = Path(cli("label", long, *words).json["label"]["path"], "manifest.json")
    assert [row["text"] for row in read_json_lines(labelled)] == ["shout", "whisper", "speech"]

    assert "needs a CTC model" in cli("align", long, *words).err
    assert "is decoded greedily" in cli("transcribe", long, *words, f"decoding.boost={long}").err
