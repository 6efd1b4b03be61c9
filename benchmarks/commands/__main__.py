"""Every command and its API method, on a small and a large input, beside its peers.

    python -m benchmarks.commands [--models demo ctc v3] [--minutes 60] [--only transcribe ...]

Each figure is of a whole process, with its imports. A model has been used once before. The
Parakeets get LibriSpeech's test rows from ASRFLOW_TEST_DATA, and are exported for the peers.
"""

import argparse
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from asrflow.base.bundle import DEMO_DIR
from asrflow.base.console import format_rate, say, say_table
from asrflow.scoring.errors import count_errors
from benchmarks.commands.inputs import Speech
from benchmarks.measure import Measurement, describe_machine, measure, real_data

_LIBRISPEECH = real_data() / "librispeech" / "test.json"
_DEMO_MODEL = Path(__file__).parents[2] / "tests" / "fixtures" / "demo_model" / "model.nemo"
_MODELS = {
    "demo": (str(_DEMO_MODEL), DEMO_DIR / "test.json", "de"),
    "ctc": ("nvidia/parakeet-ctc-0.6b", _LIBRISPEECH, "en"),
    "v3": ("nvidia/parakeet-tdt-0.6b-v3", _LIBRISPEECH, "en"),
}
_PEERS = ("NeMo", "onnx-asr", "sherpa-onnx")
_ASRFLOW = (sys.executable, "-m", "asrflow")
_TEN_TRIALS = (
    *("decoding=beam_lm", f"lm.text={DEMO_DIR / 'train_home.json'}", "decoding.beam_size=8"),
    *("decoding.lm_weight=0.5", "decoding.insertion_bonus=range(10)"),
)
_JIWER = """import sys, jiwer
said, heard = (dict(line.rstrip("\\n").split("\\t") for line in open(p)) for p in sys.argv[1:])
print(jiwer.wer([*said.values()], [heard[name] for name in said]))"""
Line = tuple[str, str, Measurement, str]
"""The work, who did it, what that took, and the WER."""


class Bench:
    def __init__(self, root: Path, arguments: argparse.Namespace) -> None:
        self._root, self._only, self._by = root, arguments.only, arguments.by

    def wants(self, command: str, by: str = "command") -> bool:
        return (not self._only or command in self._only) and (not self._by or by in self._by)

    def prepare(self, *words: object) -> None:
        """Its results stay in the workspace."""
        measure([*_ASRFLOW, *words, f"root={self._root}"])

    def ours(
        self, command: str, *words: object, model: str | None = None
    ) -> Iterator[tuple[str, Measurement]]:
        """Each in a copy of the workspace, so that none finds its result there."""
        method = {"list": "artifacts"}.get(command, command)
        given = [*(repr(str(word)) for word in words), *[f"model={model!r}"] * bool(model)]
        call = f"from asrflow.api import Workspace; Workspace().{method}({', '.join(given)})"
        programs = {"command": [*_ASRFLOW, command, *words, *["--from", model] * bool(model)]}
        if method.isalpha() and "-m" not in words:
            programs["API"] = [sys.executable, "-c", call]
        for by, program in programs.items():
            if self.wants(command, by):
                with tempfile.TemporaryDirectory(dir=self._root.parent) as copy:
                    shutil.copytree(self._root, copy, True, None, os.link, dirs_exist_ok=True)
                    yield by, measure(program, cwd=Path(copy))


def _wer(speech: Speech, output: str) -> str:
    def plain(text: str) -> str:
        return " ".join(re.findall(r"[\w']+", text.lower()))

    return format_rate(count_errors([plain(" ".join(speech.texts))], [plain(output)]).wer)


