"""TextGrid, ELAN and STM files: what was said in them, and when."""

import pytest
from pympi.Elan import Eaf

from asrflow.base.errors import UserError
from asrflow.corpus.records import Broken, Filtered
from tests.support.corpora import write_clip, write_lines


def write_textgrid(folder, tiers, short=False, start=0, end=9, seconds=9):
    """As Praat lays it out, with the numbers spelt as they are given."""

    def line(name, value):
        value = '"{}"'.format(value.replace('"', '""')) if name in quoted else value
        return f"{value}" if short else f"    {name} = {value} "

    quoted = ("class", "name", "text")
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', ""]
    lines += [line("xmin", start), line("xmax", end), "<exists>" if short else "tiers? <exists> "]
    lines += [line("size", len(tiers)), *([] if short else ["item []: "])]
    for number, (name, intervals) in enumerate(tiers.items(), 1):
        lines += [] if short else [f"item [{number}]:"]
        lines += [line("class", "IntervalTier"), line("name", name)]
        lines += [line("xmin", start), line("xmax", end), line("intervals: size", len(intervals))]
        for place, interval in enumerate(intervals, 1):
            lines += [] if short else [f"intervals [{place}]:"]
            lines += map(line, ("xmin", "xmax", "text"), interval)
    write_clip(folder / "a.wav", seconds, rate=8000)
    return write_lines(folder / "a.TextGrid", lines)


def spoken(rows):
    assert all(row.problem[0] == Filtered.OTHER_TIER for row in rows if row.problem)
    return [row.text for row in rows if not row.problem]


@pytest.mark.parametrize("short", [False, True])
@pytest.mark.parametrize(
    ("label", "text"),
    [
        ("the item [2]: is tea", "the item [2]: is tea"),
        ('say "IntervalTier"! 5\nxmin = 7', 'say "IntervalTier"! 5 xmin = 7'),
        (r'sch\o"n wei\ss', "schön weiß"),
        (r"\L/\o'd\z' \c<aj \aere \sh\swn 5\% ", "Łódź čaj ære ʃən 5%"),
    ],
)
def test_a_label_may_hold_anything(label, text, short, data, read):
    write_textgrid(data, {"Ann": [(0, "1.25e-05", ""), ("1.25e-05", "2E0", label)]}, short)
    assert [(r.text, r.offset, r.duration) for r in read(data)] == [(text, 1.25e-05, 2 - 1.25e-05)]


def test_times_before_the_sound_keep_their_sign(data, read):
    tiers = {"Ann": [(-6, -0.25, "gone"), (-0.25, 2, "kept")]}
    gone, kept = read(write_textgrid(data, tiers, start=-6))
    assert (gone.problem[0], kept.offset, kept.duration) == (Broken.BAD_TIME, 0, 2)


@pytest.mark.parametrize(("seconds", "offset"), [(4, 1), (6, 3)])
def test_an_extracted_part_starts_where_its_sound_does(seconds, offset, data, read):
    write_textgrid(data, {"Ann": [(3, 4, "so")]}, start=2, end=6, seconds=seconds)
    assert [row.offset for row in read(data)] == [offset]


@pytest.mark.parametrize(
    "name",
    [
        "Comments",
        "Anmerkungen",
        "remarques",
        "Observações",
        "Notas",
        "Комментарий",
        "备注",
        "コメント",
        "비고",
        "Uwagi",
        "Ann_Übersetzung",
        "Traducción",
        "freeTranslation",
        "ملاحظات",
        "टिप्पणी",
        "Ann - words",
    ],
)
def test_remarks_are_no_speaker(name, data, read):
    write_textgrid(data, {"Ann": [(0, 2, "said")], name: [(4, 5, "written")]})
    assert spoken(read(data)) == ["said"]


@pytest.mark.parametrize("name", ["PS", "ge", "Kan", "Tone", "tx@MB", "Commentator 1", "Thomas"])
def test_a_speaker_may_have_a_markers_name(name, data, read):
    write_textgrid(data, {"FT": [(0, 2, "one")], name: [(1.9, 4, "two")]})
    assert [(row.speaker, row.problem) for row in read(data)] == [("FT", None), (name, None)]


