"""A corpus's own splits, and sources that hold nothing."""

import pytest

from asrflow.base.errors import UserError
from asrflow.io.rows import SPLITS, merged_manifest
from tests.support.corpora import clip_row, merge_in, write_clip, write_corpus, write_lines


def taken(rows):
    return [row.text for row in rows if not row.problem]


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("split", ["train", "dev", "test"]),
        ("Set", ["TRAINING", "Validation", "Testing"]),
        ("subset", ["train-clean-100", "valid", "eval"]),
        ("partition", ["train", "eval", "test_other"]),
        ("split", ["", "val", "test"]),
    ],
)
@pytest.mark.parametrize("as_table", [True, False])
def test_each_split_takes_its_own_rows(column, values, as_table, read):
    rows = [{"path": f"{s}.wav", "text": s, column: v} for s, v in zip(SPLITS, values, strict=True)]
    lines = [",".join(rows[0]), *(",".join(row.values()) for row in rows)] if as_table else rows
    for split in SPLITS:
        found = read(lines, split)
        assert taken(found) == [split]
        assert [row.problem[0] for row in found if row.problem] == ["belongs to another split"] * 2


def test_rows_with_no_label_are_for_training(read):
    rows = [{"path": "a.wav", "text": "a"}, {"path": "b.wav", "text": "b", "split": "test"}]
    assert (taken(read(rows)), taken(read(rows, "test"))) == (["a"], ["b"])
    with pytest.raises(UserError, match="has no dev rows; its splits are test"):
        read(rows, "dev")


def test_a_file_of_one_split_serves_any_but_test_rows_never_train(read):
    dev, test = ([{"path": "a.wav", "text": "a", "split": split}] for split in ("dev", "test"))
    assert taken(read(dev, "test")) == taken(read(dev)) == taken(read(test, "dev")) == ["a"]
    assert taken(read(test)) == []


def test_a_column_that_names_no_split_is_left_alone(read):
    assert taken(read(["path,text,subset", "a.wav,a,clean", "b.wav,b,noisy"], "test")) == ["a", "b"]


def test_spontaneous_common_voice_is_read_as_downloaded(data, root):
    folder = data / "sps-corpus-3.0-2026-03-09-en"
    lines = ["client_id\taudio_id\taudio_file\tduration_ms\tprompt\ttranscription\tsplit"]
    for n, split in enumerate([*SPLITS, "unassigned"]):
        write_clip(folder / "audios" / f"s-{n}.wav")
        lines.append(f"c{n}\t{n}\ts-{n}.wav\t1000\tWhy?\t{split * (n < 3)}\t{split}")
    write_lines(folder / "ss-corpus-en.tsv", lines)
    write_lines(folder / "ss-corpus-en.qa-summary.json", [{"rows_affected": 3}])
    write_lines(folder / "ss-reported-audios-en.tsv", ["client_id\taudio_file\treason"])
    write_lines(data / "sps-corpus-3.0-2026-03-09-fr/ss-corpus-fr.tsv", lines)
    merged = merge_in(root, train=data, dev=data, test=data, text={"language": "en"})
    assert [merged.texts(split) for split in SPLITS] == [["train"], ["dev"], ["test"]]
    assert [row["reason"] for row in merged.rejected] == ["belongs to another split"] * 9
    assert {source["format"] for source in merged.metrics["sources"]} == {"commonvoice"}


def test_a_merged_manifest_keeps_the_rows_that_it_was_given(data, merge):
    labelled = write_lines(data / "a.json", [clip_row(data, "a.wav", "a", split="dev")])
    first = merge([labelled, write_corpus(data / "b.json", rows=1)])
    assert merge(merged_manifest(first.artifact.path, "train")).texts() == ["a", "b 0"]


@pytest.mark.parametrize("content", ["", "\n// note\n", "[]", "path,text\n,\n"])
def test_a_test_set_with_no_rows_is_refused(content, data, read):
    (data / "test.json").write_text(content)
    with pytest.raises(UserError, match=r"corpus\.test has no rows: .*test\.json is empty"):
        read(data / "test.json", "test")


def test_an_empty_value_is_never_the_demo_or_no_test_set(cli, data, root):
    train, empty = write_corpus(data / "m.json"), write_lines(data / "empty.json", [])
    for overrides, message in [
        (["corpus.train="], "is empty"),
        (["corpus.train=''"], "is empty"),
        ([f"corpus.train={train}", f"corpus.test={empty}"], "empty.json is empty"),
    ]:
        result = cli("merge", f"root={root}", *overrides)
        assert (result.status, message in result.err) == (2, True)


def test_null_lifts_the_least_duration(data, merge):
    manifest = write_lines(data / "m.json", [clip_row(data, "a.wav", "a", seconds=0.05)])
    assert merge(manifest, min_duration=None).texts() == ["a"]
