"""The paths of inference. The demo's model makes next to no errors on a CPU, and must not here."""

from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

import torch

from asrflow.acoustic.gpus import triton_obstacle
from asrflow.acoustic.model import precision
from asrflow.api import Workspace
from asrflow.base.bundle import DEMO_DIR
from asrflow.base.files import read_json_lines
from asrflow.config.overrides import quoted
from asrflow.scoring.errors import count_errors
from benchmarks.gpu_check.corpora import TRAINED_MODEL, held_out_rows, join, short_corpus
from benchmarks.gpu_check.runner import DoesNotApply, Finding, Setting, passed_if

_MOST_WER = 0.05
_ON_EVERY_GPU = ("decoding.device=cuda", "decoding.batch_seconds=4")


def evaluate(setting: Setting) -> Finding:
    return _evaluated(setting, *_ON_EVERY_GPU)


def bf16(setting: Setting) -> Finding:
    """Only a large model is run so, and the demo's stands in for one."""
    if not precision.has_bf16(torch.device("cuda")):
        raise DoesNotApply("this GPU has no bf16")
    with patch.object(precision, "_LARGE_WIDTH", 0):
        return _evaluated(setting, "decoding.device=cuda", "decoding.max_seconds=1000")


def align(setting: Setting) -> Finding:
    recordings, texts = _recordings(setting)
    for recording, text in zip(recordings, texts, strict=True):
        Path(recording).with_suffix(".txt").write_text(text)
    made = _workspace(setting).align(*recordings, "decoding.device=cuda:0", model=TRAINED_MODEL)
    rows = read_json_lines(made["align"].path / "manifest.json")
    return _few_errors([" ".join(texts)], [" ".join(row["text"] for row in rows)])


def beam(setting: Setting) -> Finding:
    (phrases := setting.scratch / "boost.txt").write_text("frischen kaffee\n")
    found = _evaluated(
        setting,
        "decoding=beam_lm",
        "decoding.device=cuda",
        "decoding.lm_weight=0.5",
        "decoding.insertion_bonus=1",
        f"decoding.max_seconds={1 if setting.is_small else 50}",
        f"decoding.boost={quoted(str(phrases))}",
        "corpus.train=" + quoted(str(DEMO_DIR / "train_home.json")),
    )
    obstacle = triton_obstacle()
    return Finding(f"{found.text}, " + (f"without Triton: {obstacle}" if obstacle else "in Triton"))


def transcribe(setting: Setting) -> Finding:
    recordings, texts = _recordings(setting)
    found = _workspace(setting).transcribe(*recordings, *_ON_EVERY_GPU, model=TRAINED_MODEL)
    return _few_errors(texts, [file["text"] for file in found["files"]])


def label(setting: Setting) -> Finding:
    recordings, texts = _recordings(setting)
    settings = (
        *_ON_EVERY_GPU,
        "decoding.batch_seconds=1",
        "label.min_score=0",
        "trainer.devices=2",
    )
    made = _workspace(setting).label(*recordings, *settings, model=TRAINED_MODEL)["label"]
    rows = read_json_lines(made.path / "manifest.json")
    return _few_errors([" ".join(texts)], [" ".join(row["text"] for row in rows)])


def export(setting: Setting) -> Finding:
    made = _workspace(setting).export(
        *short_corpus(setting),
        "decoding.device=cuda",
        "export.decoder=greedy",
        "export.language_code=de-DE",
        "export.written_form=false",
        "export.check_rows=3",
        "export.streaming_seconds=3",
        model=TRAINED_MODEL,
    )["export"]
    wer, difference = made.metrics["onnx_wer"], made.metrics["max_logit_difference"]
    return passed_if(wer <= _MOST_WER, f"WER {wer:.1%} in ONNX, which differs by {difference:.1e}")


def _workspace(setting: Setting) -> Workspace:
    return Workspace(setting.scratch / "decoding")


def _evaluated(setting: Setting, *overrides: str) -> Finding:
    made = _workspace(setting).evaluate(*short_corpus(setting), *overrides, model=TRAINED_MODEL)
    rows = list(read_json_lines(made["evaluate"].path / "dev.jsonl"))
    return _few_errors([row["text"] for row in rows], [row["pred_text"] for row in rows])


def _recordings(setting: Setting) -> tuple[list[str], list[str]]:
    """Two files, and the text of each."""
    paths, texts = [], []
    for split in ("dev", "test"):
        join(rows := held_out_rows(setting, split), path := setting.scratch / f"{split}.wav")
        paths.append(str(path))
        texts.append(" ".join(row.text for row in rows))
    return paths, texts


def _few_errors(references: Sequence[str], hypotheses: Sequence[str]) -> Finding:
    counts = count_errors(references, hypotheses)
    return passed_if(counts.wer <= _MOST_WER, f"WER {counts.wer:.1%} of {counts.words} words")
