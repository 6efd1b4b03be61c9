"""One typed face for NeMo's model classes: CTC, a transducer, or the CTC side of a hybrid."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import soxr
import torch
from nemo.collections.asr.models import (
    ASRModel,
    EncDecCTCModel,
    EncDecHybridRNNTCTCModel,
    EncDecRNNTModel,
)
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asrflow.acoustic.model.ctc import CtcModel, Transducer, long_enough
from asrflow.acoustic.model.info import ModelInfo
from asrflow.acoustic.model.loading import restore_nemo
from asrflow.acoustic.model.precision import is_large
from asrflow.base.errors import UserError
from asrflow.base.files import replacing
from asrflow.io.lookaheads import Lookahead, choose_lookahead, lookaheads_of
from asrflow.io.rows import SAMPLE_RATE, Audio


class AcousticModel(CtcModel):
    """`nemo` is the stock torch module: it holds the weights, the device and the training mode."""

    def __init__(self, nemo: ASRModel) -> None:
        self.nemo, self.encoder = nemo, nemo.encoder
        is_hybrid = isinstance(nemo, EncDecHybridRNNTCTCModel)
        self.ctc_head = nemo.ctc_decoder if is_hybrid else nemo.decoder
        self._decoding = nemo.ctc_decoding if is_hybrid else nemo.decoding
        self.blank: int = self._decoding.blank_id
        # A model that writes characters has no tokenizer.
        self._tokenizer = getattr(nemo, "tokenizer", None)
        self.is_wordpiece = getattr(nemo, "tokenizer_type", None) == "wpe"
        self._is_aggregate = getattr(nemo, "tokenizer_type", None) == "agg"
        if hasattr(nemo, "joint"):
            self.transducer = Transducer.of(nemo.decoder, nemo.joint, nemo.decoding.cfg)
        self.is_large = is_large(self.encoder)
        if any(weight.dtype == torch.bfloat16 for weight in self.encoder.parameters()):
            self.precision = "bfloat16"

    @classmethod
    def restore(cls, nemo_path: Path, device: str = "cpu", fast: bool = False) -> Self:
        """Any `.nemo` file that transcribes, set up as NeMo's `transcribe` sets it up."""
        ModelInfo.of_file(nemo_path).require_decoder(str(nemo_path))
        nemo = restore_nemo(nemo_path, device, fast)
        if not isinstance(nemo, EncDecCTCModel | EncDecRNNTModel):
            raise UserError(f"{nemo_path} holds a {type(nemo).__name__}, which asrflow cannot run.")
        return cls(nemo)

    def save(self, path: Path) -> None:
        with replacing(path) as scratch:
            # `save_to` would write on global rank 0 alone, which NeMo guesses from the environment.
            self.nemo._save_restore_connector.save_to(self.nemo, str(scratch))

    @property
    def device(self) -> torch.device:
        return next(self.nemo.parameters()).device

    @property
    def featurizer(self) -> torch.nn.Module:
        return self.nemo.preprocessor.featurizer

    @property
    def layers(self) -> Sequence[torch.nn.Module]:
        """Those of a Conformer."""
        return self.encoder.layers

    @property
    def parameter_count(self) -> int:
        return sum(weight.numel() for weight in self.nemo.parameters())

    def encode(self, audio: Tensor, samples: Tensor) -> tuple[Tensor, Tensor]:
        """[rows, width, frames] and each row's frames. Training mode adds SpecAugment."""
        features, lengths = self.nemo.preprocessor(input_signal=audio, length=samples)
        if (masks := self.nemo.spec_augmentation) is not None and masks.training:
            features = masks(input_spec=features, length=lengths)
        return self.encoder(audio_signal=features, length=lengths)[:2]

    def ctc_log_probs(self, encoded: Tensor) -> Tensor:
        """[rows, frames, pieces and blank]."""
        return self.ctc_head(encoder_output=encoded)

    @torch.no_grad()
    def features(self, clips: Sequence[Audio]) -> tuple[Tensor, Tensor]:
        """The encoder's input and its lengths, for 16 kHz clips however short."""
        signals = [torch.from_numpy(self._as_the_model_takes(clip)) for clip in clips]
        return self.nemo.preprocessor(
            input_signal=pad_sequence(signals, batch_first=True).to(self.device),
            length=torch.tensor([len(signal) for signal in signals], device=self.device),
        )

    @torch.no_grad()
    def log_probs(self, clips: Sequence[Audio]) -> list[Tensor]:
        return self._frames(clips, self.ctc_log_probs)

    @torch.no_grad()
    def encoded(self, clips: Sequence[Audio]) -> list[Tensor]:
        return self._frames(clips, lambda encoded: encoded.mT)

    def _frames(self, clips: Sequence[Audio], head: Callable[[Tensor], Tensor]) -> list[Tensor]:
        features, lengths = self.features(clips)
        encoded, frames = self.encoder(audio_signal=features, length=lengths)[:2]
        batch = head(encoded).float().cpu()
        return [row[:count] for row, count in zip(batch, frames.tolist(), strict=True)]

    def _count_frames(self, clip: Audio) -> int:
        return len(self.encoded([clip])[0])

    def _as_the_model_takes(self, clip: Audio) -> Audio:
        clip = long_enough(clip)
        rate = self.nemo.cfg.preprocessor.get("sample_rate", SAMPLE_RATE)
        return clip if rate == SAMPLE_RATE else soxr.resample(clip, SAMPLE_RATE, rate)

    @property
    def subsampling_factor(self) -> int:
        return round(self.frame_seconds / self.nemo.cfg.preprocessor.get("window_stride", 0.01))

    @cached_property
    def lookaheads(self) -> list[Lookahead]:
        return lookaheads_of(self.nemo.cfg)

    @property
    def lookahead(self) -> Lookahead | None:
        for each in self.lookaheads:
            if [each.left, each.right] == self.encoder.att_context_size:
                return each
        return None

    def use_lookahead(self, ms: int | None) -> None:
        if chosen := choose_lookahead(self.lookaheads, ms):
            self.encoder.set_default_att_context_size([chosen.left, chosen.right])

    @cached_property
    def pieces(self) -> list[str]:
        """By id, without the blank. The head's own list has another order under WordPiece."""
        if self._tokenizer is None:
            return list(getattr(self.nemo, "joint", self.ctc_head).vocabulary)
        return self._tokenizer.ids_to_tokens(list(range(self.blank)))

    def text(self, ids: Sequence[int]) -> str:
        if self._is_aggregate:  # NeMo's decoding would ask its tokenizer for one language
            return self.nemo.tokenizer.ids_to_text(list(ids)).strip()
        return self._decoding.decode_tokens_to_str_with_strip_punctuation(list(ids))

    def spell(self, word: str) -> list[int] | None:
        if self._tokenizer is None:
            return [*map(self.pieces.index, word)] if set(word) <= set(self.pieces) else None
        if self._is_aggregate:
            raise UserError(
                "the model has one tokenizer for each language, so a word has no one spelling. "
                "Use it with greedy decoding, and without decoding.boost."
            )
        ids = self._tokenizer.text_to_ids(word)
        return ids if ids and self._tokenizer.ids_to_text(ids).replace(" ", "") == word else None
