"""Whether a rebuilt artifact is the recorded one, file by file."""

from fnmatch import fnmatch
from itertools import zip_longest
from pathlib import Path

from asrflow.base.files import read_json_lines
from asrflow.store.artifact import Artifact

# They hold times or paths, report on data that is not in the key, or follow from the weights.
_NOT_COMPARED = (
    *("*.log", "history.jsonl", "tensorboard/*", "optimiser.pt"),
    *("report.txt", "analysis.json", "README.md", "*.riva"),
)


def compare_files(recorded: Artifact, rebuilt: Artifact) -> dict[str, str | None]:
    """For each file that counts, how it differs; None where it does not."""
    names = {**recorded.files, **rebuilt.files}
    return {
        name: _difference(recorded, rebuilt, name)
        for name in names
        if not any(fnmatch(name, pattern) for pattern in _NOT_COMPARED)
    }


def _difference(recorded: Artifact, rebuilt: Artifact, name: str) -> str | None:
    if name not in recorded.files:
        return "is new"
    if name not in rebuilt.files:
        return "was not made again"
    if recorded.digest(name) == rebuilt.digest(name):
        return None
    old, new = recorded.path / name, rebuilt.path / name
    if old.suffix == ".nemo":
        from asrflow.acoustic.model.weights import describe_weight_difference

        return describe_weight_difference(old, new)
    if recorded.stage == "evaluate" and old.suffix == ".jsonl":
        return _transcript_difference(old, new)
    return "has other content"


def _transcript_difference(old: Path, new: Path) -> str | None:
    """Rows give their audio's absolute path, which moves with the workspace."""
    texts = [
        [(row["text"], row["pred_text"]) for row in read_json_lines(path)] for path in (old, new)
    ]
    differing = sum(first != second for first, second in zip_longest(*texts))
    return f"{differing:,} of {len(texts[0]):,} transcripts differ" if differing else None
