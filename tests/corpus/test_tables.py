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
def test_every_form_of_a_table_gives_the_same_rows(form, data, merge):
    clips = [str(write_clip(data / name, 1.5)) for name in ("a.wav", "b.wav")]
    (data / "t.csv").write_bytes(FORMS[form].encode())
    merged = merge(data / "t.csv", text=VERBATIM)
    assert merged.texts() == ['Ja, "so" ist es', "Größe"]
    assert [(row.audio_filepath, row.duration) for row in merged.rows()] == [
        (c, 1.5) for c in clips
    ]
    assert merged.rejected == []


@pytest.mark.parametrize(
    ("columns", "times"),
    [("start,end", "1,2.5"), ("Offset,Duration", "0:01,0:01.5"), ("start_ms,end_ms", "1000,2500")],
)
def test_a_table_may_list_segments(columns, times, data, merge):
    write_clip(data / "a.wav", 3)
    lines = [f"file,{columns},text,speaker_id,mood", f"a.wav,{times},x,007,glad"]
    (row,) = merge(write_lines(data / "t.csv", lines)).rows()
    assert (row.offset, row.duration) == (1, 1.5)
    assert (row.fields["speaker"], row.fields["mood"]) == ("007", "glad")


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
def test_an_ambiguous_table_is_refused_with_the_cause(lines, message, data, merge):
    with pytest.raises(UserError, match=message):
        merge(write_lines(data / "t.csv", lines))


def test_a_segment_with_no_start_is_not_taken_for_the_whole_file(data, merge):
    write_clip(data / "a.wav", 3)
    table = write_lines(data / "t.csv", ["path,start,end,text", "a.wav,,2,x", "a.wav,,,y"])
    merged = merge(table)
    assert (merged.reasons, merged.texts()) == ([(2, "offset or duration is not valid")], ["y"])


def test_ljspeech_yields_its_normalised_column(data, merge):
    for name in "ab":
        write_clip(data / "wavs" / f"{name}.wav")
    write_lines(data / "metadata.csv", ['a|"Im Jahr 2|"Im Jahr zwei', "||", '"b"|ja|'])
    assert merge(data, text=VERBATIM).texts() == ['"Im Jahr zwei', "ja"]
