"""`asrflow-tokenizer`: the flags, defaults and output of NeMo's process_asr_text_tokenizer.py."""

import argparse
import filecmp
import os
import shutil
import signal
import tempfile
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from asrflow.base.console import note, say, warn
from asrflow.base.errors import AsrflowError, UserError
from asrflow.tokenizer.building import build_tokenizer
from asrflow.tokenizer.counting import TextInput
from asrflow.tokenizer.measure import measure_words
from asrflow.tokenizer.report import describe_loss
from asrflow.tokenizer.request import TokenizerRequest
from asrflow.tokenizer.settings import SENTENCEPIECE_ONLY, TokenizerSettings

_SWITCHES = {
    "train_extremely_large_corpus": "let unigram index more than 2 billion characters",
    "bos": "add <s>",
    "eos": "add </s>",
    "pad": "add <pad>",
    "byte_fallback": "spell unknown characters as bytes",
    "split_digits": "make each digit a piece of its own",
    "remove_extra_whitespaces": "drop leading, trailing and repeated spaces",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        folder = _build(_request(arguments), _sources(arguments), arguments.data_root.expanduser())
    except AsrflowError as error:
        note(f"error: {error}")
        return error.exit_status
    except OSError as error:
        note(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        note("Interrupted. Nothing was changed.")
        return 128 + signal.SIGINT
    # Scripts read the folder from this line, so it is spelt as NeMo spells it.
    say(f"Serialized tokenizer at location : {folder}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="asrflow-tokenizer", description="Build a tokenizer for NeMo from text alone."
    )
    inputs = parser.add_mutually_exclusive_group(required=True)
    inputs.add_argument("--manifest", help="NeMo manifests, with commas between them")
    inputs.add_argument("--data_file", help="text files, with commas between them")
    add = parser.add_argument
    add("--data_root", required=True, type=Path, help="the folder to write into")
    add("--vocab_size", type=int, default=1024, help="default: %(default)s")
    add("--tokenizer", choices=["spe", "wpe"], default="wpe", help="default: %(default)s")
    add("--no_lower_case", dest="lower_case", action="store_false", help="keep capitals")
    add("--log", action="store_true", help="show the trainer's messages")
    add("--workers", type=int, default=None, help="processes that count words")
    add = parser.add_argument_group("SentencePiece").add_argument
    add("--spe_type", choices=["bpe", "unigram", "char", "word"], default="bpe")
    add("--spe_character_coverage", type=float, default=1.0, metavar="SHARE", help="default: 1.0")
    add("--spe_sample_size", type=int, default=-1, metavar="N", help="learn from N sentences")
    add("--spe_sample_seed", type=int, default=0, metavar="N", help="which sample; default: 0")
    add("--spe_max_sentencepiece_length", type=int, default=-1, metavar="N", help="longest piece")
    for name in ("user_defined_symbols", "control_symbols"):
        add(f"--spe_{name}", nargs="+", default=[], metavar="SYMBOL")
    for name, effect in _SWITCHES.items():
        add(f"--spe_{name}", action="store_true", help=effect)
    add(
        "--spe_no_split_by_unicode_script",
        dest="spe_split_by_unicode_script",
        action="store_false",
        help="let a piece mix scripts, or letters and punctuation",
    )
    return parser


def _request(arguments: argparse.Namespace) -> TokenizerRequest:
    neutral = {**SENTENCEPIECE_ONLY, "character_coverage": 1.0}
    options: dict[str, Any] = {
        name: getattr(arguments, f"spe_{name}") for name in (*neutral, "sample_size", "sample_seed")
    }
    for name in ("sample_size", "max_sentencepiece_length"):
        options[name] = options[name] if options[name] > 0 else None
    kind = arguments.spe_type
    if arguments.tokenizer == "wpe":
        if kind != "bpe" or any(options[name] != neutral[name] for name in neutral):
            warn(
                "WordPiece, the default, ignores the --spe_ flags. Add --tokenizer=spe to use them."
            )
        kind, options = "wpe", options | neutral
    try:
        settings = TokenizerSettings(
            kind=kind,
            dir=None,
            from_parent="replace",
            data_file=[],
            vocab_size=arguments.vocab_size,
            lower_case=arguments.lower_case,
            workers="auto" if arguments.workers is None else arguments.workers,
            **options,
        )
    except ValidationError as error:
        problem = error.errors()[0]
        expected = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        for name in map(str, problem["loc"][:1]):
            flag = f"--spe_{name}" if name in options else f"--{name}"
            expected = f"{flag}={problem['input']}: {expected}"
        raise UserError(expected) from error
    coverage = options["character_coverage"]
    return TokenizerRequest(
        settings, arguments.vocab_size, coverage, like_nemo=True, log=arguments.log
    )


def _sources(arguments: argparse.Namespace) -> list[TextInput]:
    flag = "data_file" if arguments.manifest is None else "manifest"
    listed = getattr(arguments, flag)
    names = [listed] if os.path.exists(listed) else [name.strip() for name in listed.split(",")]
    paths = [Path(name).expanduser() for name in names if name]
    for path in paths or [Path()]:
        if not path.exists() or path.is_dir():
            raise UserError(f"--{flag}: {path} is not a file. Put commas between several files.")
    return [TextInput(path, is_manifest=flag == "manifest") for path in paths]


def _folder_name(request: TokenizerRequest) -> str:
    settings = request.settings
    if settings.kind == "wpe":
        return f"tokenizer_wpe_v{request.vocab_size}"
    name = f"tokenizer_spe_{settings.kind}_v{request.vocab_size}"
    if settings.max_sentencepiece_length:
        name += f"_max_{settings.max_sentencepiece_length}"
    return name + "".join(f"_{mark}" for mark in ("pad", "bos", "eos") if getattr(settings, mark))


def _build(request: TokenizerRequest, sources: list[TextInput], root: Path) -> Path:
    """Build aside and then rename, so that a failure leaves an earlier result as it was."""
    folder, document = root / _folder_name(request), root / "text_corpus" / "document.txt"
    if root.exists() and not root.is_dir():
        raise UserError(f"--data_root: {root} is a file. Name a folder.")
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=root) as name:
        built, text = Path(name, "tokenizer"), Path(name, "document.txt")
        built.mkdir()
        counts = build_tokenizer(request, sources, built, text)
        fit = measure_words(built, counts.words, request.settings.lower_case)
        if fit.changed_words:
            warn(describe_loss(fit))
        if not any(document.exists() and document.samefile(s.path) for s in sources):
            document.parent.mkdir(exist_ok=True)
            _put(text, document)
        folder.mkdir(exist_ok=True)
        for file in built.iterdir():
            _put(file, folder / file.name)
    return folder


def _put(new: Path, target: Path) -> None:
    """Nothing tells an earlier result from the user's own file, so one that differs is kept."""
    if target.is_file() and not filecmp.cmp(new, target, shallow=False):
        names = (target.with_name(f"{target.name}.old{n}") for n in count(1))
        kept = target.rename(next(name for name in names if not os.path.lexists(name)))
        note(f"The earlier {target} is now {kept.name}.")
    shutil.move(new, target)


if __name__ == "__main__":
    raise SystemExit(main())
