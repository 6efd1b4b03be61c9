"""Which stretch of a recording, and which channel, a row means."""

import numpy as np
import pytest

from asrflow.base.errors import UserError
from tests.support.corpora import noise, write_clip, write_lines

BAD_TIME = "offset or duration is not valid"


def segments(rows):
    return [row.problem[0] if row.problem else (row.offset, row.duration) for row in rows]


@pytest.mark.parametrize(
    ("columns", "times"),
    [
        ("start,end", "61,63.5"),
        ("start_sec,end_sec", "61,63.5"),
        ("Start Time (s),End Time (s)", "61,63.5"),
        ("startTime,endTime", "61 s,63.5s"),
        ("begin,stop", "1:01,01:03.5"),
        ("segment_start,segment_end", "00:01:01.000,00:01:03.500"),
        ("Begin Time - hh:mm:ss.ms,End Time - hh:mm:ss.ms", '"0:01:01,000","0:01:03,500"'),
        ("Begin Time - msec,End Time - msec", "61000,63500"),
        ("start_ms,duration_ms", '"61,000","2,500"'),
        ("Start (ms),End (ms)", "61.000,63.500"),
        ("start_ms,end_ms", "61 000,63'500"),
        ("start,end_ms", "61,63500"),
        ("start,end", "61000 ms,63500ms"),
        ("offset_seconds,length", "61,2.5"),
        ("Offset,Duration", "1:01,0:02.5"),
        ("onset,offset", "61,63.5"),
        ("tmin,tmax", '"61,0","63,5"'),
        ("time_from,time_to", "61,63.5"),
        ("start_us,end_us", "61000000,63500000"),
    ],
)
def test_times_go_by_many_names_and_units(columns, times, read):
    assert segments(read([f"path,{columns},text", f"a.wav,{times},x"])) == [(61, 2.5)]


@pytest.mark.parametrize(
    ("separator", "starts", "seconds"),
    [
        ("\t", ["1,500", "2,25"], [1.5, 2.25]),
        ("\t", ["1,500", "2.25"], [1500, 2.25]),
        ("\t", ["1.500", "2,25"], [1500, 2.25]),
        ("\t", ["1.500", "2"], [1.5, 2]),
        ("\t", ["1,500", "0,250"], [1.5, 0.25]),
        ("\t", ["1.200,5", "1 200,5", "1\u202f200"], [1200.5, 1200.5, 1200]),
        ("\t", ["1,200.5", "1,200"], [1200.5, 1200]),
        (";", ["1,500", "2"], [1.5, 2]),
        (";", ["1.500", "2"], [1.5, 2]),
    ],
)
def test_the_other_numbers_of_a_table_tell_its_decimal_mark(separator, starts, seconds, read):
    lines = [["path", "start", "duration", "text"], *(["a.wav", s, "1", "x"] for s in starts)]
    assert [row.offset for row in read(list(map(separator.join, lines)))] == seconds


def test_milliseconds_have_fractions_where_the_table_shows_so(read):
    rows = read(["path,start_ms,end_ms,text", "a.wav,125.500,1125.500,x"])
    assert segments(rows) == [pytest.approx((0.1255, 1))]


@pytest.mark.parametrize(
    "lines",
    [
        ["path,start,duration,text", 'a.wav,"1,500",2,x'],
        [{"audio_filepath": "a.wav", "offset": "1,500", "duration": 2, "text": "x"}],
    ],
)
def test_a_number_that_reads_both_ways_is_rejected(lines, read):
    (row,) = read(lines)
    assert row.problem[0] == BAD_TIME
    assert "may mean 1.500 or 1500" in row.problem[1]


@pytest.mark.parametrize(
    ("columns", "times"),
    [
        ("end", "3"),
        ("end_ms", "3000"),
        ("start,end", ",3"),
        ("start,end", "3,1"),
        ("start,end", "one,3"),
        ("start,end", "00:00:01:12,00:00:03:00"),
        ("start,duration", "1,0"),
        ("start_sample,end_sample", "16000,48000"),
        ("startFrame,endFrame", "25,75"),
        ("start,end_sample", "1,48000"),
        ("start_min,end_min", "1,2"),
        ("from,to", "1,3"),
        ("timestamp", "00:01 - 00:03"),
    ],
)
def test_a_time_that_is_not_understood_is_never_the_whole_recording(columns, times, read):
    assert segments(read([f"path,{columns},text", f"a.wav,{times},x"])) == [BAD_TIME]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["path,Anfang,Ende,text", "a.wav,1,3,x", "a.wav,5,8,y"], "'Anfang' looks like a time"),
        (["path,pos,duration,text", "a.wav,1,2,x", "a.wav,5,3,y"], "'pos' looks like a time"),
        (["path,start,text", "a.wav,1,x", "a.wav,5,y"], "lines 2 and 3 are segments .* no end"),
    ],
)
def test_segments_under_unknown_names_are_refused(lines, message, read):
    with pytest.raises(UserError, match=message):
        read(lines)


def test_fields_that_only_sound_like_times_are_left_alone(read):
    header = "id,path,text,timestamp,from,recording_time,length,worker_id"
    rows = read([header, "1,a.wav,x,2024-05-01 10:00,Anna,3,1,7", "2,a.wav,y,1714557600,Ben,3,1,8"])
    assert segments(rows) == [(None, None)] * 2
    row = {"audio_filepath": "a.wav", "text": "x", "start_time": "2024-05-01T10:00", "duration": 2}
    assert segments(read([row])) == [(None, 2)]


