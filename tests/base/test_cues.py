import pytest

from asrflow.base.errors import UserError
from asrflow.io.records.cues import Cue, read_cues

SRT = """1
00:00:01,000 --> 00:00:02,500
{\\an8}<i>In the year</i>
1984

2
00:00:02,500 --> 00:00:03,000

3
01:00:03,5 --> 01:00:04,000 X1:10 X2:20
<font color="red">42</font>
"""
VTT = """WEBVTT - a title

STYLE
::cue { color: red }

intro
00:01.000 --> 00:02.500 align:start
<v.loud Ann Lee>Tom &amp; <c.blue>Jerry</c>

NOTE checked
by nobody

a name
59:59.000 --> 01:00:01.000
<v A>yes</v> <v B><ruby>no<rt>nou</rt></ruby></v>

NOTE the end
"""
ROLLING = """WEBVTT

00:00:00.000 --> 00:00:02.000
\x20
so<00:00:00.500><c> we</c><00:00:01.000><c> went</c>

00:00:02.000 --> 00:00:02.010
so we went
\x20

00:00:02.010 --> 00:00:04.000
so we went
back<00:00:03.000><c> home</c>
"""


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-16", "\r\n")])
@pytest.mark.parametrize(
    ("text", "cues"),
    [
        (SRT, [Cue(1, 2.5, "In the year 1984", None), Cue(3603.5, 3604, "42", None)]),
        (VTT, [Cue(1, 2.5, "Tom & Jerry", "Ann Lee"), Cue(3599, 3601, "yes no", None)]),
        (ROLLING, [Cue(0, 2, "so we went", None), Cue(2.01, 4, "back home", None)]),
    ],
    ids=["srt", "vtt", "rolling"],
)
def test_a_cue_holds_only_what_was_said(tmp_path, text, cues, encoding, line_end):
    (path := tmp_path / "talk").write_text(text, encoding, newline=line_end)
    assert read_cues(path) == cues


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SRT.replace("00:00:02,500 -->", "00:0x:02 -->").encode(), "line 7: .* not a start"),
        (SRT.replace("year", "année").encode("cp1252"), "line 2: .* as UTF-8"),
        (b"only words\n", "has no cues"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, content, message):
    (path := tmp_path / "talk.srt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_cues(path)
