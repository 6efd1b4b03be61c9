"""What a language model or a tokenizer learns from a file that holds more than text."""

import pytest

from asrflow.base.errors import UserError
from asrflow.io.records.sentences import sentence_blocks
from asrflow.io.textfile import open_text


def read(path):
    with open_text(path) as file:
        return [sentence for block in sentence_blocks(file) for sentence in block.sentences()]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.vtt",
            "WEBVTT\n\n00:01.000 --> 00:02.000\nIDA: ja, so\n\n00:02.000 --> 00:03.000\nnein",
        ),
        ("a.txt", "1\n0:00:01,0 --> 0:00:02,0\nja,\nso\n\n2\n0:00:02,0 --> 0:00:03,0\n[bark] nein"),
        ("a.txt", "id\tsentence\n1\tja, so\n2\tnein"),
        ("a.csv", 'text\n"ja, so"\nnein'),
        ("a.csv", "ja, so\nnein"),
    ],
)
def test_only_the_text_of_subtitles_and_tables_is_read(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    assert read(tmp_path / name) == ["ja, so", "nein"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'nr,zin,bron\n1,"ja, zo",wiki\n2,nee,wiki\n', "Name that column `text`"),
        ("a.csv", "nr;zin\n1;ja", "Name that column `text`"),
        ("a.txt", "1\tja\n2\tnee\n", "Name that column `text`"),
        ("a.stm", "talk 1 ida 0 1 ja", "holds times and markup"),
    ],
)
def test_ids_and_times_never_become_words(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        read(tmp_path / name)
