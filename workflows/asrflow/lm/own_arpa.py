"""A word ARPA file from elsewhere: checked, and copied in the one form that KenLM reads."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from asrflow.base.console import note
from asrflow.base.errors import UserError
from asrflow.lm.arpa import MARKERS, Entry, read_entries, read_sizes, read_unigrams, write_entries
from asrflow.lm.backoff import BackoffModel
from asrflow.lm.mixing import merge_words
from asrflow.text.scripts import is_unspaced

# KenLM, which reads the model in Riva, is built for these.
_ORDERS = range(2, 7)
_PIECE = re.compile(r"▁.*|##.+|.+@@")


class Tokenizer(Protocol):
    def encode(self, text: str) -> list[int]: ...

    def decode(self, ids: Sequence[int]) -> str: ...


def can_spell(tokenizer: Tokenizer, word: str) -> bool:
    return tokenizer.decode(tokenizer.encode(word)).replace(" ", "") == word


def arpa_words(source: Path) -> list[str]:
    """Without the sentence marks. Reads no further than the unigrams."""
    return [word for word in read_unigrams(source) if word not in MARKERS]


def check_word_model(source: Path) -> None:
    """What the start of the file can tell."""
    order, unigrams = len(read_sizes(source)), read_unigrams(source)
    words = [word for word in unigrams if word not in MARKERS]
    if _are_subwords(words):
        raise UserError(
            f"{source} is a subword LM, the wrong kind: its words are tokens such as "
            f"{', '.join(map(repr, words[:3]))}. Riva's decoder needs an LM of whole words. Give "
            "one, such as the words.arpa of `asrflow lm`, or give the text as lm.text=."
        )
    if order not in _ORDERS:
        raise UserError(
            f"{source} has order {order}, and Riva's decoder reads orders {_ORDERS[0]} to "
            f"{_ORDERS[-1]}. Give another model, or its text as lm.text=."
        )
    if missing := sorted({"<s>", "</s>"} - set(unigrams)):
        raise UserError(f"{source} has no {missing[0]}. Build it again, with sentence marks.")


def copy_arpa(source: Path, target: Path, respell: Callable[[str], str] = str) -> None:
    """A word that `respell` makes no word of, or several, stays as it is."""
    words = {word: word if word in MARKERS else respell(word) for word in read_unigrams(source)}
    words = {word: new if len(new.split()) == 1 else word for word, new in words.items()}
    if changed := [f"{word!r} as {new!r}" for word, new in words.items() if word != new]:
        note(
            f"{source.name}: {len(changed):,} words are now spelt as the model's transcripts are, "
            f"such as {', '.join(changed[:3])}."
        )
    if len(set(words.values())) < len(words):
        model = BackoffModel.read(source)
        spellings = [words[word.decode()].encode() for word in model.vocabulary]
        return merge_words(model, spellings).write(target)

    def respelt(entry: Entry) -> Entry:
        return entry[0], " ".join([words.get(w, w) for w in entry[1].split(" ")]), entry[2]

    batches = ((order, [*map(respelt, entries)]) for order, entries in read_entries(source))
    return write_entries(target, read_sizes(source), batches if changed else read_entries(source))


def _are_subwords(words: Sequence[str]) -> bool:
    """Pieces with a tokenizer's marks, or NeMo's one character for each token."""
    if sum(bool(_PIECE.fullmatch(word)) for word in words) > len(words) / 50:
        return True
    letters = "".join(words)
    is_spelling_alphabet = letters.isascii() and letters.isalnum()
    return 0 < len(words) == len(letters) and not (
        is_spelling_alphabet or is_unspaced(None, letters)
    )
