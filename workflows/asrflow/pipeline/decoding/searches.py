"""From a run's `decoding` settings to a search: its LM, its phrases and its weights."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from asrflow.acoustic.decoding.recogniser import Recogniser
from asrflow.acoustic.decoding.search import GREEDY, Search, Searches
from asrflow.acoustic.model.info import ModelInfo
from asrflow.acoustic.settings import DecodingSettings, SearchValues
from asrflow.base.console import note, warn
from asrflow.base.errors import UserError
from asrflow.base.files import digest_json
from asrflow.config.schema import Config
from asrflow.export.riva.lexicon import ARPA_NAME
from asrflow.io.lookaheads import choose_lookahead
from asrflow.pipeline.decoding.models import model_family, require_frames
from asrflow.pipeline.evaluations import tuned_values
from asrflow.pipeline.held_out import HELD_OUT
from asrflow.pipeline.refs import TrainedModel
from asrflow.pipeline.run import Run
from asrflow.scoring.evaluation import EvaluationMetrics
from asrflow.store.artifact import Artifact
from asrflow.text.boost import Phrase, read_boost, untuned_weight
from asrflow.text.normalise import Normaliser

_ARPA_OF = {"beam_lm": "tokens.arpa", "riva": ARPA_NAME}
_NAMED_PHRASES = 5
_HIGH_WEIGHT = 5
# It runs its prediction network for each hypothesis at each step.
_TRANSDUCERS_BEAMS_NARROWER = 4


@dataclass(frozen=True)
class SearchSources:
    """What a search adds to the model's own scores."""

    settings: DecodingSettings
    """With the beams that `auto` stands for with this model."""
    lm: Artifact | None
    phrases: list[Phrase]

    @classmethod
    def of(cls, run: Run) -> "SearchSources":
        _refuse_what_the_model_cannot(run)
        settings, phrases = run.config.decoding, boost_phrases(run.config)
        lm = run.need("lm") if settings.uses_lm else None
        if lm and _ARPA_OF[settings.strategy] not in lm.files:
            raise UserError(
                f"decoding={settings.strategy} needs a subword LM, and {lm.label} has only a word "
                "LM. Use decoding=riva, or give lm.text= in place of lm.arpa=."
            )
        is_auto = (lm or phrases) and settings.beam_size == "auto"
        if is_auto and model_family(run.model, run.config).head == "transducer":
            beams = [size // _TRANSDUCERS_BEAMS_NARROWER for size in settings.beam_sizes]
            settings = settings.model_copy(update={"beam_size": beams})
        return cls(settings, lm, phrases)

    @property
    def inputs(self) -> dict[str, Artifact]:
        return {"lm": self.lm} if self.lm else {}

    @property
    def content(self) -> dict[str, str]:
        content = {}
        if self.lm:
            content["language model"] = self.lm.digest(_ARPA_OF[self.settings.strategy])
        if self.phrases:
            content["decoding.boost"] = digest_json([*map(asdict, self.phrases)])
        return content

    def load(self, model: Recogniser) -> Searches:
        if not self.lm and not self.phrases:
            return GREEDY
        phrases = self._phrases_for(model)
        arpa = self.lm.path / _ARPA_OF[self.settings.strategy] if self.lm else None
        if arpa and self.settings.strategy == "riva":
            from asrflow.acoustic.decoding.flashlight import FlashlightSearches

            note("Loading the language model and spelling its lexicon.")
            return FlashlightSearches(model.frames, arpa, phrases)
        return model.searches(arpa, phrases)

    def _phrases_for(self, model: Recogniser) -> list[Phrase]:
        lost = [p.text for p in self.phrases if not all(map(model.spell, p.text.split()))]
        named = ", ".join(map(repr, lost[:_NAMED_PHRASES]))
        if lost and len(lost) == len(self.phrases):
            raise UserError(
                f"the model can write none of the phrases of decoding.boost, such as {named}. "
                "Spell them with the letters of its transcripts."
            )
        if lost:
            warn(
                f"the model cannot write {len(lost):,} of the {len(self.phrases):,} phrases of "
                f"decoding.boost, such as {named}. Spell them with the letters of its transcripts."
            )
        if (highest := max((phrase.weight for phrase in self.phrases), default=0)) > _HIGH_WEIGHT:
            warn(
                f"decoding.boost has a weight of {highest:g}, so that phrase may be written where "
                "it was not said. The usual weight is 1; this is not the scale of Riva's requests."
            )
        left_out = set(lost)
        return [phrase for phrase in self.phrases if phrase.text not in left_out]


def _refuse_what_the_model_cannot(run: Run) -> None:
    settings = run.config.decoding
    if (is_searched := settings.uses_lm or settings.boost) or settings.streaming:
        if settings.strategy == "riva":
            require_frames(run.model, run.config, "decoding=riva")
        if settings.streaming:
            require_frames(run.model, run.config, "decoding.streaming=true")
        family = model_family(run.model, run.config)
        if (is_searched and not family.has_searches) or (settings.streaming and not family.streams):
            raise UserError(
                f"{run.model.ref} is decoded greedily: an LM, boosting and streaming are for NeMo "
                "models. Give decoding=greedy, without decoding.boost and decoding.streaming."
            )


@dataclass(frozen=True)
class ChosenSearch:
    """All that decides one search. It can be pickled for a worker."""

    sources: SearchSources
    values: SearchValues

    @property
    def inputs(self) -> dict[str, Artifact]:
        return self.sources.inputs

    @property
    def content(self) -> dict[str, str]:
        found = self.sources.content
        return found and found | {"search": digest_json(self.values.as_settings())}

    def load(self, model: Recogniser) -> Search:
        return self.sources.load(model).choose(self.values)


def chosen_search(run: Run) -> ChosenSearch:
    """With the weights as they are set, or else as an evaluation chooses them on dev."""
    settings = run.config.decoding
    _refuse_what_the_model_cannot(run)
    describe_lookaheads(run.model, settings)
    sources = SearchSources.of(run)
    values = sources.settings.weight_grid[0]
    if settings.is_tuned:
        # None of these changes the choice, so the model's plain evaluation serves.
        plain = {"boost": None, "streaming": False, "max_seconds": None}
        values = tuned_values(with_decoding(run, **plain).need("evaluate"))
    if sources.phrases:
        values = replace(values, boost_weight=_boost_weight(run, values, sources.phrases))
    return ChosenSearch(sources, values)


def _boost_weight(run: Run, values: SearchValues, phrases: list[Phrase]) -> float:
    """Dev chooses it once for a list, in an evaluation that scores next to nothing else."""
    weight = None
    if any(phrase.is_auto for phrase in phrases) and run.model.artifact:
        # The model's dev audio may be gone, or its workspace read-only.
        with suppress(UserError, OSError):
            beside = with_decoding(run, **values.as_settings(), streaming=False, max_seconds=1)
            weight = EvaluationMetrics.of(beside.need("evaluate")).decoding.boost_weight
    return weight or untuned_weight(phrases)


def boost_phrases(config: Config) -> list[Phrase]:
    """`decoding.boost`, read as the transcripts are."""
    if (path := config.decoding.boost) is None:
        return []
    if not path.is_file():
        raise UserError(f"decoding.boost={path} is not a file. Give one with a phrase a line.")
    return read_boost(path, Normaliser(config.text), config.decoding.boost_weight)


def describe_lookaheads(model: TrainedModel, settings: DecodingSettings) -> dict[str, Any]:
    """For an evaluation's key and metrics. It refuses a lookahead that the model lacks."""
    if not settings.streaming and settings.lookahead_ms is None:
        return {}
    lookaheads = [] if model.path.is_dir() else ModelInfo.of_file(model.path).lookaheads
    if (chosen := choose_lookahead(lookaheads, settings.lookahead_ms)) is None:
        return {}
    described: dict[str, Any] = {"lookahead_ms": chosen.ms}
    if settings.streaming:
        described["lookaheads"] = [
            {"lookahead_ms": each.ms, "latency_ms": each.chunk_ms}
            for each in sorted(lookaheads, key=lambda each: each.ms)
        ]
    return described


def with_decoding(run: Run, **changes: Any) -> Run:
    """A run on the same model, LM and sets, whose artifacts take no name."""
    decoding = DecodingSettings.model_validate(run.config.decoding.model_dump() | changes)
    given = {f"{split}_merge": merge for split, merge in run.held_out(*HELD_OUT).items()}
    if decoding.uses_lm:
        given["lm"] = run.need("lm")
    config = run.config.model_copy(update={"decoding": decoding})
    return Run(config, run.model, given, builds=run.builds, gives_name=False)
