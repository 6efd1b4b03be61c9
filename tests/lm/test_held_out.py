import textwrap
from itertools import pairwise
from pathlib import Path

import pytest

from asrflow.base.bundle import DEMO_DIR
from asrflow.base.files import read_json_lines
from asrflow.lm.held_out import HeldOut
from tests.text.normalisers import normaliser

HELD_OUT = ["we planted beans behind the shed", "please close the gate", "yes", "thank you"]


def others(*blocks, held_out=HELD_OUT, by_character=False):
    lines = [block.split("\n") for block in blocks]
    return list(HeldOut(held_out, by_character).others(lines, normaliser()))


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("We planted beans behind the shed. Please close the gate!", []),
        ("please close the gate please close the gate yes", []),
        ("It rained. Please, close the gate. Now!", ["it rained", "now"]),
        ("so we planted beans behind the shed today", ["so", "today"]),
        ("so we planted\nbeans\n\nbehind the shed today\nand left", ["so", "today", "and left"]),
        ("we plan-\nted beans behind the shed", []),
        ("Yes.\nThank you!", []),
        ('It rained. Yes. He said: "Thank you." And left.', ["it rained", "he said", "and left"]),
        ("Yes\tThank you", []),
    ],
)
def test_a_held_out_sentence_goes_wherever_it_stands(text, kept):
    assert others(text) == kept


@pytest.mark.parametrize(
    "line",
    ["yes we can", "i thank you for it", "please close the gates", "displease close the gate"],
)
def test_a_short_sentence_or_a_part_of_a_word_is_no_leak(line):
    assert others(line) == [line]


@pytest.mark.parametrize("width", [1, 12, 40])
def test_a_sentence_is_found_across_blocks(width):
    lines = textwrap.wrap(f"one {HELD_OUT[0]} two three", width, break_long_words=False)
    assert " ".join(others(*lines)) == "one two three"


def test_a_script_without_spaces_is_cut_between_characters():
    text = "他说今天的天气\n很好啊。好。你好吗"
    kept = others(text, held_out=["今天的天气很好", "好"], by_character=True)
    assert kept == ["他说", "啊", "你好吗"]


def test_the_stage_counts_the_lines_and_learns_nothing_from_them(cli, trained_copy, tmp_path):
    test = [row["text"] for row in read_json_lines(DEMO_DIR / "test.json")]
    found = []
    for lines in (["Ein neues Haus."], ["Ein neues Haus.", *map(" ".join, pairwise(test))]):
        (tmp_path / "text.txt").write_text("\n".join(lines))
        lm = cli("lm", "--json", f"root={trained_copy}", f"lm.text={tmp_path}/text.txt").json["lm"]
        found.append(Path(lm["path"], "words.arpa").read_bytes())
    assert found[0] == found[1]
    assert lm["metrics"]["held_out_lines"] == len(test) - 1
