"""wav2vec 2.0 and the other CTC models of `transformers`."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import AutoFeatureExtractor, AutoModelForCTC, AutoTokenizer

from asrflow.acoustic.huggingface.files import loading
from asrflow.acoustic.model.ctc import CtcModel, find_device
from asrflow.io.rows import SAMPLE_RATE, Audio

_FEWEST_SAMPLES = SAMPLE_RATE // 10


class HuggingFaceCtc(CtcModel):
    def __init__(self, folder: Path, device: str) -> None:
        place = find_device(device)
        with loading(folder):
            self._extract = AutoFeatureExtractor.from_pretrained(folder)
            self._tokenizer = AutoTokenizer.from_pretrained(folder)
            # Or the weights would be rounded to whichever type the config names.
            model = AutoModelForCTC.from_pretrained(folder, dtype=torch.float32)
            self._model = model.to(place).eval()
        # Their blank is the padding token, which may have any id.
        config = self._model.config
        self._their_ids = sorted(range(config.vocab_size), key=config.pad_token_id.__eq__)
        self._our_ids = {theirs: ours for ours, theirs in enumerate(self._their_ids)}
        self.blank = config.vocab_size - 1
        delimiter = getattr(self._tokenizer, "word_delimiter_token", None)
        self._word_end = [self.pieces.index(delimiter)] if delimiter in self.pieces else []

    @cached_property
    def pieces(self) -> list[str]:
        return self._tokenizer.convert_ids_to_tokens(self._their_ids[:-1])

    @property
    def device(self) -> torch.device:
        return self._model.device

    @torch.no_grad()
    def log_probs(self, clips: Sequence[Audio]) -> list[Tensor]:
        # A model that takes no mask gives other results for a padded clip.
        if len(clips) > 1 and not self._extract.return_attention_mask:
            return [self.log_probs([clip])[0] for clip in clips]
        clips = [np.pad(clip, (0, max(0, _FEWEST_SAMPLES - len(clip)))) for clip in clips]
        inputs = self._extract(clips, sampling_rate=SAMPLE_RATE, padding=True, return_tensors="pt")
        logits = self._model(**inputs.to(self.device)).logits
        batch, longest = logits.log_softmax(-1)[..., self._their_ids].cpu(), max(map(len, clips))
        return [
            row[: len(row) * len(clip) // longest] for row, clip in zip(batch, clips, strict=True)
        ]

    def text(self, ids: Sequence[int]) -> str:
        theirs = [self._their_ids[each] for each in ids]
        return self._tokenizer.decode(theirs, group_tokens=False, skip_special_tokens=True)

    def spell(self, word: str) -> list[int] | None:
        theirs = self._tokenizer(word, add_special_tokens=False).input_ids
        ids = [self._our_ids[each] for each in theirs if each in self._our_ids]
        return ids + self._word_end if self.text(ids).strip().lower() == word.lower() else None
