"""Commands that run stages, and those about runs that are planned, queued or unfinished."""

import argparse
import shlex
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from asrflow.base.console import (
    format_bytes,
    format_rate,
    format_seconds,
    say,
    say_table,
    short_path,
)
from asrflow.base.errors import UserError
from asrflow.cli.commands import (
    Outcome,
    add_config_arguments,
    add_model_argument,
    add_words,
    open_store,
)
from asrflow.cli.summary import conclude, conclude_sweep
from asrflow.config.compose import compose_config, hydra_section
from asrflow.config.overrides import files_and_overrides
from asrflow.config.schema import suggest
from asrflow.pipeline.graph import stages
from asrflow.pipeline.unfinished import snapshot
from asrflow.pipeline.work import WHOLE_RUN, Work
from asrflow.slurm.requeue import complete_here, resume_here
from asrflow.slurm.status import JobPoller, RunStatus, run_statuses
from asrflow.store.changes import format_value
from asrflow.store.refs import LATEST

_SECONDS_BETWEEN_LOOKS = 15


def run_arguments(parser: argparse.ArgumentParser) -> None:
    if (stage := stages().get(parser.get_default("command"))) and stage.from_model:
        add_model_argument(parser, takes_hugging_face=stage.reads_audio)
    parser.set_defaults(ref=LATEST)
    add_config_arguments(parser, "PATH|KEY=VALUE" if stage and stage.reads_audio else "KEY=VALUE")
    parser.add_argument("--force", action="store_true", help="replace your own link of this name")
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="sweep over values such as KEY=1,2"
    )
    parser.add_argument(
        "-c", "--cfg", choices=("job", "hydra", "all"), help="print the config, and run nothing"
    )
    parser.add_argument("-p", "--package", metavar="KEY", help="with --cfg: only this part")
    parser.add_argument("--resolve", action="store_true", help="implied by --cfg")


def run_command(arguments: argparse.Namespace) -> Outcome:
    work = Work.of(arguments.command, arguments.overrides, arguments.ref, arguments.force)
    if arguments.cfg:
        return _show_config(arguments, work)
    if arguments.multirun:
        from asrflow.sweep.run import run_sweep

        return conclude_sweep(run_sweep(work, arguments.config_dir))
    outcome = conclude(run := complete_here(work, arguments.config_dir))
    if (stage := stages().get(arguments.command)) and stage.explain:
        stage.explain(run.need(stage.name))
    return outcome


def _show_config(arguments: argparse.Namespace, work: Work) -> Outcome:
    tree: dict[str, Any] = {}
    if arguments.cfg != "hydra":
        tree |= work.shown_config(compose_config(work.overrides, arguments.config_dir)).settings()
    if arguments.cfg != "job":
        tree |= hydra_section(work.overrides, arguments.config_dir)
    shown = tree
    for part in arguments.package.split(".") if arguments.package else ():
        if not isinstance(shown, dict) or part not in shown:
            advice = suggest(part, shown if isinstance(shown, dict) else ())
            raise UserError(f"--package {arguments.package}: the config has no {part}. {advice}")
        shown = shown[part]
    if not arguments.json:
        say(
            yaml.safe_dump(shown, sort_keys=False, allow_unicode=True).removesuffix("...\n").strip()
        )
    return Outcome({arguments.package: shown} if arguments.package else tree)


def plan_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_model_argument(parser)
    parser.add_argument(
        "--for",
        dest="planned",
        choices=[*stages(), WHOLE_RUN],
        default="train",
        help="the command to plan (default: train)",
    )
    parser.add_argument(
        "--exact",
        action="store_true",
        help="rehearse the merge and the tokenizer in a scratch folder, however large the corpus",
    )


def plan_command(arguments: argparse.Namespace) -> Outcome:
    from asrflow.lineage.plan import make_plan

    work = Work.of(arguments.planned, arguments.overrides, arguments.ref)
    steps = make_plan(work, compose_config(work.overrides, arguments.config_dir), arguments.exact)
    rows: list[tuple[str, ...]] = []
    for step in steps:
        first, *further = step.reasons or [""]
        rows.append((step.stage, step.action, step.key or "-", first))
        rows += [("", "", "", reason) for reason in further]
    say_table(("stage", "action", "key", "why"), rows)
    # For the same corpus, the reasons above have each value that `auto` chooses anew.
    shows_all = arguments.exact or any(s.stage == "merge" and s.action != "reuse" for s in steps)
    if choices := [c for s in steps if shows_all or not s.compared_with for c in s.choices]:
        say_table(
            ("auto", "value", "why"), [(c.key, format_value(c.value), c.reason) for c in choices]
        )
    for step in steps:
        if step.needs:
            memory, disk = map(format_bytes, (step.needs["memory_bytes"], step.needs["disk_bytes"]))
            say(f"{step.stage} takes about {memory} of memory on a CPU, and up to {disk} of disk.")
        elif step.stage == "train" and not step.key and not arguments.exact:
            say("--exact gives the memory and the disk that training takes.")
    if earlier := [step.compared_with for step in steps if step.compared_with]:
        say(f"Compared with {', '.join(earlier)}.")
    if not arguments.exact and any(step.action == "maybe" for step in steps):
        say("--exact settles each `maybe`, by rehearsing the merge and the tokenizer.")
    return Outcome(
        {step.stage: {**asdict(step), "reused": step.action == "reuse"} for step in steps}
    )


