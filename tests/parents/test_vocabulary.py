"""What becomes of the parent's tokenizer, and of its capitals and punctuation."""

import json
from pathlib import Path

import pytest

from asrflow.base.files import read_json_lines
from asrflow.tokenizer.extending import extended, missing_characters
from asrflow.tokenizer.loading import BERT_SPECIALS, load_tokenizer, write_tokenizer
from tests.parents.stand_ins import demo_texts, weightless, write_pieces
from tests.support.training import frozen_job

ENGLISH = [
    "the weather was cold when they walked through the quiet village",
    "which of those things would you like to have with your morning coffee",
    "she thought that nothing could be heard from the other house",
    "just a few brown foxes gazed at the people who were going by",
]
FAST = {"encoder.subsampling_factor": 8}
NO_HEAD = {"decoder._target_": "RNNTDecoder", "joint": {}, "target": "EncDecRNNTBPEModel"}


@pytest.fixture
def parent(tmp_path):
    def make(texts, size=100, changes=(), name="parent.nemo"):
        folder = write_pieces(tmp_path / "pieces", texts, size)
        return f"init_from={weightless(tmp_path / name, folder, changes)}"

    return make


@pytest.fixture
def tokenizer(cli, workspace):
    """The tokenizer stage on the demo: the choice, its reason, and the pieces."""

    def run(*words):
        made = cli("tokenizer", "--json", workspace, *words).json["tokenizer"]
        assert made["metrics"]["train"]["changed_rows"] == 0
        return *made["metrics"]["from_parent"].values(), load_tokenizer(Path(made["path"])).pieces

    return run


def test_one_that_covers_the_text_is_kept(cli, workspace, parent, tmp_path):
    result = cli("tokenizer", workspace, parent(demo_texts()))
    assert "The parent's tokenizer was kept: its 100 pieces cover the text." in result.out
    ours = Path(workspace.removeprefix("root="), "tokenizers", "default", "tokenizer.model")
    assert ours.read_bytes() == (tmp_path / "pieces" / "tokenizer.model").read_bytes()


def test_missing_letters_come_after_the_old_pieces(tokenizer, parent, tmp_path):
    choice, reason, pieces = tokenizer(parent([t.replace("ö", "oe") for t in demo_texts()]))
    assert (choice, "ö" in reason) == ("extend", True)
    assert pieces == [*load_tokenizer(tmp_path / "pieces").pieces, "ö"]


def test_another_language_gets_its_own_unless_asked(tokenizer, parent, tmp_path):
    english = parent(ENGLISH)
    choice, reason, pieces = tokenizer(english)
    assert (choice, "another language" in reason, len(pieces)) == ("replace", True, 40)
    choice, _, pieces = tokenizer(english, "tokenizer.from_parent=extend")
    assert (choice, pieces[:100]) == ("extend", load_tokenizer(tmp_path / "pieces").pieces)


def test_a_language_that_is_declared_decides(tokenizer, parent):
    dutch = parent(demo_texts(), name="stt_nl_fastconformer.nemo")
    assert tokenizer(dutch, "text=de")[:2] == (
        "replace",
        "its language is nl, and this corpus's is de",
    )


def test_a_parent_of_many_languages_keeps_its_pieces_for_each(tokenizer, parent):
    v3 = parent(demo_texts(), name="parakeet-tdt-0.6b-v3.nemo")
    assert tokenizer(v3, "text=de")[0] == "keep"
    assert tokenizer(v3, "text.language=lb")[:2] == ("replace", "lb is not among its 25 languages")


def test_only_a_new_language_is_learnt_at_the_full_rate(workspace, parent):
    def rate(*words):
        return frozen_job(workspace, *words).optim.lr

    full = pytest.approx(3 * rate(parent(demo_texts())), rel=0.1)
    assert 3 * rate(parent(demo_texts()), "tokenizer.vocab_size=50") == full
    assert rate(parent(ENGLISH)) == full
    dutch = parent(demo_texts(), name="stt_nl_fastconformer.nemo")
    assert rate(dutch, "text=de", "tokenizer.from_parent=keep") == full


