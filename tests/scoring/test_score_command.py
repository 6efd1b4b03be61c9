import gzip
import json
import re

import pytest

from asrflow.base.errors import UserError
from asrflow.scoring.files import score_files
from tests.text.normalisers import preset

REFERENCES = {"u1": "die größe der tasse", "u2": "guten morgen", "u3": "ja"}
HYPOTHESES = {"u3": "", "u1": "die große der tasse da", "u2": "guten morgen"}
EXPECTED = {"errors": 3, "words": 7, "substitutions": 1, "insertions": 1, "deletions": 1}
LAYOUTS = {
    "tsv": lambda name, text, key: f"{name}\t{text}",
    "kaldi": lambda name, text, key: f"{name} {text}".strip(),
    "trn": lambda name, text, key: f"{text} ({name})",
    "nemo": lambda name, text, key: json.dumps({"audio_filepath": f"wav/{name}.wav", key: text}),
}


@pytest.fixture
def write(tmp_path):
    def write(name, rows, layout="tsv", encoding="utf-8", newline="\n"):
        key = "text" if name == "ref" else "pred_text"
        lines = rows if isinstance(rows, list) else [LAYOUTS[layout](*r, key) for r in rows.items()]
        (tmp_path / name).write_bytes(newline.join(lines).encode(encoding))
        return tmp_path / name

    return write


def score(*paths, file_format=None):
    return score_files(paths, preset("default"), file_format)


def counts_of(scores):
    return {name: scores[name] for name in EXPECTED}


@pytest.mark.parametrize(
    ("first", "second"), [("tsv", "kaldi"), ("kaldi", "trn"), ("trn", "nemo"), ("nemo", "tsv")]
)
def test_formats_mix_and_match_by_id(write, first, second):
    result = score(write("ref", REFERENCES, first), write("hyp", HYPOTHESES, second))
    assert counts_of(result) == EXPECTED
    assert result["wer"] == 3 / 7


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_files_with_a_header_and_decomposed_letters(write, encoding):
    rows = {"id": "text", **REFERENCES, "u1": "die gro\u0308ße der tasse"}
    reference = write("ref", rows, encoding=encoding, newline="\r\n\r\n")
    assert counts_of(score(reference, write("hyp", HYPOTHESES))) == EXPECTED


def test_quotes_are_text_unless_they_enclose_the_cell(write):
    files = (
        write("ref", ['"id"\t"text"', '"u"\t"""ja"" sagt er"']),
        write("hyp", ['u\t"ja" sagt er']),
    )
    assert score(*files)["errors"] == 0


def test_a_manifest_with_both_texts_and_segments(write):
    rows = [
        {"audio_filepath": "a.wav", "offset": n, "text": "a b", "pred_text": text, "speaker": n}
        for n, text in enumerate(["a b", "a"])
    ]
    manifest = write("both.json", [json.dumps(row) for row in rows])
    scores = score(manifest, manifest)
    assert {name: group["wer"] for name, group in scores["by_speaker"].items()} == {
        "0": 0,
        "1": 0.5,
    }


def test_relative_paths_match_absolute_ones(write, tmp_path):
    def manifest(name, key, prefix):
        rows = [{"audio_filepath": f"{prefix}{side}/1.wav", key: side} for side in ("a", "b")]
        return write(name, [json.dumps(row) for row in rows])

    files = manifest("ref", "text", ""), manifest("hyp", "pred_text", f"{tmp_path}/")
    assert score(*files)["errors"] == 0


@pytest.mark.parametrize("name", ["clip.mp3", "audio/1f.flac"])
def test_converted_audio_is_known_by_both_of_its_names(write, name):
    converted = {"audio_filepath": "audio/1f.flac", "original_filepath": "clip.mp3"}
    reference = write("ref", [json.dumps({"audio_filepath": name, "text": "a b"})])
    hypothesis = write("hyp", [json.dumps({**converted, "pred_text": "a"})])
    assert score(reference, hypothesis)["wer"] == 0.5


