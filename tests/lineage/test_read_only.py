"""Commands with nothing to build, in a workspace that cannot be written to."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import soundfile

from tests.support.small_corpus import SmallCorpus

COMMANDS = """
import json, sys
from asrflow.cli.main import main

for words in json.loads(sys.argv[1]):
    assert main(words) == 0, words
"""


def run_read_only(root, *commands):
    # Root writes whatever the permissions say, unless it gives that power up.
    modest = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    subprocess.run(["chmod", "-R", "a-w", root], check=True)
    try:
        assert subprocess.run([*modest, "touch", root / "new"], capture_output=True).returncode
        command = [*modest, sys.executable, "-c", COMMANDS, json.dumps(commands)]
        done = subprocess.run(command, capture_output=True, text=True)
    finally:
        subprocess.run(["chmod", "-R", "u+w", root], check=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_plans_and_stored_results_are_given(small_workspace, tmp_path):
    root, words = small_workspace.root, small_workspace.words
    shutil.rmtree(root / "cache")
    new = SmallCorpus.write(tmp_path)
    for clip in new.folder.rglob("*.wav"):  # so that the rehearsal has to convert them
        soundfile.write(clip, soundfile.read(clip)[0].repeat(2), 32_000)
    done = run_read_only(
        root,
        ["plan", *words],
        ["plan", "--exact", f"root={root}", *new.overrides],
        ["train", *words, "name=other"],
        ["evaluate", f"root={root}"],
    )
    rows = [line.split()[:2] for line in done.stdout.splitlines()]
    assert rows.count(["evaluate", "reuse"]) == 1
    assert rows.count(["train", "build"]) == 1
    assert rows.count(["evaluate", "reused"]) == 2
    assert done.stderr.count("read-only, so name=other is not recorded") == 1
