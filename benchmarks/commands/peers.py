"""One peer in a process of its own: python -m benchmarks.commands.peers PEER MODEL FILE

It prints a line for each row of a manifest. A recording it cuts every 30 s, since no peer can
attend to an hour at once.
"""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import soundfile

from asrflow.base.parallel import usable_cores
from asrflow.io.rows import SAMPLE_RATE, Audio, read_rows

_CUT = 30 * SAMPLE_RATE


def nemo_texts(path: Path, clips: list[Audio]) -> list[str]:
    from nemo.collections.asr.models import ASRModel

    model = ASRModel.restore_from(str(path), map_location="cpu")
    return [each.text for each in model.transcribe(clips, verbose=False)]


def texts_of(peer: str, export: Path, clips: list[Audio]) -> list[str]:
    if peer == "NeMo":
        return nemo_texts(export / "model.nemo", clips)
    from benchmarks.onnx_clients import onnx_asr_texts, sherpa_folder, sherpa_texts

    if peer == "onnx-asr":
        return onnx_asr_texts(export / "onnx", clips, usable_cores())
    return sherpa_texts(sherpa_folder(export), clips, usable_cores())


def main(peer: str, export: str, file: str) -> None:
    if is_manifest := file.endswith(".json"):
        clips = [row.load_audio() for row in read_rows(Path(file))]
    else:
        clips = [*soundfile.blocks(file, _CUT, dtype="float32")]
    with redirect_stdout(sys.stderr):
        texts = texts_of(peer, Path(export), clips)
    print(*texts, sep="\n" if is_manifest else " ")


if __name__ == "__main__":
    main(*sys.argv[1:])
