"""What the report holds, as far as that shows without a browser."""

import shutil
from pathlib import Path

import pytest

from asrflow.io.rows import Row
from asrflow.report.page import Mistake
from tests.report.pages import page_with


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
    row = Row("gone.wav", 0, 1, "", {"source": "hum"})
    page = page_with(Mistake("dev", row, "<b>", 1, 0), by_character)
    assert page.count('<span class="inserted"') == 2  # One is the legend's.
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
