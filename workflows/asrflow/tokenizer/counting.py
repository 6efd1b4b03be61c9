"""From manifests and text files to a table of word counts, which is all that BPE needs."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.base.settings import Auto
from asrflow.tokenizer.blocks import Block, Source, map_blocks

_TEXT_KEYS = ("text", "sentence", "transcript", "transcription", "normalized_text")
# SentencePiece's BPE aborts on a word of 65,536 characters. Its default limit for a line is this.
_LONGEST_WORD = 4192
_OVERLONG_WORD = re.compile(rf"(?:(?<= )|^)[^ ]{{{_LONGEST_WORD + 1},}}")
# SentencePiece skips a whole sentence for one of these, its own mark for an unknown character.
_RESERVED = "▅"

_parse_json = json.JSONDecoder(strict=False).decode


@dataclass
class TextCounts:
    words: Counter[str] = field(default_factory=Counter)
    """Split at each single space, so that a further space counts as the empty word."""
    sentences: int = 0


def count_text(
    sources: Sequence[Source],
    workers: int | Auto,
    document: Path | None = None,
    characters_only: bool = False,
    without: Sequence[str] = (),
) -> TextCounts:
    """Count the words of the sources in one pass, and write their sentences to `document`.

    With `characters_only` the words are just the distinct characters outside the symbols
    `without`, which takes no memory to speak of.
    """
    count = partial(_count_block, document is not None, characters_only, without)
    total = TextCounts()
    with document.open("wb") if document else nullcontext() as file:
        for counts, lines in map_blocks(count, sources, workers, "reading text"):
            total.words.update(counts.words)
            total.sentences += counts.sentences
            if file:
                file.write(lines)
    return total


def _count_block(
    keep_lines: bool, characters_only: bool, without: Sequence[str], block: Block
) -> tuple[TextCounts, bytes]:
    texts = _transcripts(block) if block.source.is_manifest else block.text.split("\n")
    if block.source.normalise:
        texts = list(map(block.source.normalise, texts))
    joined = "\n".join(texts)
    try:
        joined.encode()
    except UnicodeEncodeError as error:
        raise UserError(
            f"{block.source.path}: a transcript holds half a character, "
            f"{joined[max(error.start - 20, 0) : error.end]!a}. Correct that escape."
        ) from error
    sentences = [line for line in joined.split("\n") if line]
    if not sentences:
        return TextCounts(), b""
    text = " ".join(sentences)
    if "\t" in text or _RESERVED in text or max(map(len, sentences)) > _LONGEST_WORD:
        text = " ".join(map(trainable, sentences))
    words = Counter(set(_without(without, text)) - {" "} if characters_only else text.split(" "))
    lines = "\n".join([*sentences, ""]).encode() if keep_lines else b""
    return TextCounts(words, len(sentences)), lines


def trainable(sentence: str) -> str:
    """The sentence in a form that SentencePiece neither skips nor fails on."""
    sentence = sentence.replace("\t", " ").replace(_RESERVED, " ")
    return _OVERLONG_WORD.sub(_cut, sentence) if len(sentence) > _LONGEST_WORD else sentence


def _cut(word: re.Match[str]) -> str:
    starts = range(0, len(word[0]), _LONGEST_WORD)
    return " ".join(word[0][start : start + _LONGEST_WORD] for start in starts)


def _transcripts(block: Block) -> list[str]:
    if block.first_line == 1 and block.text.lstrip().startswith("["):
        rows = _parse(block.text, block, 1)
        return [_transcript(row, block, "row", number) for number, row in enumerate(rows, 1)]
    # One call for the whole block is three times as fast; anything untidy takes the way below.
    tidy = block.text.removesuffix("\n")
    with suppress(ValueError, LookupError, TypeError):
        texts = [row["text"] for row in _parse_json("[" + tidy.replace("\n", ",") + "]")]
        if len(texts) == tidy.count("\n") + 1 and set(map(type, texts)) == {str}:
            return texts
    texts = []
    for number, line in block.numbered_lines():
        if line[0] != "{":
            line = line.strip().lstrip("\ufeff")
            if not line or line.startswith(("//", "#")):
                continue
        texts.append(_transcript(_parse(line, block, number), block, "line", number))
    return texts


def _parse(text: str, block: Block, first_line: int) -> Any:
    try:
        return _parse_json(text)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{block.source.path}, line {first_line + error.lineno - 1}: not JSON ({error.msg}, "
            f"column {error.colno}). A manifest has one JSON object a line; plain text goes in "
            "--data_file."
        ) from error


def _transcript(row: Any, block: Block, unit: str, number: int) -> str:
    if isinstance(row, dict):
        for key in _TEXT_KEYS:
            if isinstance(text := row.get(key), str):
                return text
    raise UserError(
        f'{block.source.path}, {unit} {number}: expected an object with a string "text", found '
        f"{json.dumps(row, ensure_ascii=False)[:120]}. Give the row its transcript, or remove it."
    )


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
