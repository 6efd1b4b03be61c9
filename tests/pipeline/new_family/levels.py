"""A whole kind of model in one file: its `.words` file has a word for each tenth of loudness."""

from asrflow.acoustic.decoding.recogniser import Recogniser, untimed
from asrflow.acoustic.families import Family


class Levels(Recogniser):
    longest_clip_seconds = 3

    def __init__(self, path, device, options):
        super().__init__(options)
        self._words = path.read_text().split()

    def transcribe(self, clips, search=None):
        assert max(map(len, clips)) <= 3 * 16_000
        return [untimed(self._words[round(10 * clip.max())], clip, 0.9) for clip in clips]


FAMILIES = [Family(lambda path: path.suffix == ".words", Levels)]
