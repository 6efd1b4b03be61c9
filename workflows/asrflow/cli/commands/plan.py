"""`asrflow plan`."""

import argparse
from dataclasses import asdict

from asrflow.base.console import format_seconds, say, say_table
from asrflow.cli.arguments import add_config_arguments, add_model_argument
from asrflow.cli.commands import Outcome
from asrflow.config.compose import compose_config
from asrflow.lineage.plan import make_plan
from asrflow.pipeline.estimate import Estimate
from asrflow.pipeline.graph import stages
from asrflow.pipeline.work import WHOLE_RUN, Work
from asrflow.store.changes import format_value


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def execute(arguments: argparse.Namespace) -> Outcome:
    work = Work.of(arguments.planned, arguments.overrides, arguments.ref)
    steps = make_plan(work, compose_config(work.overrides, arguments.config_dir), arguments.exact)
    rows: list[tuple[str, ...]] = []
    for step in steps:
        first, *further = step.reasons or [""]
        rows.append((step.stage, step.action, step.key or "-", first))
        rows += [("", "", "", reason) for reason in further]
    say_table(("stage", "action", "key", "why"), rows)
    if first_choices := [c for step in steps if not step.compared_with for c in step.choices]:
        rows_of_choices = [(c.key, format_value(c.value), c.reason) for c in first_choices]
        say_table(("auto", "value", "why"), rows_of_choices)
    for step in steps:
        if step.estimate:
            _say_estimate(step.estimate)
    if earlier := [step.compared_with for step in steps if step.compared_with]:
        say(f"Compared with {', '.join(earlier)}.")
    if not arguments.exact and any(step.action == "maybe" for step in steps):
        say("--exact settles each `maybe`, by rehearsing the merge and the tokenizer.")
    return Outcome(
        {step.stage: {**asdict(step), "reused": step.action == "reuse"} for step in steps}
    )


def _say_estimate(estimate: Estimate) -> None:
    hours = f"{estimate.gpu_hours:,g}" if estimate.gpu_hours >= 0.1 else "under 0.1"
    say(
        f"An estimate, not a measurement: {hours} GPU-hours, or "
        f"{format_seconds(3600 * estimate.hours)} on {estimate.gpus} × H100, for "
        f"{estimate.steps:,} steps of {estimate.batch_seconds:,g} s of audio."
    )
    if estimate.gpus > estimate.gpus_fed:
        say(
            f"Such a step keeps only {estimate.gpus_fed} of them busy. Ask for fewer, or make the "
            "batch larger with experiment=large_batch or batch.scale."
        )