def with_a_model(bench: Bench, name: str, minutes: float, folder: Path) -> Iterator[Line]:
    model, source, language = _MODELS[name]
    clip, large = (Speech.write(source, s, folder / f"{name}-{s}") for s in (1, 60 * minutes))
    text = f"text.language={language}"
    bench.prepare("transcribe", "--from", model, clip.recording)
    peers, export = [peer for peer in _PEERS if bench.wants("transcribe", peer)], ""
    if peers:
        plain = "export.int8=false", "export.streaming_seconds=0", f"corpus.dev={clip.manifest}"
        words = "export", "--from", model, text, *plain, f"root={folder / 'peers'}", "--json"
        export = json.loads(measure([*_ASRFLOW, *words]).stdout)["export"]["path"]
    for speech, file, kind in (
        (clip, clip.recording, "a clip"),
        (large, large.manifest, "rows"),
        (large, large.recording, "a recording"),
    ):
        work = f"{name}: transcribe {kind} of {speech}"
        for by, took in bench.ours("transcribe", file, model=model):
            yield work, by, took, _wer(speech, took.stdout) if by == "command" else ""
        for peer in peers:
            took = measure([sys.executable, "-m", "benchmarks.commands.peers", peer, export, file])
            yield work, peer, took, _wer(speech, took.stdout)
    for speech in (clip, large):
        rows = f"corpus.dev={speech.manifest}"
        commands: dict[str, Sequence[object]] = {
            "evaluate": [rows],
            "label": [speech.recording],
        }
        if name == "demo":
            commands["evaluate -m, 10 trials,"] = ["-m", rows, *_TEN_TRIALS]
        if name != "v3":
            commands |= {"align": [speech.recording], "audit": [speech.manifest]}
        for title, given in commands.items():
            for by, took in bench.ours(title.split()[0], *given, text, model=model):
                yield f"{name}: {title} {speech}", by, took, ""


def without_a_model(bench: Bench) -> Iterator[Line]:
    """`benchmarks.corpus`, `tokenizer`, `lm` and `list_artifacts` have large inputs for these."""
    scoring = [real_data() / "scoring" / f"{name}.tsv" for name in ("reference", "system_a")]
    for command in ("merge", "tokenizer", "shard", "text", "plan"):
        yield from ((command, *both, "") for both in bench.ours(command))
    bench.prepare("evaluate", "--from", _DEMO_MODEL, f"corpus.dev={DEMO_DIR / 'dev.json'}")
    for words in (
        *(["--help"], ["list"], ["show"], ["diff", "latest", "latest"], ["verify"], ["gc"]),
        *(["status"], ["report"], ["score", *scoring]),
    ):
        yield from ((str(words[0]), *both, "") for both in bench.ours(str(words[0]), *words[1:]))
    if bench.wants("score", "jiwer"):
        yield "score", "jiwer", measure([sys.executable, "-c", _JIWER, *scoring]), ""
    if bench.wants("import", "NeMo"):
        yield "import", "NeMo", measure([sys.executable, "-c", "import nemo.collections.asr"]), ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=_MODELS, default=[*_MODELS])
    parser.add_argument("--minutes", type=float, default=60, help="of the large input")
    parser.add_argument("--only", nargs="+", help="these commands")
    parser.add_argument("--by", nargs="+", choices=("command", "API", "jiwer", *_PEERS))
    arguments, table, ours = parser.parse_args(), [], dict[str, float]()
    for name in (None, *arguments.models):
        with tempfile.TemporaryDirectory() as scratch:
            (root := Path(scratch, "workspace")).mkdir()
            bench = Bench(root, arguments)
            lines = (
                with_a_model(bench, name, arguments.minutes, Path(scratch))
                if name
                else without_a_model(bench)
            )
            for work, by, took, wer in lines:
                ratio = took.seconds / ours.setdefault(work, took.seconds)
                figures = f"{took.seconds:.2f}", f"{took.cpu_seconds:.2f}", f"{took.peak_mb:,.0f}"
                table.append((work, by, *figures, f"{ratio:.2f}", wer))
                say("  ".join(table[-1]))
    say(f"\n{describe_machine()}")
    say_table(("work", "by", "seconds", "CPU s", "peak MB", "times the first", "WER"), table)


if __name__ == "__main__":
    main()
