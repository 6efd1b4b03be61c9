"""Keeping dev and test sentences out of a text, wherever they stand in it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, groupby

from asrflow.text.scripts import mixed_units

# A sentence is long from this many letters, with three more for each word: "what do you mean" is,
# and "i don't know" is not. A short one also stands by chance in other sentences.
_LONG = 22
_SENTENCE_END = re.compile(r"(?<=[.?!…;])\s+|(?<=[。？！।؟])|[\t|\"“”„«»「」]")
# A longer piece of a line is no short sentence, whatever normalising takes away.
_LONGEST_WRITTEN = 40


class HeldOut:
    """Sentences are compared without their spaces, since a line may break inside a word."""

    def __init__(self, sentences: Iterable[str] = (), by_character: bool = False) -> None:
        self._by_character = by_character
        self._unit = re.compile(r"[^ ] ?" if by_character else r"[^ ]+ ?")
        sizes = {_letters(s): len(_letters(s)) + 3 * len(mixed_units(s)) for s in sentences}
        self._long = {letters for letters, size in sizes.items() if size >= _LONG}
        self._short = sizes.keys() - self._long
        self._shortest = min(map(len, self._long), default=0)
        self._longest = max(map(len, self._long), default=0)
        self._lengths_by_start = defaultdict(set)
        for letters in self._long:
            self._lengths_by_start[letters[: self._shortest]].add(len(letters))
        self.lines = 0
        """How many lines have lost a sentence."""

    def others(self, blocks: Iterable[list[str]], normalise: Callable[[str], str]) -> Iterator[str]:
        """The normalised lines. One that held such a sentence comes in the pieces around it."""
        waiting: list[str] = []
        for block in blocks:
            pieces = (piece for line in block for piece in self._without_short(line, normalise))
            lines, waiting, length = self._without_long([*waiting, *pieces]), [], 0
            # A sentence may run on into the next block.
            while lines and length < self._longest:
                waiting.insert(0, lines.pop())
                length += len(_letters(waiting[0]))
            yield from lines
        yield from waiting

    def _without_short(self, line: str, normalise: Callable[[str], str]) -> list[str]:
        """A short sentence goes only where the punctuation shows that it is a whole one."""

        def is_held_out(piece: str) -> bool:
            return len(piece) <= _LONGEST_WRITTEN and _letters(normalise(piece)) in self._short

        written = _SENTENCE_END.split(line) if self._short else []
        if len(written) > 1 and any(map(is_held_out, written)):
            self.lines += 1
            runs = (" ".join(run) for is_out, run in groupby(written, is_held_out) if not is_out)
            return [*filter(None, map(normalise, runs))]
        sentence = normalise(line)
        if self._short and _letters(sentence) in self._short:
            self.lines += 1
            return []
        return [sentence] if sentence else []

    def _without_long(self, lines: list[str]) -> list[str]:
        is_cut = self._cut_letters(" ".join(lines))
        if 1 not in is_cut:
            return lines
        kept, end = [], 0
        for line in lines:
            start, end = end, end + len(_letters(line))
            if is_cut.find(1, start, end) < 0:
                kept.append(line)
                continue
            self.lines += 1
            units = self._unit.findall(line)
            places = accumulate((len(unit.rstrip()) for unit in units), initial=start)
            marked = "".join(
                "\n" if is_cut[at] else u for u, at in zip(units, places, strict=False)
            )
            pieces = filter(None, map(str.strip, marked.split("\n")))
            kept += [piece for piece in pieces if _letters(piece) not in self._short]
        return kept

    def _cut_letters(self, text: str) -> bytearray:
        """For each letter, whether it is part of a long sentence."""
        letters, size, lengths = _letters(text), self._shortest, self._lengths_by_start
        is_cut = bytearray(len(letters))
        edges = range(len(letters) + 1) if self._by_character else _word_edges(text)
        for start in [at for at in edges if letters[at : at + size] in lengths]:
            for length in lengths[letters[start : start + size]]:
                if start + length in edges and letters[start : start + length] in self._long:
                    is_cut[start : start + length] = b"\1" * length
        return is_cut


def _letters(text: str) -> str:
    return text.replace(" ", "")


def _word_edges(text: str) -> dict[int, None]:
    return dict.fromkeys(accumulate(map(len, text.split(" ")), initial=0))
