"""What the report holds, as far as that shows without a browser."""

import shutil
from pathlib import Path

import pytest

from asrflow.io.rows import Row
from asrflow.report.content import Content, Mistake
from asrflow.report.page import render_report


@pytest.fixture
def workspace(tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures" / "format_1" / "workspace"
    return shutil.copytree(fixture, tmp_path / "workspace", symlinks=True)


def test_an_earlier_stage_gets_the_parts_that_it_has(workspace, cli):
    assert cli("report", "merge/latest", f"root={workspace}").status == 0
    page = (workspace / "report.html").read_text()
    assert 'id="corpus"' in page
    assert 'id="training"' not in page


def test_the_report_never_goes_into_the_store(workspace, cli):
    assert cli("report", f"root={workspace}", "-o", workspace / "artifacts" / "a.html").status == 2


@pytest.mark.parametrize("by_character", [False, True])
def test_words_recognised_in_a_row_with_no_text_are_insertions_and_stay_text(by_character):
    content = Content("title", "", None, scores=(["set"], [["dev"]]))
    content.by_character = by_character
    content.mistakes = [Mistake("dev", Row("gone.wav", 0, 1, "", {"source": "hum"}), "<b>", 1, 0)]
    page = render_report(content)
    assert page.count('<span class="inserted"') == 2  # One is the legend's.
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
