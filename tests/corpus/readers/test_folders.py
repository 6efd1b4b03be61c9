"""Recordings with transcripts in files of their own, `audiofolder`, and workbooks."""

from datetime import date, time, timedelta
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

from asrflow.base.errors import UserError
from asrflow.corpus.records import Broken, Filtered
from tests.support.corpora import merge_in, noise, write_clip, write_corpus, write_lines

SRT = ["1", "00:00:00,500 --> 00:00:01,500", "one", "", "2", "00:00:02,000 --> 00:00:01,000", "two"]


def touch(folder, *names):
    for name in names:
        write_lines(folder / name, [Path(name).stem])


def told(rows):
    return [row.problem[0] if row.problem else (row.text, row.speaker) for row in rows]


def test_clips_beside_their_text_have_splits_and_speakers_from_their_folders(data, root):
    for name in ("train/ann/1.txt", "train/bob/1.LAB", "Validation/cy/1.wav.txt"):
        write_lines(data / name, ["said by", name.split("/")[1]])
        write_clip((data / name).with_name("1.wav"), seed=name)
    touch(data, "README.txt", "train/ann/orphan.txt")
    write_lines(data / "info.json", [{"version": 1}])
    write_clip(data / "train/bob/untold.flac")
    merged = merge_in(root, train=data, dev=data, max_bad_fraction=1)
    rows = [(row.text, row.fields["speaker"]) for row in merged.rows() + merged.rows("dev")]
    assert rows == [("said by ann", "ann"), ("said by bob", "bob"), ("said by cy", "cy")]
    assert [(Path(row["file"]).name, row["reason"]) for row in merged.rejected] == [
        ("orphan.txt", Broken.MISSING),
        ("untold.flac", Broken.NO_TEXT),
    ]
    with pytest.raises(UserError, match="has no test split, only dev, train"):
        merge_in(root, train=data, test=data)
    with pytest.raises(UserError, match="2 of 4 rows"):
        merge_in(root, train=data, dev=data)

    write_lines(data / "train/ann/1.txt", ["corrected"])
    write_lines(data / "train/bob/untold.txt", ["added"])
    texts = merge_in(root, train=data, dev=data, max_bad_fraction=1).texts()
    assert texts == ["corrected", "said by bob", "added"]


def test_parallel_folders_pair_only_within_one_speaker(data, read):
    touch(data, "txt/p1/a.txt", "txt/p2/a.txt", "txt/p3/a.txt", "wav48/p1/a.wav", "wav48/p2/a.wav")
    rows = read(data)
    assert [row.audio for row in rows] == [f"{data}/wav48/p1/a.wav", f"{data}/wav48/p2/a.wav", ""]
    assert told(rows) == [("a", "p1"), ("a", "p2"), Broken.MISSING]


def test_a_listing_wins_over_the_files_beside_the_clips(data, read):
    write_corpus(data / "train.json", 1)
    touch(data, "train0.txt")
    assert told(read(data)) == [("train 0", None)]
    assert told(read({"path": data, "format": "clips"})) == [("train0", None)]
    with pytest.raises(UserError, match="has no test split"):
        read(data, "test")


@pytest.mark.parametrize("content", ["0 46797 she had", "0.5\t1.25\tshe had", "x" * 1_000_001])
def test_a_text_file_that_is_no_plain_transcript_is_rejected(content, data, read):
    touch(data, "a.wav")
    write_lines(data / "a.lab", [content])
    assert told(read(data)) == [Broken.MALFORMED]


def test_subtitles_win_over_plain_text_unless_two_compete(data, read):
    touch(data, "a.mp4", "a.wav", "a.txt", "b.mp3", "c.mp3")
    for name in ("a.srt", "b.en.srt", "b.de.srt"):
        write_lines(data / name, SRT)
    write_lines(data / "c.en.vtt", ["WEBVTT", "", "00:01.000 --> 00:02.000", "<v Ann>three"])
    rows = read(data)
    assert told(rows)[:4] == [("one", None), Broken.BAD_TIME, Broken.MALFORMED, ("three", "Ann")]
    assert [Path(row.file).name for row in rows[4:]] == ["a.mp4", "a.txt"]
    first = rows[0]
    assert (first.audio, first.line, first.offset, first.duration) == (f"{data}/a.wav", 2, 0.5, 1)
    assert read(data / "a.srt") == rows[:2]


