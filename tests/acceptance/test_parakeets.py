"""NVIDIA's published Parakeets, by their names on the Hub. The two download 5 GB.

ASRFLOW_TEST_PARAKEET_WORKSPACE may name a workspace, which then keeps the evaluations.
"""

import json
import os
import subprocess
import sys
from itertools import pairwise

import pytest
from rapidfuzz.distance import Levenshtein

from asrflow.acoustic.long_audio.clips import LongAudio
from asrflow.acoustic.settings import Chunking
from asrflow.corpus.audio.stream import Recording
from asrflow.scoring.errors import count_errors

pytestmark = pytest.mark.acceptance
CTC, V3 = "nvidia/parakeet-ctc-0.6b", "nvidia/parakeet-tdt-0.6b-v3"


@pytest.fixture
def asrflow(tmp_path):
    """In a process of its own, whose memory is then known."""

    def run(*words):
        root = os.environ.get("ASRFLOW_TEST_PARAKEET_WORKSPACE", tmp_path / "workspace")
        command = [sys.executable, "-m", "asrflow", *words, f"root={root}", "--json"]
        with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE) as process:
            output, (_, status, used) = process.stdout.read(), os.wait4(process.pid, 0)
        print(f"{used.ru_maxrss / 1e6:.2f} GB, {used.ru_utime + used.ru_stime:.0f} CPU s")
        assert status == 0
        return json.loads(output)

    return run


def plain(text):
    return " ".join("".join(c if c.isalnum() or c == "'" else " " for c in text.lower()).split())


@pytest.mark.parametrize(
    ("model", "corpus", "most"),
    [(CTC, "accented", 0.19), (V3, "accented", 0.175), (V3, "german", 0.06)],
)
def test_it_scores_as_in_transformers(asrflow, real_data, model, corpus, most):
    made = asrflow("evaluate", "--from", model, f"corpus.test={real_data / corpus}/test.json")
    metrics = made["evaluate"]["metrics"]
    wer = metrics["test"].get("plain", metrics["test"])["wer"]
    print(model, corpus, wer, metrics["decoding"])
    assert wer <= most


def test_v3_makes_subtitles_with_no_word_lost_or_doubled(asrflow, real_data, tmp_path):
    recordings = sorted((real_data / "long").glob("*.opus"))
    files = asrflow("transcribe", "--from", V3, *recordings, "--srt", tmp_path)["files"]
    (tmp_path / "words.json").write_text(json.dumps({"files": files}))
    assert len(recordings) == 2
    for audio, file in zip(recordings, files, strict=True):
        cues = (tmp_path / f"{audio.stem}.srt").read_text().split("\n\n")
        written = plain(" ".join(line for cue in cues for line in cue.splitlines()[2:]))
        said = plain(audio.with_suffix(".txt").read_text())
        print(audio.name, errors := count_errors([said], [written]))
        assert errors.wer <= 0.03
        spans = LongAudio(Recording(str(audio)).blocks).chunks(Chunking(30, 4, True))
        cuts = [(start + end) / 200 for (_, end), (start, _) in pairwise(spans)]
        timed = [
            (part, word["start"]) for word in file["words"] for part in plain(word["word"]).split()
        ]
        words = [word for word, _ in timed]
        assert words == written.split()
        for kind, _, place in Levenshtein.editops(said.split(), words):
            word, time = timed[min(place, len(timed) - 1)]
            is_doubled = kind == "insert" and words[max(0, place - 1) : place + 2].count(word) > 1
            if kind == "delete" or is_doubled:
                assert min(abs(time - cut) for cut in cuts) > 1, (kind, word, time)
