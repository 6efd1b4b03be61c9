"""`transcribe -`: the words of audio that is still arriving."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from asrflow.acoustic.decoding.recogniser import Settled
from asrflow.acoustic.logs import library_logs_to
from asrflow.base.console import note
from asrflow.base.errors import UserError
from asrflow.base.signals import Interrupted, stop_requests
from asrflow.io.audio.file import Fault
from asrflow.pipeline.decoding.models import model_family, open_model, require_frames
from asrflow.pipeline.decoding.searches import chosen_search
from asrflow.pipeline.run import Run
from asrflow.text.subtitles import Word
from asrflow.text.written import WrittenForm

_RAW_RATES = range(4_000, 384_001)
_MOST_WORDS_HELD = 100
_FORMATS = (
    "Send WAV, FLAC, Ogg, MP3 or another format that needs no seeking (most MP4 files need it). "
    "For mono 16-bit PCM with no header, give --raw-rate."
)


def transcribe_stream(
    run: Run,
    stream: BinaryIO,
    on_words: Callable[[list[Word], bool], None],
    raw_rate: int | None = None,
    form: WrittenForm | None = None,
) -> float:
    """`on_words` also learns whether a pause follows them. Returns the seconds of audio.

    If the audio turns bad or a signal comes, the words before that are still passed on.
    """
    from asrflow.io.audio.pipe import ArrivingAudio

    if raw_rate is not None and raw_rate not in _RAW_RATES:
        raise UserError(f"--raw-rate {raw_rate} is no sample rate. Give it in Hz, as in 16000.")
    require_frames(run.model, run.config, "reading from a pipe")
    if not model_family(run.model, run.config).streams:
        raise UserError(
            f"{run.model.ref} cannot read from a pipe: streaming is for NeMo models. "
            "Save the audio as a file."
        )
    chosen = chosen_search(run)
    # Before the model loads, or a recorder would overrun meanwhile.
    audio = ArrivingAudio(stream, raw_rate)
    with library_logs_to(Path(os.devnull)):
        model = open_model(run.model, run.config)
        search = chosen.load(model)
        if not model.lookaheads:
            note(
                "The model is not cache-aware, so words come 2 s late, at up to 25 times the "
                "work. One that is trained with experiment=streaming has neither cost."
            )
        with stop_requests() as stop:
            found = model.stream(audio.blocks(lambda: bool(stop.received)), search)
            for words, at_pause in _written(found, form) if form else found:
                if audio.seconds:
                    on_words(words, at_pause)
    if stop.received:
        raise Interrupted(f"stopped after {audio.seconds:,.1f} s of audio.", stop.signal_number)
    if audio.fault:
        remedy = _FORMATS if audio.fault is Fault.NOT_AUDIO else "Check the program that writes it."
        raise UserError(f"the piped input {audio.fault}. {remedy}")
    return audio.seconds


def _written(found: Iterable[Settled], form: WrittenForm) -> Iterator[tuple[list[Word], bool]]:
    """A number may go on with the next word, so words wait for a pause."""
    held: list[Word] = []
    for words, at_pause in found:
        held += words
        if at_pause or len(held) >= _MOST_WORDS_HELD:
            yield form.rewrite(held), at_pause
            held = []