@pytest.mark.parametrize(
    ("name", "interval", "texts"),
    [
        ("GE", (1, 1.5, "mhm"), ["said", "mhm"]),
        ("ge", (0, 4, "gloss"), ["said"]),
        ("Nummer", (0, 4, "story_007"), ["said"]),
        ("Bob", (5, 6, "7"), ["said", "7"]),
        ("silences", (4, 6, "silent"), ["said"]),
    ],
)
def test_a_tiers_times_and_labels_tell_what_it_is(name, interval, texts, data, read):
    write_textgrid(data, {"AK": [(0, 4, "said")], name: [interval]})
    assert spoken(read(data)) == texts


@pytest.mark.parametrize(
    ("name", "start", "end"), [("EN", 0.04, 4.1), ("Englisch", 1, 3), ("Athugasemdir", 6, 7)]
)
def test_a_doubt_stops_the_run_and_lists_the_tiers(name, start, end, data, read):
    write_textgrid(data, {"Ann": [(0, 4, "said")], name: [(start, end, "written")]})
    with pytest.raises(UserError, match=rf"Its tiers are 'Ann', '{name}'.*tiers:\[NAME\]"):
        read(data)
    assert spoken(read({"path": data, "tiers": "Ann"})) == ["said"]


def write_elan(folder, parent, children=(), links=()):
    eaf = Eaf()
    for name, origin in links:
        eaf.add_linked_file(f"file:///C:/{name}", mimetype="audio/x-wav", time_origin=origin)
    eaf.add_tier(parent[0])
    eaf.add_annotation(parent[0], 1000, 2000, parent[1])
    for name, text in children:
        eaf.add_tier(name, parent=parent[0])
        eaf.add_ref_annotation(name, parent[0], 1500, text)
    eaf.to_file(str(folder / "a.eaf"))
    return folder / "a.eaf"


@pytest.mark.parametrize("parent", [("B_phrase-segnum-fr", "1.2"), ("Äußerung", "day3_014")])
def test_the_transcript_may_depend_on_a_tier_of_ids(parent, data, read):
    write_clip(data / "a.wav")
    path = write_elan(data, parent, [("B_phrase-txt-fr", "oui"), ("B_phrase-gls-en", "yes")])
    assert spoken(read(path)) == ["oui"]


def test_a_transcript_under_a_tier_of_labels_is_not_passed_over(data, read):
    with pytest.raises(UserError, match="may each be the transcript"):
        read(write_elan(data, ("Scene", "at the river"), [("Transcription", "oui")]))


@pytest.mark.parametrize(
    ("here", "offset"), [("x.wav", 1), ("x.flac", 3), ("y.wav", 8), ("y.flac", 8), ("a.wav", None)]
)
def test_a_linked_file_has_its_own_time_origin(here, offset, data, read):
    write_clip(data / here)
    links = [("x.wav", 0), ("x.flac", 2000), ("y.wav", 7000)]
    (row,) = read(write_elan(data, ("Ann", "so"), links=links))
    if offset is None:
        assert (row.problem[0], row.problem[1][:5]) == (Broken.MISSING, "x.wav")
    else:
        assert (row.audio, row.offset, row.problem) == (str(data / here), offset, None)


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("<o, f0> a(2) cat(12) sat (call-1.0-2.0-F0_M)", "a cat sat"),
        ("i { am / 'm } { @ / uh } here (spk_one)", "i am here"),
        ("{ { going to / gonna } go / went } {a/an} hour", "going to go a hour"),
        ("(%HESITATION) in {NOISE} and/or (maybe)", "in {NOISE} and/or (maybe)"),
    ],
)
def test_the_marks_of_stm_are_no_words(written, text, data, read):
    write_clip(data / "call.wav")
    assert spoken(read(write_lines(data / "a.stm", [f"call 1 ann 0 1 {written}"]))) == [text]
