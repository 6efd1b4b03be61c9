"""NVIDIA's published Parakeets, by their names on the Hub. The two download 5 GB."""

import json
from collections import defaultdict
from itertools import pairwise, product
from pathlib import Path
from statistics import fmean

import pytest
from rapidfuzz.distance import Levenshtein

from asrflow.acoustic.long_audio.clips import LongAudio
from asrflow.acoustic.settings import Chunking
from asrflow.base.files import read_json_lines
from asrflow.corpus.audio.stream import Recording
from asrflow.io.rows import read_rows
from asrflow.scoring.errors import count_errors

pytestmark = pytest.mark.acceptance
CTC, V3 = "nvidia/parakeet-ctc-0.6b", "nvidia/parakeet-tdt-0.6b-v3"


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


def test_v3s_confidence_separates_right_rows_from_wrong_ones(asrflow, real_data):
    dev = real_data / "accented" / "dev.json"
    made = asrflow("label", "--from", V3, dev, "label.min_score=0", "text=en")["label"]
    said = {Path(row.audio_filepath).name: plain(row.text) for row in read_rows(dev)}
    rows = defaultdict(list)
    for row in read_json_lines(Path(made["path"], "manifest.json")):
        rows[Path(row["audio_filepath"]).name].append(row)
    scores = {True: [], False: []}
    for name, parts in rows.items():
        is_right = plain(" ".join(part["text"] for part in parts)) == said[name]
        scores[is_right].append(min(part["score"] for part in parts))
    ranked_rightly = fmean(right > wrong for right, wrong in product(scores[True], scores[False]))
    print(f"{ranked_rightly:.3f}", *map(len, scores.values()))
    assert ranked_rightly > 0.75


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
