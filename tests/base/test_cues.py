"""A cue holds what was said in it, once."""

import pytest

from asrflow.base.errors import UserError
from asrflow.io.records.cues import cues_in, spoken_cues
from asrflow.io.textfile import open_text
from asrflow.scoring.files import score_files
from tests.text.normalisers import preset

SRT = """1
00:00:01,000 --> 00:00:02,500
{\\an8}<i>In the year</i>
1984{a translator's comment}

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

100:00:03.000 --> 100:00:04.000
the set {a, b} has a < b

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


def read_cues(path):
    with open_text(path) as file:
        return spoken_cues(file)


def timed(start, end, text):
    return f"00:00:{start:06.3f} --> 00:00:{end:06.3f}\n{text}\n\n"


def srt(*cues):
    """A cue is a start, an end and a text, or a text that follows the one before for 2 s."""
    cues = [(2 * n, 2 * n + 2, cue) if isinstance(cue, str) else cue for n, cue in enumerate(cues)]
    return "".join(f"{number}\n{timed(*cue)}" for number, cue in enumerate(cues, 1))


def piece(ticks, *cues, local="00:00:00.000"):
    header = f"WEBVTT\nX-TIMESTAMP-MAP=LOCAL:{local},MPEGTS:{ticks}\n\n"
    return header + "".join(timed(*cue) for cue in cues)


@pytest.fixture
def cues(tmp_path):
    def read(content):
        (tmp_path / "talk.srt").write_text(content, "utf-8")
        with open_text(tmp_path / "talk.srt") as file:
            return list(cues_in(file))

    return read


def spans(cues):
    return [cue.flaw.detail if cue.flaw else (cue.start, cue.end, cue.text) for cue in cues]


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-16", "\r\n")])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SRT, [(1, 2.5, "In the year 1984", None), (3603.5, 3604, "42", None)]),
        (
            VTT,
            [
                (1, 2.5, "Tom & Jerry", "Ann Lee"),
                (3599, 3601, "yes no", None),
                (360_003, 360_004, "the set {a, b} has a < b", None),
            ],
        ),
        (ROLLING, [(0, 2, "so we went", None), (2.01, 4, "back home", None)]),
    ],
    ids=["srt", "vtt", "rolling"],
)
def test_markup_is_no_text(tmp_path, text, expected, encoding, line_end):
    (path := tmp_path / "talk").write_text(text, encoding, newline=line_end)
    assert [(cue.start, cue.end, cue.text, cue.speaker) for cue in read_cues(path)] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SRT.replace("00:00:02,500 -->", "00:0x:02 -->").encode(), "line 7: .* not a start"),
        (SRT.replace("year", "année").encode("cp1252"), "line 2: .* as UTF-8"),
        (
            SRT.replace("00:00:01,000 --> 00:00:02,500\n", "").encode(),
            "line 1: .* no line of times",
        ),
        (b"only words\n", "has no cues"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, content, message):
    (path := tmp_path / "talk.srt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_cues(path)


A, B, C = "she sold the boat", "in early spring", "to her brother"
THREE = [(0, 2, A), (2, 4, B), (4, 6, C)]
SHOWN_AGAIN = {
    "two lines": srt(A, f"{A}\n{B}", f"{B}\n{C}"),
    "three lines": srt(A, f"{A}\n{B}", f"{A}\n{B}\n{C}"),
    "with flashes": srt(
        (0, 2, f" \n{A}"), (1.99, 2, f"{A}\n "), (2, 4, f"{A}\n{B}"), (4, 6, f"{B}\n{C}")
    ),
    "with tags": srt(A, f"<font color=grey>{A}</font>\n<b>{B}</b>", f"<c.dim>{B}</c>\n{C}"),
    "on one line": srt(A, f"{A} {B}", f"{B} {C}"),
    "staying up": srt((0, 4, A), (2, 6, B), (4, 6, C)),
    "word by word": srt(
        *((0, 1, "she sold"), (1, 1.5, "she sold the"), (1.5, 2, A), (2, 3, f"{A}\nin")),
        *((3, 4, f"{A}\n{B}"), (4, 6, f"{B}\n{C}")),
    ),
    "highlighted": srt(
        *((0, 1, "<u>she</u> sold the boat"), (1, 1.2, A), (1.2, 2, "she <u>sold</u> the boat")),
        *((2, 3, "{\\c&HFF&}in{\\r} early spring"), (3, 4, f"<b>{B}</b>"), (4, 6, C)),
    ),
    "empty lines": srt((0, 2, "she sold\n\nthe boat"), *THREE[1:]),
    "doubled line ends": srt((0, 2, "she sold\nthe boat"), *THREE[1:]).replace("\n", "\n\n"),
    "no empty lines": srt(*THREE).replace("\n\n", "\n"),
    "out of order": srt(*THREE[::-1]),
    "a cue for each line": srt((0, 2, "she sold"), (0, 2, "the boat"), *THREE[1:]),
    "a stream": piece(0, *THREE[:2]) + piece(0, *THREE[1:]),
    "a stream with no gaps": piece(0, *THREE[:2]).rstrip() + piece(0, *THREE[1:]),
    "a cue cut at the seam": piece(0, THREE[0], (2, 3, B)) + piece(0, (3, 4, B), THREE[2]),
    "pieces with their own clocks": piece(2**33 - 90_000, THREE[0])
    + piece(90_000, (0, 2, B))
    + piece(270_000, (30, 32, C), local="00:00:30.000"),
}


@pytest.mark.parametrize("kind", SHOWN_AGAIN)
def test_each_line_comes_once_and_at_its_own_time(kind, cues):
    assert spans(cues(SHOWN_AGAIN[kind])) == THREE


def test_rolling_needs_no_spaces(cues):
    found = cues(srt("今天天气", "今天天气很好", "今天天气很好\n我们出去", "我们出去\n走一走"))
    assert spans(found) == [(0, 4, "今天天气很好"), (4, 6, "我们出去"), (6, 8, "走一走")]


@pytest.mark.parametrize(
    ("shown", "said"),
    [
        (["No.", "No.", "No."], None),
        (["go on\ngo on", "go on\ngo on", "go on\ngo on"], ["go on go on"] * 3),
        ([A, f"{A}\nI said", C], [A, f"{A} I said", C]),
        (["<i>Run.</i>", "Run."], ["Run.", "Run."]),
        (["Not <i>now</i>.", "Not <i>now</i>."], ["Not now."] * 2),
        (["<u>go</u> on", "go <u>on</u>"] * 2, ["go on"] * 2),
        ([A, f"{A}\n{B}", f"{B}\n{B}", f"{B}\n{C}"], [A, B, B, C]),
    ],
)
def test_a_line_that_was_said_twice_stays(shown, said, cues):
    assert [cue.text for cue in cues(srt(*shown))] == (said or shown)


NOT_SAID = {
    "IDA: Sit down.": ("Sit down.", "IDA"),
    "DR. LEE (on radio): Sit down.": ("Sit down.", "DR. LEE"),
    "[sighs] MAN 2:\nSit down.": ("Sit down.", "MAN 2"),
    "&gt;&gt; Host: Sit down.": ("Sit down.", "Host"),
    ">> Sit down.": ("Sit down.", None),
    "[SPEAKER_01]: Sit down.": ("Sit down.", "SPEAKER_01"),
    "Erzähler: Es war spät.": ("Es war spät.", "Erzähler"),
    "田中：座って": ("座って", "田中"),
    "*sighs* well then": ("well then", None),
    "ОЛЬГА : Садись.": ("Садись.", "ОЛЬГА"),
    "- IDA: Sit down.\n- Why?": ("Sit down. Why?", None),
    "–Sit down. –(whispers) Why?": ("Sit down. Why?", None),
    "Sit down. BO: Why?": ("Sit down. Why?", None),
    "IDA: Sit down.\nI mean it: now.": ("Sit down. I mean it: now.", "IDA"),
    "[a kettle starts\nto whistle] Sit down.": ("Sit down.", None),
    "Setz dich (seufzt) bitte. (Die Tür knarrt)": ("Setz dich bitte.", None),
    "(Tür knarrt)": ("", None),
    "* Leise Musik *": ("", None),
    "（田中）座って【拍手】": ("座って", None),
    "\u202b[ضحك] اجلس": ("اجلس", None),
    "♪ soft music ♪": ("", None),
    "♫ We sail at dawn\n♫ and never rest": ("", None),
    "[♪] Sit down.": ("Sit down.", None),
    "♪♪ Sit down.": ("Sit down.", None),
    "♪ drums ♪\nSit down.": ("Sit down.", None),
    "PHONE RINGS\nSit down.": ("Sit down.", None),
}
SAID = [
    *("Remember: sit down.", "Achtung: Die Tür klemmt.", "The rule is this: Never run."),
    *("At 10:30, or 3:1.", "他说：请坐。", "-5 degrees - or less.", "Die Regel: Nie rennen."),
    *(
        "She came (as she always does) late.",
        "We worked for\nUNESCO",
        "We need two things:",
        "NO WAY!",
        "It is *so* late.",
    ),
]


def test_names_and_notes_are_not_speech_and_the_rest_is(cues):
    found = cues(
        "WEBVTT\n\n" + "".join(timed(n, n + 1, t) for n, t in enumerate([*NOT_SAID, *SAID]))
    )
    expected = [*NOT_SAID.values(), *((" ".join(text.split()), None) for text in SAID)]
    assert [(cue.text, cue.speaker) for cue in found] == expected


@pytest.mark.parametrize(
    ("names", "colon", "said"),
    [
        (["Ida Berg", "Bo van Dam"], ": ", "One thing: Sit down."),
        (["Ida", "Bo"], ": ", "sit down"),
        (["IDA", "BO"], ": ", "SIT DOWN."),
        (["Speaker 1", "Speaker 2", "Speaker 1"], ": ", "sit down"),
        (["ida's phone", "Berg, Bo", "ida's phone"], ": ", "Sit down."),
        (["田中", "佐藤", "田中"], "：", "座ってください。"),
        (["ليلى", "عمر"], ": ", "اجلس"),
        (["민수", "지영"], ": ", "앉으세요"),
    ],
)
def test_a_meeting_has_a_name_before_each_cue(names, colon, said, cues):
    found = cues(srt(*(f"{name}{colon}{said}" for name in names)))
    assert [(cue.speaker, cue.text) for cue in found] == [(name, said) for name in names]


def test_names_that_come_only_when_the_speaker_changes(cues):
    shown = ["Ida: Yes.", A, B, "Bo: No.", C, "Note: this stays.", "Ida: So.", A, "Bo: Well.", B]
    assert [cue.text for cue in cues(srt(*shown))] == [
        text.removeprefix("Ida: ").removeprefix("Bo: ") for text in shown
    ]


@pytest.mark.parametrize(
    "shown",
    [
        ["Here is the rule: never run.", "Note: it is late.", "He said: go.", "Step 1: sit."],
        ["HERE IS THE RULE: NEVER RUN", "IT IS LATE", "SIT DOWN."],
        ["他说：请坐。", "问题是：太晚了。", "他说：走吧。"],
    ],
)
def test_a_colon_in_a_sentence_removes_nothing(shown, cues):
    assert [(cue.text, cue.speaker) for cue in cues(srt(*shown))] == [(t, None) for t in shown]


def test_where_two_speak_at_once_no_cue_is_cut(cues):
    shown = [(0, 5, f"<v Ida>{A}"), (3, 6, f"<v Bo>{B}"), (5.8, 7, f"<v Ida>{C}")]
    shown += [(8, 14, A), (9, 10, B), (15, 18, A), (16, 17, "[thunder]"), (20, 23, B), (22, 24, C)]
    assert [(cue.end, cue.is_talked_over) for cue in cues(srt(*shown))] == [
        *[(5, True), (6, True), (7, False), (14, True), (10, False)],
        *[(18, False), (17, False), (22, False), (24, False)],
    ]


@pytest.mark.parametrize(
    "content",
    [
        srt(*THREE).replace(timed(2, 4, B), f"{B}\n\n"),
        srt(*THREE).replace(f"2\n{timed(2, 4, B)}", f"{B}\n\n"),
        srt(*THREE).replace(timed(2, 4, B), f"{B}\n\n").replace("\n\n", "\n"),
        piece(0, *THREE).replace(timed(2, 4, B), f"{B}\n\n"),
    ],
    ids=["numbered", "with no number", "with no empty lines", "vtt"],
)
def test_a_cue_that_lost_its_times_joins_no_other(content, cues):
    assert spans(cues(content)) == [THREE[0], f"{B!r} has no line of times", THREE[2]]


def test_joined_files_whose_times_start_again_serve_only_as_text(cues, tmp_path):
    found = spans(cues(srt(A, B) + srt(C)))
    assert found[:2] == THREE[:2]
    assert "start again at line 10" in found[2]
    assert [cue.text for cue in read_cues(tmp_path / "talk.srt")] == [A, B, C]


def test_subtitles_are_scored_as_one_text(tmp_path):
    (tmp_path / "ref.srt").write_text(srt(f"IDA: {A}", "[thunder]", B))
    (tmp_path / "hyp.vtt").write_text(piece(0, (0, 9, f"{A} in late spring")))
    scores = score_files([tmp_path / "ref.srt", tmp_path / "hyp.vtt"], preset("default"))
    assert (scores["errors"], scores["words"]) == (1, 7)
