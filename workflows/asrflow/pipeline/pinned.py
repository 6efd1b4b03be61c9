"""`--from REF`: the config of a run that starts from a trained model, and never trains another."""

from collections.abc import Sequence

from asrflow.base.console import note
from asrflow.base.errors import UserError
from asrflow.config.compose import with_demo
from asrflow.config.overrides import is_within
from asrflow.config.recorded import edited_keys, overlaid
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
    recorded = with_demo(typed_config(model.artifact.config))
    edited = edited_keys(recorded, asked)
    counting = [key for key in edited if is_within(key, (*free, *HOW_IT_RUNS))]
    if too_late := [key for key in edited if key not in counting]:
        note(
            f"conf/ has changed {', '.join(too_late)} since {model.artifact.label} was trained. "
            "That takes `asrflow train`; this command keeps to the model's own values."
        )
    return overlaid(recorded, asked, ("root", "slurm", "require", *counting, *typed_keys))
