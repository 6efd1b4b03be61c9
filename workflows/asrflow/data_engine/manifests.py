"""`manifest.json` and `rejected.jsonl`, and the account of what went into which."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from asrflow.data_engine.records import InputAudio, Reason, Segment
from asrflow.io.records.channels import SELECTOR

ROWS_FILE = "manifest.json"
"""An artifact that has one can be a source of a merge."""
REJECTED_FILE = "rejected.jsonl"
_LEAST_GAP_SECONDS = 0.005


def with_gaps(segments: Iterable[Segment], seconds: float) -> Iterator[Segment]:
    """Segments in order of time, and between them the stretches with no recognised speech."""
    reached = 0.0
    for segment in (*segments, last := Segment(seconds, seconds)):
        if segment.start - reached > _LEAST_GAP_SECONDS:
            yield Segment(reached, segment.start, reason=Reason.NO_SPEECH)
        if segment is not last:
            yield segment
        reached = max(reached, segment.end)


def row_of(audio: InputAudio, segment: Segment) -> dict[str, Any]:
    optional = {
        SELECTOR: audio.place.channel,
        "reason": segment.reason,
        "raw_text": None if segment.raw_text == segment.text else segment.raw_text,
        "pred_text": segment.pred_text if segment.reason else None,
    }
    row = {
        "audio_filepath": audio.place.path,
        "offset": round((audio.place.offset or 0) + segment.start, 5),
        "duration": round(segment.end - segment.start, 5),
        "text": segment.text,
        "score": segment.score,
        **{name: value for name, value in optional.items() if value is not None},
    }
    return row | {name: value for name, value in audio.extras.items() if name not in row}


def write_manifests(
    folder: Path, found: Iterable[tuple[InputAudio, Iterable[Segment]]]
) -> dict[str, Any]:
    """Returns the metrics. An input with a problem is rejected whole."""
    rows: Counter[str | None] = Counter()
    words: Counter[str | None] = Counter()
    seconds: dict[str | None, float] = {None: 0.0}
    inputs = 0
    with (
        (folder / ROWS_FILE).open("w", -1, "utf-8", "backslashreplace") as kept,
        (folder / REJECTED_FILE).open("w", -1, "utf-8", "backslashreplace") as rejected,
    ):
        for audio, segments in found:
            inputs, detail = inputs + 1, {}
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

    def amount(reason: str | None) -> dict[str, Any]:
        hours = round(seconds[reason] / 3600, 6)
        return {"rows": rows[reason], "hours": hours, "words": words[reason]}

    return {
        **amount(None),
        "inputs": inputs,
        "hours_in": round(sum(seconds.values()) / 3600, 6),
        "rejected": {reason: amount(reason) for reason, _ in rows.most_common() if reason},
    }
