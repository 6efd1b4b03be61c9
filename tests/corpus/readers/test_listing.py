"""Rows for work that needs no transcripts."""

from pathlib import Path

from asrflow.corpus.readers.listing import is_listing, listed_rows
from tests.support.corpora import write_clip, write_lines


def places(rows):
    found = (row.recording for row in rows)
    return [(Path(each.path).name, each.offset, each.duration, each.channel) for each in found]


def test_a_manifests_rows_keep_their_own_fields(data):
    write_clip(data / "mono.wav", 2)
    records = [
        {"audio_filepath": "a.wav", "offset": 1, "duration": 2, "channel_selector": [1]},
        {"audio_filepath": "b.wav", "duration": 2, "split": "train", "text": None},
        {"audio_filepath": "mono.wav", "start": 50, "end": 52, "channel": "B"},
    ]
    *rows, bad = listed_rows(write_lines(data / "m.json", [*records, "{oops"]), data / "made")
    assert places(rows) == [("a.wav", 1, 2, 1), ("b.wav", *[None] * 3), ("mono.wav", *[None] * 3)]
    assert [(row.fields, row.problem) for row in rows] == [(record, None) for record in records]
    assert (bad.recording.path, bad.problem[0]) == (f"{data}/m.json, line 4", "not valid JSON")


def test_a_table_with_no_text_gives_rows_under_nemos_names(data):
    write_clip(data / "call.wav", channels=2)
    lines = ["My calls", "File;Start (ms);End (ms);Channel;Note", "call.wav;250;750;right;loud"]
    (row,) = listed_rows(write_lines(data / "t.CSV", lines), data / "made")
    assert row.fields == {
        "audio_filepath": str(data / "call.wav"),
        **{"offset": 0.25, "duration": 0.5, "channel_selector": 1},
        **{"Channel": "right", "Note": "loud"},
    }
    assert is_listing(data / "t.CSV")
    assert not is_listing(data / "call.wav")


def test_a_kaldi_folder_needs_no_text(data):
    write_lines(data / "wav.scp", ["r1 a.wav"])
    write_lines(data / "segments", ["u1 r1 1 3"])
    (row,) = listed_rows(data, data / "made")
    assert (places([row]), row.fields["id"], row.problem) == ([("a.wav", 1, 2, None)], "u1", None)
    assert is_listing(data)
