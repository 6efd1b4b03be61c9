"""Held-out rows whose audio a model was trained on."""

import json
import shutil

import numpy as np
import pytest
import soundfile

from asrflow.api import Workspace
from asrflow.base.files import read_json_lines
from asrflow.corpus.leaks import find_trained_on
from asrflow.io.rows import merged_manifest, read_rows
from tests.support.export import demo_rows
from tests.support.scoring import rows_of, write_manifest
from tests.support.training import train_stage


def merged(folder, name, rows):
    """Rows of (file, offset, duration, channel, text), as a merge of their own writes them."""
    keys = ("audio_filepath", "offset", "duration", "channel_selector", "text")
    records = (
        {key: value for key, value in zip(keys, row, strict=True) if value is not None}
        for row in rows
    )
    (folder / f"{name}.json").write_text("".join(json.dumps(record) + "\n" for record in records))
    sets = (f"corpus.train={folder / 'filler.json'}", f"corpus.test={folder / name}.json")
    merge = Workspace(folder / "workspace").merge(*sets)["merge"]
    found = list(read_rows(merged_manifest(merge.path, "test")))
    assert len(found) == len(rows)
    return found


@pytest.mark.parametrize("rate", [16_000, 8000], ids=["used in place", "converted"])
def test_overlapping_segments_count_under_any_file_name(tmp_path, rate):
    generator = np.random.default_rng(0)
    for name, channels in (("talk", 1), ("other", 1), ("whole", 1), ("call", 2)):
        noise = generator.normal(0, 0.1, (12 * rate, channels))
        soundfile.write(tmp_path / f"{name}.wav", noise, rate)
    for name in ("talk", "whole"):
        shutil.copy(tmp_path / f"{name}.wav", tmp_path / f"{name} copy.wav")
    write_manifest(tmp_path / "filler.json", demo_rows(2))
    training = [
        ("talk.wav", 2, 4, None, "a"),
        ("whole.wav", None, None, None, "b"),
        ("call.wav", 2, 4, 0, "c"),
    ]
    held_out = [
        ("talk.wav", 5, 3, None, "leak at the end"),
        ("talk.wav", None, None, None, "leak in the whole file"),
        ("talk copy.wav", 1, 2, None, "leak in a copy"),
        ("whole copy.wav", 8, 2, None, "leak from a whole file"),
        ("call.wav", 3, 4, 0, "leak on one side"),
        ("talk.wav", 5.9, 3, None, "shared padding"),
        ("talk.wav", 8, 3, None, "later"),
        ("other.wav", 2, 4, None, "a file of the same size"),
        ("call.wav", 2, 4, 1, "the other side"),
    ]
    rows = merged(tmp_path, "held_out", held_out)
    found = find_trained_on(rows, merged(tmp_path, "training", training))
    texts = {row.text for row in rows if row.fields["audio_id"] in found}
    assert texts == {row[-1] for row in held_out if row[-1].startswith("leak")}


@pytest.mark.slow
def test_rows_that_any_ancestor_trained_on_are_counted(cli, trained, trained_copy, tmp_path):
    unseen = rows_of(trained, "test", 6)
    common = (
        f"root={trained_copy}",
        f"corpus.dev={write_manifest(tmp_path / 'dev.json', unseen[5:])}",
    )
    for name, parent, rows in (
        ("child", "shared", unseen[:2]),
        ("grandchild", "child", unseen[2:4]),
    ):
        corpus = f"corpus.train={write_manifest(tmp_path / f'{name}.json', rows)}"
        tokenizer = f"tokenizer.dir={trained.tokenizer.path}"
        train_stage(
            *common, corpus, tokenizer, f"name={name}", f"init_from={parent}", "trainer.max_steps=1"
        )
    rows = [*rows_of(trained, "train", 1), unseen[0], unseen[2], unseen[4]]
    test = f"corpus.test={write_manifest(tmp_path / 'test.json', rows)}"
    result = cli("evaluate", "--from", "grandchild", common[0], test, "--json")
    stage = result.json["evaluate"]
    scores = stage["metrics"]["test"]
    assert (scores["rows"], scores["rows_trained_on"], scores["trained_on"]["rows"]) == (1, 3, 3)
    records = read_json_lines(trained_copy / stage["path"] / "test.jsonl")
    assert [record.get("trained_on") for record in records] == [True, True, True, None]
    assert "3 of the 4 test rows" in result.err