def test_ids_missing_on_either_side_are_named(cli, write):
    hypotheses = write("hyp", {"u1": REFERENCES["u1"], "u3": "ja", "stray": "nein"})
    result = cli("score", write("ref", REFERENCES), hypotheses, "--json")
    assert (result.json["deletions"], result.json["errors"], result.json["words"]) == (2, 2, 7)
    assert result.json["missing_hypotheses"] == ["u2"]
    assert result.json["missing_references"] == ["stray"]
    assert "u2" in result.err
    assert "stray" in result.err


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["u1\ta", "u2\tb", "u1\tc"], "line 3: the id 'u1' is also on line 1"),
        (["x\ta"], "no id in common"),
        (["u1\ta\t0.93"], "line 1: expected id<TAB>text"),
        (["a (u1)", "b (u2)", "c"], "line 3: 'c' does not end in (id)"),
        (['{"audio_filepath": "u1", "text": "a"}'], "line 1: a row needs"),
        (['{"audio_filepath": "u1", "pred_text": "a"}', "{oops"], "line 2: not valid JSON"),
        (["u1,die größe", "u2,guten morgen"], "looks like CSV"),
        ([], "is empty"),
        (["file\tprediction"], "only a header"),
        (["u1\ta", "and the rest of its line"], "line 2: is 'and' an id"),
        (["u1 " + "a" * 1_000_000], "line 1 is longer than 1 MB"),
        (['{"id": "u1", "pred_text": ' + "[" * 10_000], "not valid JSON"),
    ],
)
def test_bad_hypotheses_are_explained(write, lines, message):
    with pytest.raises(UserError, match=re.escape(message)):
        score(write("ref", REFERENCES), write("hyp", lines))


def test_another_encoding_is_refused_not_misread(cli, write):
    result = cli("score", write("ref", REFERENCES, encoding="cp1252"), write("hyp", HYPOTHESES))
    assert result.status == 2
    assert "line 1: this is not UTF-8" in result.err


def test_texts_are_normalised_only_on_request(cli, write):
    files = write("ref", {"u": "Guten Morgen, Welt!"}), write("hyp", {"u": "guten morgen welt"})
    as_written = cli("score", *files, "--json")
    assert as_written.json["errors"] == 3
    assert "--normalise" in as_written.err
    assert cli("score", *files, "--normalise", "root=.", "--json").json["errors"] == 0


def test_a_language_without_spaces_leads_with_cer(cli, write):
    result = cli("score", write("ref", {"u": "今日は晴れ"}), write("hyp", {"u": "今日は腫れ"}))
    assert result.out.index("CER") < result.out.index("WER")
    assert "20.00 %" in result.out


@pytest.mark.parametrize(
    "lines",
    [
        ['u1\t"good morning, all"', 'u2\t"say ""hi"""', 'u3\t""'],
        ["file\ttext", 'u1.wav\t"good morning, all"', 'u2.wav\tsay "hi"', "u3.wav"],
        ["Segment\tTranscript", "u1\tgood morning, all", 'u2  say "hi"', "\t", "u3\t"],
        ["file\tmodel B", 'u1\t"good\nmorning, all"', 'u2\tsay "hi"', "u3\t\t"],
        ["Calls in May;;", "", "Sentence;Audio File;Age", "good morning, all;u1.wav;3",
         '"say ""hi""";u2.wav;', ";;", ";u3.wav;"],
        ["id,reference,prediction", 'u1,"good morning, all",x', 'u2,"say ""hi""",x', "u3,,x"],
        ["utt_id text", "u1 good morning, all", 'u2 say "hi"', "u3"],
        [json.dumps([{"path": "u1.wav", "sentence": "good morning, all"},
                     {"audio": {"path": "u2.wav"}, "Transcript": 'say "hi"'},
                     {"id": "u3", "text": ""}], indent=2)],
    ],
)  # fmt: skip
def test_a_reference_is_read_as_people_save_it(write, lines):
    found = ["file\tprediction", "u1\tgood morning, all", 'u2\tsay "hi"', "u3\tum"]
    scores = score(write("ref", lines), write("hyp", found))
    assert [scores[name] for name in ("rows", "words", "errors", "insertions")] == [3, 5, 1, 1]
    assert scores["missing_hypotheses"] == scores["missing_references"] == []


def test_a_quote_that_runs_over_two_sentences_swallows_neither(write):
    file = write("ref", ['u1\t"Come in,', 'u2\tand sit down"'])
    assert [score(file, file)[name] for name in ("rows", "words")] == [2, 5]


