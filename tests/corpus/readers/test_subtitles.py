"""Subtitles and their recordings, as `merge` takes them."""

from asrflow.corpus.records import Broken, Filtered
from tests.support.corpora import write_clip, write_lines


def test_every_cue_that_gives_no_row_is_listed_with_its_reason(data, merge):
    write_clip(data / "a.wav", 9)
    cues = ["00:00.000 --> 00:01.000\nIDA: yes", "00:01.000 --> 00:02.000\n[thunder]", "lost"]
    cues += ["00:03.000 --> 00:08.000\nall along", "00:04.000 --> 00:05.000\nbriefly"]
    merged = merge(write_lines(data / "a.vtt", ["\n\n".join(["WEBVTT", *cues])]))
    rows = [(row.text, row.offset, row.fields.get("speaker")) for row in merged.rows()]
    assert rows == [("yes", 0, "IDA"), ("briefly", 4, None)]
    assert merged.reasons == [
        (6, Filtered.NO_SPEECH),
        (9, Broken.MALFORMED),
        (11, Filtered.TALKED_OVER),
    ]
