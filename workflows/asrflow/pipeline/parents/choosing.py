"""`init_from=auto`: the published parent that does best on a sample of dev."""

import math
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from asrflow.acoustic.decoding.transcripts import greedy_texts
from asrflow.acoustic.logs import library_logs_to
from asrflow.base.console import format_rate, format_seconds, note
from asrflow.base.errors import UserError
from asrflow.base.files import cached_json, digest_json
from asrflow.config.compose import with_demo
from asrflow.config.schema import Config
from asrflow.io.rows import Row, merged_manifest, read_rows
from asrflow.pipeline.decoding.models import open_model
from asrflow.pipeline.parents.parent import PARENTS
from asrflow.pipeline.refs import TrainedModel
from asrflow.pipeline.sources import merge_job
from asrflow.scoring.errors import count_errors
from asrflow.scoring.writing import Rewriter
from asrflow.store.artifact import Job
from asrflow.store.store import Store
from asrflow.text.scripts import base_language

_SAMPLE_SECONDS = 300
_WER_OF_A_FOREIGN_LANGUAGE = 0.85


def with_chosen_parent(config: Config) -> Config:
    if config.init_from != "auto":
        return config
    name, reason = _choose(with_demo(config))
    _say_once(f"init_from=auto takes {name}: {reason}.")
    return config.model_copy(update={"init_from": name})


_say_once = cache(note)  # a sweep or a submission settles one config several times


def _choose(config: Config) -> tuple[str, str]:
    language = base_language(config.text.language)
    widest = max(PARENTS, key=lambda name: len(PARENTS[name].split()))
    suited = [name for name, known in PARENTS.items() if not language or language in known.split()]
    if not suited:
        return widest, f"no parent knows the language {language}, and this one knows most others"
    if len(suited) == 1:
        return suited[0], f"it alone knows the language {language}"
    # Where dev is not named, it is cut from train.
    unread: dict[str, list[object]] = {"train": [], "test": []} if config.corpus.dev else {}
    merge = merge_job(config, config.corpus.model_copy(update=unread))
    # Kept, so that another device's rounding cannot turn a resumed run to another parent.
    file = config.cache_dir / "parents" / f"{digest_json([merge.key, suited])[:32]}.json"
    seconds, wers = cached_json(file, lambda: _try_on_dev(suited, merge, config))
    scores = ", ".join(f"{name} {format_rate(wer)}" for name, wer in wers.items())
    found = f"WER on {format_seconds(seconds)} of dev: {scores}"
    if min(wers.values()) >= _WER_OF_A_FOREIGN_LANGUAGE:
        return widest, f"no parent knows this speech, and this one knows most languages ({found})"
    return min(wers, key=wers.get), f"it makes the fewest errors ({found})"


def _try_on_dev(names: Sequence[str], merge: Job, config: Config) -> tuple[float, dict[str, float]]:
    """The merge is not kept, since the chosen parent decides how the text is written."""
    with tempfile.TemporaryDirectory(prefix="asrflow-parents-") as scratch:
        merged, _ = Store(Path(scratch)).obtain(merge, {})
        if not (dev := list(read_rows(merged_manifest(merged.path, "dev")))):
            raise UserError("init_from=auto needs a dev set to try parents on. Give corpus.dev=.")
        sample = dev[:: math.ceil(sum(row.duration for row in dev) / _SAMPLE_SECONDS)]
        wers = {name: _wer_of(name, sample, config) for name in names}
    return sum(row.duration for row in sample), wers


def _wer_of(name: str, rows: Sequence[Row], config: Config) -> float:
    model = TrainedModel.named(Store(config.root), name, "init_from=")
    with library_logs_to(config.cache_dir / "parents" / "trial.log"):
        texts = greedy_texts(open_model(model, config), rows, f"trying {name}")
    written = Rewriter(config.text, has_learnt=False)(rows, texts)
    return count_errors([row.text for row in rows], written).wer
