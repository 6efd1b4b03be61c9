"""Shell scripts for `riva-build`, in both of its syntaxes, and for `riva-deploy`."""

import math
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from asrflow.export.facts import ModelFacts
from asrflow.export.heads import SWITCH
from asrflow.export.riva.archive import KEY_VARIABLE
from asrflow.export.riva.lexicon import ARPA_NAME, LEXICON_NAME, WORD_LIST_NAME
from asrflow.export.settings import ExportSettings
from asrflow.text.written import TAGGER_NAME, VERBALIZER_NAME

_DECODER_CHUNK_MS = 960
_PRECISIONS = {"fp16": "nn.fp16_needs_obey_precision_pass", "fp32": "nn.use_trt_fp32"}
_GRAMMARS = {"wfst_tokenizer_model": TAGGER_NAME, "wfst_verbalizer_model": VERBALIZER_NAME}

_HYDRA_TEXT = r"""
# Quotes a value for Hydra, which reads commas, brackets and ${...} in a bare one.
hydra_text() {
  printf "'%s'" "$(printf '%s\n' "$1" |
    sed -E -e 's/(\\*)\$\{/\1\1\\${/g' -e "s/(\\\\*)'/\\1\\1\\\\'/g" -e 's/(\\+)$/\1\1/')"
}
"""


@dataclass(frozen=True)
class Pipeline:
    """What Riva is to serve."""

    name: str
    facts: ModelFacts
    settings: ExportSettings
    """With `auto` resolved."""
    flashlight: Mapping[str, float] | None
    """That decoder's options, under Riva's names."""
    has_riva_file: bool
    encrypted: bool


def file_stem(name: str) -> str:
    """Riva's tools read whatever follows a colon in a path as its key."""
    return name.replace(":", "_")


def write_scripts(folder: Path, pipeline: Pipeline) -> None:
    for mode in pipeline.facts.head.modes:
        scripts = {
            f"build_{mode}.sh": _classic_build(pipeline, mode),
            f"build_{mode}_hydra.sh": _hydra_build(pipeline, mode),
            f"deploy_{mode}.sh": _deploy(pipeline, mode),
        }
        for name, text in scripts.items():
            (folder / name).write_text(text, encoding="utf-8")
            (folder / name).chmod(0o755)


def window_ms(facts: ModelFacts, mode: str) -> tuple[int, int, int]:
    """The chunk, and the padding to its left and right. Riva needs whole timesteps."""
    (chunk, padding), lookahead = facts.head.windows[mode], facts.lookahead
    step, sizes = facts.ms_per_timestep, (chunk, padding, padding)
    if lookahead:
        # The model counts its own chunks from the window's start, and reads nothing past one.
        step = lookahead.chunk_ms
        sizes = (chunk, max(padding, lookahead.left * lookahead.frame_ms), 0)
    chunk, left, right = (math.ceil(ms / step) * step for ms in sizes)
    return chunk, left, right


def _classic_build(pipeline: Pipeline, mode: str) -> str:
    words = ['"$rmir$key"', '"$source$key"', shlex.quote(f"--name={pipeline.name}-{mode}")]
    words += ["--offline"] if mode == "offline" else []
    for name, value in _options(pipeline, mode):
        flag = "--decoder_type" if name == "decoder" else f"--{name}"
        words.append(flag if value == SWITCH else f"{flag}={value}")
    # NVIDIA documents the lexicon's form in this syntax, and for SentencePiece, alone.
    files = _files(pipeline, has_lexicon=pipeline.facts.info.tokenizer_type == "bpe")
    words += [f'--{name}="$here/{file}"' for name, file in files.items()]
    hint = "It is written by asrflow riva-tools, then asrflow export."
    if (form := pipeline.facts.head.riva_format) != "onnx":
        hint = f"nemo2riva --format {form} makes it from model.nemo."
    return (
        _build_preamble(pipeline, mode, "flag", f"{file_stem(pipeline.name)}.riva")
        + f'[ -f "$source" ] || echo "$source is missing. {hint}" >&2\n'
        + _command("riva-build speech_recognition -f", words)
    )


