"""The kinds of model that the commands can start from."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asrflow.acoustic import families
from asrflow.base.files import read_json_lines


@pytest.fixture
def new_model(monkeypatch, tmp_path):
    """As if `new_family/levels.py` had been put into `acoustic/families/`."""
    folder = str(Path(__file__).with_name("new_family"))
    monkeypatch.setattr(families, "__path__", [*families.__path__, folder])
    (path := tmp_path / "model.words").write_text("nothing whisper murmur speech shout")
    yield path
    del sys.modules[f"{families.__name__}.levels"]


def tones(path, *levels):
    """Two seconds for each level, and a pause as long."""
    tone = np.pad(np.sin(np.arange(32_000)), (0, 32_000))
    soundfile.write(path, np.concatenate([level * tone for level in levels])[:-32_000], 16_000)
    return str(path)


def test_a_new_recogniser_is_one_file(new_model, cli, tmp_path):
    short, long = tones(tmp_path / "short.wav", 0.2), tones(tmp_path / "long.wav", 0.4, 0.1, 0.3)
    said = {short: "murmur", long: "shout murmur speech"}
    rows = (json.dumps({"audio_filepath": path, "text": text}) for path, text in said.items())
    (tmp_path / "dev.json").write_text("\n".join(rows))
    words = ("--from", new_model, f"root={tmp_path}", "--json")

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
    assert "is decoded greedily" in cli("transcribe", long, *words, "decoding.streaming=true").err
