"""What is printed of the rows that a stage made."""

from asrflow.base.console import format_seconds, say, say_table, short_path, warn
from asrflow.corpus.metrics import amount
from asrflow.corpus.records import Broken
from asrflow.data_engine.manifests import REJECTED_FILE
from asrflow.store.artifact import Artifact


def headline(artifact: Artifact) -> str:
    metrics = artifact.metrics
    given = format_seconds(3600 * metrics["hours_in"])
    kept = amount(metrics["rows"], metrics["hours"])
    return f"{kept}, of {given} in {metrics['inputs']:,} recordings"


def summarise(artifact: Artifact) -> None:
    metrics, rejected = artifact.metrics, short_path(artifact.path / REJECTED_FILE)
    say_table(
        ("", "rows", "audio", "words"),
        [
            (
                what,
                f"{facts['rows']:,}",
                format_seconds(3600 * facts["hours"]),
                f"{facts['words']:,}",
            )
            for what, facts in {"kept": metrics, **metrics["rejected"]}.items()
        ],
    )
    if broken := sum(f["rows"] for why, f in metrics["rejected"].items() if why in tuple(Broken)):
        warn(f"{broken:,} of {metrics['inputs']:,} recordings could not be used. See {rejected}.")
    if metrics["rows"]:
        say(f"Train on the rows with corpus.train='{{ref:{artifact.label}}}'")
    else:
        warn(f"no row was kept. {rejected} gives each stretch's reason and score.")
