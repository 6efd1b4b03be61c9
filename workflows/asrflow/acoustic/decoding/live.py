"""Words from audio that is still arriving."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch

from asrflow.acoustic.decoding.decoder import Decoder
from asrflow.acoustic.decoding.search import GREEDY, Search
from asrflow.acoustic.decoding.streaming import likeliest_pause, streamed
from asrflow.io.rows import Audio
from asrflow.text.subtitles import Word

_PAUSE_SECONDS = 0.8


class Settled(NamedTuple):
    words: list[Word]
    """Later audio will not change them."""
    at_pause: bool


def live_words(decoder: Decoder, search: Search, blocks: Iterable[Audio]) -> Iterator[Settled]:
    """Only the frames since the last settled word are held.

    A greedy word is settled once the next begins. Another search may revise until a pause.
    """
    model, window = decoder.model, decoder.window
    assert window is not None
    pause = round(_PAUSE_SECONDS / model.frame_seconds)
    held, first = torch.zeros(0, model.blank + 1), 0
    for chunk in streamed(model, blocks, window, batch_seconds=0):
        held, start = torch.cat([held, chunk]), first * model.frame_seconds
        at_pause = len(held) >= pause and bool((held[-pause:].argmax(-1) == model.blank).all())
        cut = 0
        if at_pause:
            cut = len(held)
        elif search is GREEDY and len(begun := decoder.words(held, search)) > 1:
            cut = round(begun[-1].start / model.frame_seconds)
        elif len(held) * model.frame_seconds > decoder.chunking.chunk_seconds:
            cut = likeliest_pause(model, held)
        if cut:
            yield Settled(decoder.words(held[:cut], search, start), at_pause)
            held, first = held[cut:], first + cut
    last = decoder.words(held, search, first * model.frame_seconds) if len(held) else []
    yield Settled(last, at_pause=True)
