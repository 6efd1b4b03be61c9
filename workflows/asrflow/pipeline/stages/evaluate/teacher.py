"""A student beside its teacher: their error rates, their sizes and their speeds on one core."""

from collections.abc import Sequence

from asrflow.acoustic.decoding.batching import spread_sample
from asrflow.base.console import warn
from asrflow.io.rows import Row
from asrflow.pipeline.parents.parent import named_file
from asrflow.pipeline.refs import TrainedModel
from asrflow.pipeline.run import Run
from asrflow.pipeline.stages.targets import TargetsMetrics
from asrflow.scoring.evaluation import ModelCost

_SECONDS_TIMED = 30


def teacher_to_score(run: Run) -> TrainedModel | None:
    """None unless the run's model had one, whose file is still there."""
    train = run.model.artifact
    if not (train and run.config.score_parent and "teacher" in train.content):
        return None
    targets = run.store.peek_input(train, "targets")
    if targets and (file := named_file(run.store, targets, "teacher")):
        name = TargetsMetrics.of(targets).teacher
        return TrainedModel(file, train.content["teacher"], published=name)
    if run.builds:
        warn(
            f"the teacher, {train.config['teacher']}, is gone or has changed, so it is not scored. "
            "Put it back, or set score_parent=false."
        )
    return None


def cost_of(model: TrainedModel, rows: Sequence[Row]) -> ModelCost:
    from asrflow.acoustic.cost import count_weights, speed_on_one_core

    sample = spread_sample(rows, _SECONDS_TIMED)
    return ModelCost(model.ref, count_weights(model.path), speed_on_one_core(model.path, sample))
