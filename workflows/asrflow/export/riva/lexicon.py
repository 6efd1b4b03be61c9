"""The files of Riva's flashlight decoder: the word ARPA, its words, and their spelling."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from asrflow.lm.own_arpa import arpa_words

ARPA_NAME = "words.arpa"
WORD_LIST_NAME = "words.txt"
LEXICON_NAME = "lexicon.txt"
TOKENS_NAME = "tokens.txt"
VALUES_NAME = "flashlight.json"
BOOST_NAME = "boost.tsv"


@dataclass(frozen=True)
class Lexicon:
    words: frozenset[str]
    left_out: list[str]
    """Words that the model cannot write."""


def write_decoder_files(
    folder: Path,
    arpa: Path,
    spell: Callable[[str], list[int] | None],
    pieces: Sequence[str],
    extra_words: Iterable[str] = (),
) -> Lexicon:
    """`arpa` is the lm stage's. The LM scores an extra word that it lacks as an unknown one."""
    shutil.copyfile(arpa, folder / ARPA_NAME)
    tokens = "".join(f"{piece}\n" for piece in (*pieces, "<blk>"))
    (folder / TOKENS_NAME).write_text(tokens, encoding="utf-8")
    kept, left_out = set(), []
    with (
        (folder / WORD_LIST_NAME).open("w", encoding="utf-8") as word_list,
        (folder / LEXICON_NAME).open("w", encoding="utf-8") as lexicon,
    ):
        for word in sorted({*arpa_words(arpa), *extra_words}):
            if ids := spell(word):
                kept.add(word)
                word_list.write(f"{word}\n")
                lexicon.write(f"{word}\t{' '.join(pieces[index] for index in ids)}\n")
            else:
                left_out.append(word)
    return Lexicon(frozenset(kept), left_out)
