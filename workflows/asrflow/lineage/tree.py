"""What made an artifact, from records alone: a line for each, the tree, and the differences."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from asrflow.base.console import format_rate, format_seconds
from asrflow.base.rows import SPLITS
from asrflow.pipeline.stages import STAGES
from asrflow.pipeline.stages.evaluate.results import SCORED_SPLITS, leading_rate
from asrflow.store.artifact import Artifact
from asrflow.store.changes import Change, changes
from asrflow.store.store import Store

# The settings that name files outside the store, by the stage that reads them.
_FILE_SETTINGS = {
    "tokenizer": ("tokenizer.dir", "tokenizer.data_file"),
    "train": ("init_from", "augment.noise_manifest"),
    "lm": ("lm.text",),
    "export": ("export.word_arpa",),
}


def headline(artifact: Artifact) -> str:
    """The few figures that tell one artifact of a stage from another."""
    metrics = artifact.metrics
    try:
        match artifact.stage:
            case "merge":
                splits = [split for split in SPLITS if metrics[split]["rows"]]
                return "; ".join(f"{split} {_amount(metrics[split])}" for split in splits)
            case "tokenizer":
                return f"{metrics['kind']}, {metrics['vocab_size']:,} pieces"
            case "train":
                return (
                    f"{metrics['steps']:,} steps, validation WER {format_rate(metrics['val_wer'])}"
                )
            case "lm":
                return f"perplexity {metrics['perplexity']:.1f}"
            case "evaluate":
                rate = leading_rate(artifact)
                return ", ".join(
                    f"{split} {rate.upper()} {format_rate(metrics[split][rate])}"
                    for split in SCORED_SPLITS
                    if metrics[split]
                )
            case "export":
                return f"ONNX within {metrics['max_logit_difference']:.1e} of PyTorch"
    except (KeyError, TypeError):
        # A figure that was not measured, or a stage version that reports others.
        return ""
    return ""


def _amount(facts: dict[str, Any]) -> str:
    return f"{facts['rows']:,} rows, {format_seconds(3600 * facts['hours'])}"


@dataclass
class Node:
    """An artifact (`stage/key`) or a source file (its path), and what it was made from."""

    label: str
    detail: str
    names: list[str] = field(default_factory=list)
    inputs: list["Node"] = field(default_factory=list)

    def lines(self, first: str = "", rest: str = "") -> Iterator[str]:
        names = f" ({', '.join(self.names)})" if self.names else ""
        yield f"{first}{self.label}{names}  {self.detail}".rstrip()
        for node in self.inputs:
            corner, gutter = ("└─ ", "   ") if node is self.inputs[-1] else ("├─ ", "│  ")
            yield from node.lines(rest + corner, rest + gutter)


def lineage_tree(store: Store, artifact: Artifact) -> Node:
    """Down to the source files. An artifact that is reached again is not spelled out again."""
    named = store.named()
    seen: set[str] = set()

    def grow(stage: str, key: str) -> Node:
        label = f"{stage}/{key}"
        found = artifact if label == artifact.label else store.peek(stage, key)
        if found is None or label in seen:
            return Node(label, "as above" if found else "no longer in the store")
        seen.add(label)
        wanted = dict.fromkeys((i["stage"], i["key"]) for i in found.record["inputs"].values())
        inputs = [grow(*source) for source in sorted(wanted, key=lambda pair: pair[0] != "train")]
        return Node(label, headline(found), named.get(label, []), inputs + _files_read(found))

    return grow(artifact.stage, artifact.key)


def _files_read(artifact: Artifact) -> list[Node]:
    if artifact.stage == "merge":
        sources = artifact.metrics["sources"]
        return [Node(source["path"], f"{source['split']}, {_amount(source)}") for source in sources]
    files = [
        Node(str(path), key)
        for key in _FILE_SETTINGS.get(artifact.stage, ())
        if key not in artifact.record["inputs"]
        for path in _paths_at(artifact.record["config"], key)
    ]
    model_file = artifact.metrics.get("model_file")
    return [*files, Node(model_file, "model")] if model_file else files


def _paths_at(config: Any, key: str) -> list[Any]:
    for part in key.split("."):
        config = config.get(part) if isinstance(config, dict) else None
    return config if isinstance(config, list) else [config] if config else []


def lineage_by_stage(store: Store, artifact: Artifact) -> dict[str, Artifact]:
    """The artifact and its nearest ancestor in each stage; the merge is the one trained on."""
    by_stage: dict[str, Artifact] = {}
    ancestors = store.ancestors(artifact)
    model = next((each for each in (artifact, *ancestors) if each.stage == "train"), None)
    for each in (artifact, *([model, *store.ancestors(model)] if model else ()), *ancestors):
        by_stage.setdefault(each.stage, each)
    return by_stage


def evaluation_of(store: Store, artifact: Artifact) -> Artifact | None:
    """The evaluation, or one of the artifact's model: a named one first, then the newest."""
    by_stage = lineage_by_stage(store, artifact)
    if "evaluate" in by_stage or "train" not in by_stage:
        return by_stage.get("evaluate")
    model = {"stage": "train", "key": by_stage["train"].key}
    scored = [e for e in store.artifacts("evaluate") if e.record["inputs"].get("train") == model]
    named = store.named()
    return max(scored, key=lambda each: (each.label in named, each.created), default=None)


@dataclass(frozen=True)
class Differences:
    settings: list[Change]
    data: list[Change]
    """Digests of what was read."""
    scores: list[Change]
    software: list[Change]
    evaluations: tuple[Artifact, Artifact] | None


def differences(store: Store, first: Artifact, second: Artifact) -> Differences:
    """Between two artifacts, taking in what they were made from and how their models scored."""
    sides = [lineage_by_stage(store, artifact) for artifact in (first, second)]
    for side, artifact in zip(sides, (first, second), strict=True):
        if evaluation := evaluation_of(store, artifact):
            side["evaluate"] = evaluation
    pairs = {stage: (old, sides[1][stage]) for stage, old in sides[0].items() if stage in sides[1]}

    def gather(part: str) -> Iterator[tuple[str, Change]]:
        for stage in (stage for stage in STAGES if stage in pairs):
            for change in changes(*(artifact.record[part] for artifact in pairs[stage])):
                yield stage, change

    def under_stage(stage: str, change: Change) -> Change:
        return Change(f"{stage}: {change.key}", change.old, change.new)

    return Differences(
        settings=list({change.key: change for _, change in gather("settings")}.values()),
        data=[under_stage(*found) for found in gather("content")],
        scores=[under_stage(stage, c) for stage, c in gather("metrics") if _is_main_figure(c)],
        software=changes(*(_software(artifact) for artifact in (first, second))),
        evaluations=pairs.get("evaluate"),
    )


def _is_main_figure(change: Change) -> bool:
    are_numbers = all(isinstance(value, int | float) for value in (change.old, change.new))
    return are_numbers and change.key.count(".") < 2


def _software(artifact: Artifact) -> dict[str, Any]:
    return {**artifact.record["packages"], "git": artifact.record["git"]}
