"""Commands about what the store holds, from `list` to `gc`."""

import argparse
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from asrflow.base.console import (
    format_bytes,
    format_date,
    format_seconds,
    say,
    say_table,
    short_path,
)
from asrflow.base.errors import UserError
from asrflow.cli.commands import Outcome, add_words, open_store
from asrflow.store.artifact import Artifact
from asrflow.store.changes import format_value, leaves
from asrflow.store.refs import LATEST, resolve

_MOST_FILES = 20
_MOST_FAULTS = 10
_MOST_LEFT_ALONE = 50
_ANY_REF = "a key or its prefix, a name, a model file, or latest (the default)"


def list_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "STAGE", "list only this stage")


def list_command(arguments: argparse.Namespace) -> Outcome:
    from asrflow.pipeline.graph import headline, stage_named

    store, stages = open_store(arguments, at_most=1)
    artifacts, named = store.artifacts(*(stage_named(name).name for name in stages)), store.named()
    rows = [
        (
            a.stage,
            a.key,
            ", ".join(named.get(a.label, ())),
            format_date(a.created),
            format_bytes(a.bytes),
            headline(a),
        )
        for a in artifacts
    ]
    if rows:
        say_table(("stage", "key", "names", "created", "size", "what"), rows)
    size = format_bytes(sum(artifact.bytes for artifact in artifacts))
    say(f"{len(artifacts):,} artifacts, {size}, in {store.folder}")
    listed = [
        {
            "stage": artifact.stage,
            "key": artifact.key,
            "path": str(artifact.path),
            "names": named.get(artifact.label, []),
            "created": artifact.created,
            "bytes": artifact.bytes,
            "metrics": artifact.metrics,
        }
        for artifact in artifacts
    ]
    return Outcome({"artifacts": listed})


def show_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "REF", _ANY_REF)


def show_command(arguments: argparse.Namespace) -> Outcome:
    from asrflow.lineage.tree import evaluation_of, lineage_tree, shown
    from asrflow.pipeline.graph import headline

    store, refs = open_store(arguments, at_most=1)
    artifact = resolve(store, refs[0] if refs else LATEST)
    say("\n".join(lineage_tree(store, artifact).lines()) + "\n")
    evaluation = evaluation_of(store, artifact)
    if evaluation and evaluation.label != artifact.label:
        say(f"scored   {headline(evaluation)} ({evaluation.label})")
    _say_origin(artifact)
    _say_details(artifact)
    return Outcome(shown(store, artifact))


def _say_origin(artifact: Artifact) -> None:
    hardware, when = artifact.hardware, format_date(artifact.created)
    devices = ", ".join([f"{hardware.cores} cores", *dict.fromkeys(hardware.gpus)])
    say(f"path     {short_path(artifact.path)}")
    say(f"built    {when}, in {format_seconds(artifact.seconds)}, on {hardware.host} ({devices})")
    if git := artifact.git:
        say(f"commit   {git.commit}{' with uncommitted changes' if git.dirty else ''}")
    say("with     " + ", ".join(f"{name} {v}" for name, v in artifact.packages.items()) + "\n")


def _say_details(artifact: Artifact) -> None:
    reasons = {choice.key: choice.reason for choice in artifact.choices}
    rows = [(k, format_value(v, 12), reasons.get(k, "")) for k, v in leaves(artifact.settings)]
    say_table(("setting", "value", "chosen because" if reasons else ""), rows)
    figures = [(key, value) for key, value in leaves(artifact.metrics) if key.count(".") < 2]
    say_table(("metric", "value"), [(key, format_value(value)[:100]) for key, value in figures])
    files = [(name, format_bytes(f.bytes), f.sha256[:16]) for name, f in artifact.files.items()]
    if len(files) > _MOST_FILES:
        files[_MOST_FILES:] = [(f"and {len(files) - _MOST_FILES:,} more", "", "")]
    say_table(("file", "size", "sha256"), files)


def diff_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "REF", "the two artifacts, or evaluated models, to compare")


def diff_command(arguments: argparse.Namespace) -> Outcome:
    from asrflow.lineage.diff import differences
    from asrflow.scoring.tables import format_comparison

    store, refs = open_store(arguments, at_most=2)
    if len(refs) < 2:
        raise UserError("`asrflow diff` compares two artifacts. Give two REFs from `asrflow list`.")
    found = differences(store, *refs)
    say("A  {}\nB  {}\n".format(*found.labels))
    for title, part in found.parts.items():
        if not part:
            say(f"No difference in {title}.\n")
        elif title == "data":
            say_table(("data",), [(change.about_content(),) for change in part])
        else:
            digits = 4 if title == "scores" else 12
            rows = [(c.key, format_value(c.old, digits), format_value(c.new, digits)) for c in part]
            say_table((title, "A", "B"), rows)
    if len(decodings := set(found.decodings.values())) == 1:
        say(f"Both were scored with {decodings.pop()}.")
    for split, test in found.significance.items():
        say(f"{split}: {format_comparison('A', 'B', test, found.by_character)}")
    return Outcome(found.as_json())


