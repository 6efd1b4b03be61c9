"""A parent goes on writing capitals, punctuation and digits, if the corpus has them."""

import re
import string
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
_MORE_THAN_SLIPS = 0.01  # the share of rows, for what few sentences have: digits and hyphens
MOST_MISSING = 0.1
"""Of a text's characters, if the parent knows its script: more than accents or capitals come to."""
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
    may_keep_case &= written != written.lower()
    # One stray full stop among lower-case pieces is from an abbreviation.
    may_keep_marks = text.remove_punctuation == "auto" and len(marks) + _is_cased(written) > 1
    # With no language they stay anyway.
    languages = (source.language(text.language) for source in config.corpus.train)
    may_keep_digits = text.numbers_to_words == "auto" and any(languages)
    may_keep_digits &= set(string.digits) <= set(written)
    samples = [*_samples(config)] if may_keep_case or may_keep_marks or may_keep_digits else []
    known = [texts for texts in samples if _is_in_the_script_of(written, texts)]

    def a_source_has(holds: Callable[[str], Any], least: float = _LEAST_SHARE_OF_ROWS) -> bool:
        return any(sum(map(bool, map(holds, texts))) >= least * len(texts) for texts in known)

    keeps_case = may_keep_case and a_source_has(str.isupper if written.isupper() else _is_cased)
    if not (may_keep_marks and a_source_has(set(marks).intersection)):
        marks = ""
    elif "-" in written and a_source_has(re.compile(r"\w-\w").search, _MORE_THAN_SLIPS):
        marks += "-"
    values = _keeping(text, keeps_case, marks)
    if keeps_case and _is_cased(written) and a_source_has(str.isupper):
        values["lower_all_caps"] = True
    kept = ["capitals"] * keeps_case
    if may_keep_digits and a_source_has(set(string.digits).intersection, _MORE_THAN_SLIPS):
        kept.append("digits")
        values["numbers_to_words"] = False
        values["alphabet"] = values["alphabet"] and values["alphabet"] + string.digits
    if kept := kept + [f"the marks {' '.join(marks)}"] * bool(marks):
        note(f"Keeping {' and '.join(kept)}, which the parent writes and the corpus has.")
    return config.model_copy(update={"text": TextSettings.model_validate(values)})


def _is_in_the_script_of(written: str, texts: Sequence[str]) -> bool:
    """For another script the head starts anew, and has enough to learn with the letters."""
    known, letters = set(written.lower()), [*filter(str.isalpha, "".join(texts).lower())]
    return sum(letter not in known for letter in letters) < MOST_MISSING * len(letters)


def _is_cased(text: str) -> bool:
    """ALL CAPS is not case."""
    return text != text.lower() and text != text.upper()


def _samples(config: Config) -> Iterator[list[str]]:
    """The first transcripts of each training source. The merge will report one that is missing."""
    sources = [*config.corpus.train, *config.parent_domain.train]
    for source in with_manifests(sources, "train", Store(config.root))[0]:
        rows = raw_rows(source, "train", config) if source.path.exists() else ()
        yield [_TAG.sub("", row.text) for row in islice(rows, _SAMPLED_ROWS) if row.text]


def _keeping(text: TextSettings, case: bool, marks: str) -> dict[str, Any]:
    values = text.model_dump()
    values["lower_case"] = bool(text.lower_case) and not case
    values["remove_punctuation"] = bool(text.remove_punctuation)
    if marks:
        values["keep_characters"] += "".join(m for m in marks if m not in text.keep_characters)
        # The space that takes a closing quote's place would part the mark from its word.
        ends = marks.removesuffix("-")
        closers = "".join(closer for closer in _CLOSERS if closer not in text.keep_characters)
        values["preset_regex_replacements"] += [(f"[{closers}]+(?=[{ends}])", "")] * bool(closers)
    if text.alphabet:
        letters = text.alphabet + text.alphabet.upper() * case + marks
        values["alphabet"] = "".join(dict.fromkeys(letters)) if case or marks else text.alphabet
    return values