def test_one_gzipped_table_may_hold_both_sides(tmp_path):
    table = tmp_path / "both.csv.gz"
    table.write_bytes(gzip.compress(b"path,text,hypothesis\na.wav,a b,\nb.wav,c,c\n"))
    assert [score(table, table)[name] for name in ("words", "deletions")] == [3, 2]


@pytest.mark.parametrize(
    "first_words",
    [
        ["good", "hello"],
        ["1984", "21st"],
        ["3.14"],
        ["Well,", "Yes;"],
        ["我有3个mp3"],
        ["u1", "so"],
    ],
)
def test_a_first_word_is_never_taken_for_an_id_without_asking(write, first_words):
    file = write("ref", [f"{word} morning all" for word in first_words])
    with pytest.raises(UserError, match=r"an id, or a word.*--format kaldi.*--format lines"):
        score(file, file)
    assert score(file, file, file_format="kaldi")["words"] == 2 * len(first_words)
    assert score(file, file, file_format="lines")["words"] == 3 * len(first_words)


@pytest.mark.parametrize(
    "ids",
    [
        ["utt1", "2830-3980-0017", "cen1-fash-b", "spk_a", "müller_01", "0007", "clips/a.wav"],
        ["sw02001-A_000098-001156", "BAC009S0002W0122", "talk.0012"],
        ["3", "1", "2"],
    ],
)
def test_ids_that_are_plainly_ids_need_no_format(write, ids):
    file = write("ref", dict.fromkeys(ids, "good morning"), "kaldi")
    assert score(file, file)["words"] == 2 * len(ids)


def test_a_first_word_is_an_id_where_the_other_file_says_so(write):
    rows = {"anna": "good morning", "ben": "hello"}
    assert score(write("ref", rows, "tsv"), write("hyp", rows, "kaldi"))["words"] == 3


def test_files_with_no_ids_are_compared_line_by_line(cli, write):
    reference = write("ref", ["good morning all", "", "hello there friend", "bye", "", "", ""])
    found = ["good morning all", "um", "hello their friend", "", ""]
    scores = cli("score", reference, write("hyp", found), "--format", "lines", "--json").json
    assert (counts_of(scores), scores["rows"]) == (EXPECTED, 4)
    manifest = write("ref.json", [json.dumps({"audio_filepath": "a.wav", "text": "good day"})])
    assert score(manifest, write("hyp", ["good day", ""]), file_format="lines")["errors"] == 0
    with pytest.raises(UserError, match=r"has 6 lines and .* has 2"):
        score(reference, write("hyp", found[:2]), file_format="lines")


@pytest.mark.parametrize(
    "reference",
    [
        ["audio,channel,text", "call.wav,0,agent speaks", "call.wav,1,caller"],
        ["audio,channel,text", "call.wav,A,agent speaks", "call.wav,B,caller"],
        [
            '{"audio_filepath": "call.wav", "channel_selector": [0], "text": "agent speaks"}',
            '{"audio_filepath": "call.wav", "channel_selector": 1, "text": "caller"}',
        ],
    ],
)
def test_the_channel_is_part_of_a_rows_id(write, reference):
    file = write("ref", reference)
    assert score(file, write("hyp", ["call.wav#1\tcaller", "call.wav#0\tagent speaks"]))["wer"] == 0
    row = {"audio_filepath": "call.wav", "channel_selector": 1, "pred_text": "caller"}
    scores = score(file, write("hyp", [json.dumps(row)]))
    assert (scores["errors"], scores["missing_hypotheses"]) == (2, ["call.wav#0"])


def test_a_channel_that_only_one_file_names_does_not_stop_the_match(write):
    reference = write("ref", ["audio,channel,text", "a.wav,0,yes", "b.wav,1,no"])
    assert score(reference, write("hyp", ["a\tyes", "b\tno"]))["errors"] == 0


def test_a_tables_segments_match_a_manifests(write):
    reference = write(
        "ref", ["audio;start_ms;end_ms;text", "a.wav;0;900;yes", "a.wav;1500;2000;no"]
    )
    assert score(reference, write("hyp", ["a.wav@1.500\tno", "a.wav\tyes"]))["errors"] == 0


