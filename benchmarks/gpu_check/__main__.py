import argparse
import sys
import tempfile
from pathlib import Path

from asrflow.acoustic.diagnostics import count_gpus
from asrflow.base.console import note, say
from benchmarks import gpu_check
from benchmarks.gpu_check.checks import CHECKS
from benchmarks.gpu_check.page import describe_gpus, page
from benchmarks.gpu_check.runner import FAILED, Setting, run_checks

_MINUTES = 10


def parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", None, gpu_check.__doc__)
    names = [check.name for check in CHECKS]
    add = parser.add_argument
    add("--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    add("--output", type=Path, default=Path("gpu-check"), help="the folder for the page and logs")
    add("--minutes", type=float, default=_MINUTES, help="for all checks; each one's limit follows")
    add("--small", action="store_true", help="a toy model and few steps: the speeds say nothing")
    arguments = parser.parse_args(words)
    if not arguments.minutes > 0:
        parser.error("--minutes must be above 0")
    if arguments.output.exists() and not arguments.output.is_dir():
        parser.error(f"--output {arguments.output} is a file. Name a folder.")
    return arguments


def main(words: list[str] | None = None) -> int:
    arguments = parse(words)
    if not count_gpus():
        note("error: torch sees no GPU, so nothing was checked. `asrflow doctor` says why.")
        return 1
    output, machine, verdicts = arguments.output.absolute(), describe_gpus(), []
    (logs := output / "logs").mkdir(parents=True, exist_ok=True)
    checks = [check for check in CHECKS if check.name in arguments.only]
    say(machine)
    with tempfile.TemporaryDirectory(prefix="asrflow-gpu-check-") as scratch:
        setting = Setting(Path(scratch), logs, arguments.small)
        seconds, stretch = 60 * arguments.minutes, max(1, arguments.minutes / _MINUTES)
        for verdict in run_checks(checks, setting, seconds, stretch):
            verdicts.append(verdict)
            say(f"{verdict.check.name:<16}{verdict.status:<9}{verdict.found}")
            # After each, for a job that ends early.
            text = page(machine, verdicts, len(checks), arguments.small)
            (output / "page.md").write_text(text, encoding="utf-8")
    say(f"\nThe page is {output / 'page.md'}")
    return int(any(verdict.status == FAILED for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
