"""What another model makes of the rows that a run's own is scored on. It decodes each row once."""

import gc
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict

from asrflow.acoustic.decoding.recogniser import Options
from asrflow.acoustic.decoding.transcripts import greedy_texts
from asrflow.acoustic.families import open_recogniser
from asrflow.base.files import digest_json, read_json, write_json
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
    known: dict[str, str] = {}
    for file in folder.glob("*.json"):
        with suppress(ValueError):  # a damaged file is made again
            known |= read_json(file)
    if new := {_id(row): row for row in rows if _id(row) not in known}:
        gc.collect()  # of the run's own model, which may be as large
        options = Options(decoding.batch_seconds, decoding.chunking, config.text.language)
        recogniser = open_recogniser(model.path, devices_of(config)[:1], options)
        found = dict(zip(new, greedy_texts(recogniser, [*new.values()], what), strict=True))
        known |= found
        with suppress(OSError):  # a workspace that cannot be written to is still read
            write_json(folder / f"{digest_json([*new])[:16]}.json", found)
    return [known[_id(row)] for row in rows]


def _id(row: Row) -> str:
    return row.fields["audio_id"]
