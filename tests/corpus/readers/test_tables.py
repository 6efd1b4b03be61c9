"""CSV and TSV tables, Common Voice's among them."""

import pytest

from asrflow.base.errors import UserError
from tests.support.corpora import write_clip, write_common_voice, write_lines

VERBATIM = {"remove_punctuation": False, "lower_case": False}
FORMS = {
    "comma": 'path,duration,text\na.wav,1.5,"Ja, ""so"" ist es"\nb.wav,1.5,Größe\n',
    "semicolon": 'sep=;\nPath;Duration;Text\na.wav;1,5;"Ja, ""so"" ist es"\nb.wav;1,5;Größe\n;;\n',
    "tab": 'FILE NAME\tSENTENCE\r\na.wav\tJa, "so" ist es\r\n\r\n// note\r\nb.wav\tGröße',
    "quoted tab": '"audio"\t"text"\n"a.wav"\t"Ja, ""so"" ist es"\n"b.wav"\t"Größe"\n',
    "title": 'My corpus,\n\nwav_filename,transcript,\na.wav,"Ja, ""so"" ist es",\nb.wav,Größe,\n',
    "spaces": 'path, text\na.wav, "Ja, ""so"" ist es"\nb.wav , Größe\n',
    "line break": 'path,text\na.wav,"Ja,\n""so""\nist es"\nb.wav,Größe\n',
    "line break with tabs": 'path\ttext\na.wav\t"Ja,\n""so"" ist es"\nb.wav\tGröße\n',
    "header again": '\ufefftext|path\nJa, "so" ist es|a.wav\n\ufefftext|path\nGröße|b\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_rows(form, data, read):
    clips = [str(write_clip(data / name)) for name in ("a.wav", "b.wav")]
    (data / "t.csv").write_bytes(FORMS[form].encode())
    rows = read(data / "t.csv")
    assert [" ".join(row.text.split()) for row in rows] == ['Ja, "so" ist es', "Größe"]
    duration = 1.5 if "duration" in FORMS[form].lower() else None
    assert [(row.audio, row.duration, row.problem) for row in rows] == [
        (clip, duration, None) for clip in clips
    ]


def test_an_unquoted_comma_never_yields_half_a_transcript(data, merge):
    write_clip(data / "a.wav")
    merged = merge(write_lines(data / "t.csv", ["path,text", "a.wav,ja, nein", "a.wav,ja"]))
    assert merged.reasons == [(2, "malformed row")]
    assert "3 fields under 2 headings" in merged.rejected[0]["detail"]


def test_an_open_quote_swallows_no_rows(data, merge):
    for name in "abc":
        write_clip(data / f"{name}.wav")
    table = write_lines(data / "t.csv", ["path,text", 'a.wav,"eins', "b.wav,zwei", 'c.wav,drei"'])
    assert merge(table).texts() == ["eins", "zwei", "drei"]


def test_common_voice_quotes_may_be_literal_or_doubled(data, merge):
    written = ['"Ja, sagte er.', 'Nein."', '"Oh!"', '"Ja" oder "nein"', '"""Ja,"" sagte er."']
    merged = merge(write_common_voice(data / "de", {"train": written}), text=VERBATIM)
    assert merged.texts() == [*written[:4], '"Ja," sagte er.']


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a.wav,hallo", "b.wav,welt"], "header has `path` and `text`"),
        (["a.wav|7|hallo", "b.wav|8|welt"], "is not a manifest that asrflow knows"),
        (["path,text,Text", "a.wav,x,y"], "line 1 has two columns named 'text'"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(lines, message, read):
    with pytest.raises(UserError, match=message):
        read(lines)


def test_ljspeech_yields_its_normalised_column(data, merge):
    for name in "ab":
        write_clip(data / "wavs" / f"{name}.wav")
    write_lines(data / "metadata.csv", ['a|"Im Jahr 2|"Im Jahr zwei', "||", '"b"|ja|'])
    assert merge(data, text=VERBATIM).texts() == ['"Im Jahr zwei', "ja"]


def test_every_line_of_a_table_is_accounted_for(data, merge):
    for name in ("a", "b", "c", "#d"):
        write_clip(data / f"{name}.wav")
    lines = [
        *("early,a.wav", "text,path", "# 1 in the charts,a.wav", "// so it goes,b.wav"),
        *('"open,c.wav', 'shut",#d.wav', "# a note, with a comma", "NaN,a.wav", "#DIV/0!,a.wav"),
    ]
    merged = merge(write_lines(data / "t.csv", lines))
    assert merged.texts() == ["1 in the charts", "so it goes", "open", "shut"]
    assert merged.reasons == [
        (1, "malformed row"),
        (7, "commented out"),
        (8, "no transcript"),
        (9, "no transcript"),
    ]


def test_a_spreadsheets_quotes_between_tabs_are_no_text(read):
    rows = read(["path\ttext", 'a.wav\t"Ja, gut"', 'b.wav\t"Oh!"', "c.wav\tnull"])
    assert [row.text for row in rows] == ["Ja, gut", '"Oh!"', "null"]


def test_a_quoted_cell_may_be_as_long_as_a_line(read):
    text = "ja, " * 100_000 + "gut"
    assert read(["path,text", f'a.wav,"{text}"'])[0].text == text


@pytest.mark.parametrize("line", ['"a"|"2, ""so"""|"2, ""so"""', '"1_2_3"\t"2, ""so"""'])
def test_a_list_with_no_header_may_have_every_cell_quoted(line, read):
    assert [(row.text, row.problem) for row in read([line])] == [('2, "so"', None)]


@pytest.mark.parametrize(
    ("lines", "texts"),
    [
        (["path,text,age", "a.wav,one, two,", "b.wav,three,"], [None, "three"]),
        (["path,text,age", "a.wav,one,7,", "b.wav,two,8,"], ["one", "two"]),
        (["path,text,age", "a.wav,one,,,", "b.wav,two", "c.wav,three"], ["one", "two", "three"]),
        (["path\ttext\tage", "a.wav\tone", "", "two\t7", "b.wav\tsix\t8"], [None, None, "six"]),
        (["path|text", "a.wav|one", "two", "b.wav|six"], [None, None, "six"]),
        (["text;path", "six;b.wav", "one", "two;a.wav"], ["six", None, None]),
        (["path,text,a,b", "x,one", "two,7,8", "y,six,7,8"], [None, None, "six"]),
        (["path,text,age", "x,one", "y,two", "z,six,7"], ["one", "two", "six"]),
        (["path,text", "a.wav,one", "", "Exported in May"], ["one", ""]),
    ],
)
def test_a_row_whose_cells_do_not_add_up_is_never_half_kept(lines, texts, read):
    assert [None if row.problem else row.text for row in read(lines)] == texts


def test_what_is_taken_for_a_tag_is_counted_and_shown(data, merge, capsys):
    write_clip(data / "a.wav")
    lines = ["path,text", "a.wav,to [Lyon] <unk>", "a.wav,(so <unk> it) [T]he"]
    metrics = merge(write_lines(data / "t.csv", lines)).metrics
    assert (metrics["removed_tags"], metrics["commonest_tags"]) == (3, {"<unk>": 2, "[Lyon]": 1})
    assert "3, most often <unk> (2), [Lyon] (1)" in capsys.readouterr().err