def test_a_tables_times_and_speakers_are_read_as_for_a_corpus(write):
    rows = ["path;Start;End;client_id;text", "a.wav;1,500;8,25;x;yes", "a.wav;9;10;y;no"]
    hypothesis = write("hyp", ["/calls/a.wav@1.500\tyes", "/calls/a.wav@9.000\tnow"])
    scores = score(write("ref", rows), hypothesis)
    assert {name: group["errors"] for name, group in scores["by_speaker"].items()} == {
        "x": 0,
        "y": 1,
    }
    assert list(scores["by_duration"]) == ["under 2 s", "5 to 10 s"]
    with pytest.raises(UserError, match="line 2: Start is 'soon'"):
        score(write("ref", [rows[0], "a.wav;soon;8;x;yes"]), hypothesis)


def test_a_text_that_may_stand_for_no_value_is_scored_with_a_warning(write, capfd):
    assert score(write("ref", {"u1": ""}), write("hyp", {"u1": "nan"}))["insertions"] == 1
    assert "line 1: 'nan' is scored as a word" in capfd.readouterr().err


def test_references_that_are_all_empty_are_scored(write, capfd):
    scores = score(write("ref", {"u1": "", "u2": ""}), write("hyp", {"u1": "oh no", "u2": ""}))
    assert (scores["insertions"], scores["words"]) == (2, 0)
    assert "has no words" in capfd.readouterr().err


def test_spaces_in_chinese_are_no_errors(cli, write):
    files = write("ref", {"u": "今天 天气 很 好"}), write("hyp", {"u": "今天天气很好"})
    scores = cli("score", *files, "--normalise", "text.language=zh", "--json").json
    assert (scores["leading_rate"], scores["cer"], scores["characters"]) == ("cer", 0, 6)


def test_two_systems_are_compared(cli, write):
    files = write("ref", REFERENCES), write("hyp", HYPOTHESES), write("better", REFERENCES)
    result = cli("score", *files, "--json")
    assert (result.json["errors"], result.json["b"]["errors"]) == (3, 0)
    assert "The WER of B is 42.86 points below that of A" in result.err


@pytest.mark.slow
def test_published_librispeech_counts(cli, real_data):
    names = ("reference", "system_a", "system_b")
    scores = cli("score", *(real_data / "scoring" / f"{n}.tsv" for n in names), "--json").json
    kinds = ("substitutions", "insertions", "deletions", "words")
    assert [scores[kind] for kind in kinds] == [1501, 195, 225, 52576]
    assert [scores["b"][kind] for kind in kinds] == [1084, 196, 187, 52576]
    assert (scores["wer"], scores["b"]["wer"]) == pytest.approx((0.036538, 0.027902), abs=1e-6)
    assert scores["comparison"]["significant"]


@pytest.mark.parametrize("flags", [(), ("--normalise",)])
def test_another_encoding_of_a_letter_is_no_error(cli, write, flags):
    reference = write("ref", {"u1": "\u06a9\u06cc\u0641 office"})
    hypothesis = write("hyp", {"u1": "\u0643\u064a\u0640\u0641 oﬃce"})
    words = ("score", "--json", *flags, reference, hypothesis, "text.language=fa")
    assert cli(*words).json["wer"] == 0
    assert cli(*words, "text.unify_letters=false").json["wer"] == 1


def test_the_mixed_rate_counts_chinese_characters_and_english_words(cli, write):
    reference = write("ref", {"u1": "我想买new laptop", "u2": "コーヒー please"})
    hypothesis = write("hyp", {"u1": "我 想 卖 new lap top", "u2": "コーヒーplease"})
    scores = score(reference, hypothesis)
    assert (scores["mixed_errors"], scores["mixed_units"], scores["mer"]) == (3, 10, 0.3)
    assert scores["mer_interval"] == [0, 0.6]
    assert re.search(r"MER.*\n.* 30.00 %  0.00 to 60.00 %", cli("score", reference, hypothesis).out)
    assert "mer" not in score(write("ref", {"u1": "我想买"}), write("hyp", {"u1": "我 buy"}))


def test_the_alternatives_of_a_trn_file_are_not_all_said(tmp_path):
    (tmp_path / "ref.trn").write_text("we { @ / um } { can't / can not } go (u1)\n")
    (tmp_path / "hyp.trn").write_text("we can't go (u1)\n")
    scores = score(tmp_path / "ref.trn", tmp_path / "hyp.trn")
    assert (scores["errors"], scores["words"]) == (0, 3)
