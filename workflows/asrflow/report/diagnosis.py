"""What limits a stored model: its records gathered for the rules, and their verdict printed."""

import shlex
import textwrap

from asrflow.acoustic.training.metrics import TrainMetrics
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.console import say, short_path
from asrflow.base.files import read_json_lines
from asrflow.corpus.metrics import MergeMetrics
from asrflow.report.limits import Limit, Training, limits_of
from asrflow.store.artifact import Artifact
from asrflow.store.store import Store

_HOURS_THAT_NEED_NO_PARENT = 100


def model_limits(store: Store, train: Artifact) -> list[Limit]:
    file, root = RunFolder(train.path).history, short_path(store.root)
    history = list(read_json_lines(file)) if file.is_file() else []
    merge, parent = (store.peek_input(train, label) for label in ("merge", "init_from"))
    # A run that only wins back what its parent had on the same dev set is not improving.
    if parent and parent.content.get("dev set") == train.content["dev set"]:
        history.insert(0, {"step": 0, "val_cer": TrainMetrics.of(parent).val_cer})
    training = Training(
        f"train/{train.key[:8]}",
        TrainMetrics.of(train),
        history,
        train.settings,
        train.config,
        MergeMetrics.of(merge) if merge else None,
        has_parent="init_from" in train.content,
        root="" if root == "." else shlex.quote(f"root={root}"),
    )
    return limits_of(training)


def say_limits(store: Store, train: Artifact) -> list[Limit]:
    if limits := model_limits(store, train):
        say("\nWhat limits this model, and what to try:")
    for limit in limits:
        # A rate and its % stay on one line.
        text = f"{limit.title}. {limit.evidence}".replace(" %", "_%")
        say(textwrap.indent(textwrap.fill(text, 98), "  ").replace("_%", " %"))
        for command in limit.commands:
            say(f"    {command}")
    merge = store.peek_input(train, "merge")
    is_small = merge and MergeMetrics.of(merge).train.hours < _HOURS_THAT_NEED_NO_PARENT
    if is_small and "init_from" not in train.content:
        say("\nWith so little speech, a published model is a far better start than none:")
        say("    asrflow train ... init_from=auto")
    return limits
