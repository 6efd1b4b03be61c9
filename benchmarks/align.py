"""The time and memory of `align` for ever longer recordings, made by repeating the demo's clips.

python -m benchmarks.align [--hours 0.1 1 3]
"""

import argparse
import resource
import tempfile
import time
from itertools import cycle
from pathlib import Path

import soundfile

from asrflow.api import Workspace
from asrflow.base.bundle import DEMO_DIR
from asrflow.io.rows import SAMPLE_RATE, read_rows
from benchmarks.measure import MAXRSS_UNIT, describe_machine
from tests.support.models.demo import MODEL


def write_recording(path: Path, hours: float) -> int:
    """With its text beside it, which lacks one sentence in twenty. Returns that text's words."""
    rows = [*read_rows(DEMO_DIR / "dev.json"), *read_rows(DEMO_DIR / "test.json")]
    texts = []
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as sound:
        for number, (row, audio) in enumerate(cycle((row, row.load_audio()) for row in rows)):
            if sound.frames >= hours * 3600 * SAMPLE_RATE:
                break
            sound.write(audio)
            texts += row.text.split() if number % 20 else []
    path.with_suffix(".txt").write_text(" ".join(texts))
    return len(texts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, nargs="+", default=[0.1, 1, 3])
    print(f"{describe_machine()}; the first line includes loading NeMo")
    # Ascending, since the peak is that of the process so far.
    for hours in sorted(parser.parse_args().hours):
        with tempfile.TemporaryDirectory() as root:
            words = write_recording(recording := Path(root, "long.wav"), hours)
            started = time.process_time()
            kept = Workspace(root).align(recording, model=MODEL)["align"].metrics["words"]
            seconds = time.process_time() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_UNIT / 1e6
        print(f"{hours:g} h: {seconds:.0f} CPU s, {peak:,.0f} MB, {kept:,} of {words:,} words kept")


if __name__ == "__main__":
    main()
