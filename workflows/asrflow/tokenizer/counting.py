"""From manifests and text files to a table of word counts, which is all that BPE needs."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import regex

from asrflow.base.console import progress
from asrflow.base.parallel import parallel_map, usable_cores
from asrflow.base.settings import Auto
from asrflow.io.records.sentences import Block, sentence_blocks
from asrflow.io.textfile import open_text

# One process reads the blocks and adds up the results; it cannot feed more than these.
_MOST_WORKERS = 8
# SentencePiece's BPE aborts on a word of 65,536 characters. Its default limit for a line is this.
_LONGEST_WORD = 4192
_OVERLONG_WORD = regex.compile(rf"(?:\G|(?<= ))[^ ]{{{_LONGEST_WORD}}}(?=[^ ])")
# SentencePiece skips a whole sentence for one of these, its own mark for an unknown character.
_RESERVED = "▅"

Result = TypeVar("Result")


@dataclass(frozen=True)
class TextInput:
    path: Path
    is_manifest: bool
    normalise: Callable[[str], str] | None = None


def map_blocks(
    work: Callable[[TextInput, Block], Result],
    inputs: Sequence[TextInput],
    workers: int | Auto,
    doing: str,
) -> Iterator[Result]:
    """`work` of each block, in order. Only a few blocks are in memory at any time."""
    if workers == "auto":
        workers = min(usable_cores(), _MOST_WORKERS)
    with progress(doing, sum(text.path.stat().st_size for text in inputs), "bytes") as bar:

        def blocks() -> Iterator[tuple[int, Block]]:
            for index, text in enumerate(inputs):
                with open_text(text.path) as file:
                    for block in sentence_blocks(file, text.is_manifest):
                        bar.advance(file.newly_read())
                        yield index, block

        yield from parallel_map(lambda task: work(inputs[task[0]], task[1]), blocks(), workers)


@dataclass
class TextCounts:
    words: Counter[str] = field(default_factory=Counter)
    """Split at each single space, so that a further space counts as the empty word."""
    sentences: int = 0


def count_text(
    sources: Sequence[TextInput],
    workers: int | Auto,
    document: Path | None = None,
    characters_only: bool = False,
    without: Sequence[str] = (),
) -> TextCounts:
    """Count the words of the sources in one pass, and write their sentences to `document`.

    With `characters_only` the words are just the distinct characters outside the symbols
    `without`, which takes no memory to speak of.
    """

    def count(source: TextInput, block: Block) -> tuple[TextCounts, bytes]:
        texts = block.sentences()
        if source.normalise:
            texts = list(map(source.normalise, texts))
        sentences = [line for line in "\n".join(texts).split("\n") if line]
        if not sentences:
            return TextCounts(), b""
        text = " ".join(sentences)
        if "\t" in text or _RESERVED in text or max(map(len, sentences)) > _LONGEST_WORD:
            text = " ".join(map(trainable, sentences))
        words = set(_without(without, text)) - {" "} if characters_only else text.split(" ")
        lines = "\n".join([*sentences, ""]).encode() if document else b""
        return TextCounts(Counter(words), len(sentences)), lines

    total = TextCounts()
    with document.open("wb") if document else nullcontext() as file:
        for counts, lines in map_blocks(count, sources, workers, "reading text"):
            total.words.update(counts.words)
            total.sentences += counts.sentences
            if file:
                file.write(lines)
    return total


def trainable(sentence: str) -> str:
    """The sentence in a form that SentencePiece neither skips nor fails on."""
    sentence = sentence.replace("\t", " ").replace(_RESERVED, " ")
    return _OVERLONG_WORD.sub(r"\g<0> ", sentence) if len(sentence) > _LONGEST_WORD else sentence


def count_characters(words: Mapping[str, int], without: Sequence[str] = ()) -> Counter[str]:
    """How often each character occurs, outside the symbols `without`."""
    by_count = defaultdict(list)
    for word, count in words.items():
        by_count[count].append(word)
    characters: Counter[str] = Counter()
    for count, group in by_count.items():
        for character, times in Counter(_without(without, " ".join(group))).items():
            characters[character] += times * count
    del characters[" "]
    return characters


def _without(symbols: Iterable[str], text: str) -> str:
    longest_first = sorted(symbols, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), " ", text) if longest_first else text
