"""Transcribes audio files with the export in this folder.

pip install onnxruntime numpy soundfile    # and flashlight-text, for a language model
python transcribe.py [--greedy] [--int8] speech.wav ...
"""

import argparse
import json
from collections.abc import Callable, Iterable, Iterator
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


def open_graph(name: str, int8: bool) -> onnxruntime.InferenceSession:
    path = FOLDER / "onnx" / f"{name}{'.int8' if int8 else ''}.onnx"
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def transducer_ids(
    step: onnxruntime.InferenceSession, frames: Array, blank: int, most_in_a_frame: int
) -> list[int]:
    """Greedy search. After the blank's score, a TDT has one for each count of frames to skip."""
    names, (layers, _, width) = (
        [each.name for each in step.get_inputs()],
        step.get_inputs()[3].shape,
    )
    ids, state, time, in_frame = [blank], [np.zeros((layers, 1, width), np.float32)] * 2, 0, 0
    while time < len(frames):
        inputs = (frames[time][None, :, None], [ids[-1:]], [1], *state)
        scores, _, *next_state = step.run(None, dict(zip(names, inputs, strict=True)))
        tokens, durations = np.split(scores.ravel(), [blank + 1])
        token, skip = int(tokens.argmax()), int(durations.argmax()) if len(durations) else 0
        if token != blank:
            ids.append(token)
            state, in_frame = next_state, in_frame + 1
        if skip or token == blank or in_frame == most_in_a_frame:
            time, in_frame = time + max(1, skip), 0
    return ids[1:]


def greedy_decoder(most_in_a_frame: int | None, int8: bool) -> Callable[[Array], str]:
    """Only a transducer has that limit."""
    pieces = [line.rpartition(" ")[0] for line in lines("onnx/vocab.txt")[:-1]] + [""]

    def text(ids: Iterable[int]) -> str:
        return " ".join("".join(pieces[index] for index in ids).replace("▁", " ").split())

    if most_in_a_frame is None:
        return lambda log_probs: text(label for label, _ in groupby(log_probs.argmax(axis=1)))
    step, blank = open_graph("decoder_joint-model", int8), len(pieces) - 1
    return lambda encoded: text(transducer_ids(step, encoded.T, blank, most_in_a_frame))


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
    if arguments.int8 and not any(FOLDER.glob("onnx/*.int8.onnx")):
        parser.error("This export was made with export.int8=false.")
    most = json.loads((FOLDER / "onnx/config.json").read_bytes()).get("max_tokens_per_step")
    session = open_graph("encoder-model" if most else "model", arguments.int8)
    settings = dict(np.load(FOLDER / "onnx/features.npz"))
    uses_lm = (FOLDER / "riva/flashlight.json").exists() and not arguments.greedy
    decode = flashlight_decoder() if uses_lm else greedy_decoder(most, arguments.int8)
    rate = int(settings["rate"])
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
            texts.append(decode(np.ascontiguousarray(session.run(None, inputs)[0][0])))
        print(" ".join(filter(None, texts)), flush=True)


if __name__ == "__main__":
    main()
