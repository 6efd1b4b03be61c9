import json

import pytest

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


def counts_of(result):
    return {name: result.json[name] for name in EXPECTED}


@pytest.mark.parametrize(
    ("first", "second"), [("tsv", "kaldi"), ("kaldi", "trn"), ("trn", "nemo"), ("nemo", "tsv")]
)
def test_formats_mix_and_match_by_id(cli, write, first, second):
    result = cli(
        "score", write("ref", REFERENCES, first), write("hyp", HYPOTHESES, second), "--json"
    )
    assert counts_of(result) == EXPECTED
    assert result.json["wer"] == 3 / 7


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_files_with_a_header_and_decomposed_letters(cli, write, encoding):
    rows = {"id": "text", **REFERENCES, "u1": "die gro\u0308ße der tasse"}
    reference = write("ref", rows, encoding=encoding, newline="\r\n\r\n")
    assert counts_of(cli("score", reference, write("hyp", HYPOTHESES), "--json")) == EXPECTED


def test_quotes_are_text_unless_every_field_has_them(cli, write):
    files = (
        write("ref", ['"id"\t"text"', '"u"\t"""ja"" sagt er"']),
        write("hyp", ['u\t"ja" sagt er']),
    )
    assert cli("score", *files, "--json").json["errors"] == 0


def test_a_manifest_with_both_texts_and_segments(cli, write):
    rows = [
        {"audio_filepath": "a.wav", "offset": n, "text": "a b", "pred_text": text, "speaker": n}
        for n, text in enumerate(["a b", "a"])
    ]
    manifest = write("both.json", [json.dumps(row) for row in rows])
    scores = cli("score", manifest, manifest, "--json").json
    assert {name: group["wer"] for name, group in scores["by_speaker"].items()} == {
        "0": 0,
        "1": 0.5,
    }


def test_relative_paths_match_absolute_ones(cli, write, tmp_path):
    def manifest(name, key, prefix):
        rows = [{"audio_filepath": f"{prefix}{side}/1.wav", key: side} for side in ("a", "b")]
        return write(name, [json.dumps(row) for row in rows])

    files = manifest("ref", "text", ""), manifest("hyp", "pred_text", f"{tmp_path}/")
    assert cli("score", *files, "--json").json["errors"] == 0


@pytest.mark.parametrize("name", ["clip.mp3", "audio/1f.flac"])
def test_converted_audio_is_known_by_both_of_its_names(cli, write, name):
    converted = {"audio_filepath": "audio/1f.flac", "original_filepath": "clip.mp3"}
    reference = write("ref", [json.dumps({"audio_filepath": name, "text": "a b"})])
    hypothesis = write("hyp", [json.dumps({**converted, "pred_text": "a"})])
    assert cli("score", reference, hypothesis, "--json").json["wer"] == 0.5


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
        (['{"audio_filepath": "u1", "pred_text": "a"}', "{oops"], "line 2: this is not JSON"),
        (["u1,die größe", "u2,guten morgen"], "looks like CSV"),
        ([], "is empty"),
    ],
)
def test_bad_hypotheses_are_explained(cli, write, lines, message):
    result = cli("score", write("ref", REFERENCES), write("hyp", lines))
    assert result.status == 2
    assert message in result.err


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


def test_published_librispeech_counts(cli, real_data):
    names = ("reference", "system_a", "system_b")
    scores = cli("score", *(real_data / "scoring" / f"{n}.tsv" for n in names), "--json").json
    kinds = ("substitutions", "insertions", "deletions", "words")
    assert [scores[kind] for kind in kinds] == [1501, 195, 225, 52576]
    assert [scores["b"][kind] for kind in kinds] == [1084, 196, 187, 52576]
    assert (scores["wer"], scores["b"]["wer"]) == pytest.approx((0.036538, 0.027902), abs=1e-6)
    assert scores["comparison"]["significant"]
