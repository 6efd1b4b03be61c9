"""Whether a fine-tuned model keeps its parent's tokenizer, extends it, or gets a new one."""

import json
import math
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from asrflow.acoustic.heads import HEADS, choose_head
from asrflow.acoustic.model.info import frame_factor
from asrflow.base.console import format_rate
from asrflow.base.errors import UserError
from asrflow.base.settings import Choice
from asrflow.config.compose import shipped_values
from asrflow.config.recipe import CorpusFacts, choose_vocab_size
from asrflow.corpus.metrics import MergeMetrics
from asrflow.io.rows import SAMPLE_RATE, merged_manifest
from asrflow.pipeline.parents.parent import Parent
from asrflow.pipeline.parents.writing import MOST_MISSING
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact
from asrflow.text.punctuation import SENTENCE_MARKS
from asrflow.text.scripts import base_language
from asrflow.tokenizer.ctc_length import encoder_frames
from asrflow.tokenizer.extending import extended, missing_characters
from asrflow.tokenizer.loading import (
    CONTINUATION,
    Tokenizer,
    tokenizer_files_in_nemo,
    write_tokenizer,
)
from asrflow.tokenizer.report import format_characters
from asrflow.tokenizer.settings import TokenizerSettings

SETTING = "tokenizer.from_parent"
_SAMPLED_ROWS = 2000
_MOST_UNALIGNABLE = 0.01
_MOST_UNUSED_PIECES = 0.25
# In its own language, a piece grows by about this many characters when the vocabulary doubles.
_CHARACTERS_A_DOUBLING = 0.42
# Of that growth, English and German tokenizers keep under 0.6 in each other's language.
_LEAST_OF_USUAL_GROWTH = 0.6
_MARKS = re.compile(f"[{SENTENCE_MARKS}]")


@dataclass(frozen=True)
class Inheritance:
    choice: Choice
    files: dict[str, bytes] = field(default_factory=dict)
    """Those of the tokenizer to take; none where it is replaced."""
    seems_foreign: bool = False
    """Whether its characters or pieces show the text to be in another language."""


@lru_cache(maxsize=1)  # the tokenizer and the training of one run both ask
def inheritance(run: Run) -> Inheritance | None:
    """What becomes of the parent's tokenizer, which may take a merge to tell.

    None for a run with no parent, or with a tokenizer that `tokenizer.dir` names.
    """
    settings, wish = run.config.tokenizer, run.config.tokenizer.from_parent
    if not run.config.init_from or settings.dir:
        if wish in ("keep", "extend") and not settings.dir:
            raise UserError(f"{SETTING}={wish} needs a parent. Give init_from=, or leave it out.")
        return None
    if wish == "replace":
        return _replaced("as asked")
    parent, changed = run.parent, _changed_settings(settings)
    has_one = parent.info.tokenizer_type in ("bpe", "wpe")
    if wish != "auto" and (changed or not has_one):
        obstacle = (
            f"tokenizer.{changed[0]} asks for a new one" if changed else "it has no single one"
        )
        raise UserError(
            f"{SETTING}={wish} takes the tokenizer of init_from={run.config.init_from}, but "
            f"{obstacle}. Leave {SETTING} at auto."
        )
    if changed:
        return _replaced(f"tokenizer.{changed[0]} is set")
    if wish == "auto" and (reason := _reason_before_fit(run, parent, has_one)):
        return _replaced(reason)
    return _by_fit(run, parent, run.need("merge"))


def tokenizer_line(choice: str, reason: str) -> str:
    done = {"keep": "kept", "extend": "extended", "replace": "replaced"}[choice]
    return f"The parent's tokenizer was {done}: {reason}."


def learns_new_language(run: Run) -> bool:
    """As declared, or as the parent's tokenizer shows."""
    seems_foreign = (inherited := inheritance(run)) and inherited.seems_foreign
    return bool(run.config.init_from and (seems_foreign or _other_language(run, run.parent)))


def _replaced(reason: str, seems_foreign: bool = False) -> Inheritance:
    return Inheritance(Choice(SETTING, "replace", reason), seems_foreign=seems_foreign)


def _changed_settings(settings: TokenizerSettings) -> list[str]:
    shipped = TokenizerSettings.model_validate(shipped_values()["tokenizer"]).keyed()
    changed = [name for name, value in settings.keyed().items() if value != shipped[name]]
    return changed + ["data_file"] * bool(settings.data_file)


def _reason_before_fit(run: Run, parent: Parent, has_one: bool) -> str | None:
    if not has_one:
        is_aggregate = parent.info.tokenizer_type == "agg"
        return "it has one for each language" if is_aggregate else "it has none"
    return _other_language(run, parent)


