"""Subtitles and their recordings, as `merge` and `align` take them."""

from asrflow.corpus.audio.stream import Recording
from asrflow.corpus.readers.listing import ListedRecording
from asrflow.corpus.records import Broken, Filtered
from asrflow.data_engine.align.texts import Texts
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


def test_align_finds_the_text_that_merge_would(data):
    for name in ("a.wav", "b.wav", "c.wav", "d.wav", "wav/ann/e.wav"):
        write_lines(data / name, [])
    for name in ("a.de.srt", "b.srt", "c.de.srt", "c.en.srt", "txt/ann/e.txt"):
        write_lines(data / name, ["1", "00:00:01,000 --> 00:00:02,000", f"[bang] of {name}"])
    write_lines(data / "b.TXT", ["the script"])

    def text(name, *paths):
        return Texts(paths).find(ListedRecording(Recording(str(data / name))))

    for paths in ([], [str(data)]):
        assert text("a.wav", *paths) == "of a.de.srt"
        assert text("b.wav", *paths) == "the script\n"
        assert "c.en.srt are both its text" in text("c.wav", *paths)[1]
        assert text("d.wav", *paths)[0] == Broken.NO_TEXT
    assert text("wav/ann/e.wav", str(data)) == "of txt/ann/e.txt"
