"""What made an artifact, from records alone: the tree, and its ancestor in each stage."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from asrflow.base.settings import as_list, dotted_items
from asrflow.corpus.metrics import MergeMetrics, amount
from asrflow.data_engine.metrics import Origin
from asrflow.pipeline.evaluations import is_partial
from asrflow.pipeline.graph import headline, stages
from asrflow.store.artifact import Artifact, Input
from asrflow.store.store import Store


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
        wanted = dict.fromkeys((i.stage, i.key) for i in found.inputs.values())
        inputs = [grow(*source) for source in sorted(wanted, key=lambda pair: pair[0] != "train")]
        return Node(label, headline(found), named.get(label, []), inputs + _files_read(found))

    return grow(artifact.stage, artifact.key)


def _files_read(artifact: Artifact) -> list[Node]:
    stage = stages().get(artifact.stage)
    sources = MergeMetrics.of(artifact).sources if artifact.stage == "merge" else ()
    files = [Node(s.path, f"{s.split}, {amount(s.rows, s.hours)}") for s in sources]
    files += [
        Node(str(path["path"] if isinstance(path, dict) else path), key)
        for key in (stage.file_settings if stage else ())
        for number, path in enumerate(as_list(dict(dotted_items(artifact.config)).get(key)), 1)
        if key not in artifact.inputs and f"{key} {number}" not in artifact.inputs
    ]
    origin, given = Origin.of(artifact), {node.label for node in files}
    files += [Node(path, "audio") for path in origin.first_audio_files if path not in given]
    if more := origin.audio_files - len(origin.first_audio_files):
        files.append(Node(f"and {more:,} more", "audio"))
    return [*files, Node(origin.model_file, "model")] if origin.model_file else files


def lineage_by_stage(store: Store, artifact: Artifact) -> dict[str, Artifact]:
    """The artifact and its nearest ancestor in each stage; the merge is the one trained on."""
    by_stage: dict[str, Artifact] = {}
    ancestors = store.ancestors(artifact)
    model = next((each for each in (artifact, *ancestors) if each.stage == "train"), None)
    for each in (artifact, *([model, *store.ancestors(model)] if model else ()), *ancestors):
        by_stage.setdefault(each.stage, each)
    return by_stage


def evaluations_of(store: Store, artifact: Artifact) -> list[Artifact]:
    """The artifact's evaluation, or those of its model: named ones first, then the newest."""
    by_stage = lineage_by_stage(store, artifact)
    if "evaluate" in by_stage:
        return [by_stage["evaluate"]]
    if "train" not in by_stage:
        return []
    model = Input("train", by_stage["train"].key)
    scored = [e for e in store.artifacts("evaluate") if e.inputs.get("train") == model]
    named = store.named()
    return sorted(scored, key=lambda e: (e.label in named, not is_partial(e), e.created))[::-1]


def evaluation_of(store: Store, artifact: Artifact) -> Artifact | None:
    return next(iter(evaluations_of(store, artifact)), None)


def shown(store: Store, artifact: Artifact) -> dict[str, Any]:
    """The record, with where the artifact lies, its names and its lineage."""
    tree = lineage_tree(store, artifact)
    extras = {"path": str(artifact.path), "names": tree.names, "lineage": asdict(tree)}
    return {**artifact.record, **extras}
