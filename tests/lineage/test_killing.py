"""`kill -9` just before a write, at one write after another, in the real stages."""

import pytest

from tests.support.small_corpus import SMALL_MODEL, SmallCorpus
from tests.support.toy_store import start_python

# A process of its own, which has imported NeMo but never run it, and so is safe to fork.
KILLER = """
import itertools, shutil, sys
from pathlib import Path
from asrflow.cli.main import main
from tests.support.toy_store import run_until_killed

root, stride, afresh, *words = sys.argv[1:]
if words[0] == "run":
    import nemo.collections.asr

def command(*words):
    return lambda: main([*words, f"root={root}"])

for kills, writes in enumerate(itertools.count(1, int(stride))):
    Path(root).mkdir(exist_ok=True)
    if not run_until_killed(command(*words), root, writes):
        break
    assert not run_until_killed(command("verify"), root, writes=-1)
    if afresh == "afresh":
        assert not run_until_killed(command(*words), root, writes=-1)
        shutil.rmtree(root)
assert kills >= 5, kills
print(f"killed {kills} times")
"""


def survives(tmp_path, stride, afresh, *words):
    corpus = SmallCorpus.write(tmp_path / "data", train=6, held_out=2, suffix="mp3")
    words = [*words, *corpus.overrides, "corpus.workers=1"]
    return start_python(KILLER, tmp_path / "workspace", stride, afresh, *words).wait() == 0


@pytest.mark.slow
def test_every_stage_is_killed_in_turn_until_the_run_gets_through(tmp_path):
    assert survives(tmp_path, 3, "go on", "run", *SMALL_MODEL, "checkpoint.every_n_steps=2")
    assert len(list(tmp_path.glob("workspace/artifacts/export/*/model.nemo"))) == 1


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("stride", "words"),
    [(1, ["tokenizer"]), (1, ["shard"]), (5, ["run", *SMALL_MODEL, "checkpoint.every_n_steps=2"])],
    ids=["tokenizer", "shard", "run"],
)
def test_after_a_kill_at_any_write_the_very_next_run_completes(tmp_path, stride, words):
    assert survives(tmp_path, stride, "afresh", *words)
