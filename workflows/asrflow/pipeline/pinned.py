"""`--from REF`: the config of a run that starts from a trained model, and never trains another."""

from collections.abc import Sequence
from typing import Any

from asrflow.base.console import note
from asrflow.base.errors import UserError
from asrflow.base.settings import dotted_items
from asrflow.config.compose import file_values, shipped_values, with_demo
from asrflow.config.overrides import is_within
from asrflow.config.recorded import recorded_values
from asrflow.config.schema import HOW_IT_RUNS, Config, typed_config
from asrflow.pipeline.graph import stages
from asrflow.pipeline.refs import TrainedModel

_HELD_OUT_SETS = ("corpus.dev", "corpus.test")


def pinned_config(
    model: TrainedModel, asked: Config, typed_keys: Sequence[str], also_free: Sequence[str]
) -> Config:
    """The model's recorded config, but for what was typed, or edited in `conf/` since training."""
    # A file brings no record of its corpus, or of how its transcripts were written.
    data = (*_HELD_OUT_SETS, "corpus.max_bad_fraction") if model.artifact else ("corpus", "text")
    later = (s for stage in stages().values() if stage.from_model for s in stage.settings)
    free = tuple(dict.fromkeys((*data, "parent_domain.test", *also_free, *later)))
    if refused := [key for key in typed_keys if not is_within(key, (*free, "name", *HOW_IT_RUNS))]:
        raise UserError(
            f"{', '.join(refused)} cannot be changed here, since the model "
            f"({model.ref}) is already trained. What can: "
            f"{', '.join(free)}, name, and devices and workers. "
            "To train with other settings, give them to `asrflow train` or `asrflow run`."
        )
    if model.artifact is None:
        return asked
    recorded = with_demo(typed_config(recorded_values(model.artifact.config)))
    edited = sorted(edited_keys(recorded, asked))
    counting = [key for key in edited if is_within(key, (*free, *HOW_IT_RUNS))]
    if too_late := [key for key in edited if key not in counting]:
        note(
            f"conf/ has changed {', '.join(too_late)} since {model.artifact.label} was trained. "
            "That takes `asrflow train`; this command keeps to the model's own values."
        )
    return overlaid(recorded, asked, ("root", "slurm", *counting, *typed_keys))


def overlaid(config: Config, other: Config, keys: Sequence[str]) -> Config:
    """`config` with the other's values for these dotted keys."""
    values, wanted = config.model_dump(mode="json"), other.model_dump(mode="json")
    for key in keys:
        _copy_value(key.split("."), wanted, values)
    return typed_config(values)


def edited_keys(recorded: Config, asked: Config) -> list[str]:
    now = file_values(asked)
    if then := recorded.conf_files and recorded.conf_files.values:
        # A default that has become `auto` since is nobody's edit.
        shipped = dict(dotted_items(shipped_values()))
        changed = (key for key in now.keys() & then.keys() if now[key] != then[key])
        return [key for key in changed if not now[key] == shipped.get(key) == "auto"]
    # The record does not say what the files held, so all that a workspace sets may be an edit.
    # Its dev and test sets belong to its own corpus, which need not be this model's.
    shipped, theirs, ours = (
        dict(dotted_items(values))
        for values in (shipped_values(), recorded.settings(), asked.settings())
    )
    is_other_corpus = asked.corpus.train not in ([], recorded.corpus.train)
    return [
        key
        for key in now.keys() & theirs.keys() & ours.keys()
        if now[key] != shipped.get(key) and ours[key] != theirs[key]
        if not (is_other_corpus and key in _HELD_OUT_SETS)
    ]


def _copy_value(path: Sequence[str], source: dict[str, Any], target: dict[str, Any]) -> None:
    name, *rest = path
    if rest and isinstance(source.get(name), dict) and isinstance(target.get(name), dict):
        _copy_value(rest, source[name], target[name])
    elif name in source:
        target[name] = source[name]
