"""An RNNT or TDT model, which is run only to score a fine-tuned model's parent."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence

from asrflow.acoustic.model.model import restore_nemo
from asrflow.io.rows import Audio


class Transducer:
    def __init__(self, nemo_path: Path, device: str) -> None:
        self._nemo = restore_nemo(nemo_path, device)

    @torch.no_grad()
    def texts(self, clips: Sequence[Audio]) -> list[str]:
        """Of 16 kHz clips, by the decoding that the model was saved with."""
        nemo, signals = self._nemo, [torch.from_numpy(clip) for clip in clips]
        encoded, frames = nemo(
            input_signal=pad_sequence(signals, batch_first=True).to(nemo.device),
            input_signal_length=torch.tensor([*map(len, signals)], device=nemo.device),
        )
        found = nemo.decoding.rnnt_decoder_predictions_tensor(encoded, frames)
        # A beam search may give a list for each clip, the best first.
        return [(each[0] if isinstance(each, list) else each).text for each in found]
