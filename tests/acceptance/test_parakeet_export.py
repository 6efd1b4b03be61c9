"""NVIDIA's 0.6B models, exported by their names on the Hub."""

import os
import subprocess
import sys
from itertools import islice

import pytest

from asrflow.io.rows import read_rows
from asrflow.scoring.errors import count_errors
from asrflow.store.store import Store
from benchmarks.onnx_clients import transcripts
from tests.support.scoring import write_manifest

pytestmark = pytest.mark.acceptance


@pytest.mark.parametrize(
    ("name", "corpus", "language", "rows"),
    [("parakeet-tdt-0.6b-v3", "german", "de", 30), ("parakeet-ctc-0.6b", "librispeech", "en", 5)],
    ids=["tdt", "ctc"],
)
def test_in_8_gb_and_in_both_clients(real_data, tmp_path, name, corpus, language, rows):
    words = ["--from", f"nvidia/{name}", f"root={tmp_path}/workspace", f"text.language={language}"]
    for split, count in (("dev", 4), ("test", rows)):
        first = [*islice(read_rows(real_data / corpus / f"{split}.json"), count)]
        words += [f"corpus.{split}={write_manifest(tmp_path / f'{split}.json', first)}"]
    command = [sys.executable, "-m", "asrflow", "export", *words, "export.streaming_seconds=0"]
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    assert status == 0
    peak = usage.ru_maxrss * 1024
    print(f"peak {peak / 1e9:.2f} GB, {usage.ru_utime + usage.ru_stime:.0f} CPU s")

    [export] = Store(tmp_path / "workspace").artifacts("export")
    texts = transcripts(export, "test")
    references = texts.pop("reference")
    wers = {client: count_errors(references, found).wer for client, found in texts.items()}
    print(wers, export.metrics)
    for client in ("onnx-asr", "sherpa-onnx"):
        assert wers[client] == pytest.approx(wers["NeMo"], abs=0.01)
    assert len(list(export.path.glob("onnx/*.data"))) == 1
    assert f"huggingface.co/nvidia/{name} | CC-BY-4.0" in (export.path / "README.md").read_text()
    assert peak < 8e9
