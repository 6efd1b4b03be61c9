"""Transcribes audio files with the export in this folder, as Riva's decoder would.

pip install onnxruntime flashlight-text numpy soundfile
python transcribe.py [--greedy] [--int8] speech.wav ...
"""

import argparse
import json
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import onnxruntime
import soundfile
from numpy.typing import NDArray

FOLDER = Path(__file__).resolve().parent
LONGEST_SECONDS = 60
Array = NDArray[np.float32]


def lines(name: str) -> list[str]:
    return (FOLDER / name).read_bytes().decode().split("\n")[:-1]


def read_audio(path: str, rate: int) -> Array:
    channels, own_rate = soundfile.read(path, dtype="float32", always_2d=True)
    audio = channels.mean(axis=1)
    if own_rate != rate and (count := round(len(audio) * rate / own_rate)):
        audio = np.fft.irfft(np.fft.rfft(audio), count) * count / len(audio)
    return audio


def parts(audio: Array, rate: int) -> Iterator[Array]:
    """A long recording is cut where it is quietest."""
    step, longest = rate // 5, LONGEST_SECONDS * rate
    while len(audio) > longest:
        loudness = np.square(audio[longest // 2 : longest]).reshape(-1, step).sum(axis=1)
        cut = longest // 2 + step * int(loudness.argmin()) + step // 2
        yield audio[:cut]
        audio = audio[cut:]
    yield audio


def features(audio: Array, settings: dict[str, Array]) -> Array:
    """NeMo's log-mel features, as [bands, frames]."""
    window, hop = settings["window"], int(settings["hop"])
    audio = np.pad(audio, (0, max(0, 4 * hop - len(audio))))
    audio = np.append(audio[0], audio[1:] - settings["preemphasis"] * audio[:-1])
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(audio, len(window) // 2), len(window))
    spectrum = np.abs(np.fft.rfft(frames[::hop][: len(audio) // hop] * window)) ** settings["power"]
    mel = np.log(settings["filters"] @ spectrum.T + settings["floor"])
    if settings["normalise"]:
        mel = (mel - mel.mean(1, keepdims=True)) / (mel.std(1, ddof=1, keepdims=True) + 1e-5)
    return mel.astype(np.float32)


def greedy_decoder() -> Callable[[Array], str]:
    pieces = [line.rpartition(" ")[0] for line in lines("onnx/tokens.txt")[:-1]] + [""]

    def decode(log_probs: Array) -> str:
        text = "".join(pieces[label] for label, _ in groupby(log_probs.argmax(axis=1)))
        return " ".join(text.replace("▁", " ").split())

    return decode


def flashlight_decoder() -> Callable[[Array], str]:
    from flashlight.lib.text import decoder as fl
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    ids = {piece: index for index, piece in enumerate(lines("riva/tokens.txt"))}
    lexicon = dict(line.split("\t") for line in lines("riva/lexicon.txt"))
    words, blank = [*lexicon, "<unk>"], ids["<blk>"]
    lm = KenLM(str(FOLDER / "riva/words.arpa"), Dictionary(words))
    trie, start = fl.Trie(blank + 1, blank), lm.start(False)
    for index, spelling in enumerate(lexicon.values()):
        trie.insert([ids[piece] for piece in spelling.split(" ")], index, lm.score(start, index)[1])
    trie.smear(fl.SmearingMode.MAX)
    values = json.loads((FOLDER / "riva/flashlight.json").read_bytes())
    values["word_score"] = values.pop("word_insertion_score")
    options = fl.LexiconDecoderOptions(
        **values, unk_score=-np.inf, sil_score=0, log_add=False, criterion_type=fl.CriterionType.CTC
    )
    decoder = fl.LexiconDecoder(options, trie, lm, blank, blank, len(lexicon), [], False)

    def decode(log_probs: Array) -> str:
        found = decoder.decode(log_probs.ctypes.data, *log_probs.shape)
        return " ".join(words[index] for best in found[:1] for index in best.words if index >= 0)

    return decode


def main() -> None:
    parser = argparse.ArgumentParser(description="Print one transcript for each audio file.")
    parser.add_argument("audio", nargs="+")
    parser.add_argument("--greedy", action="store_true", help="without the language model")
    parser.add_argument("--int8", action="store_true", help="with the smaller graph")
    arguments = parser.parse_args()
    graph = FOLDER / "onnx" / ("model.int8.onnx" if arguments.int8 else "model.onnx")
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    settings = dict(np.load(FOLDER / "onnx/features.npz"))
    uses_lm = (FOLDER / "riva/flashlight.json").exists() and not arguments.greedy
    decode, rate = flashlight_decoder() if uses_lm else greedy_decoder(), int(settings["rate"])
    for path in arguments.audio:
        try:
            audio = read_audio(path, rate)
        except soundfile.SoundFileError as error:
            parser.error(f"{error} Give WAV, FLAC, Ogg or MP3 files.")
        texts = []
        for part in parts(audio, rate):
            mel = features(part, settings)
            offered = {"audio_signal": mel[None], "length": np.array([mel.shape[1]], np.int64)}
            inputs = {node.name: offered[node.name] for node in session.get_inputs()}
            texts.append(decode(np.ascontiguousarray(session.run(["logprobs"], inputs)[0][0])))
        print(" ".join(filter(None, texts)), flush=True)


if __name__ == "__main__":
    main()
