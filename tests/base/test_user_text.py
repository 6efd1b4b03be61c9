"""Everything that reads users' text reads the same files alike, and within the same limits."""

import gzip
import json
import os
import tracemalloc
from functools import cache
from pathlib import Path

import pytest

from asrflow.base.errors import UserError
from asrflow.corpus.readers.listing import listed_rows
from asrflow.io import textfile
from asrflow.lm.building import read_sentences
from asrflow.lm.own_arpa import copy_arpa
from asrflow.tokenizer.counting import TextInput, count_text

TEXTS = ["größe zählt", 'ja, "so" ist es', "# 1 im land"]
ROWS = [{"audio_filepath": f"{n}.wav", "sentence": text} for n, text in enumerate(TEXTS)]
LINES = "".join(f"{{ {json.dumps(row, ensure_ascii=False)[1:]}\n" for row in ROWS)
TABLE = 'path,text\n0.wav,größe zählt\n1.wav,"ja, ""so"" ist es"\n2.wav,# 1 im land\n'
LISTINGS = {
    "lines.json": LINES,
    "fenced.json": f"```json\n{LINES}```\n",
    "array.json": json.dumps(ROWS),
    "indented.json": "// made by hand\n" + json.dumps(ROWS, indent=2),
    "table.CSV": TABLE,
    "titled.csv": "My corpus;\n;\n" + TABLE.replace("v,", "v;").replace("h,", "h;") + ";\n",
    "unicode text.txt": TABLE.replace("v,", "v\t").replace("path,text", "Path\tText"),
}
SAVED = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-32": lambda text: text.encode("utf-32"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
}


def by_lm(path):
    return list(read_sentences(path, str.strip))


def by_tokenizer(path, is_manifest=False):
    count_text([TextInput(path, is_manifest)], 1, document := path.with_name("document"))
    return document.read_text(encoding="utf-8").splitlines()


READERS = {
    "merge": lambda path: [
        row.fields.get("text") or row.fields["sentence"] for row in by_merge(path)
    ],
    "lm.text": by_lm,
    "data_file": by_tokenizer,
    "--manifest": lambda path: by_tokenizer(path, is_manifest=True),
}


def by_merge(path):
    return listed_rows(path, path.parent)


@pytest.mark.parametrize("name", LISTINGS)
def test_a_listing_gives_its_transcripts_however_it_is_saved(name, tmp_path):
    for way, save in SAVED.items():
        (tmp_path / name).write_bytes(save(LISTINGS[name]))
        found = {reader: read(tmp_path / name) for reader, read in READERS.items()}
        assert found == dict.fromkeys(READERS, TEXTS), way


@pytest.mark.parametrize("read", [by_lm, by_tokenizer])
def test_plain_text_is_never_taken_for_a_listing(read, tmp_path):
    lines = ["[noise] größe", "audio, words, pictures", "# 1 im land", "{lacht} ja", "[[x]]"]
    for save in SAVED.values():
        (tmp_path / "a.txt").write_bytes(save("\n".join(lines)))
        assert read(tmp_path / "a.txt") == lines
    (tmp_path / "a.json").write_text(json.dumps(TEXTS))
    assert read(tmp_path / "a.json") == TEXTS


@pytest.mark.parametrize(
    "content", ['{"audio": "a.wav", "text": NaN}', '[{"text": null}]', "path,start\na.wav,1"]
)
def test_a_row_with_no_transcript_is_named(content, tmp_path):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(UserError, match=r"line \d: this row has no transcript"):
        by_lm(tmp_path / "a.csv")


def test_a_pipe_is_read():
    source, sink = os.pipe()
    os.write(sink, json.dumps(ROWS).encode())
    os.close(sink)
    assert by_lm(Path(f"/dev/fd/{source}")) == TEXTS
    os.close(source)


def test_lines_keep_their_numbers_across_chunks(tmp_path, monkeypatch):
    lines = ["x" * (n % 23) for n in range(200)]
    (tmp_path / "a.txt").write_bytes("\r\n".join(lines).encode())
    monkeypatch.setattr(textfile, "CHUNK_CHARACTERS", 7)
    with textfile.open_text(tmp_path / "a.txt") as file:
        assert list(file.lines()) == list(enumerate(lines, 1))


def test_the_limit_on_a_line_is_in_bytes(tmp_path):
    (tmp_path / "a.txt").write_text("a\n" + "ü" * 500_000 + "\nb", encoding="utf-8")
    assert len(by_lm(tmp_path / "a.txt")) == 3
    (tmp_path / "a.txt").write_text("a\n" + "ü" * 500_001 + "\nb", encoding="utf-8")
    with pytest.raises(UserError, match="line 2 is longer than 1 MB"):
        by_lm(tmp_path / "a.txt")


@cache
def packed_megabyte(filling):
    return gzip.compress(filling * (1_000_000 // len(filling)))


@pytest.mark.parametrize("reader", [*READERS, "word_arpa"])
@pytest.mark.parametrize(
    ("start", "filling"),
    [(b"", b"a "), (b'{"text": "', b"a"), (b'[{"text": "', b"a"), (b"[", b"1,"), (b"", b"[")],
)
def test_a_line_of_200_mb_is_refused_without_being_read(reader, start, filling, tmp_path):
    path = tmp_path / "bomb.json.gz"
    path.write_bytes(gzip.compress(start) + packed_megabyte(filling) * 200)
    read = READERS.get(reader, lambda path: copy_arpa(path, tmp_path / "copy"))
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=r"line 1\b"):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "content", ["[" * 10_000 + "]" * 10_000, "[" + '{"a":' * 10_000 + "1" + "}" * 10_000 + "]"]
)
def test_deep_json_is_refused(reader, content, tmp_path):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(UserError, match="too deep"):
        READERS[reader](tmp_path / "a.json")


def test_a_deep_row_is_named(tmp_path):
    deep = '{"text": "x", "a":' + "[" * 10_000 + "]" * 10_000 + "}"
    (tmp_path / "a.json").write_text(LINES + deep)
    assert "too deep" in list(by_merge(tmp_path / "a.json"))[3].why_not
    with pytest.raises(UserError, match=r"line 4: not valid JSON \(too deep"):
        by_tokenizer(tmp_path / "a.json")


def test_a_table_has_a_limit_on_its_columns(tmp_path):
    (tmp_path / "a.csv").write_text("path,text" + "," * 5000 + "x\na.wav,x")
    with pytest.raises(UserError, match="over 4,096 columns"):
        by_lm(tmp_path / "a.csv")


@pytest.mark.parametrize("read", [by_lm, by_tokenizer])
def test_no_time_name_or_other_column_becomes_a_word(read, tmp_path):
    cues = "WEBVTT\n\nc1\n00:01.000 --> 00:02.000\n<v Ida>dig here\n\n00:02.000 --> 00:03.000\nno\n"
    (tmp_path / "a.vtt").write_text(cues)
    assert read(tmp_path / "a.vtt") == ["dig here", "no"]
    (tmp_path / "a.csv").write_text("nr,phrase,origine\n1,il pleut,web\n2,il neige,web\n")
    with pytest.raises(UserError, match="no column is named as its text"):
        read(tmp_path / "a.csv")
