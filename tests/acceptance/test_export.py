"""The export of a LibriSpeech model with an LM from the books, used with nothing of asrflow.

ASRFLOW_TEST_LIBRISPEECH_WORKSPACE names a workspace whose newest model was trained on it.
"""

import os
import shutil
from pathlib import Path

import pytest

from asrflow.api import Workspace
from asrflow.base.files import read_json_lines
from asrflow.config.compose import compose_config
from asrflow.lm.arpa import perplexity
from asrflow.lm.building import read_sentences
from asrflow.lm.mixture import Mixture, Part
from asrflow.scoring.errors import count_errors
from asrflow.text.normalise import Normaliser
from asrflow.text.subtitles import Word
from asrflow.text.written import WrittenForm, installed_version
from tests.support.export import run_client

pytestmark = pytest.mark.acceptance
needs_grammars = pytest.mark.skipif(not installed_version(), reason="needs asrflow[written]")


@pytest.fixture(scope="module")
def workspace():
    if not (root := os.environ.get("ASRFLOW_TEST_LIBRISPEECH_WORKSPACE")):
        pytest.skip("set ASRFLOW_TEST_LIBRISPEECH_WORKSPACE to a workspace with a trained model")
    return Workspace(root)


@pytest.fixture(scope="module")
def books(real_data):
    return real_data / "text" / "en_books.txt.gz"


@pytest.fixture(scope="module")
def made(workspace, books):
    scored = workspace.evaluate("decoding=riva", f"lm.text={books}")["evaluate"]
    return scored, workspace.export()["export"]


@pytest.fixture(scope="module")
def client_wer(made, real_data, tmp_path_factory):
    folder = shutil.copytree(made[1].path, tmp_path_factory.mktemp("elsewhere") / "model")
    (folder / "artifact.json").unlink()
    rows = list(read_json_lines(real_data / "librispeech" / "test.json"))
    files = [real_data / "librispeech" / row["audio_filepath"] for row in rows]
    references = [row["text"].lower() for row in rows]
    return lambda *flags: count_errors(references, run_client(folder, *flags, *files)).wer


def test_the_copied_export_gets_the_reported_wer_within_a_point(made, client_wer):
    scored, exported = (each.metrics for each in made)
    found = client_wer()
    print("client", found, "reported", scored["test"]["wer"], exported)
    assert exported["served"]["test"]["offline"] == scored["test"]["wer"]
    assert found == pytest.approx(scored["test"]["wer"], abs=0.01)


def test_int8_costs_at_most_a_point(made, client_wer):
    scored, exported = (each.metrics for each in made)
    greedy, with_lm = client_wer("--int8", "--greedy"), client_wer("--int8")
    print(
        "int8", greedy, with_lm, "float32", scored["test"]["greedy"]["wer"], scored["test"]["wer"]
    )
    assert exported["int8_wer"] <= exported["onnx_wer"] + 0.01
    assert greedy <= scored["test"]["greedy"]["wer"] + 0.01
    assert with_lm <= scored["test"]["wer"] + 0.01


def test_a_word_that_stands_twice_in_a_small_file_is_in_the_lexicon(workspace, books, tmp_path):
    (tmp_path / "domain.txt").write_text("Take Zolpidem at night.\nZolpidem or Quetiapine?\n")
    exported = workspace.export(
        *("decoding=greedy", f"lm.text=[{books},{tmp_path}/domain.txt]", "lm.prune=[0,2,3]"),
        *("export.flashlight={lm_weight:1,word_insertion_score:0,beam_size:8}", "lm.token_order=2"),
        *("export.streaming_seconds=0", "export.check_rows=2"),
    )["export"]
    lexicon = (exported.path / "riva" / "lexicon.txt").read_text().splitlines()
    assert {"zolpidem", "quetiapine"} <= {line.split("\t")[0] for line in lexicon}


def test_200_domain_sentences_count_beside_the_books(books, real_data, tmp_path):
    """The domain is AN4: addresses, dates and spelled names."""

    def sentences(path):
        return list(read_sentences(path, normalise))

    normalise = Normaliser(compose_config().text)
    train, dev, test = (
        sentences(real_data / "an4" / f"{s}.json") for s in ("train", "dev", "test")
    )
    texts = {"books": sentences(books), "domain": train[:200]}
    texts["pooled"] = texts["books"] + texts["domain"]
    parts = [Part(name, None) for name in texts]
    for part in parts:
        part.write(texts[part.name], {"words": str}, tmp_path)
    found = []
    for chosen in (parts[2:], parts[:2]):
        metrics = Mixture(chosen, "builtin", [0, 0, 1]).write(tmp_path / "words.arpa", 4, dev)
        found.append(perplexity(tmp_path / "words.arpa", test).value)
    print("pooled, mixed:", found, metrics.shares)
    assert found[1] < found[0] / 2


@needs_grammars
def test_english_in_written_form_keeps_its_times(tmp_path):
    spoken = "it cost twenty five dollars and fifty cents on may fifth twenty twenty one"
    words = [Word(text, n, n + 0.5, 1) for n, text in enumerate(spoken.split())]
    # The second reads the grammars that the first has compiled.
    for form in (WrittenForm("en-GB", tmp_path), WrittenForm("en", tmp_path)):
        assert [(word.word, word.start, word.end) for word in form.rewrite(words)] == [
            *(("it", 0, 0.5), ("cost", 1, 1.5), ("$25.50", 2, 7.5), ("on", 8, 8.5)),
            *(("may", 9, 9.5), ("5", 10, 10.5), ("2021", 11, 13.5)),
        ]


@needs_grammars
def test_the_export_carries_grammars_that_work_by_themselves(cli, trained_copy):
    import pynini

    command = ("export", "--json", f"root={trained_copy}", "export.streaming_seconds=0")
    riva = Path(cli(*command, "export.check_rows=2").json["export"]["path"]) / "riva"
    tagger = pynini.Far(str(riva / "tokenize_and_classify.far"))["TOKENIZE_AND_CLASSIFY"]
    tagged = pynini.shortestpath("zwei hundert drei" @ tagger).string()
    token = tagged.removeprefix("tokens { ").removesuffix(" }")
    verbalizer = pynini.Far(str(riva / "verbalize.far"))["ALL"]
    assert pynini.shortestpath(token @ verbalizer).string() == "203"
    assert "verbalize.far" in (riva / "build_streaming.sh").read_text()
