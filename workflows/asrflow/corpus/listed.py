"""How much training audio the listings promise, found quickly enough for a login node."""

import os
import random
from contextlib import suppress
from pathlib import Path
from typing import Any

from asrflow.base.console import progress
from asrflow.corpus.readers.formats import read_rows
from asrflow.corpus.readers.layouts import find_layout
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import Broken, RawRow
from asrflow.corpus.settings import CorpusSettings, Source
from asrflow.io.audio.file import AudioError
from asrflow.io.audio.opening import open_audio

_FILES_OPENED = 200


def listed_training_set(
    corpus: CorpusSettings, language: str | None
) -> tuple[dict[str, Any], list[dict[str, Any]]] | None:
    """Estimates of a merge's metrics of the training set, and of each of its sources.

    None where a source states no durations, and its audio would first have to be made.
    """
    sources = []
    for source in corpus.train:
        if (listed := _listed(source, corpus, language)) is None:
            return None
        sources.append(listed)
    hours = sum(source["hours"] for source in sources)
    if not hours:
        return None
    kept = 1.0
    if not corpus.dev:
        kept -= min(corpus.dev_fraction, corpus.dev_max_hours / hours)
    if not corpus.test:
        kept -= min(corpus.test_fraction, corpus.test_max_hours / hours)
    counts = {
        name: max(1, round(kept * sum(source[name] for source in sources)))
        for name in ("rows", "characters")
    }
    alphabet = set().union(*(source["alphabet"] for source in sources))
    return {"hours": kept * hours, "alphabet": alphabet, **counts}, sources


def _listed(source: Source, corpus: CorpusSettings, language: str | None) -> dict[str, Any] | None:
    reading = Reading(source, "train", Path(os.devnull), False, workers=1, needs_audio=False)
    layout = find_layout(reading, language)
    rows, seconds, characters, alphabet = 0.0, 0.0, 0.0, set[str]()
    untimed, sample, draw = 0, list[RawRow](), random.Random(0).randrange

    def count(row: RawRow, duration: float, times: float = 1) -> None:
        nonlocal rows, seconds, characters
        if corpus.min_duration <= duration <= (corpus.max_duration or duration):
            rows, seconds = rows + times, seconds + times * duration
            characters += times * len(row.text)
            alphabet.update(row.text)

    with progress(f"sizing {source.path.name}", None) as bar:
        for row in read_rows(reading, layout.format, layout.paths):
            bar.advance()
            if row.problem and row.problem[0] not in (Broken.COMMAND, Broken.NO_AUDIO):
                continue
            if row.duration:
                count(row, row.duration)
                continue
            # Reservoir sampling, so that memory does not grow with the listing.
            if (untimed := untimed + 1) <= _FILES_OPENED:
                sample.append(row)
            elif (place := draw(untimed)) < _FILES_OPENED:
                sample[place] = row
    timed = [(row, duration) for row in sample if (duration := _by_header(row))]
    if untimed > rows and not timed:
        return None
    for row, duration in timed:
        count(row, duration, untimed / len(timed))
    facts = {"rows": rows, "hours": seconds / 3600, "characters": characters}
    return facts | {"alphabet": alphabet, "weight": source.weight}


def _by_header(row: RawRow) -> float | None:
    with suppress(AudioError, OSError, ValueError), open_audio(row.audio) as audio:
        return audio.stated_frames / audio.rate - (row.offset or 0)
    return None
