"""`transcribe`: finding the recordings, and hearing each with a pinned model."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.corpus.audio.stream import Recording, UnreadableAudioError
from asrflow.corpus.readers.fields import roles_of, row_from, unread
from asrflow.corpus.readers.paths import locator
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.settings import Source
from asrflow.pipeline.pinning import PinnedRun
from asrflow.pipeline.stages.evaluate.build import inference_device
from asrflow.text.subtitles import Word, join_texts, within

_MANIFEST_SUFFIXES = (".json", ".jsonl", ".json.gz", ".jsonl.gz")
_AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".au", ".caf", ".sph"),
    *(".w64", ".m4a", ".mp4", ".aac", ".wma", ".webm", ".mka", ".amr"),
)


@dataclass(frozen=True)
class Request:
    """One recording that was asked for, or why it cannot be had."""

    recording: Recording
    fields: dict[str, Any] = field(default_factory=dict)
    """Its row, if it comes from a manifest."""
    problem: str | None = None


@dataclass(frozen=True)
class Transcription:
    text: str
    words: list[Word]
    seconds: float


def find_requests(paths: Sequence[Path]) -> Iterator[Request]:
    for path in paths:
        if path.is_dir():
            found = [Request(Recording(str(file))) for file in _audio_under(path)]
        elif path.name.lower().endswith(_MANIFEST_SUFFIXES) and path.is_file():
            try:
                found = list(_rows_of(path))
            except UserError as error:
                found = [Request(Recording(str(path)), problem=str(error).rstrip("."))]
        else:
            found = [Request(Recording(str(path)))]
        yield from found or [Request(Recording(str(path)), problem="it holds no recordings")]


def _audio_under(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("[!.]*")
        if path.suffix.lower() in _AUDIO_SUFFIXES and not path.is_dir()
    )


def _rows_of(manifest: Path) -> Iterator[Request]:
    reading = Reading(
        Source.model_validate(manifest), "test", Path(), runs_commands=False, workers=1
    )
    locate = locator(reading, Path(os.path.abspath(manifest)).parent)
    for line, record in reading.json_records(manifest):
        if isinstance(record, dict):
            # Rows need no transcript here.
            filled = {**record, "text": "-"}
            row = row_from(filled, roles_of(tuple(filled), False), str(manifest), line, locate)
            if row.problem is None:
                duration = None if row.offset is None else row.duration
                yield Request(Recording(row.audio, row.offset, duration), record)
                continue
        else:
            row = unread(str(manifest), line, record)
        problem = ": ".join(row.problem or ())
        yield Request(Recording(f"{manifest}, line {line}"), problem=problem)


class Transcriber:
    """Make it inside `chatter_to`. `tuned` is what `evaluate` chose for the language model."""

    def __init__(self, run: PinnedRun, tuned: tuple[Path, float, float] | None) -> None:
        from asrflow.acoustic.decoding.beam import BeamSearch, Weights
        from asrflow.acoustic.model.model import AcousticModel

        self._settings = settings = run.config.decoding
        self._recogniser = recogniser = AcousticModel.restore(
            run.model.path, inference_device(run.config)
        )
        self._best_path: Callable[[Any], Any] = lambda log_probs: log_probs.argmax(-1)
        self._uses_lm = tuned is not None
        if tuned:
            arpa, *weights = tuned
            search = BeamSearch(arpa, recogniser.blank, settings.beam_size, recogniser.device)
            self._best_path = lambda part: search.best_paths([part], Weights(*weights))[0]

    def transcribe(self, request: Request, on_heard: Callable[[float], None]) -> Transcription:
        from asrflow.acoustic.long_audio.chunks import Hearing
        from asrflow.acoustic.long_audio.words import read_out

        if request.problem:
            raise UnreadableAudioError(request.problem)
        request.recording.warn_if_cut_short()
        hearing = Hearing(self._recogniser, self._settings, request.recording.blocks, on_heard)
        texts, stretches = [], []
        for start, parts in hearing.stretches():
            text, words = read_out(self._recogniser, start, parts, self._best_path)
            texts.append(text)
            stretches.append((start, words))
        seconds = hearing.seconds
        ends = [*(start for start, _ in stretches[1:]), seconds]
        words = [
            word
            for (_, stretch), end in zip(stretches, ends, strict=False)
            for word in within(stretch, end)
        ]
        as_nemo_would = len(texts) == 1 and not self._uses_lm
        return Transcription(texts[0] if as_nemo_would else join_texts(texts), words, seconds)


def language_model_for(run: PinnedRun) -> tuple[Path, float, float]:
    """The ARPA file, and the LM weight and insertion bonus: as set, or else as dev chooses."""
    settings = run.config.decoding
    arpa = run.need("lm").path / "tokens.arpa"
    if not settings.is_tuned:
        return arpa, settings.lm_weight[0], settings.insertion_bonus[0]
    chosen = run.need("evaluate").metrics["decoding"]
    return arpa, chosen["lm_weight"], chosen["insertion_bonus"]
