"""A Conformer with a SentencePiece tokenizer, and a CTC head, a transducer or both."""

import platform
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from asrflow.acoustic.heads import transducer
from asrflow.acoustic.lean.encoder import Encoder, is_usual
from asrflow.acoustic.lean.transducer import Joint, PredictionNetwork
from asrflow.acoustic.lean.weights import Weights
from asrflow.acoustic.model.ctc import CtcModel, Transducer, long_enough
from asrflow.acoustic.model.info import ModelInfo
from asrflow.acoustic.model.precision import has_bf16, is_large
from asrflow.base.memory import keep_freed_memory
from asrflow.io.rows import Audio
from asrflow.tokenizer.loading import SPE_MODEL_FILE, tokenizer_files_in_nemo

_CPU = torch.device("cpu")
_CLASSES = ("EncDecCTCModelBPE", "EncDecRNNTBPEModel", "EncDecHybridRNNTCTCBPEModel")
# NeMo looks for punctuation in the other pieces.
_NOT_A_MARK = re.compile(r"\[.*\]$|<.*>$|##|▁")


class LeanModel(CtcModel):
    @classmethod
    def open(cls, nemo_path: Path, info: ModelInfo) -> Self | None:
        """None for a file that is for NeMo to run, or to find fault with."""
        decoding = info.transducer.get("decoding", {})
        if (
            platform.machine() == "x86_64"
            and torch.backends.mkldnn.is_available()
            and info.model_class in _CLASSES
            and info.tokenizer_type == "bpe"
            and is_usual(info.network)
            and (not info.transducer or transducer.is_in(info))
            and not decoding.get("strip_lang_tags")
        ):
            with suppress(KeyError, RuntimeError, ValueError):
                return cls(nemo_path, info)
        return None

    def __init__(self, nemo_path: Path, info: ModelInfo) -> None:
        self._path, self.is_large = nemo_path, is_large(info.encoder)
        self.precision = "bfloat16" if self.is_large and has_bf16(_CPU) else "float32"
        keep_freed_memory(256 << 20)
        weights = Weights(nemo_path, getattr(torch, self.precision))
        self.encoder = Encoder(info.encoder, weights)
        serialised = tokenizer_files_in_nemo(nemo_path)[SPE_MODEL_FILE]
        self._tokenizer = SentencePieceProcessor(model_proto=serialised)
        self.blank = len(self._tokenizer)
        if info.head:
            self._ctc_head = weights.linear(f"{info.head}.decoder_layers.0")
        if sections := info.transducer:
            decoder = PredictionNetwork(sections["decoder"], weights)
            joint = Joint(sections["joint"], weights)
            self.transducer = Transducer.of(decoder, joint, sections.get("decoding", {}))
        if weights.left or self.blank != len(info.pieces):
            raise ValueError("the weights or the tokenizer do not fit the config")

    @cached_property
    def nemo(self) -> Any:
        """For NeMo's beam search, and so without the encoder's weights."""
        from asrflow.acoustic.model.loading import restore_nemo

        return restore_nemo(self._path, "cpu", fast=False, without="encoder.")

    @cached_property
    def pieces(self) -> list[str]:
        return self._tokenizer.IdToPiece([*range(self.blank)])

    @property
    def device(self) -> torch.device:
        return _CPU

    @cached_property
    def samples_per_frame(self) -> int:
        return self.encoder.samples_per_frame

    def encoded(self, clips: Sequence[Audio]) -> list[Tensor]:
        batch, frames = self.encoder([torch.from_numpy(long_enough(c)) for c in clips])
        return [row[:count] for row, count in zip(batch, frames.tolist(), strict=True)]

    def log_probs(self, clips: Sequence[Audio]) -> list[Tensor]:
        return [self._ctc_head(row).log_softmax(-1) for row in self.encoded(clips)]

    def text(self, ids: Sequence[int]) -> str:
        text = self._tokenizer.DecodePieces([self.pieces[index] for index in ids])
        return self._space_before_a_mark.sub("", text)

    @cached_property
    def _space_before_a_mark(self) -> re.Pattern[str]:
        letters = {*"".join(piece for piece in self.pieces if not _NOT_A_MARK.match(piece))}
        marks = [re.escape(each) for each in letters if unicodedata.category(each)[0] == "P"]
        return re.compile(rf"\s(?={'|'.join(marks) or '(?!)'})")

    def spell(self, word: str) -> list[int] | None:
        ids = self._tokenizer.EncodeAsIds(word)
        return ids if ids and self._tokenizer.DecodeIds(ids).replace(" ", "") == word else None
