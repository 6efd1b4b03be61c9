"""An RNNT or TDT model, under the decoding that it was saved with."""

from collections.abc import Sequence

import torch

from asrflow.acoustic.decoding.recogniser import Options, Recogniser, Transcript, untimed
from asrflow.acoustic.decoding.search import GREEDY, Search
from asrflow.acoustic.model.model import AcousticModel
from asrflow.io.rows import Audio


class Transducer(Recogniser):
    def __init__(self, model: AcousticModel, options: Options) -> None:
        super().__init__(options)
        self._model = model
        # A captured graph would hold memory, and the addresses of weights that training replaces.
        model.nemo.disable_cuda_graphs()

    @torch.no_grad()
    def transcribe(self, clips: Sequence[Audio], search: Search = GREEDY) -> list[Transcript]:
        features, lengths = self._model.features(clips)
        encoded, frames = self._model.encoder(audio_signal=features, length=lengths)[:2]
        found = self._model.nemo.decoding.rnnt_decoder_predictions_tensor(encoded.float(), frames)
        # A beam search may give a list for each clip, the best first.
        best = (each[0] if isinstance(each, list) else each for each in found)
        return [untimed(each.text, clip, 0.0) for each, clip in zip(best, clips, strict=True)]
