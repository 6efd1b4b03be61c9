"""The report, in a real browser with no network."""

import json
import os
import shutil
from types import SimpleNamespace

import pytest

from asrflow.api import Workspace
from asrflow.base.files import read_json_lines
from asrflow.io.rows import Row
from asrflow.report.charts import rate_against_setting
from asrflow.report.page import Mistake
from tests.report.pages import page_with
from tests.support.models.demo import MODEL
from tests.support.small_corpus import SMALL_MODEL, SmallCorpus

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><b>$a_{$ & 日本語"


@pytest.fixture(scope="module")
def browser():
    chromium = os.environ.get("ASRFLOW_TEST_CHROMIUM") or shutil.which("chromium")
    if not chromium:
        pytest.skip("needs Chromium: install it, or set ASRFLOW_TEST_CHROMIUM")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, timeout=180_000)


@pytest.fixture
def visit(browser):
    """Open a file offline. The test fails if the page asks for anything else, or logs an error."""
    context, problems = browser.new_context(offline=True), []
    context.set_default_timeout(120_000)

    def open_page(path):
        page, own = context.new_page(), (path.as_uri(), "data:")
        page.on("request", lambda r: r.url.startswith(own) or problems.append(r.url))
        page.on("console", lambda m: m.type != "error" or problems.append(m.text))
        page.goto(path.as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield open_page
    context.close()
    assert not problems


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A moved workspace, with markup in its transcripts and names, and one row lost."""
    folder = tmp_path_factory.mktemp("report")
    corpus = SmallCorpus.write(folder / "data", suffix="mp3")
    corpus.save("test", [{"audio_filepath": "clips/test0.mp3", "text": MARKUP}])
    with corpus.manifest("train").open("a") as file:
        print(json.dumps({"audio_filepath": "gone.wav", "text": "fort"}), file=file)
    words = ["text.remove_punctuation=false", "text.numbers_to_words=false", "name=<i>tuned"]
    words.append("text.remove_tags=false")
    Workspace(folder / "old").train(
        *corpus.overrides, *SMALL_MODEL, *words, "corpus.max_bad_fraction=0.2"
    )
    return (folder / "old").rename(folder / "new")


def test_a_models_report_is_whole_offline_and_its_audio_plays(workspace, cli, visit, tmp_path):
    assert cli("report", f"root={workspace}", "-o", tmp_path / "alone.html").status == 0
    page = visit(tmp_path / "alone.html")
    assert page.locator("h1").inner_text() == "<i>tuned"
    assert page.locator("figcaption").all_inner_texts() == [
        "Training loss", "Learning rate", "Validation error", "Audio by source", "Durations",
    ]  # fmt: skip
    assert "1 audio file not found" in page.locator("#corpus").inner_text()
    assert "pieces a word" in page.locator("#tokenizer").inner_text()
    assert "train.json" in page.locator("#lineage").inner_text()
    assert page.locator(".mistake").count() == page.locator("audio").count() == 4
    assert "onerror=alert(1)><b>$a_{$" in page.locator(".mistake").last.inner_text()
    assert page.locator("b, i, script, img:not([src^='data:'])").count() == 0

    page.locator("h1").click()
    play = """async audio => {
        await audio.play();
        await new Promise(done => audio.addEventListener("timeupdate", done));
        return [audio.duration, audio.currentTime];
    }"""
    duration, position = page.locator("audio").first.evaluate(play)
    assert 1 < duration < 10
    assert position > 0


def test_each_kind_of_error_has_its_colour_and_a_sweep_its_charts(visit, tmp_path):
    row = Row(str(tmp_path / "gone.wav"), 0, 1, "a b c d e f", {"source": MARKUP})
    scores = [
        SimpleNamespace(rate={"wer": rate}.get, interval={"wer": (rate - 0.01, rate + 0.01)}.get)
        for rate in (0.1, 0.3)
    ]
    settings = {"lr": [1e-3, 1e-1], "name": [MARKUP, "\x00"]}
    sweep = {
        "name": "one",
        "leaderboard": (["name"], [[MARKUP]]),
        "is_scored": True,
        "failures": [{"number": 2, "error": MARKUP}],
        "charts": [rate_against_setting(key, settings[key], scores, "wer") for key in settings],
    }
    mistake = Mistake("dev", row, "x b d e f y", 3, 6)
    (tmp_path / "report.html").write_text(page_with(mistake, sweep=sweep))

    page = visit(tmp_path / "report.html")
    look = (
        "spans => spans.map(s => [s.className, s.textContent, getComputedStyle(s).backgroundColor])"
    )
    edits = page.locator(".alignment > span:not(.correct)").evaluate_all(look)
    assert [edit[:2] for edit in edits] == [
        ["substituted", "ax"],
        ["deleted", "c"],
        ["inserted", "y"],
    ]
    assert len({edit[2] for edit in edits}) == 3
    assert "can no longer be read" in page.locator(".mistake").inner_text()
    assert page.locator(".leaderboard td").inner_text() == MARKUP
    assert page.locator("#sweep img").count() == 2


def test_an_audits_page_plays_its_rows_and_saves_corrections_that_go_back_in(visit, tmp_path):
    corpus = SmallCorpus.write(tmp_path / "it's <b>data", train=2, held_out=1, suffix="mp3")
    first, second = read_json_lines(corpus.manifest("train"))
    markup = f"</textarea></script>{MARKUP}"
    corpus.save("train", [first, second | {"text": markup}])
    workspace = Workspace(tmp_path / "workspace")
    audit = workspace.audit(corpus.manifest("train"), model=MODEL)["audit"]

    page = visit(audit.path / "audit.html")
    texts = page.locator("textarea")
    assert texts.evaluate_all("all => all.map(each => each.value)") == [markup, first["text"]]
    assert page.locator(".pred-text").first.inner_text() == second["text"]
    assert page.locator(".dropped").count() == 1
    assert (page.locator("b, img").count(), page.locator("script").count()) == (0, 1)
    page.locator("h1").click()
    assert 1 < page.locator("audio").first.evaluate("a => a.play().then(() => a.duration)") < 10

    assert page.locator("#save").is_disabled()
    texts.first.fill(second["text"])
    texts.last.fill("")
    with page.expect_download() as saved:
        page.locator("#save").click()
    saved.value.save_as(file := tmp_path / saved.value.suggested_filename)
    again = workspace.audit(corpus.manifest("train"), f"audit.corrections={file}", model=MODEL)
    [row] = read_json_lines(again["audit"].path / "manifest.json")
    assert (row["text"], row["score"]) == (second["text"], pytest.approx(1, abs=0.05))
