"""Folders of Hugging Face's `transformers`."""

from dataclasses import replace
from pathlib import Path

from asrflow.acoustic.decoding.recogniser import Options, Recogniser
from asrflow.acoustic.families import Family
from asrflow.acoustic.huggingface.files import is_ctc, is_whisper


def _load_ctc(folder: Path, device: str, options: Options) -> Recogniser:
    from asrflow.acoustic.decoding.ctc import CtcRecogniser
    from asrflow.acoustic.huggingface.ctc import HuggingFaceCtc

    # These are too slow to try several cuttings on, and do well on overlapping chunks.
    chunking = replace(options.chunking, cut_at_pauses=False)
    return CtcRecogniser(HuggingFaceCtc(folder, device), replace(options, chunking=chunking))


def _load_whisper(folder: Path, device: str, options: Options) -> Recogniser:
    from asrflow.acoustic.huggingface.whisper import Whisper

    return Whisper(folder, device, options)


FAMILIES = (
    Family(is_ctc, _load_ctc, "ctc"),
    # Its tokens include the punctuation, of which it is seldom sure.
    Family(is_whisper, _load_whisper, sure=0.7),
)
