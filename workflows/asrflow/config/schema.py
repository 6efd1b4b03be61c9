"""The whole config as typed settings, checked before any work starts."""

import difflib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, StrictBool, ValidationError, field_validator, model_validator

from asrflow.acoustic.settings import (
    AugmentSettings,
    BatchSettings,
    CheckpointSettings,
    DecodingSettings,
    DistillationSettings,
    ModelSettings,
    TrainerSettings,
)
from asrflow.base.errors import UserError
from asrflow.base.settings import Count, NonNegative, Positive, Settings, UserPath, dotted_items
from asrflow.config.slurm import SlurmSettings
from asrflow.corpus.settings import CorpusSettings, ParentDomainSettings, ShardSettings
from asrflow.data_engine.settings import AlignSettings, AuditSettings, LabelSettings
from asrflow.export.settings import ExportSettings
from asrflow.lm.settings import LmSettings
from asrflow.text.settings import TextSettings
from asrflow.tokenizer.settings import TokenizerSettings

# Settings that say how work is carried out, and so may differ each time that a run is taken up.
HOW_IT_RUNS = (
    *("hydra", "slurm", "root", "require", "corpus.workers", "tokenizer.workers"),
    *("trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.threads"),
    *("trainer.compile", "trainer.recompute_activations", "trainer.hang_minutes"),
    *("trainer.log_every_n_steps", "trainer.wandb_project", "trainer.mlflow_experiment"),
    *("batch.workers", "batch.device_seconds"),
    *("checkpoint.every_n_steps", "checkpoint.every_n_minutes", "checkpoint.keep_last"),
)
_MISSING = (
    " is missing. Give it a value. If your conf/ has a copy of one of asrflow's files, copy that "
    "file anew."
)


class ConfFiles(Settings):
    """What the config files said when a config was composed. It travels with a queued run."""

    values: dict[str, Any] | None = None
    """With no overrides, by dotted key; None for asrflow's own. A model's record has them in
    full, so that a later command can tell which were edited."""
    models: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """The sizes that `model=auto` can take, where they are not simply asrflow's own."""


class Requirements(Settings):
    max_wer: NonNegative | None
    as_good_as: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)] | None


class Config(Settings):
    root: UserPath
    name: Annotated[str, Field(coerce_numbers_to_str=True)]
    seed: Annotated[Count, Field(lt=2**32)]
    data_dir: UserPath | None
    init_from: str | None
    continue_from: str | None
    teacher: str | None
    distillation: DistillationSettings
    score_parent: StrictBool
    require: Requirements
    parent_domain: ParentDomainSettings
    effort: Annotated[Positive, Field(le=1000)]
    corpus: CorpusSettings
    text: TextSettings
    shard: ShardSettings
    tokenizer: TokenizerSettings
    model: ModelSettings
    trainer: TrainerSettings
    batch: BatchSettings
    augment: AugmentSettings
    checkpoint: CheckpointSettings
    lm: LmSettings
    decoding: DecodingSettings
    export: ExportSettings
    align: AlignSettings
    label: LabelSettings
    audit: AuditSettings
    slurm: SlurmSettings
    conf_files: ConfFiles = Field(default_factory=ConfFiles, repr=False)

    @property
    def cache_dir(self) -> Path:
        """For work that outlives one artifact, such as the checks of a source's audio."""
        return self.root / "cache"

    def settings(self) -> dict[str, Any]:
        """As JSON values, under the keys that overrides use."""
        return self.model_dump(mode="json", exclude={"conf_files"})

    @model_validator(mode="after")
    def _sources_have_sound_text(self) -> Self:
        corpus, domain = self.corpus, self.parent_domain
        for source in (*corpus.train, *corpus.dev, *corpus.test, *domain.train, *domain.test):
            try:
                self.text.overridden(source.text)
            except ValidationError as error:
                problems = _explain(error, self.text.model_dump() | (source.text or {}))
                raise UserError(f"the text of {source.path}: {' '.join(problems)}") from error
        return self

    @field_validator("name")
    @classmethod
    def _can_name_a_file(cls, name: str) -> str:
        if not 0 < len(name.encode()) <= 100 or name[0] == "." or "/" in name or name == "latest":
            raise ValueError(
                "should be 1 to 100 bytes with no '/' or leading '.', and not 'latest'"
            )
        return name


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """A sentence that names the nearest valid key; a bare last part counts as near."""
    candidates = sorted(set(valid) - {wrong})
    last_part = wrong.rpartition(".")[2]
    nearest = (
        difflib.get_close_matches(wrong, candidates, n=1, cutoff=0.85)
        or [key for key in candidates if key.rpartition(".")[2] == last_part]
        or difflib.get_close_matches(wrong, candidates, n=1, cutoff=0.5)
    )
    return f"Did you mean {nearest[0]}?" if nearest else "`asrflow train --cfg job` lists them all."


def typed_config(raw: dict[str, Any]) -> Config:
    try:
        return Config.model_validate(raw)
    except ValidationError as error:
        raise UserError("\n".join(_explain(error, raw))) from error


def _explain(error: ValidationError, raw: dict[str, Any]) -> Iterator[str]:
    expectations: dict[str, list[str]] = {}
    raw = {name: value for name, value in raw.items() if name != "conf_files"}
    for problem in error.errors():
        key, found = _locate(problem["loc"], raw)
        if problem["type"] == "extra_forbidden":
            yield f"there is no setting {key}. {suggest(key, dict(dotted_items(raw)))}"
        elif problem["type"] == "missing":
            yield f"{key}.{problem['loc'][-1]}".lstrip(".") + _MISSING
        else:
            expected = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            subject = key if isinstance(found, dict) else f"{key}={found!r}"
            expectations.setdefault(subject, []).append(expected)
    for subject, expected_list in expectations.items():
        yield f"{subject or 'config'}: " + ", or ".join(dict.fromkeys(expected_list))


def _locate(location: tuple[int | str, ...], raw: Any) -> tuple[str, Any]:
    """The config key at an error's location, which also holds the names of union members."""
    parts = []
    for part in location:
        if (isinstance(raw, dict) and part in raw) or (
            isinstance(raw, list) and isinstance(part, int) and part < len(raw)
        ):
            parts.append(str(part))
            raw = raw[part]  # type: ignore[index]
    return ".".join(parts), raw
