"""A fine-tuned model's parent, run over the rows that the model itself is scored on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from asrflow.acoustic.decoding.batching import LONGEST_WHOLE_ROW_SECONDS, batches, is_long
from asrflow.acoustic.model.info import ModelInfo
from asrflow.base.console import warn
from asrflow.base.errors import UserError
from asrflow.config.schema import Config
from asrflow.corpus.settings import PARENT_DOMAIN
from asrflow.io.rows import Row
from asrflow.pipeline.parents.parent import parent_file
from asrflow.pipeline.run import Run
from asrflow.pipeline.stages.merge import job_for
from asrflow.store.artifact import Artifact, Metrics
from asrflow.text.normalise import Normaliser

if TYPE_CHECKING:
    from asrflow.acoustic.model.model import AcousticModel

PARENT = "parent"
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
    return run.obtain(job_for(run, corpus))[0]


def describe_parent(train: Artifact) -> Metrics:
    """Which model it was, and what the training took over from it."""
    recorded = train.inputs.get("init_from")
    described = {"model": recorded.label if recorded else train.config["init_from"]}
    for choice in train.choices:
        if choice.key == "tokenizer.from_parent":
            described |= {"tokenizer": choice.value, "tokenizer_reason": choice.reason}
        if choice.key == "continue_from":
            described["continued"] = choice.reason
    return described


@dataclass(frozen=True)
class ScoredParent:
    path: Path
    info: ModelInfo

    @classmethod
    def find(cls, run: Run, train: Artifact, evaluation_key: str) -> Self | None:
        if path := parent_file(run.store, train):
            return cls(path, ModelInfo.of_file(path))
        if run.builds and not run.store.peek("evaluate", evaluation_key):
            warn(
                f"the parent, {describe_parent(train)['model']}, is gone or has changed, so it is "
                "not scored. Put it back, or set score_parent=false."
            )
        return None

    @property
    def kind(self) -> str | None:
        return "hybrid" if self.info.is_hybrid else self.info.decoder

    def obstacle(self, rows: Mapping[str, Sequence[Row]]) -> str | None:
        if self.info.decoder is None:
            return "it writes no text from audio alone"
        has_long_rows = any(is_long(row) for each in rows.values() for row in each)
        if self.info.decoder == "transducer" and has_long_rows:
            return f"a transducer is run only on rows of up to {LONGEST_WHOLE_ROW_SECONDS:g} s"
        return None

    def transcribe(
        self, rows: Mapping[str, Sequence[Row]], config: Config, device: str
    ) -> dict[str, list[str]]:
        """By set, written as the references are."""
        run = self._by_ctc if self.info.decoder == "ctc" else self._by_transducer
        normalise = Normaliser(config.text)
        return {name: [*map(normalise, texts)] for name, texts in run(rows, config, device)}

    def _by_ctc(
        self, rows: Mapping[str, Sequence[Row]], config: Config, device: str
    ) -> Iterator[tuple[str, list[str]]]:
        from asrflow.acoustic.model.model import AcousticModel

        model = AcousticModel.restore(self.path, device)
        for name, each in rows.items():
            yield name, greedy_texts(model, each, config, f"transcribing {name} with the parent")

    def _by_transducer(
        self, rows: Mapping[str, Sequence[Row]], config: Config, device: str
    ) -> Iterator[tuple[str, list[str]]]:
        from asrflow.acoustic.decoding.decoder import audio_progress
        from asrflow.acoustic.model.transducer import Transducer

        model = Transducer(self.path, device)
        for name, each in rows.items():
            texts: dict[int, str] = {}
            seconds = sum(row.duration for row in each)
            with audio_progress(f"transcribing {name} with the parent", seconds) as advance:
                for batch in batches(each, config.decoding.batch_seconds):
                    found = model.texts([each[index].load_audio() for index in batch])
                    texts |= zip(batch, found, strict=True)
                    advance(sum(each[index].duration for index in batch))
            yield name, [texts[index] for index in range(len(each))]


def greedy_texts(
    model: "AcousticModel", rows: Sequence[Row], config: Config, what: str
) -> list[str]:
    """Offline and with no LM, so that two models are compared and nothing else."""
    from asrflow.acoustic.decoding.decoder import Decoder, audio_progress
    from asrflow.acoustic.decoding.search import GREEDY

    decoder = Decoder(model, config.decoding.chunking)
    with audio_progress(what, sum(row.duration for row in rows)) as advance:
        return decoder.decode_rows(rows, [GREEDY], config.decoding.batch_seconds, advance)[0]