def resume_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs="*",
        metavar="[REF] [KEY=VALUE]",
        help="an unfinished run's key or name (default: the newest); root=DIR, devices and workers",
    )


def resume_command(arguments: argparse.Namespace) -> Outcome:
    ref, overrides = _one_ref(arguments, "run")
    return conclude(resume_here(compose_config(overrides), ref, overrides))


def _one_ref(arguments: argparse.Namespace, what: str) -> tuple[str, list[str]]:
    refs, overrides = files_and_overrides(arguments.words)
    if len(refs) > 1:
        raise UserError(f"name one {what}, not {len(refs)}.")
    return str(refs[0]) if refs else LATEST, overrides


def snapshot_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs="*",
        metavar="[CHECKPOINT | RUN] [root=DIR]",
        help="a checkpoint file, or an unfinished run's key or name (default: the newest)",
    )
    parser.add_argument("--output", "-o", type=Path, help="default: <run>-<step>.nemo")


def snapshot_command(arguments: argparse.Namespace) -> Outcome:
    ref, overrides = _one_ref(arguments, "checkpoint or run")
    made = snapshot(compose_config(overrides).root, ref, arguments.output)
    say(f"{made['path']} holds the weights of step {made['step']:,}, from {made['checkpoint']}.")
    return Outcome(made)


def submit_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser, takes_hugging_face=True)
    add_config_arguments(parser, "PATH|KEY=VALUE")
    what = parser.add_mutually_exclusive_group()
    what.add_argument(
        "--export", action="store_true", help="go on through lm and export, as `asrflow run` does"
    )
    what.add_argument(
        "--for", dest="stage", metavar="COMMAND", default="train", help="such as label or evaluate"
    )
    parser.add_argument("-m", "--multirun", action="store_true", help=argparse.SUPPRESS)


def submit_command(arguments: argparse.Namespace) -> Outcome:
    from asrflow.slurm.submit import submit_one

    if arguments.multirun:
        raise UserError("send a sweep to Slurm with `asrflow train -m hydra/launcher=slurm`.")
    command = WHOLE_RUN if arguments.export else arguments.stage
    work = Work.of(command, arguments.overrides, arguments.ref)
    if work.ref is None and arguments.ref != LATEST:
        raise UserError(f"{command} takes no --from. To start from a model, give init_from=.")
    jobs = submit_one(work, arguments.config_dir)
    root = short_path(Path(jobs["path"]).parents[1])
    ids = (jobs[field] for field in ("prepare_job_id", "job_id", "evaluate_job_id"))
    say(
        f"Logs: {short_path(jobs['path'])}\n"
        f"Follow: asrflow status{'' if root == '.' else f' root={shlex.quote(root)}'}\n"
        f"Cancel: scancel {' '.join(dict.fromkeys(filter(None, ids)))}"
    )
    return Outcome(jobs)


def status_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser)
    parser.add_argument(
        "--follow", "-f", action="store_true", help="print each change until nothing is running"
    )


def status_command(arguments: argparse.Namespace) -> Outcome:
    root = open_store(arguments, at_most=0)[0].root
    poller = JobPoller()
    _say_statuses(statuses := run_statuses(root, poller))
    while arguments.follow and any(status.is_active for status in statuses):
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        if statuses != (statuses := run_statuses(root, poller)):
            _say_statuses(statuses)
    return Outcome({"runs": [asdict(status) for status in statuses]})


def _say_statuses(statuses: list[RunStatus]) -> None:
    if not statuses:
        say("No unfinished runs.")
        return
    header = ("name", "key", "job", "state", "step", "dev WER", "time left", "log")
    say_table(header, map(_status_row, statuses))
    for status in statuses:
        if status.detail:
            subject = f"job {status.job_id}" if status.job_id else status.key
            say(f"{subject}, {status.state}: {status.detail}")


def _status_row(status: RunStatus) -> tuple[str, ...]:
    return (
        status.name,
        status.key or "-",
        status.job_id or "-",
        status.state,
        "-" if status.step is None else f"{status.step:,} of {status.max_steps:,}",
        format_rate(status.val_wer),
        "-" if status.seconds_left is None else format_seconds(status.seconds_left),
        short_path(Path(status.log)),
    )