def test_the_parents_frame_rate_sizes_a_new_vocabulary(tokenizer, parent):
    assert len(tokenizer(parent(ENGLISH, changes=FAST))[2]) > 100
    choice, reason, pieces = tokenizer(parent(demo_texts(), 32, FAST))
    assert (choice, "more tokens than frames" in reason) == ("replace", True)
    assert len(pieces) > 100


def test_a_new_output_layer_gets_only_pieces_that_it_can_learn(tokenizer, parent):
    assert tokenizer(parent(demo_texts(), changes=NO_HEAD))[0] == "keep"
    both = demo_texts() + ENGLISH * 100
    assert tokenizer(parent(both, 300))[0] == "keep"
    assert "new output layer" in tokenizer(parent(both, 300, NO_HEAD))[1]


def test_wordpiece_is_extended_too(tmp_path):
    old = [*BERT_SPECIALS, "a", "##a", "b"]
    files = {"vocab.txt": "".join(f"{piece}\n" for piece in old).encode()}
    missing = missing_characters(write_tokenizer(files, tmp_path / "old"), "abö")
    new = write_tokenizer(extended(files, missing), tmp_path / "new")
    assert new.pieces == [*old, "##b", "ö", "##ö"]
    assert new.decode(new.encode("öab aö")) == "öab aö"


def test_wishes_that_cannot_be_met_are_refused(cli, workspace, parent):
    keep = "tokenizer.from_parent=keep"
    for words, message in (
        ([keep], "needs a parent"),
        ([keep, parent(ENGLISH), "tokenizer.vocab_size=50"], "vocab_size asks for a new one"),
        (["parent_domain.train=old.json"], "this run has no parent"),
    ):
        result = cli("tokenizer", workspace, *words)
        assert (result.status, message in result.err) == (2, True)


CASED = "Ja, gut. Wo? U-Bahn 0123456789"


@pytest.mark.parametrize(
    ("parents_text", "sources", "more", "expected"),
    [
        (CASED, ["„Guten Tag“, sagt Eva (leise)."], [], ["Guten Tag, sagt Eva leise."]),
        (CASED, ["Guten Tag, Eva."], ["text.lower_case=true"], ["guten tag, eva."]),
        (CASED, ["GUTEN TAG EVA"], [], ["guten tag eva"]),
        ("ja gut wo", ["Guten Tag, Eva."], [], ["guten tag eva"]),
        (CASED, ["Tag, Eva.", "gut so", "GO ON"], [], ["Tag, Eva.", "gut so", "go on"]),
        (CASED, ["Die U-Bahn 12."], ["text=de"], ["Die U-Bahn 12."]),
        ("Ja, gut. Wo?", ["Die U-Bahn 12."], ["text=de"], ["Die U Bahn zwölf."]),
        (CASED, ["Добрый день, Ева."], [], ["добрый день ева"]),
    ],
)
def test_case_marks_and_digits_stay_if_both_have_them(
    cli, parent, few_clips, tmp_path, parents_text, sources, more, expected
):
    for index, text in enumerate(sources):
        numbers = range(6)[index :: len(sources)]
        clips = (str(few_clips.folder / f"clips/train{number}.wav") for number in numbers)
        lines = (json.dumps({"audio_filepath": clip, "text": text}) + "\n" for clip in clips)
        (tmp_path / f"{index}.json").write_text("".join(lines))
    listed = ",".join(f"{tmp_path}/{index}.json" for index in range(len(sources)))
    words = (f"root={tmp_path}", f"corpus.train=[{listed}]", *more)
    merge = cli("merge", "--json", *words, parent([parents_text, *ENGLISH])).json["merge"]
    [manifest] = Path(merge["path"]).glob("train*.json")
    assert {row["text"] for row in read_json_lines(manifest)} == set(expected)