def _other_language(run: Run, parent: Parent) -> str | None:
    ours = base_language(run.config.text.language)
    if ours and (theirs := parent.languages(run.store)) and ours not in theirs:
        if len(theirs) > 1:
            return f"{ours} is not among its {len(theirs)} languages"
        return f"its language is {min(theirs)}, and this corpus's is {ours}"
    return None


def _by_fit(run: Run, parent: Parent, merge: Artifact) -> Inheritance:
    wish, train = run.config.tokenizer.from_parent, MergeMetrics.of(merge).train
    step = math.ceil(train.rows / _SAMPLED_ROWS)
    with merged_manifest(merge.path, "train").open("rb") as file:
        rows = [*map(json.loads, islice(file, 0, None, step))]
    files = tokenizer_files_in_nemo(parent.path)
    tokenizer = _loaded(files)
    if tokenizer.kind == "word" and wish != "keep":
        return _replaced("its pieces are whole words")
    counts = Counter("".join(row["text"] for row in rows))
    missing = {c: counts[c] for c in missing_characters(tokenizer, train.alphabet)}
    lacks = format_characters(dict(Counter(missing).most_common()))
    choice = Choice(SETTING, "keep", f"its {len(tokenizer.pieces):,} pieces cover the text")
    if missing and wish == "keep":
        choice = Choice(SETTING, "keep", f"as asked, though it lacks {lacks}")
    elif missing:
        share = sum(missing.values()) / max(1, counts.total())
        if wish == "auto" and share > MOST_MISSING:
            reason = f"it lacks {format_rate(share)} of the characters: {lacks}"
            return _replaced(reason, seems_foreign=True)
        tokenizer = _loaded(files := extended(files, [*missing]))
        choice = Choice(SETTING, "extend", f"it lacks only {lacks}")
    if wish == "auto" and (misfit := _misfit(run, tokenizer, rows, CorpusFacts.of(train))):
        return misfit
    return Inheritance(choice, files)


def _misfit(
    run: Run, tokenizer: Tokenizer, rows: Sequence[dict[str, Any]], facts: CorpusFacts
) -> Inheritance | None:
    encoded, size = [tokenizer.encode(row["text"]) for row in rows], len(tokenizer.pieces)
    # Capitals and marks shorten the pieces in any language.
    words = [_MARKS.sub("", row["text"]) for row in rows]
    tokens = sum(min(len(tokenizer.encode(form)) for form in {w, w.lower()}) for w in words)
    length = sum(len(text) + 1 for text in words) / max(1, tokens)
    ordinary = {n: p for n, p in enumerate(tokenizer.pieces) if n not in tokenizer.special_ids}
    alphabet = sum(len(piece.removeprefix(CONTINUATION)) == 1 for piece in ordinary.values())
    growth = _CHARACTERS_A_DOUBLING * math.log2(len(ordinary) / max(1, alphabet))
    # If both languages are declared, they are the same by now.
    may_be_foreign = not (run.config.text.language and run.parent.languages(run.store))
    if may_be_foreign and length - 1 < _LEAST_OF_USUAL_GROWTH * growth:
        return _replaced(
            f"it seems made for another language, with {length:.2f} characters a piece here where "
            f"{size:,} pieces usually give {1 + growth:.2f}",
            seems_foreign=True,
        )
    unused = len(ordinary.keys() - set(chain(*encoded))) / len(ordinary)
    head = HEADS[choose_head(run.config.model.head, run.parent.info, keeps_pieces=True).value]
    if not head.is_in(run.parent.info) and unused > _MOST_UNUSED_PIECES:
        return _replaced(
            f"a new output layer could not learn the {unused:.0%} of its pieces that the text lacks"
        )
    factor = frame_factor(run.parent.info.network)
    share = sum(
        head.frames_needed(ids) > encoder_frames(round(row["duration"] * SAMPLE_RATE), factor)
        for ids, row in zip(encoded, rows, strict=True)
    ) / len(rows)
    # A smaller vocabulary would do no better, unless it is that the language differs.
    is_smaller = choose_vocab_size(facts, factor).value <= size
    if share > (run.config.corpus.max_bad_fraction if is_smaller else _MOST_UNALIGNABLE):
        return _replaced(f"with it, {format_rate(share)} of the rows have more tokens than frames")
    return None


def _loaded(files: dict[str, bytes]) -> Tokenizer:
    with tempfile.TemporaryDirectory() as folder:
        return write_tokenizer(files, Path(folder))
