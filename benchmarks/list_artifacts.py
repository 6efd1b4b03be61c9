"""How long `asrflow list` takes on a large store, beside a bare read of the same records.

python -m benchmarks.list_artifacts [--artifacts 1000]
"""

import argparse
import hashlib
import shutil
import sys
import tempfile
from itertools import cycle
from pathlib import Path

from asrflow.base.files import write_json
from asrflow.store.artifact import KEY_LENGTH, RECORD_NAME
from asrflow.store.integrity import sealed
from asrflow.store.store import Store
from benchmarks.measure import describe_machine, measure

_REAL_RECORDS = Path(__file__).parents[1] / "tests" / "fixtures" / "format_1" / "workspace"
_BARE_READ = (
    "import glob, json, sys\n"
    "for path in glob.glob(sys.argv[1] + '/artifacts/*/*/artifact.json'): json.load(open(path))"
)
_REPEATS = 5


def fill(store: Store, count: int) -> None:
    """Copies of real artifacts under new keys, one in ten with a name."""
    originals = cycle(Store(_REAL_RECORDS).artifacts())
    for number, original in zip(range(count), originals, strict=False):
        key = hashlib.sha256(str(number).encode()).hexdigest()[:KEY_LENGTH]
        folder = shutil.copytree(original.path, store.folder / original.stage / key, symlinks=True)
        write_json(folder / RECORD_NAME, sealed(original.record | {"key": key}))
        if number % 10 == 0 and (copy := store.peek(original.stage, key)):
            store.give_name(f"run{number}", copy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--artifacts", type=int, default=1000)
    count = parser.parse_args().artifacts
    with tempfile.TemporaryDirectory() as root:
        fill(Store(Path(root)), count)
        listing, bare = (
            min(measure([sys.executable, *words]).seconds for _ in range(_REPEATS))
            for words in (["-m", "asrflow", "list", f"root={root}"], ["-c", _BARE_READ, root])
        )
    print(f"{describe_machine()}; {count:,} artifacts; the best of {_REPEATS} runs")
    print(f"asrflow list         {listing:.2f} s")
    print(f"reading the records  {bare:.2f} s  (list takes {listing / bare:.1f} times as long)")


if __name__ == "__main__":
    main()
