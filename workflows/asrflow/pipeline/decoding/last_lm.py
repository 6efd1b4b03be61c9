"""A model remembers the language model that did best on dev, if that bettered greedy decoding."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from asrflow.base.console import format_rate, note
from asrflow.config.overrides import is_within
from asrflow.config.recorded import edited_keys, overlaid
from asrflow.config.schema import Config, typed_config
from asrflow.pipeline.evaluations import is_partial, lm_sources, tuned_values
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


def mark_as_asked_for(store: Store, evaluation_key: str) -> None:
    """One that an export made counts only once a user asks for it, which its record cannot say."""
    path = _mark_path(store, evaluation_key)
    # A workspace that cannot be written to is still read.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def remembered_evaluation(store: Store, model_digest: str) -> Artifact | None:
    """Of those whose LM bettered greedy decoding, the best on the newest one's dev set."""
    better = [each for each in _with_lm(store, model_digest) if _share_of_errors(each) < 1]
    alike = [each for each in better[::-1] if each.content["dev"] == better[-1].content["dev"]]
    return min(alike, key=lambda each: (is_partial(each), _share_of_errors(each)), default=None)


def describe_remembered(store: Store, evaluation: Artifact | None) -> str:
    if evaluation is None or (rates := _dev_rates(evaluation)) is None:
        return (
            "No LM has bettered this model's greedy decoding on dev, so none is remembered: "
            "transcribe and label decode greedily, and export takes the training text's LM."
        )
    lm, metrics = store.input_of(evaluation, "lm"), EvaluationMetrics.of(evaluation)
    return (
        f"transcribe, label and export will use the LM of {lm_sources(lm)} ({lm.label}), as in "
        f"{evaluation.label} with decoding={metrics.decoding.strategy}: the best so far, with a "
        f"dev {metrics.primary_metric.upper()} of {format_rate(rates[0])} against greedy "
        f"decoding's {format_rate(rates[1])}."
    )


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
    if (evaluation := remembered_evaluation(store, model.digest)) is None:
        if _with_lm(store, model.digest) and not asked.decoding.uses_lm:
            note(describe_remembered(store, None))
        return without
    then = typed_config(evaluation.config)
    if then.decoding.head != config.decoding.head:
        return without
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
            note(f"Building the LM again from {sources}, the remembered LM's text. {_OPT_OUT}")
        return config, None
    if not scores and not ("decoding" in given or is_given((*_SEARCH_KEYS, *_SETS))):
        chosen = config.decoding.model_dump() | tuned_values(evaluation).as_settings()
        config = typed_config(config.model_dump(mode="json") | {"decoding": chosen})
    note(
        f"Using the model's best LM on dev: {lm.label}, from {sources}, with "
        f"decoding={config.decoding.strategy}. {_OPT_OUT}"
    )
    return config, lm


def _with_lm(store: Store, model_digest: str) -> list[Artifact]:
    """The model's evaluations that a user asked for, and whose LM is there; oldest first."""
    return [
        each
        for each in store.artifacts("evaluate")
        if each.content.get("model") == model_digest and store.peek_input(each, "lm")
        if not EvaluationMetrics.of(each).made_for_export or _mark_path(store, each.key).exists()
    ]


def _dev_rates(evaluation: Artifact) -> tuple[float, float] | None:
    """With the LM, and greedy. Boosting and streaming are not remembered, so they do not count."""
    metrics = EvaluationMetrics.of(evaluation)
    if (dev := metrics.dev) is None or dev.greedy is None:
        return None
    return metrics.primary(dev.unboosted or dev.offline or dev), metrics.primary(dev.greedy)


def _share_of_errors(evaluation: Artifact) -> float:
    """Of those of greedy decoding, which the LM leaves."""
    rates = _dev_rates(evaluation)
    return rates[0] / rates[1] if rates and rates[1] else 1.0


def _mark_path(store: Store, evaluation_key: str) -> Path:
    return store.root / "cache" / "asked_for" / evaluation_key
