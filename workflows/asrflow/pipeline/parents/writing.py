"""A parent that writes capitals and punctuation goes on doing so, if the corpus has them."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from asrflow.base.console import note
from asrflow.config.schema import Config
from asrflow.pipeline.sources import with_manifests
from asrflow.pipeline.text_preview import raw_rows
from asrflow.store.store import Store
from asrflow.text.punctuation import SENTENCE_MARKS
from asrflow.text.settings import TextSettings

_SAMPLED_ROWS = 500
# Clips that are cut from the middle of a sentence have neither capitals nor marks.
_LEAST_SHARE_OF_ROWS = 0.25
_TAG = re.compile(r"<[^>]*>|\[[^\]]*\]")
_CLOSERS = "\"'”“’‘»«)」』"


def is_unsettled(config: Config) -> bool:
    text = config.text
    return bool(config.init_from) and "auto" in (text.lower_case, text.remove_punctuation)


def written_as_by(pieces: Sequence[str], config: Config) -> Config:
    """The config with no `auto` left in `text.lower_case` and `text.remove_punctuation`."""
    text, written = config.text, _TAG.sub("", " ".join(pieces))
    marks = "".join(mark for mark in SENTENCE_MARKS if mark in written)
    may_keep_case = text.lower_case == "auto" and not config.tokenizer.lower_case
    may_keep_case &= _is_cased(written)
    # One stray full stop among lower-case pieces is from an abbreviation.
    may_keep_marks = text.remove_punctuation == "auto" and len(marks) + _is_cased(written) > 1
    samples = [*_samples(config)] if may_keep_case or may_keep_marks else []

    def all_sources_have(holds: Callable[[str], Any]) -> bool:
        shares = [sum(map(bool, map(holds, texts))) / len(texts) for texts in samples if texts]
        return min(shares, default=0) >= _LEAST_SHARE_OF_ROWS

    keeps_case = may_keep_case and all_sources_have(_is_cased)
    keeps_marks = may_keep_marks and all_sources_have(set(marks).intersection)
    kept = ["capitals"] * keeps_case + [f"the marks {' '.join(marks)}"] * keeps_marks
    if kept:
        note(f"Keeping {' and '.join(kept)}, which the parent writes and the corpus has.")
    return config.model_copy(update={"text": _keeping(text, keeps_case, marks * keeps_marks)})


def _is_cased(text: str) -> bool:
    """ALL CAPS is not case."""
    return text != text.lower() and text != text.upper()


def _samples(config: Config) -> Iterator[list[str]]:
    """The first transcripts of each training source. The merge will report one that is missing."""
    for source in with_manifests(config.corpus.train, "train", Store(config.root))[0]:
        rows = raw_rows(source, "train", config.text.language) if source.path.exists() else ()
        yield [_TAG.sub("", row.text) for row in islice(rows, _SAMPLED_ROWS) if row.text]


def _keeping(text: TextSettings, case: bool, marks: str) -> TextSettings:
    values = text.model_dump()
    values["lower_case"] = bool(text.lower_case) and not case
    values["remove_punctuation"] = bool(text.remove_punctuation)
    if marks:
        values["keep_characters"] += "".join(m for m in marks if m not in text.keep_characters)
        # The space that takes a closing quote's place would part the mark from its word.
        closers = "".join(closer for closer in _CLOSERS if closer not in text.keep_characters)
        values["preset_regex_replacements"] += [(f"[{closers}]+(?=[{marks}])", "")] * bool(closers)
    if text.alphabet:
        letters = text.alphabet + text.alphabet.upper() * case + marks
        values["alphabet"] = "".join(dict.fromkeys(letters)) if case or marks else text.alphabet
    return TextSettings.model_validate(values)
