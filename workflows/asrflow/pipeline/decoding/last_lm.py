"""A model remembers the language model that it was last evaluated with."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from asrflow.base.console import note, warn
from asrflow.base.files import replacing
from asrflow.config.overrides import is_within
from asrflow.config.recorded import edited_keys, overlaid
from asrflow.config.schema import Config, typed_config
from asrflow.pipeline.evaluations import lm_sources, tuned_values
from asrflow.pipeline.refs import TrainedModel
from asrflow.scoring.evaluation import EvaluationMetrics
from asrflow.store.artifact import Artifact
from asrflow.store.store import Store

_LM_KEYS = ("lm",)
_LM_SOURCES = ("lm.text", "lm.arpa")
_SEARCH_KEYS = tuple(
    f"decoding.{name}"
    for name in ("strategy", "lm_weight", "insertion_bonus", "beam_size", "tuning_seconds")
)
_SETS = ("corpus.train", "corpus.dev", "corpus.test")
_OPT_OUT = "decoding=greedy goes without it."


def remember(store: Store, model_digest: str, evaluation_key: str) -> None:
    """An evaluation that is reused is the last one too, which its record cannot say."""
    # A workspace that cannot be written to is still read.
    with suppress(OSError), replacing(_note_path(store, model_digest)) as scratch:
        scratch.write_text(evaluation_key)


def with_last_lm(
    store: Store,
    model: TrainedModel,
    config: Config,
    asked: Config,
    typed_keys: Sequence[str],
    scores: bool,
) -> tuple[Config, Artifact | None]:
    """`config` with that LM's settings and search, and the LM itself if it serves as it is.

    What was typed, or edited in `conf/` since that evaluation, wins. A run that `scores` gets the
    evaluation's candidate weights, and any other the chosen ones.
    """
    without = overlaid(config, asked, ["decoding.strategy"]), None
    if (evaluation := _last_evaluation(store, model)) is None:
        return without
    then = typed_config(evaluation.config)
    given = [*typed_keys, *edited_keys(then, asked)]
    names_strategy = "decoding" in given or "decoding.strategy" in given
    if names_strategy and not asked.decoding.uses_lm:
        return without

    def is_given(sections: Sequence[str]) -> bool:
        return any(is_within(key, sections) for key in given)

    is_same_search = not names_strategy or asked.decoding.strategy == then.decoding.strategy
    config = overlaid(config, then, _SEARCH_KEYS if is_same_search else ())
    # Sources are mixed, so a remembered one would slip in beside the one that is named.
    if not is_given(_LM_SOURCES):
        config = overlaid(config, then, _LM_KEYS)
    config = overlaid(config, asked, [k for k in given if is_within(k, (*_LM_KEYS, "decoding"))])
    # An LM is built without the sentences of the sets that it is scored on.
    held_out = [(each.corpus.dev, each.corpus.test) for each in (config, then)]
    is_for_other_sets = scores and not config.corpus.is_empty and held_out[0] != held_out[1]
    sources = lm_sources(lm := store.input_of(evaluation, "lm"))
    if is_given(_LM_KEYS) or is_for_other_sets:
        if not is_given(_LM_SOURCES):
            note(f"Building the LM again from {sources}, as for the last evaluation. {_OPT_OUT}")
        return config, None
    if not scores and not ("decoding" in given or is_given((*_SEARCH_KEYS, *_SETS))):
        chosen = config.decoding.model_dump() | asdict(tuned_values(evaluation))
        config = typed_config(config.model_dump(mode="json") | {"decoding": chosen})
    note(
        f"Using the LM that the model was last evaluated with: {lm.label}, from "
        f"{sources}, with decoding={config.decoding.strategy}. {_OPT_OUT}"
    )
    return config, lm


def _last_evaluation(store: Store, model: TrainedModel) -> Artifact | None:
    path = _note_path(store, model.digest)
    noted = path.read_text(errors="replace") if path.is_file() else None
    with_lm = [
        evaluation
        for evaluation in store.artifacts("evaluate")
        if evaluation.content.get("model") == model.digest
        if evaluation.key == noted or not EvaluationMetrics.of(evaluation).made_for_export
        if (lm := evaluation.inputs.get("lm")) and store.peek("lm", lm.key)
    ]
    if noted and all(evaluation.key != noted for evaluation in with_lm):
        warn(
            f"evaluate/{noted}, the model's last evaluation with an LM, is no longer in the store. "
            "Run that `asrflow evaluate` again to have its LM used."
        )
    return max(with_lm, key=lambda each: (each.key == noted, each.created), default=None)


def _note_path(store: Store, model_digest: str) -> Path:
    return store.root / "cache" / "last_evaluated" / model_digest
