"""Numbers, dates and amounts as people write them, by nemo-text-processing's grammars."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from importlib import import_module, metadata
from itertools import pairwise
from pathlib import Path
from typing import Any

from asrflow.base.console import note
from asrflow.base.errors import UserError
from asrflow.base.files import writable
from asrflow.text.scripts import base_language, is_unspaced
from asrflow.text.subtitles import Word

PACKAGE = "nemo-text-processing"
LANGUAGES = (
    "ar", "de", "en", "es", "fr", "he", "hi", "hy", "ja", "ko", "mr", "pt", "ru", "sv", "vi", "zh",
)  # fmt: skip
TAGGER_NAME, VERBALIZER_NAME = "tokenize_and_classify.far", "verbalize.far"
_MODULES = "nemo_text_processing.inverse_text_normalization"
# The grammars slow down on long input, and no number is spoken across such a pause.
_MOST_WORDS = 40
_PAUSE_SECONDS = 1.0


def installed_version() -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(PACKAGE)
    return None


def written_form_obstacle(language: str | None) -> str | None:
    """Why there is no written form for this `text.language`, with the remedy."""
    if base_language(language) not in LANGUAGES:
        problem = f"has no grammars for {language}" if language else "needs text.language"
        return f"written form {problem}. {PACKAGE} has them for: {', '.join(LANGUAGES)}."
    if installed_version() is None:
        return f"written form needs {PACKAGE}. In asrflow's clone: pip install '.[written]'."
    return None


class WrittenForm:
    """Refuses at once what it cannot do, and loads the grammars at first use."""

    def __init__(self, language: str | None, cache_dir: Path) -> None:
        if problem := written_form_obstacle(language):
            raise UserError(problem)
        self.language, self.version = base_language(language), installed_version()
        kept = cache_dir / "written_form" / f"{self.language}-{self.version}"
        self._compiled = kept if kept.is_dir() else writable(kept)

    def rewrite(self, words: Sequence[Word]) -> list[Word]:
        return rewrite_words(words, self.convert, "" if is_unspaced(self.language, "") else " ")

    def convert(self, text: str) -> str:
        from pynini import FstOpError

        try:
            return self._normaliser.inverse_normalize(text, verbose=False)
        except FstOpError:  # the grammars have no reading of it
            return text

    def write_grammars(self, folder: Path) -> None:
        """The two archives that `riva-build` takes, under the rule names that it looks up."""
        import pynini
        from pynini.export.export import Exporter

        verbalizer = import_module(f"{_MODULES}.{self.language}.verbalizers.verbalize")
        archives = {
            TAGGER_NAME: {"TOKENIZE_AND_CLASSIFY": self._normaliser.tagger.fst},
            VERBALIZER_NAME: {"ALL": verbalizer.VerbalizeFst().fst, "REDUP": pynini.accep("REDUP")},
        }
        for name, rules in archives.items():
            exporter = Exporter(str(folder / name))
            for rule, grammar in rules.items():
                exporter[rule] = grammar.optimize()
            exporter.close()

    @cached_property
    def _normaliser(self) -> Any:
        build = import_module(f"{_MODULES}.inverse_normalize").InverseNormalizer
        logging.getLogger("NeMo-text-processing").disabled = True
        if self._compiled.is_dir():
            return build(lang=self.language, cache_dir=str(self._compiled))
        note(f"Compiling the grammars of written form for {self.language}; this is done once.")
        self._compiled.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.mkdtemp(dir=self._compiled.parent)
        try:
            normaliser = build(lang=self.language, cache_dir=scratch)
            with suppress(OSError):  # another process was first
                Path(scratch).rename(self._compiled)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        return normaliser


def rewrite_words(
    words: Sequence[Word], convert: Callable[[str], str], space: str = " "
) -> list[Word]:
    """A word that stays keeps its times. What replaces some words shares the time of those."""
    return [word for part in _phrases(words) for word in _rewritten(part, convert, space)]


def _phrases(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    pauses = [after.start - before.end for before, after in pairwise(words)]
    start = 0
    while start < len(words):
        ahead = range(start, min(start + _MOST_WORDS, len(pauses)))
        last = next((place for place in ahead if pauses[place] >= _PAUSE_SECONDS), None)
        if last is None and len(ahead) == _MOST_WORDS:
            last = max(ahead[_MOST_WORDS // 4 :], key=pauses.__getitem__)
        end = len(words) if last is None else last + 1
        yield words[start:end]
        start = end


def _rewritten(words: Sequence[Word], convert: Callable[[str], str], space: str) -> Iterator[Word]:
    def written_from(first: int) -> str:
        spoken = space.join(word.word for word in words[first:])
        return spoken and "".join(space + part for part in convert(spoken).split())

    start, rest = 0, written_from(0)
    while start < len(words):
        end, own = start + 1, space + words[start].word
        stays = (rest + space).startswith(own + space) and (rest == own) == (end == len(words))
        if stays:
            yield words[start]
            after = rest.removeprefix(own)
        else:
            # A number ends where the words after it, taken alone, give the rest of the text.
            while (after := written_from(end)) and not rest[1:].endswith(after):
                end += 1
            yield from _sharing(words[start:end], rest.removesuffix(after).split())
        start, rest = end, after


def _sharing(spoken: Sequence[Word], texts: Sequence[str]) -> Iterator[Word]:
    confidence = min(word.confidence for word in spoken)
    if len(texts) == len(spoken):
        times = [(word.start, word.end) for word in spoken]
    else:
        start, step = spoken[0].start, (spoken[-1].end - spoken[0].start) / max(len(texts), 1)
        times = list(pairwise(round(start + n * step, 3) for n in range(len(texts) + 1)))
    return (Word(text, *span, confidence) for text, span in zip(texts, times, strict=True))
