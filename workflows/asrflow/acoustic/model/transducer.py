"""An RNNT or TDT model, under the decoding that it was saved with."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence

from asrflow.acoustic.decoding.recogniser import Options, Recogniser, Transcript, untimed
from asrflow.acoustic.decoding.search import GREEDY, Search
from asrflow.acoustic.model.model import restore_nemo
from asrflow.io.rows import Audio


class Transducer(Recogniser):
    def __init__(self, nemo_path: Path, device: str, options: Options) -> None:
        super().__init__(options)
        self._nemo = restore_nemo(nemo_path, device)

    @torch.no_grad()
    def transcribe(self, clips: Sequence[Audio], search: Search = GREEDY) -> list[Transcript]:
        nemo, signals = self._nemo, [torch.from_numpy(clip) for clip in clips]
        encoded, frames = nemo(
            input_signal=pad_sequence(signals, batch_first=True).to(nemo.device),
            input_signal_length=torch.tensor([*map(len, signals)], device=nemo.device),
        )
        found = nemo.decoding.rnnt_decoder_predictions_tensor(encoded, frames)
        # A beam search may give a list for each clip, the best first.
        best = (each[0] if isinstance(each, list) else each for each in found)
        return [untimed(each.text, clip, 0.0) for each, clip in zip(best, clips, strict=True)]
