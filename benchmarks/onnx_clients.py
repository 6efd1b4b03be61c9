"""How closely onnx-asr and sherpa-onnx follow NeMo, from raw audio, on an exported model.

python -m benchmarks.onnx_clients artifacts/export/KEY [--split dev]
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from asrflow.base.console import format_rate, say_table
from asrflow.base.files import read_json, read_json_lines
from asrflow.config.schema import typed_config
from asrflow.io.rows import SAMPLE_RATE, Row
from asrflow.scoring.errors import count_errors
from asrflow.scoring.writing import Rewriter
from asrflow.store.artifact import Artifact
from asrflow.store.store import Store

Clips = Sequence[NDArray[np.float32]]

# sherpa-onnx's frames start 5 ms later than NeMo's.
_FRAME_OFFSET = SAMPLE_RATE // 200


def onnx_asr_texts(folder: Path, clips: Clips, threads: int = 1) -> list[str]:
    import onnx_asr
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    kind = read_json(folder / "config.json")["model_type"]
    model = onnx_asr.load_model(kind, folder, sess_options=options)
    return [model.recognize(clip) for clip in clips]


def sherpa_folder(export: Path) -> Path:
    return own if (own := export / "sherpa-onnx").is_dir() else export / "onnx"


def sherpa_texts(folder: Path, clips: Clips, threads: int = 1) -> list[str]:
    import sherpa_onnx

    offline, tokens = sherpa_onnx.OfflineRecognizer, str(folder / "tokens.txt")
    if (folder / "model.onnx").exists():
        recognizer = offline.from_nemo_ctc(str(folder / "model.onnx"), tokens, threads)
    else:
        graphs = (str(folder / f"{part}.onnx") for part in ("encoder", "decoder", "joiner"))
        recognizer = offline.from_transducer(*graphs, tokens, threads, model_type="nemo_transducer")
    texts = []
    for clip in clips:
        stream = recognizer.create_stream()
        stream.accept_waveform(SAMPLE_RATE, clip)
        recognizer.decode_stream(stream)
        texts.append(stream.result.text.strip())
    return texts


def sherpa_streaming_texts(folder: Path, clips: Clips, silence_seconds: float = 0.5) -> list[str]:
    """Fed 100 ms at a time. sherpa-onnx decodes only whole chunks, so silence follows a clip."""
    import sherpa_onnx

    recognizer = sherpa_onnx.OnlineRecognizer.from_nemo_ctc(
        model=str(folder / "model.onnx"), tokens=str(folder / "tokens.txt"), num_threads=1
    )
    texts, step = [], SAMPLE_RATE // 10
    for clip in clips:
        audio = np.pad(clip, (0, round(silence_seconds * SAMPLE_RATE)))
        stream = recognizer.create_stream()
        for start in range(0, len(audio), step):
            stream.accept_waveform(SAMPLE_RATE, audio[start : start + step])
            while recognizer.is_ready(stream):
                recognizer.decode_stream(stream)
        texts.append(recognizer.get_result(stream))
    return texts


def transcripts(export: Artifact, split: str) -> dict[str, list[str]]:
    """The references, NeMo's greedy transcripts and each client's."""
    evaluation = Store(export.path.parents[2]).input_of(export, "evaluate")
    records = list(read_json_lines(evaluation.path / f"{split}.jsonl"))
    rows = [Row.from_record(record, evaluation.path) for record in records]
    clips = [row.load_audio() for row in rows]
    delayed = [np.pad(clip, (_FRAME_OFFSET, 0)) for clip in clips]
    clients = {"sherpa-onnx": (sherpa_texts, sherpa_folder(export.path))}
    found = {}
    if (export.path / "onnx-streaming").is_dir():
        clients["sherpa-onnx, online"] = (sherpa_streaming_texts, export.path / "onnx-streaming")
    else:
        found["onnx-asr"] = onnx_asr_texts(export.path / "onnx", clips)
    for name, (client, folder) in clients.items():
        found |= {name: client(folder, clips), f"{name}, delayed": client(folder, delayed)}
    rewrite = Rewriter(typed_config(evaluation.config).text, "train" in export.inputs)
    found = {name: rewrite(rows, texts) for name, texts in found.items()}
    return {
        "reference": [record["text"] for record in records],
        "NeMo": [record.get("greedy_text", record["pred_text"]) for record in records],
        **found,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path, help="an export's folder")
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    arguments = parser.parse_args()
    texts = transcripts(Artifact.open(arguments.export.absolute()), arguments.split)
    references, lines = texts.pop("reference"), []
    for program, found in texts.items():
        same = sum(a.split() == b.split() for a, b in zip(texts["NeMo"], found, strict=True))
        wer = count_errors(references, found).wer
        lines.append((program, f"{same} of {len(found)}", format_rate(wer)))
    say_table(("program", "rows with NeMo's words", "WER"), lines)


if __name__ == "__main__":
    main()
