"""Counting what normalisation does to a body of text."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any

import regex
from rapidfuzz.distance import Indel

from asrflow.text.normalise import Normaliser
from asrflow.text.scripts import CJK
from asrflow.text.settings import TextSettings
from asrflow.text.unspelt import UnspeltNumbers

_UNSPACED = CJK + r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
# Case and these marks change in nearly every sentence, and would hide all other changes.
_SENTENCE_MARKS = ".,;:!?¡¿…\"'“”„‘’‚«»‹›()-–—。、，！？：；「」『』（）।॥،؛؟։"
_MOST_KINDS_KEPT = 100_000
_LONGEST_CHANGE = 80
_CONTEXT = 25


@dataclass(frozen=True)
class Change:
    written: str
    normalised: str
    count: int
    example: str
    """Its first occurrence as written, with the words around it."""


@dataclass(frozen=True)
class UnspeltToken:
    token: str
    count: int
    example: str


@dataclass(frozen=True)
class TextPreview:
    sentences: int
    changed: int
    """Sentences that change in more than case and sentence punctuation."""
    emptied: int
    changes: list[Change]
    unspelt_count: int
    unspelt: list[UnspeltToken]
    characters: dict[str, int]
    """Of the normalised text, the most common first."""
    removed_characters: dict[str, int]
    """Those of the written text of which none remains, in either case."""
    outside_alphabet: str

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def preview(sentences: Iterable[tuple[str, str]], settings: TextSettings, top: int) -> TextPreview:
    """Of each as written and as normalised. It lists the `top` changes and unspelt numbers."""
    normalise, unspelt = Normaliser(settings), UnspeltNumbers(settings)
    before: Counter[str] = Counter()
    after: Counter[str] = Counter()
    changes: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str] | str, str] = {}
    total = changed = emptied = 0
    for written, normalised in sentences:
        before.update(written)
        after.update(normalised)
        found = list(_changes(written, normalised))
        total, changed, emptied = total + 1, changed + bool(found), emptied + (not normalised)
        for start, end, new in found:
            change = written[start:end][:_LONGEST_CHANGE], new[: 2 * _LONGEST_CHANGE]
            if change in changes or len(changes) < _MOST_KINDS_KEPT:
                changes[change] += 1
                examples.setdefault(change, _in_context(written, start, end))
        for token in unspelt.add(normalised):
            if token not in examples and token in unspelt.tokens:
                start = normalised.index(token)
                examples[token] = _in_context(normalised, start, start + len(token))
    del before[" "], after[" "]
    return TextPreview(
        total,
        changed,
        emptied,
        [Change(*change, count, examples[change]) for change, count in changes.most_common(top)],
        unspelt.total,
        [UnspeltToken(t, count, examples[t]) for t, count in unspelt.tokens.most_common(top)],
        dict(after.most_common()),
        {c: n for c, n in before.most_common() if c not in after and c.lower() not in after},
        normalise.outside_alphabet("".join(after)),
    )


def _changes(written: str, normalised: str) -> Iterator[tuple[int, int, str]]:
    """Where each run of changed words starts and ends as written, and what it became."""
    if list(map(_bare, written.split())) == normalised.split():
        return
    old, new = _words(written), _words(normalised)
    steps = Indel.opcodes([_bare(word[0]) for word in old], [_bare(word[0]) for word in new])
    for is_equal, group in groupby(steps, lambda step: step.tag == "equal"):
        if not is_equal:
            run = list(group)
            start, end = _span(written, old[run[0].src_start : run[-1].src_end])
            place = slice(*_span(normalised, new[run[0].dest_start : run[-1].dest_end]))
            yield start, end, normalised[place]


def _words(text: str) -> list[regex.Match[str]]:
    return [word for word in _WORD.finditer(text) if word[0].strip(_SENTENCE_MARKS)]


def _bare(word: str) -> str:
    bare = unicodedata.normalize("NFC", word).lower().strip(_SENTENCE_MARKS)
    return f"-{bare}" if word[0] in "-–" and bare[:1].isdigit() else bare


def _span(text: str, words: list[regex.Match[str]]) -> tuple[int, int]:
    if not words:
        return 0, 0
    start = words[0].start()
    return start, start + len(text[start : words[-1].end()].rstrip(".,;:!?。、，！？"))


def _in_context(text: str, start: int, end: int) -> str:
    first, last = max(start - _CONTEXT, 0), min(end, start + _LONGEST_CHANGE) + _CONTEXT
    return "…" * (first > 0) + " ".join(text[first:last].split()) + "…" * (last < len(text))