def test_the_audio_tells_a_segment_from_a_clip_that_is_already_cut(data, merge):
    write_clip(data / "talk.wav", 8)
    write_clip(data / "cut.wav", 2.2)
    stated = [
        ("talk.wav", {"start": 1, "end": 3}),
        ("cut.wav", {"start": 100, "end": 102}),
        ("cut.wav", {"start_sample": 99, "duration": 2.2}),
        ("talk.wav", {"start_sample": 99, "duration": 2.2}),
        ("talk.wav", {"offset": None, "duration": 2.2}),
        ("talk.wav", {"start": 5000, "end": 7000}),
    ]
    rows = [{"audio_filepath": a, "text": f"n {n}", **times} for n, (a, times) in enumerate(stated)]
    merged = merge(write_lines(data / "m.json", rows))
    assert [(row.offset, row.duration) for row in merged.rows()] == [(1, 2), (0, 2.2), (0, 2.2)]
    assert merged.rows()[1].fields["start"] == 100
    assert merged.reasons == [
        (4, BAD_TIME),
        (5, BAD_TIME),
        (6, "segment past the end of the audio"),
    ]


def test_an_empty_start_is_the_whole_file_only_if_the_duration_agrees(data, merge):
    write_clip(data / "a.wav", 6)
    lines = ["a.wav,,2,x,7,sad", "a.wav,2,3,y,007,glad", "a.wav,,6,z,7,sad", "a.wav,,,w,7,sad"]
    merged = merge(write_lines(data / "t.csv", ["file,start,duration,text,spk,mood", *lines]))
    assert merged.reasons == [(2, BAD_TIME)]
    assert [(row.offset, row.duration) for row in merged.rows()] == [(2, 3), (0, 6), (0, 6)]
    assert merged.rows()[0].fields.items() >= {"speaker": "007", "mood": "glad"}.items()


def test_a_manifests_fields_mean_what_they_mean_to_nemo(data, merge):
    write_clip(data / "a.wav", 8)
    fields = [
        {"offset": 1, "end": 3},
        {"offset": 3, "duration": 1, "text": float("nan")},
        {"offset": 4, "duration": 1, "_skipme": "bad transcript"},
        {"offset": 5, "duration": 0},
        {"offset": 0, "duration": 1, "end": 90, "_skipme": ""},
    ]
    rows = [{"audio_filepath": "a.wav", "text": "x"} | row for row in fields]
    merged = merge(write_lines(data / "m.json", rows), max_bad_fraction=0.25)
    assert [(row.offset, row.duration) for row in merged.rows()] == [(1, 2), (5, 3), (0, 1)]
    assert merged.reasons == [(2, "no transcript"), (3, "marked with _skipme")]


@pytest.mark.parametrize(
    ("name", "values", "channels"),
    [
        ("channel", ["0", "1.0", "A", "b", "Left", "right", "R", "ch1"], [0, 1, 0, 1, 0, 1, 1, 1]),
        ("Channel", ["", "phone"], [None, None]),
        ("channel_selector", [1, [1], "1", "[0]", "average", [0, 1]], [1, 1, 1, 0, None, None]),
    ],
)
def test_channels_go_by_number_letter_or_side(name, values, channels, read):
    rows = read([{"audio": "a.wav", "text": "x", name: value} for value in values])
    assert [(row.channel, row.problem) for row in rows] == [(c, None) for c in channels]


@pytest.mark.parametrize("selector", [[1, 2], -1, "agent", True])
def test_a_selector_that_is_not_one_channel_is_rejected(selector, read):
    (row,) = read([{"audio": "a.wav", "text": "x", "channel_selector": selector}])
    assert row.problem[0] == "malformed row"


def test_each_row_gets_its_own_channel(data, merge):
    write_clip(data / "call.wav", channels=2)
    write_clip(data / "side.wav")
    lines = ["audio,channel,text", "call.wav,A,x", "call.wav,B,y", "side.wav,B,z", "call.wav,3,w"]
    merged = merge(write_lines(data / "t.csv", lines))
    expected = [*noise("call.wav", channels=2).T, noise("side.wav")[:, 0]]
    assert np.array_equal([row.load_audio() * 32768 for row in merged.rows()], expected)
    assert merged.reasons == [(5, "malformed row")]


@pytest.mark.parametrize(
    ("channels", "values", "chosen"),
    [(2, "12", [0, 1]), (4, "41", [3, 0]), (2, "10", [1, 0]), (2, "11", None), (4, "12", None)],
)
def test_channels_count_from_what_the_rows_and_files_show(channels, values, chosen, data, read):
    write_clip(data / "a.wav", channels=channels)
    rows = [{"audio": "a.wav", "text": "x", "channel": int(value)} for value in values]
    if chosen:
        assert [row.channel for row in read(rows)] == chosen
    else:
        with pytest.raises(UserError, match=rf"line 1 names channel 1 of {channels}.*0 or from 1"):
            read(rows)


def test_the_channel_that_a_mono_clip_was_cut_from_raises_no_question(data, merge):
    write_clip(data / "a.wav")
    assert merge(write_lines(data / "t.csv", ["path,channel,text", "a.wav,1,x"])).texts() == ["x"]