def _hydra_build(pipeline: Pipeline, mode: str) -> str:
    if pipeline.has_riva_file:
        source_name, source = f"{file_stem(pipeline.name)}.riva", '$(hydra_text "$source$key")'
    else:
        source_name, form = "model.nemo", pipeline.facts.head.riva_format
        if form == "onnx":
            form += f",onnx_opset:{pipeline.settings.opset},max_dim:1000"
        source = f'{{path:$(hydra_text "$source"),nemo2riva:{{format:{form}}}}}'
    name = shlex.quote(f"{pipeline.name}-{mode}")
    is_plain = re.fullmatch(r"[A-Za-z0-9_.-]+", name)
    words = [
        '"output_path=$(hydra_text "$rmir$key")"',
        f'"source_path=[{source}]"',
        "force=true",
        f"name={name}" if is_plain else f'"name=$(hydra_text {name})"',
    ]
    for name, value in _options(pipeline, mode):
        words.append(f"{name}={True if value == SWITCH else value}")
    files = _files(pipeline, has_lexicon=False)
    words += [f'"{name}=$(hydra_text "$here/{file}")"' for name, file in files.items()]
    command = f"riva-build --config-path=pkg://servicemaker.configs.asr --config-name={mode}"
    preamble = _build_preamble(pipeline, mode, "Hydra", source_name)
    return preamble + _HYDRA_TEXT + _command(command, words)


def _deploy(pipeline: Pipeline, mode: str) -> str:
    purpose = (
        f"Optimises the {mode} RMIR in $RMIR_DIR for this machine's GPU and writes it to\n"
        "# $MODEL_DIR. Run it inside NVIDIA's container, on the kind of GPU that will serve it."
    )
    words = ['"$rmir$key"', '"${MODEL_DIR:-/data/models}"']
    return _preamble(pipeline, mode, purpose) + _command("riva-deploy -f", words)


def _files(pipeline: Pipeline, has_lexicon: bool) -> dict[str, str]:
    files = dict(_GRAMMARS) if pipeline.settings.written_form else {}
    if pipeline.flashlight:
        words = (
            {"decoding_lexicon": LEXICON_NAME}
            if has_lexicon
            else {"decoding_vocab": WORD_LIST_NAME}
        )
        files |= {"decoding_language_model_arpa": ARPA_NAME, **words}
    return files


def _options(pipeline: Pipeline, mode: str) -> Iterator[tuple[str, object]]:
    """Under Hydra's names. No value here needs quoting."""
    settings, facts, head = pipeline.settings, pipeline.facts, pipeline.facts.head
    chunk, left, right = (ms / 1000 for ms in window_ms(facts, mode))
    yield "language_code", settings.language_code
    yield "ms_per_timestep", facts.ms_per_timestep
    yield "chunk_size", chunk
    yield "left_padding_size", left
    yield "right_padding_size", right
    yield "featurizer.use_utterance_norm_params", False
    yield "featurizer.precalc_norm_time_steps", 0
    yield "featurizer.precalc_norm_params", False
    if facts.lookahead:
        yield "featurizer.norm_per_feature", False
    if mode == "offline":
        yield "return_separate_utterances", True
    yield _PRECISIONS[settings.precision], SWITCH
    yield from head.modes[mode].items()
    yield from head.decoders[settings.decoder].items()
    # NVIDIA's commands differ by family: Conformer-CTC, Parakeet-CTC, a punctuating transducer.
    if head.riva_format == "onnx" and facts.subsampling_factor < 8:
        yield "endpointing.start_history", 200
    elif head.riva_format == "onnx" and mode == "streaming" and not facts.lookahead:
        yield "decoder_chunk_size", _DECODER_CHUNK_MS / 1000
    if {".", ","} <= {*facts.pieces}:
        yield "unified_acoustic_model", SWITCH
    for name, value in (pipeline.flashlight or {}).items():
        yield f"flashlight_decoder.{name}", value


def _build_preamble(pipeline: Pipeline, mode: str, syntax: str, source_name: str) -> str:
    features = " ".join(pipeline.facts.feature_summary.split())
    purpose = (
        f"Builds the {mode} pipeline into $RMIR_DIR, with riva-build's {syntax} syntax.\n"
        "# Run it inside NVIDIA's container. Further arguments go to riva-build.\n"
        f"# The model's config, which travels with it, sets the features:\n# {features}."
    )
    return _preamble(pipeline, mode, purpose) + (
        'here=$(CDPATH= cd -- "$(dirname -- "$0")" && pwd)\n'
        f'source="$here"/{shlex.quote(source_name)}\n'
        'mkdir -p -- "$(dirname -- "$rmir")"\n'
    )


def _preamble(pipeline: Pipeline, mode: str, purpose: str) -> str:
    key = f":${{{KEY_VARIABLE}:?set it to the key of the export}}" if pipeline.encrypted else ""
    return (
        f"#!/usr/bin/env bash\n# {purpose}\nset -euo pipefail\n\n"
        f'key="{key}"\n'
        f'rmir="${{RMIR_DIR:-$PWD}}"/{shlex.quote(f"{file_stem(pipeline.name)}-{mode}.rmir")}\n'
    )


def _command(start: str, words: list[str]) -> str:
    return "\n" + " \\\n  ".join([f"exec {start}", *words, '"$@"']) + "\n"