def test_stm_gives_each_side_of_a_call_its_channel(data, merge):
    write_clip(data / "train/sph/call.wav", 3, channels=2)
    write_clip(data / "train/sph/talk.wav", 3)
    lines = [
        ";; a comment",
        "call 1 ann 0 1 <o,f0,female> left",
        "call B bob 1 2 right",
        "talk 2 cy 0 1 <o> mono",
        "talk 1 gap 1 2 <o> ignore_time_segment_in_scoring",
        "gone 1 cy 0 1 lost",
        "talk 1 cy",
    ]
    path = write_lines(data / "train/stm/all.stm", lines)
    write_lines(data / "test/stm/other.stm", ["talk 1 cy 2 3 held"])
    for source in (data, path.parent, path):
        merged = merge(source)
        assert merged.texts() == ["left", "right", "mono"]
        assert merged.reasons == [
            *[(1, Filtered.OTHER_SPLIT)] * (source == data),
            (5, Filtered.NOT_SCORED),
            (6, Broken.MISSING),
            (7, Broken.MALFORMED),
        ]
    call = noise("call.wav", 3, channels=2) / 32768
    assert np.array_equal(merged.rows()[0].load_audio(), call[:16_000, 0])
    assert np.array_equal(merged.rows()[1].load_audio(), call[16_000:32_000, 1])
    assert [row.fields["speaker"] for row in merged.rows()] == ["ann", "bob", "cy"]


def write_textgrid(path, tiers, format="long_textgrid"):
    from praatio import textgrid

    grid = textgrid.Textgrid()
    for name, intervals in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, intervals, 0, 9))
    grid.addTier(textgrid.PointTier("clicks", [(1, "click")], 0, 9))
    grid.save(str(path), format, includeBlankSpaces=True)
    touch(path.parent, f"{path.stem}.wav")
    return path


@pytest.mark.parametrize("format", ["long_textgrid", "short_textgrid"])
def test_a_textgrid_has_a_tier_for_each_speaker(format, data, read):
    tiers = {"Ann": [(1, 2, 'say "é"')], "Bob": [(1.5, 3, "no")], "Ann - words": [(1, 1.5, "say")]}
    path = write_textgrid(data / "a.TextGrid", tiers, format)
    text = path.read_text()
    path.write_text(text.rstrip(), "utf-16")
    rows = read(data)
    assert told(rows) == [('say "é"', "Ann"), ("no", "Bob"), Filtered.OTHER_TIER]
    assert (rows[1].audio, rows[1].offset, rows[1].duration) == (f"{data}/a.wav", 1.5, 1.5)
    path.write_text(text[: text.index('"no"') + 5])
    assert told(read(data)) == [Broken.MALFORMED]


def test_a_translation_is_not_taken_for_a_second_speaker(data, read):
    write_textgrid(data / "a.TextGrid", {"text": [(1, 2, "ja")], "English": [(1, 2, "yes")]})
    with pytest.raises(UserError, match=r"'text' and 'English' mark the same .*tiers:"):
        read(data)
    assert told(read({"path": data, "tiers": "text"})) == [("ja", None), Filtered.OTHER_TIER]


def test_elan_gives_the_transcript_under_a_tier_of_references(data, read):
    from pympi.Elan import Eaf

    eaf = Eaf()
    eaf.add_linked_file("file:///C:/field/day%201.wav", time_origin=250)
    eaf.add_tier("ref@A")
    eaf.add_annotation("ref@A", 1000, 2000, "day1.001")
    for name, parent, text in (("tx@A", "ref@A", "ja"), ("English", "tx@A", "yes")):
        eaf.add_tier(name, parent=parent, part="Ann")
        eaf.add_ref_annotation(name, parent, 1500, text)
    eaf.add_tier("Bob")
    eaf.add_annotation("Bob", 3000, 4000, "nein")
    eaf.to_file(str(data / "notes.eaf"))
    touch(data, "media/day 1.wav", "z.eaf")
    rows = read(data)
    other = Filtered.OTHER_TIER
    assert told(rows) == [other, ("ja", "Ann"), other, ("nein", "Bob"), Broken.MALFORMED]
    assert (rows[1].audio, rows[1].offset, rows[1].duration) == (f"{data}/media/day 1.wav", 1.25, 1)
    assert ("yes", "Ann") in told(read({"path": data, "tiers": ["Eng*"]}))


def test_an_audiofolder_has_its_splits_in_folders(data, read):
    for split in ("train", "test"):
        write_lines(
            data / "each" / split / "metadata.jsonl", [{"file_name": "a.wav", "text": split}]
        )
        touch(data / "one" / "data" / split, "a.wav")
    lines = ["file_name,transcription", "data/train/a.wav,train", "data/test/a.wav,test"]
    write_lines(data / "one" / "metadata.csv", lines)
    for split in ("train", "test"):
        for folder in ("each", "one"):
            (row,) = (row for row in read(data / folder, split) if not row.problem)
            assert (row.text, Path(row.audio).parent.name) == (split, split)
    assert told(read(data / "one" / "metadata.csv")) == [("train", None), ("test", None)]


