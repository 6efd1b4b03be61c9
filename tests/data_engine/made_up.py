"""A model of letters, and its output for speech that was never recorded."""

import random
import string
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from asrflow.acoustic.decoding.recogniser import Options
from asrflow.data_engine.align.timing import Frames

FRAME = 0.04


class LetterModel:
    """Its "clips" are log-probabilities already."""

    def __init__(self, letters=string.ascii_lowercase):
        self.pieces, self.blank = [" ", *letters], len(letters) + 1

    def log_probs(self, clips):
        return clips

    def text(self, ids):
        return "".join(self.pieces[each] for each in ids)

    def spell(self, word):
        return [*map(self.pieces.index, word)] if set(word) <= set(self.pieces) else None


def recogniser_of(model):
    return SimpleNamespace(frames=model, options=Options())


def sentences(count, seed=0, letters=string.ascii_lowercase):
    vocabulary = random.Random(0)
    words = ["".join(vocabulary.choices(letters, k=vocabulary.randint(2, 7))) for _ in range(300)]
    draw = random.Random(seed)
    return [" ".join(draw.choices(words, k=draw.randint(5, 14))) for _ in range(count)]


@dataclass
class Speech:
    """A share `errors` of the letters is misheard, with the right one as a runner-up."""

    model: LetterModel = field(default_factory=LetterModel)
    errors: float = 0.0
    labels: list = field(default_factory=list)
    pauses: list = field(default_factory=list)
    words: list = field(default_factory=list)
    """Each with the time of its middle."""

    @property
    def seconds(self):
        return len(self.labels) * FRAME

    def say(self, texts, pause=0.4):
        for text in texts:
            for word in text.split():
                self.words.append((word, self.seconds + len(word) * FRAME))
                for label in self.model.spell(f"{word} "):
                    self.labels += [label, self.model.blank]
            if pause:
                self.pauses.append((self.seconds, self.seconds + pause))
                self.labels += [self.model.blank] * round(pause / FRAME)
        return self

    def log_probs(self):
        draw, labels = np.random.default_rng(0), np.array(self.labels, int)
        scores = draw.uniform(-9, -4, (len(labels), self.model.blank + 1))
        scores[np.arange(len(labels)), labels] = 0
        wrong = np.flatnonzero(
            (draw.random(len(labels)) < self.errors) & (labels < self.model.blank)
        )
        scores[wrong, draw.integers(0, self.model.blank + 1, len(wrong))] = draw.uniform(
            0, 3, len(wrong)
        )
        return scores

    def frames(self, matcher):
        [costs] = matcher.costs([self.log_probs()])
        return Frames(costs, (np.arange(len(costs)) + 0.5) * FRAME, costs.argmin(1))

    def said_in(self, segment):
        return " ".join(word for word, time in self.words if segment.start < time < segment.end)
