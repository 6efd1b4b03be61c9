"""A fine-tuned model's parent, run over the rows that the model itself is scored on."""

from pathlib import Path

from asrflow.acoustic.heads import has_new_head
from asrflow.acoustic.model.info import ModelInfo
from asrflow.base.errors import UserError
from asrflow.corpus.settings import PARENT_DOMAIN
from asrflow.pipeline.refs import MODEL_FILE
from asrflow.pipeline.run import Run
from asrflow.pipeline.sources import merge_job
from asrflow.scoring.evaluation import ParentInfo
from asrflow.store.artifact import Artifact

DOMAIN_MERGE = f"{PARENT_DOMAIN}_merge"


def domain_merge(run: Run) -> Artifact | None:
    """A merge whose test set is `parent_domain.test`."""
    sources = run.config.parent_domain.test
    if DOMAIN_MERGE in run.given or not sources:
        return run.given.get(DOMAIN_MERGE)
    if gone := [source.path for source in sources if not source.path.exists()]:
        raise UserError(
            f"parent_domain.test: {gone[0]} does not exist. Correct the path, or do without the "
            "set: parent_domain.test=[]."
        )
    corpus = run.config.corpus.model_copy(update={"train": [], "dev": [], "test": sources})
    return run.obtain(merge_job(run.config, corpus))[0]


def describe_parent(train: Artifact | None, file: Path | None = None) -> ParentInfo | None:
    """None unless the model was fine-tuned. `file` is the parent's, if that is to be scored."""
    if train is None or "init_from" not in train.content:
        return None
    recorded = train.inputs.get("init_from")
    parent = ParentInfo(recorded.label if recorded else train.config["init_from"])
    for choice in train.choices:
        if choice.key == "tokenizer.from_parent":
            parent.tokenizer, parent.tokenizer_reason = str(choice.value), choice.reason
        if choice.key == "continue_from":
            parent.continued = choice.reason
    if file and (info := ModelInfo.of_file(file)).decoder:
        parent.kind = "hybrid" if info.is_hybrid else info.decoder
        pieces = ModelInfo.of_file(train.path / MODEL_FILE).pieces[: len(info.pieces)]
        is_kept = pieces == info.pieces and not has_new_head(train.settings["model"], info)
        parent.has_new_head = not is_kept
    elif file:
        parent.not_scored = "it writes no text from audio alone"
    return parent
