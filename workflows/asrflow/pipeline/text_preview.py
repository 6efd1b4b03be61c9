"""What the text settings would do to a corpus. No audio is read and nothing is stored."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from asrflow.base.console import progress, warn
from asrflow.base.errors import UserError
from asrflow.config.compose import with_demo
from asrflow.config.schema import Config
from asrflow.corpus.audio.mirror import Mirror
from asrflow.corpus.readers.formats import READERS, format_of_file, read_rows
from asrflow.corpus.readers.layouts import find_layout
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import Filtered, RawRow
from asrflow.corpus.scan import made_audio
from asrflow.corpus.settings import Source
from asrflow.io.records import Flaw
from asrflow.io.records.json_values import is_json
from asrflow.io.records.sentences import sentence_blocks
from asrflow.io.rows import SPLITS
from asrflow.io.textfile import open_text
from asrflow.pipeline.sources import with_manifests
from asrflow.store.store import Store
from asrflow.text.normalise import Normaliser
from asrflow.text.preview import TextPreview, preview
from asrflow.text.settings import TextSettings

_UNREADABLE = frozenset(map(str, Flaw))
_SET_ASIDE = frozenset(map(str, Filtered))


def preview_text(config: Config, paths: Sequence[Path] = (), top: int = 20) -> TextPreview:
    """Of these corpora or text files, or else of the configured corpus."""
    if top < 1:
        raise UserError(f"top={top} would show nothing. Give 1 or more.")
    config = config if paths else with_demo(config)
    parts = [(_of_path(path, config.text.language), config.text) for path in paths]

    def sentences() -> Iterator[tuple[str, str]]:
        with progress("normalising", None, "sentences") as bar:
            for part, settings in parts or _of_corpus(config):
                normalise = Normaliser(settings)
                for sentence in filter(str.strip, part):
                    bar.advance()
                    yield sentence, normalise(sentence)

    result = preview(sentences(), config.text, top)
    if not result.sentences:
        given = ", ".join(map(str, paths)) or "the corpus"
        raise UserError(f"{given} holds no text. Name a manifest, a table or a text file.")
    return result


def _of_corpus(config: Config) -> Iterator[tuple[Iterator[str], TextSettings]]:
    for split in SPLITS:
        for source in with_manifests(getattr(config.corpus, split), split, Store(config.root))[0]:
            rows = raw_rows(source, split, config)
            texts = _texts(r for r in rows if not (r.problem and r.problem[0] in _SET_ASIDE))
            yield texts, config.text.overridden(source.text)


def raw_rows(source: Source, split: str, config: Config) -> Iterator[RawRow]:
    reading = _reading(Mirror(made_audio(config.cache_dir)).source(source), split)
    layout = find_layout(reading, source.language(config.text.language))
    return read_rows(reading, layout.format, layout.paths)


def _of_path(path: Path, language: str | None) -> Iterator[str]:
    """Every row, of whatever split."""
    source = Source.model_validate(path)
    if path.is_dir() or (path.is_file() and _is_listing(_reading(source, "train"))):
        yield from _of_listings(source, language)
    else:
        with open_text(path) as file:
            for block in sentence_blocks(file):
                yield from block.sentences()


def _is_listing(reading: Reading) -> bool:
    path = reading.source.path
    if path.with_name("wav.scp").is_file() and path.name in ("text", "wav.scp", "segments"):
        return True
    with reading.open(path) as file:
        begins_with_tag = file.head.lstrip().startswith(("[", "{")) and not is_json(file)
    return not begins_with_tag and format_of_file(reading, path) is not None


def _of_listings(source: Source, language: str | None) -> Iterator[str]:
    formats: dict[Path, str] = {}
    errors: list[UserError] = []
    for split in SPLITS:
        try:
            layout = find_layout(_reading(source, split), language)
            formats |= dict.fromkeys(layout.paths, layout.format)
        except UserError as error:  # A release need not have every split.
            errors.append(error)
    if not formats:
        raise UserError(str(errors[0]).removeprefix("corpus.train: "))
    for path, format in formats.items():
        yield from _texts(READERS[format](_reading(source, "train"), path))


def _reading(source: Source, split: str) -> Reading:
    return Reading(source, split, Path(os.devnull), needs_audio=False)


def _texts(rows: Iterator[RawRow]) -> Iterator[str]:
    first, unreadable = "", 0
    for row in rows:
        if row.problem and row.problem[0] in _UNREADABLE:
            first = first or f"{row.file}, line {row.line}: {row.problem[0]}"
            unreadable += 1
        else:
            yield row.text
    if unreadable:
        warn(f"rows that cannot be read, and are not counted: {unreadable:,}. The first: {first}.")