def report_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "REF", "an artifact or a sweep's folder (default: the latest model or sweep)")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="default: report.html in the workspace"
    )
    parser.add_argument("--force", action="store_true", help="replace a file that is not asrflow's")


def report_command(arguments: argparse.Namespace) -> Outcome:
    from asrflow.lineage.report import write_report

    store, refs = open_store(arguments, at_most=1)
    written = write_report(store, refs[0] if refs else None, arguments.output, arguments.force)
    say(f"Wrote {short_path(written['path'])}")
    return Outcome(written)


def reproduce_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "REF", _ANY_REF)
    parser.add_argument(
        "--scratch",
        type=Path,
        metavar="DIR",
        help="work in this folder and keep it, so that an interrupted rebuild resumes",
    )


def reproduce_command(arguments: argparse.Namespace) -> Outcome:
    from asrflow.lineage.reproduce import reproduce

    store, refs = open_store(arguments, at_most=1)
    artifact = resolve(store, refs[0] if refs else LATEST)
    result = reproduce(store, artifact, arguments.scratch)
    label = artifact.label
    for title, lines in (
        ("Sources that have changed since:", result.changed_sources),
        ("Packages that have changed since:", result.changed_packages),
        (f"{label} was not rebuilt, as the result would be another artifact:", result.obstacles),
    ):
        if lines:
            say("\n  ".join([title, *lines]) + "\n")
    if result.files:
        rows = [(name, difference or "the same") for name, difference in result.files.items()]
        say_table(("file", "rebuilt"), rows)
        say(f"{label} " + ("is reproduced." if result.matches else "came out different."))
    return Outcome(result.as_json(), exit_status=0 if result.matches else 1)


def verify_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser, "REF", "check only these and what they were made from")


def verify_command(arguments: argparse.Namespace) -> Outcome:
    from asrflow.lineage.verify import verify_store

    store, refs = open_store(arguments, at_most=None)
    result = verify_store(store, refs)
    for label, damage in result.damaged.items():
        say("\n".join(f"{label}: {line}" for line in damage[:_MOST_FAULTS]))
        if damage[_MOST_FAULTS:]:
            say(f"{label}: and {len(damage) - _MOST_FAULTS:,} more, which --json lists")
    if result.damaged:
        say(
            f"\n{len(result.damaged):,} of {result.checked:,} artifacts are damaged. Restore each "
            f"from a copy, or move its folder out of {store.folder} to have it rebuilt.\n"
            "Put your own audio back where it was. Delete a damaged clip in converted/, and the "
            "next merge makes it again."
        )
    else:
        say(f"{result.checked:,} artifacts checked, none damaged.")
    return Outcome(asdict(result), exit_status=1 if result.damaged else 0)


def gc_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser)
    parser.add_argument("--delete", action="store_true", help="delete, rather than only show")
    parser.add_argument(
        "--forget",
        action="append",
        default=[],
        metavar="NAME|KEY",
        help="let go of this name and its results, or of a result with no name; may be repeated",
    )
    parser.add_argument(
        "--unnamed",
        action="store_true",
        help="also free the models, scores, labels and other results of a model that have no name",
    )


def gc_command(arguments: argparse.Namespace) -> Outcome:
    from asrflow.lineage.gc import collect_garbage

    store, _ = open_store(arguments, at_most=0)
    result = collect_garbage(store, arguments.delete, arguments.forget, arguments.unnamed)
    if foreign := [(item.path.relative_to(store.root), item.reason) for item in result.left_alone]:
        say_table(("left alone", "why"), foreign[:_MOST_LEFT_ALONE])
    if foreign[_MOST_LEFT_ALONE:]:
        say(f"And {len(foreign) - _MOST_LEFT_ALONE:,} more, which --json lists.\n")
    if result.unnamed:
        counts = Counter(label.partition("/")[0] for label in result.unnamed)
        say(
            "Kept without a name, since they took a model's time to make: "
            f"{', '.join(f'{count:,} of {stage}' for stage, count in counts.items())}.\n"
            "--forget KEY lets go of one that `asrflow list` shows, and --unnamed of all.\n"
        )
    rows = [
        (item.stage, item.key, format_bytes(item.bytes), result.descriptions[item.path])
        for item in result.artifacts
    ]
    if result.audio_bytes:
        rows.append(("converted", "", format_bytes(result.audio_bytes), "audio that nothing plays"))
    if not rows:
        say("Nothing to free.")
        return Outcome(result.as_json())
    say_table(("stage", "key", "size", "what"), rows)
    if result.deleted:
        say(f"Freed {format_bytes(result.bytes)}.")
    else:
        say(f"Nothing was deleted. With --delete, this would free {format_bytes(result.bytes)}.")
    return Outcome(result.as_json())