def test_a_workbook_is_read_sheet_by_sheet(data, read):
    from openpyxl import Workbook

    book, header = Workbook(), ["File", "Text", "Speaker", "Start", "End", "Channel"]
    book.active.append(["Recorded in May"])
    sheets = {
        "Train": [
            ["Calls"],
            [],
            [None, *header],
            [None, "a.wav", 'one, "two"\nthree', 7, 1.125, time(0, 0, 2, 500_000), "B"],
            [None, "b.wav", 42, 8, timedelta(seconds=61), 62],
            [None, "c.wav", "late", 8, "soon", 3],
        ],
        "Test": [header, ["d.wav", "held", 9, 0, 1]],
    }
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.create_sheet("Empty")
    book.save(path := data / "calls.xlsx")
    touch(data, "~$calls.xlsx")
    rows = read(data)
    assert told(rows) == [
        *[('one, "two" three', "7"), ("42", "8")],
        *[Broken.BAD_TIME, Filtered.OTHER_SPLIT],
    ]
    assert [(row.line, row.offset, row.duration, row.channel) for row in rows[:2]] == [
        (4, 1.125, 1.375, 1),
        (5, 61, 1, None),
    ]
    assert (rows[0].file, rows[0].audio) == (f"{path} [Train]", f"{data}/a.wav")
    assert told(read(path, "test"))[-1] == ("held", "9")
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UserError, match="cannot be read as a workbook"):
        read(path)


def write_workbook(path, texts):
    from openpyxl import Workbook

    book = Workbook()
    book.active.append(["path", "text", "start", "end"])
    for line, (value, number_format) in enumerate(texts, 2):
        book.active.append([line, value, 0.25, 1])
        for cell, shown in zip(book.active[line], ("000", number_format, "0", "0"), strict=True):
            cell.number_format = shown
    book.active["XFD1048576"] = " "  # Read as a whole, this sheet would fit in no memory.
    book.save(path)
    return path


def test_a_workbooks_names_and_texts_are_what_it_shows(data, read):
    texts = [(0.125, "0.0%"), (42, "00000"), (3, "0.00"), (0.5, "# ?/?"), (date(2020, 1, 2), "d/m")]
    rows = read(write_workbook(data / "a.xlsx", texts))
    assert told(rows) == [("12.5%", None), ("00042", None), ("3.00", None), *[Broken.MALFORMED] * 2]
    assert (Path(rows[0].audio).stem, rows[0].offset) == ("002", 0.25)


def test_a_number_whose_format_is_unknown_is_no_transcript(data, read):
    def row(*cells):
        return f"<table:table-row>{''.join(cells)}</table:table-row>"

    def text(value):
        return f'<table:table-cell office:value-type="string" office:string-value="{value}"/>'

    half = '<table:table-cell office:value-type="percentage" office:value="0.5"/>'
    rows = row(text("path"), text("text")) + row(text("a"), text("so")) + row(text("b"), half)
    with ZipFile(data / "a.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", f'<table:table table:name="A">{rows}</table:table>')
    assert told(read(data / "a.ods")) == [("so", None), Broken.MALFORMED]


def test_no_folder_vanishes_for_its_name(data, read):
    names = ["Dev", "Ida", "Val", "artifacts", "cache", "runs"]
    touch(data, *(f"{name}/a.{kind}" for name in names for kind in ("wav", "txt")))
    touch(data, "work/artifacts/merge/1/artifact.json", "work/cache/made_audio/a.wav")
    assert told(read(data)) == [("a", name) for name in names]
    touch(data, "Test/a.wav", "Test/a.txt")
    left_out = [Path(row.audio).parent.name for row in read(data) if row.problem]
    assert left_out == ["Dev", "Test", "Val"]


def test_every_file_is_a_row_or_is_listed(data, read):
    touch(data, "a.wav", "a.mp3", "a.lab", "a.txt", "b.wav", "test/c.wav", "README.txt")
    assert {Path(row.file).name: row.problem and row.problem[0] for row in read(data)} == {
        "a.lab": None,
        "a.mp3": Filtered.UNUSED,
        "a.txt": Filtered.UNUSED,
        "b.wav": Broken.NO_TEXT,
        "c.wav": Filtered.OTHER_SPLIT,
    }


def test_clips_in_a_folder_beside_a_listing_are_listed_too(data, root):
    for folder, stem in (("takes", "a"), ("takes", "b"), ("later", "c"), ("dev", "d")):
        write_clip(data / folder / f"{stem}.wav", seed=stem)
        touch(data, f"{folder}/{stem}.txt")
    rows = [{"audio_filepath": f"../takes/{stem}.wav", "text": stem * 5} for stem in "ab"]
    write_lines(data / "lists" / "rows.json", rows)
    merged = merge_in(root, train=data, dev=data / "dev", min_chars_per_second=None)
    assert len(merged.rows()) == 2
    assert [(Path(row["file"]).name, row["reason"]) for row in merged.rejected] == [
        ("c.wav", Filtered.UNUSED)
    ]
