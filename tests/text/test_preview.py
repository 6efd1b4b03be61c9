import json

import pytest

from asrflow.base.errors import UserError
from asrflow.config.compose import compose_config
from asrflow.pipeline.text_preview import preview_text
from asrflow.text import preview as previews
from asrflow.text.normalise import Normaliser
from asrflow.text.preview import Change, UnspeltToken
from tests.support.corpora import write_lines
from tests.text.normalisers import settings


def preview(sentences, text, top):
    return previews.preview([(s, Normaliser(text)(s)) for s in sentences if s.strip()], text, top)


def test_changes_are_counted_apart_from_case_and_punctuation():
    sentences = ["It costs $5.", "Just so, yes!", "[noise]", " ", "Pay $5, on 5/10 é", "so -2"]
    found = preview(sentences, settings("en", alphabet="abcdefghijklmnopqrstuvwxyz"), top=5)
    assert (found.sentences, found.changed, found.emptied) == (5, 4, 1)
    assert found.changes == [
        Change("$5", "five dollars", 2, "It costs $5."),
        Change("[noise]", "", 1, "[noise]"),
        Change("-2", "minus two", 1, "so -2"),
    ]
    assert found.unspelt == [UnspeltToken("5/10", 1, "pay five dollars on 5/10 é")]
    assert (found.characters["y"], found.removed_characters["$"]) == (2, 2)
    assert "J" not in found.removed_characters
    assert found.outside_alphabet == "/015é"


def test_a_change_in_an_unspaced_script_is_not_the_whole_sentence():
    (change,) = preview(["今天有25个人。"], settings("zh"), top=5).changes
    assert (change.written, change.normalised) == ("25", "二十五")


@pytest.fixture(scope="module")
def english():
    return compose_config(["text=en"])


SAID = ["[noise] 2 cats", "and 2 dogs"]
MIXED_CUT = {
    "id": "mix",
    "type": "MixedCut",
    "tracks": [{"cut": {"supervisions": [{"start": 0, "duration": 1, "text": t}]}} for t in SAID],
}
FILES = {
    "plain text": {"a.txt": SAID},
    "manifest": {"a.json": [{"audio_filepath": "gone.wav", "text": text} for text in SAID]},
    "manifest with no audio": {"a.json": [{"text": text} for text in SAID]},
    "table of two splits": {
        "a.csv": ["path,text,split", f"a,{SAID[0]},train", f"b,{SAID[1]},test"]
    },
    "table with no audio": {"a.csv": ["id,sentence", f"a,{SAID[0]}", f"b,{SAID[1]}"]},
    "mixed cut": {"cuts.jsonl": [MIXED_CUT]},
    "kaldi": {"text": [f"a {SAID[0]}", f"b {SAID[1]}"], "wav.scp": ["a a.wav", "b false |"]},
    "release": {
        "train.tsv": ["client_id\tpath\tsentence", f"s\ta.mp3\t{SAID[0]}"],
        "test.tsv": ["client_id\tpath\tsentence", f"s\tb.mp3\t{SAID[1]}"],
    },
}


@pytest.mark.parametrize("kind", FILES)
def test_every_kind_of_file_gives_its_transcripts_without_audio(kind, english, tmp_path):
    paths = [write_lines(tmp_path / name, lines) for name, lines in FILES[kind].items()]
    found = preview_text(english, [tmp_path if kind == "release" else paths[0]])
    assert found == preview(SAID, english.text, top=20)


def test_a_file_with_no_text_is_refused(english, tmp_path):
    with pytest.raises(UserError, match="holds no text"):
        preview_text(english, [write_lines(tmp_path / "empty.txt", [""])])
    with pytest.raises(UserError, match="cannot be read"):
        preview_text(english, [tmp_path / "absent.txt"])


def test_the_command_previews_the_configured_corpus_and_stores_nothing(cli, tmp_path):
    rows = [{"audio_filepath": "a.wav", "text": "Ja, 2,5 € 1/2"}, "{broken"]
    rows.append({"audio_filepath": "b.wav", "text": "nein", "_skipme": True})
    corpus = write_lines(tmp_path / "a.json", rows)
    result = cli("text", "--json", "text=de", f"root={tmp_path}", f"corpus.train={corpus}")
    found = json.loads(result.out)
    assert (found["sentences"], found["unspelt_count"]) == (1, 1)
    assert found["changes"][0]["normalised"] == "zwei komma fünf euro"
    assert "2,5 €    zwei komma fünf euro  Ja, 2,5 € 1/2" in result.err
    assert "line 2: not valid JSON" in result.err
    assert list(tmp_path.iterdir()) == [corpus]
