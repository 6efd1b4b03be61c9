"""Training SentencePiece models: from word counts wherever that gives the same pieces."""

import json
import re
import signal
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen
from typing import Any

from asrflow.base.console import note, progress
from asrflow.base.errors import AsrflowError
from asrflow.tokenizer.counting import count_characters
from asrflow.tokenizer.loading import (
    SCORES_FILE,
    SPE_MODEL_FILE,
    parse_model,
    write_lines,
    write_tokenizer,
)
from asrflow.tokenizer.request import TokenizerRequest, marker_symbols, reserved_pieces

# How the training was carried out. Left in the model, these would make equal models differ.
_INCIDENTAL = ("input", "input_format", "model_prefix", "max_sentence_length", "required_chars")
_EVERY_CHARACTER = 0x110000
# SentencePiece adds coverage up in 32 bits, and reaches 1.0 before characters this rare.
_RAREST_SAFE_SHARE = 2**-22
TRAINER = (
    "import json, sentencepiece\n"
    "sentencepiece.SentencePieceTrainer.Train(**json.load(open('options.json')))"
)
_PIECES_SO_FAR = re.compile(r"Added: .*?size=(\d+)")
_LEAST_SIZE = re.compile(r"smaller than required_chars\. \d+ vs (\d+)")
# The last two are what is left to see when there is no room for a thread's stack.
_NO_MEMORY = re.compile(
    "bad_alloc|MemoryError|[Cc]annot allocate memory"
    "|Resource temporarily unavailable|terminate called without an active exception"
)


class TooMuchText(Exception):
    """More characters than the unigram trainer's 32-bit suffix array can index."""


def train_sentencepiece(
    request: TokenizerRequest,
    words: Counter[str],
    alphabet: set[str],
    sentences: Iterable[str] | None,
    folder: Path,
    scratch: Path,
) -> None:
    """Learn from `sentences` if given, else from their counts in `words`.

    A lossless tokenizer gets a piece for all of `alphabet`, however rare or absent in those.
    """
    settings = request.settings
    options = _options(request)
    unseen: list[str] = []
    if request.lossless:
        seen = count_characters(words, [*marker_symbols(settings), *settings.user_defined_symbols])
        least = seen.total() * _RAREST_SAFE_SHARE
        at_risk = sorted(c for c in alphabet - {*settings.control_symbols} if seen[c] <= least)
        options["required_chars"] = "".join(at_risk)
        unseen = [character for character in at_risk if not seen[character]]
    words = words + Counter(unseen) if unseen else words
    text = words if sentences is None else chain(sentences, unseen)
    model = learn_pieces(request, text, options, scratch)
    if len(model.pieces) > request.vocab_size:
        raise request.too_few_pieces(len(model.pieces))
    for field in _INCIDENTAL:
        model.trainer_spec.ClearField(field)
    files = {
        SPE_MODEL_FILE: model.SerializeToString(deterministic=True),
        SCORES_FILE: (scratch / SCORES_FILE).read_bytes(),
    }
    write_tokenizer(files, folder)


def _options(request: TokenizerRequest) -> dict[str, Any]:
    settings = request.settings
    # Asked for too few, a char model silently drops letters, and the others fail in ways that
    # do not tell the least size. So they get enough to go on, and the result is checked.
    size = max(request.vocab_size, reserved_pieces(settings) + 1)
    options: dict[str, Any] = {
        "model_type": settings.kind,
        "vocab_size": size + _EVERY_CHARACTER if settings.kind == "char" else size,
        "character_coverage": request.character_coverage,
        "hard_vocab_limit": False,
        "normalization_rule_name": request.normalisation,
        "remove_extra_whitespaces": settings.remove_extra_whitespaces,
        "bos_id": 1 if settings.bos else -1,
        "eos_id": 2 if settings.eos else -1,
    }
    if settings.pad:
        options["pad_id"] = 2 + settings.eos if settings.bos else 1
    if not settings.split_by_unicode_script:
        options["split_by_unicode_script"] = False
    for name in (
        "train_extremely_large_corpus",
        "max_sentencepiece_length",
        "user_defined_symbols",
        "control_symbols",
        "byte_fallback",
        "split_digits",
    ):
        if value := getattr(settings, name):
            options[name] = value
    return options


def _table(words: Mapping[str, int]) -> Iterator[str]:
    """`word<TAB>count` lines that hold exactly the characters of the sentences.

    The table cannot list the empty word. A line of one space stands for two of them, and an odd
    one out follows some word.
    """
    pairs, odd = divmod(words.get("", 0), 2)
    if pairs:
        yield f" \t{pairs}"
    for word in sorted(filter(None, words)):
        if odd:
            yield f"{word} \t1"
        if words[word] > odd:
            yield f"{word}\t{words[word] - odd}"
        odd = 0


def learn_pieces(
    request: TokenizerRequest, text: Iterable[str], options: dict[str, Any], scratch: Path
) -> Any:
    """The model of some sentences, or of a `Counter` of words.

    The trainer runs in a process of its own, so that its death can be explained.
    """
    if isinstance(text, Counter):
        text, options = _table(text), options | {"input_format": "tsv"}
    write_lines(scratch / "input.txt", text)
    files = {"input": "input.txt", "model_prefix": "tokenizer", "max_sentence_length": 1 << 30}
    (scratch / "options.json").write_text(json.dumps(options | files))
    last_lines: deque[str] = deque(maxlen=30)
    merging, pieces = options["model_type"] == "bpe", 0
    total, unit = (options["vocab_size"], "pieces") if merging else (None, "steps")
    command = [sys.executable, "-c", TRAINER]
    with (
        progress("learning pieces", total, unit) as bar,
        Popen(command, cwd=scratch, stdout=PIPE, stderr=STDOUT) as process,
    ):
        try:
            for line in process.stdout or ():
                last_lines.append(said := line.decode(errors="replace").rstrip())
                if request.log:
                    note(said)
                if found := _PIECES_SO_FAR.search(said):
                    bar.advance(int(found[1]) - pieces)
                    pieces = int(found[1])
                elif not merging:
                    bar.advance()
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        raise _failure(request, process.returncode, list(last_lines))
    return parse_model((scratch / SPE_MODEL_FILE).read_bytes())


def _failure(request: TokenizerRequest, status: int, last_lines: list[str]) -> Exception:
    said = "\n".join(last_lines)
    if least := _LEAST_SIZE.search(said):
        return request.too_few_pieces(int(least[1]))
    if "Input corpus too large" in said:
        return TooMuchText()
    # SIGKILL is how the kernel and Slurm end a process that takes too much.
    if status == -signal.SIGKILL or _NO_MEMORY.search(said):
        return MemoryError()
    ending = "\n".join(last_lines[-3:])
    return AsrflowError(f"SentencePiece failed with status {status}. Its last words:\n{ending}")
