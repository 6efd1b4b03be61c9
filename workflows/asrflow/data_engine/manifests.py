"""`manifest.json` and `rejected.jsonl`, and the account of what went into which."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from asrflow.base.files import write_json
from asrflow.data_engine.metrics import Amount, RowsMetrics
from asrflow.data_engine.records import REJECTED_FILE, InputAudio, Reason, Segment
from asrflow.io.records.channels import SELECTOR

ROWS_FILE = "manifest.json"
"""An artifact that has one can be a source of a merge."""
DIGESTS_FILE = "audio.json"
"""The digest of each audio file, as it was when the rows were made."""
_LEAST_GAP_SECONDS = 0.005


def with_gaps(segments: Iterable[Segment], seconds: float) -> Iterator[Segment]:
    """Segments in order of time, and between them the segments with no recognised speech."""
    reached = 0.0
    for segment in (*segments, last := Segment(seconds, seconds)):
        if segment.start - reached > _LEAST_GAP_SECONDS:
            yield Segment(reached, segment.start, reason=Reason.NO_SPEECH)
        if segment is not last:
            yield segment
        reached = max(reached, segment.end)


def row_of(audio: InputAudio, segment: Segment) -> dict[str, Any]:
    optional = {
        SELECTOR: audio.recording.channel,
        "reason": segment.reason,
        "raw_text": None if segment.raw_text == segment.text else segment.raw_text,
        "pred_text": segment.pred_text if segment.reason else None,
    }
    row = {
        "audio_filepath": audio.recording.path,
        "offset": round(float(audio.recording.offset or 0) + segment.start, 5),
        "duration": round(float(segment.end - segment.start), 5),
        "text": segment.text,
        "score": segment.score,
        **{name: value for name, value in optional.items() if value is not None},
    }
    return row | {name: value for name, value in audio.fields.items() if name not in row}


def write_manifests(
    folder: Path,
    inputs: Sequence[InputAudio],
    found: Iterable[Iterable[Segment]],
    judge: Callable[[Segment], Segment] = lambda segment: segment,
) -> RowsMetrics:
    """An input with a problem is rejected whole."""
    rows: Counter[str | None] = Counter()
    words: Counter[str | None] = Counter()
    seconds: dict[str | None, float] = {None: 0.0}
    with (
        (folder / ROWS_FILE).open("w", -1, "utf-8", "backslashreplace") as kept,
        (folder / REJECTED_FILE).open("w", -1, "utf-8", "backslashreplace") as rejected,
    ):
        for audio, unjudged in zip(inputs, found, strict=True):
            segments, detail = [*with_gaps(map(judge, unjudged), audio.seconds)], {}
            if audio.problem:
                segments = [Segment(0, audio.seconds, audio.text, reason=audio.problem[0])]
                detail = {"detail": audio.problem[1]}
            for segment in segments:
                line = json.dumps(row_of(audio, segment) | detail, ensure_ascii=False)
                print(line, file=rejected if segment.reason else kept)
                reason = segment.reason and str(segment.reason)
                rows[reason] += 1
                words[reason] += len(segment.text.split())
                seconds[reason] = seconds.get(reason, 0) + segment.end - segment.start
    digests = {a.recording.path: a.original_digest or a.digest for a in inputs if a.audio_id}
    write_json(folder / DIGESTS_FILE, digests)

    def amount(reason: str | None) -> tuple[int, float, int]:
        return rows[reason], round(seconds[reason] / 3600, 6), words[reason]

    by_reason = {reason: Amount(*amount(reason)) for reason, _ in rows.most_common() if reason}
    return RowsMetrics(
        *amount(None), len(inputs), round(sum(seconds.values()) / 3600, 6), by_reason
    )
