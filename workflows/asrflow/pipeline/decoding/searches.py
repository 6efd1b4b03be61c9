"""From a run's `decoding` settings to a search: its LM, its phrases and its weights."""

import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrflow.acoustic.decoding.recogniser import Recogniser
from asrflow.acoustic.decoding.search import GREEDY, Search, Searches
from asrflow.acoustic.model.info import ModelInfo
from asrflow.acoustic.settings import DecodingSettings, SearchValues
from asrflow.base.console import note, warn
from asrflow.base.errors import UserError
from asrflow.base.files import digest_json
from asrflow.config.schema import Config
from asrflow.export.riva.lexicon import ARPA_NAME, LEXICON_NAME, TOKENS_NAME, write_decoder_files
from asrflow.io.lookaheads import choose_lookahead
from asrflow.pipeline.decoding.models import model_family
from asrflow.pipeline.evaluations import tuned_values
from asrflow.pipeline.held_out import HELD_OUT
from asrflow.pipeline.refs import TrainedModel
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact
from asrflow.text.boost import Phrase, read_boost, words_of
from asrflow.text.normalise import Normaliser

if TYPE_CHECKING:
    from asrflow.acoustic.model.ctc import CtcModel

_ARPA_OF = {"beam_lm": "tokens.arpa", "riva": ARPA_NAME}
_NAMED_PHRASES = 5
_HIGH_WEIGHT = 5


@dataclass(frozen=True)
class SearchSources:
    """What a search adds to the model's own scores."""

    strategy: str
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
        return cls(settings.strategy, lm, phrases)

    @property
    def inputs(self) -> dict[str, Artifact]:
        return {"lm": self.lm} if self.lm else {}

    @property
    def content(self) -> dict[str, str]:
        content = {"language model": self.lm.digest(_ARPA_OF[self.strategy])} if self.lm else {}
        if self.phrases:
            content["decoding.boost"] = digest_json([*map(asdict, self.phrases)])
        return content

    def load(self, model: Recogniser, with_unboosted: bool = True) -> Searches:
        if not self.lm and not self.phrases:
            return GREEDY
        phrases = self._phrases_for(model)
        arpa = self.lm.path / _ARPA_OF[self.strategy] if self.lm else None
        if arpa and self.strategy == "riva":
            return _riva_searches(model.frames, arpa, phrases, with_unboosted)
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
        family = model_family(run.model)
        if (is_searched and not family.has_searches) or (settings.streaming and not family.streams):
            raise UserError(
                f"{run.model.ref} is decoded greedily: an LM, boosting and streaming are for NeMo "
                "models. Give decoding=greedy, without decoding.boost and decoding.streaming."
            )


def _riva_searches(
    model: "CtcModel", arpa: Path, phrases: list[Phrase], with_unboosted: bool
) -> Searches:
    from asrflow.acoustic.decoding.flashlight import DecoderFiles, FlashlightSearches

    note("Loading the language model and spelling its lexicon.")
    with tempfile.TemporaryDirectory(prefix="asrflow-riva-") as name:
        folder = Path(name)
        files = DecoderFiles(folder / ARPA_NAME, folder / LEXICON_NAME, folder / TOKENS_NAME)
        lexicon = write_decoder_files(folder, arpa, model.spell, model.pieces, words_of(phrases))
        if not lexicon.words:
            raise UserError(
                f"the model can write none of the words of {arpa}. Give decoding=riva a word LM "
                "in the model's language and case."
            )
        return FlashlightSearches(files, phrases, with_unboosted)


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
        return found and found | {"search": digest_json(asdict(self.values))}

    def load(self, model: Recogniser) -> Search:
        return self.sources.load(model, with_unboosted=False).choose(self.values)


def chosen_search(run: Run) -> ChosenSearch:
    """With the weights as they are set, or else as an evaluation chooses them on dev."""
    settings = run.config.decoding
    _refuse_what_the_model_cannot(run)
    describe_lookaheads(run.model, settings)
    sources = SearchSources.of(run)
    if not settings.is_tuned:
        return ChosenSearch(sources, settings.weight_grid[0])
    # None of these changes the choice, so the model's plain evaluation serves.
    plain = {"boost": None, "streaming": False, "max_seconds": None}
    evaluation = with_decoding(run, **plain).need("evaluate")
    return ChosenSearch(sources, tuned_values(evaluation))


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
