"""Carrying out a guide of `docs/` as a reader would."""

import re
import shlex
from pathlib import Path

from tests.support.small_corpus import SMALL_MODEL

DOCS = Path(__file__).resolve().parents[2] / "docs"


def blocks_of(page):
    """The language and the text of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)


def commands_in(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def follow(name, cli, for_training=SMALL_MODEL):
    """Run the page's `sh` blocks in this folder, and return each command with its result.

    A `yaml` block that starts with `# PATH` is saved there. Trainings get `for_training` added.
    """
    done = []
    for language, block in blocks_of(DOCS / name):
        if language == "yaml" and (path := re.match(r"# (\S+\.yaml)\n", block)):
            Path(path[1]).write_text(block)
        for program, *words in commands_in(block) if language == "sh" else ():
            assert program == "asrflow", f"{name} has a command that no test can run: {program}"
            result = cli(*words, *(for_training if words[0] in ("train", "run") else ()))
            assert result.status == 0, (words, result.err)
            done.append((words, result))
    return done
