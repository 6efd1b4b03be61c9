"""Whisper, decoded greedily in batches.

`generate` would keep finished rows in the batch until its last one ends, let a loop run for 448
tokens, and hold every step's scores to give their probabilities.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor
from transformers import AutoFeatureExtractor, AutoTokenizer, WhisperForConditionalGeneration
from transformers.cache_utils import DynamicCache, EncoderDecoderCache

from asrflow.acoustic.decoding.recogniser import Options, Recogniser, Transcript, untimed
from asrflow.acoustic.decoding.search import GREEDY, Search
from asrflow.acoustic.huggingface.files import loading
from asrflow.acoustic.model.ctc import find_device
from asrflow.base.errors import UserError
from asrflow.io.rows import SAMPLE_RATE, Audio
from asrflow.text.scripts import base_language

# Nobody speaks faster, even in a script that takes several tokens for a letter.
_MOST_TOKENS_A_SECOND = 25
_LOOP_TOKENS, _LOOP_REPEATS = 12, 4
_MOST_NO_SPEECH = 0.5


@dataclass
class WhisperOutput:
    no_speech: float
    """Whisper's own probability that the clip holds no speech."""
    ids: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)
    """Of each id, and of the end of the text."""
    loops: bool = False


class Whisper(Recogniser):
    longest_clip_seconds = 30

    def __init__(self, folder: Path, device: str, options: Options) -> None:
        """With no language among the options, that of each clip is detected."""
        super().__init__(options)
        place = find_device(device)
        precision = torch.float16 if place.type == "cuda" else torch.float32
        with loading(folder):
            self._extract = AutoFeatureExtractor.from_pretrained(folder)
            self._tokenizer = AutoTokenizer.from_pretrained(folder)
            model = WhisperForConditionalGeneration.from_pretrained(folder, dtype=precision)
            self._model, self._config = model.to(place).eval(), model.generation_config
            # The token before this one is <|nospeech|>, which older files call <|nocaptions|>.
            self._no_timestamps = self._config.no_timestamps_token_id
        languages = getattr(self._config, "lang_to_id", None) or {}
        self._languages = list(languages.values())
        if (language := options.language) and languages:
            if (token := f"<|{base_language(language)}|>") not in languages:
                raise UserError(
                    f"text.language={language} is not one of Whisper's. Choose from: "
                    f"{', '.join(name.strip('<|>') for name in languages)}."
                )
            self._languages = [languages[token]]

    @property
    def precision(self) -> str:
        return str(self._model.dtype).removeprefix("torch.")

    def transcribe(self, clips: Sequence[Audio], search: Search = GREEDY) -> list[Transcript]:
        transcripts = []
        for clip, output in zip(clips, self.decode(clips), strict=True):
            text = self._tokenizer.decode(output.ids, clean_up_tokenization_spaces=False)
            found = untimed(text, clip, round(math.exp(fmean(output.log_probs)), 3))
            is_speech = output.no_speech <= _MOST_NO_SPEECH
            transcripts.append(replace(found, is_speech=is_speech, loops=output.loops))
        return transcripts

    @torch.no_grad()
    def decode(self, clips: Sequence[Audio]) -> list[WhisperOutput]:
        model, end = self._model, self._config.eos_token_id
        features = self._extract(list(clips), sampling_rate=SAMPLE_RATE, return_tensors="pt")
        encoded = model.get_encoder()(features.input_features.to(model.device, model.dtype))[0]
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())

        def next_logits(ids: Tensor) -> Tensor:
            hidden = model.get_decoder()(ids, None, encoded, cache, use_cache=True)[0]
            return model.proj_out(hidden[:, -1]).float()

        start = self._config.decoder_start_token_id
        first = next_logits(torch.full((len(clips), 1), start, device=model.device))
        outputs = [*map(WhisperOutput, first.softmax(-1)[:, self._no_timestamps - 1].tolist())]
        logits = next_logits(self._prompt(first))
        logits[:, self._config.begin_suppress_tokens or []] = -torch.inf
        room = model.config.max_target_positions - cache.get_seq_length()
        limits = [min(room, _MOST_TOKENS_A_SECOND * (1 + len(c) // SAMPLE_RATE)) for c in clips]
        running = list(range(len(clips)))
        while True:
            logits[:, self._config.suppress_tokens or []] = -torch.inf
            # The ids above the end of the text are timestamps and other marks.
            log_probs, ids = logits[:, : end + 1].log_softmax(-1).max(-1)
            going_on = []
            for place, (id_, value) in enumerate(
                zip(ids.tolist(), log_probs.tolist(), strict=True)
            ):
                output = outputs[running[place]]
                output.log_probs.append(value)
                if id_ != end:
                    output.ids.append(id_)
                    output.loops = len(output.ids) >= limits[running[place]] or _loops(output.ids)
                    going_on += [] if output.loops else [place]
            if not going_on:
                return outputs
            if len(going_on) < len(running):
                cache.batch_select_indices(torch.tensor(going_on, device=model.device))
                running = [running[place] for place in going_on]
                encoded, ids = encoded[going_on], ids[going_on]
            logits = next_logits(ids[:, None])

    def _prompt(self, first_logits: Tensor) -> Tensor:
        """What follows the start token. A model for English alone is told no language or task."""
        prompts = [[self._no_timestamps]] * len(first_logits)
        if self._languages:
            rest = [self._config.task_to_id["transcribe"], self._no_timestamps]
            likeliest = first_logits[:, self._languages].argmax(-1).tolist()
            prompts = [[self._languages[index], *rest] for index in likeliest]
        return torch.tensor(prompts, device=first_logits.device)


def _loops(ids: list[int]) -> bool:
    """Whether the text ends in one phrase, said more often than people repeat themselves."""
    for period in range(1, len(ids) // _LOOP_REPEATS + 1):
        tail = ids[-max(_LOOP_TOKENS, _LOOP_REPEATS * period) :]
        if len(tail) >= _LOOP_TOKENS and tail[period:] == tail[:-period]:
            return True
    return False
