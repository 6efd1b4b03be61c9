"""What another model makes of the rows that a run's own is scored on. It decodes each row once."""

from collections.abc import Sequence
from dataclasses import asdict

from asrflow.acoustic.decoding.recogniser import Options
from asrflow.acoustic.decoding.transcripts import greedy_texts
from asrflow.acoustic.families import open_recogniser
from asrflow.base.files import digest_json
from asrflow.base.memory import release_memory
from asrflow.base.results import KeptResults
from asrflow.io.rows import Row
from asrflow.pipeline.decoding.models import devices_of
from asrflow.pipeline.refs import TrainedModel
from asrflow.pipeline.run import Run

_VERSION = 1


def other_models_texts(run: Run, model: TrainedModel, rows: Sequence[Row], what: str) -> list[str]:
    """Greedy, and as it writes them."""
    config, decoding = run.config, run.config.decoding
    depends_on = [_VERSION, model.digest, asdict(decoding.chunking), config.text.language]
    folder = run.results_dir / "transcripts" / digest_json(depends_on)[:16]
    kept = KeptResults[str](folder, str)
    if new := {_id(row): row for row in rows if _id(row) not in kept.known}:
        release_memory()  # of the run's own model, which may be as large
        options = Options(decoding.batch_seconds, decoding.chunking, config.text.language)
        recogniser = open_recogniser(model.path, devices_of(config)[:1], options)
        kept.add(dict(zip(new, greedy_texts(recogniser, [*new.values()], what), strict=True)))
    return [kept.known[_id(row)] for row in rows]


def _id(row: Row) -> str:
    return row.fields["audio_id"]
