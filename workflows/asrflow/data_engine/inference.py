"""What a model found in each input, kept on disk as soon as it is known.

So a killed command goes on where it stopped, and new files, corrections or another `min_score`
cost only the inference that is new.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from xxhash import xxh3_128_hexdigest

from asrflow.acoustic.decoding.batching import in_groups
from asrflow.acoustic.decoding.recogniser import audio_progress
from asrflow.base.console import note
from asrflow.base.files import replacing
from asrflow.data_engine.devices import Workers
from asrflow.data_engine.records import InputAudio, Segment

_decode = msgspec.json.Decoder(dict[str, list[Segment]]).decode


def complete(
    inputs: Sequence[InputAudio],
    folder: Path,
    workers: Callable[[], Workers],
    task_seconds: float,
    description: str,
    beside: Sequence[InputAudio] = (),
) -> list[list[Segment]]:
    """The segments of each input, and of each that is needed `beside` the user's.

    No model is loaded if `folder` has them all. It belongs to one model, and to the settings that
    change what that finds.
    """
    known: dict[str, list[Segment]] = {}
    for file in sorted(folder.glob("*.json")):
        with suppress(OSError):
            # A file is named by its checksum. One that is damaged is made again.
            if xxh3_128_hexdigest(content := file.read_bytes()) == file.stem:
                known |= _decode(content)

    def keep(task: Sequence[InputAudio], segments: list[list[Segment]]) -> None:
        content = msgspec.json.encode(dict(zip(map(_identity, task), segments, strict=True)))
        with replacing(folder / f"{xxh3_128_hexdigest(content)}.json") as scratch:
            scratch.write_bytes(content)
        # As a later command will read them, so that it writes the same rows.
        known.update(_decode(content))

    wanted = {_identity(each): each for each in (*inputs, *beside) if not each.problem}
    if missing := [each for identity, each in wanted.items() if identity not in known]:
        if finished := sum(_identity(each) in known for each in inputs if not each.problem):
            note(f"{finished:,} of {len(inputs):,} recordings are done already.")
        total, left = (sum(each.seconds for each in some) for some in (wanted.values(), missing))
        tasks = list(in_groups(missing, lambda each: each.seconds, task_seconds))
        with audio_progress(description, total, total - left) as advance:
            workers().carry_out(tasks, advance, keep)
    return [[] if each.problem else known[_identity(each)] for each in (*inputs, *beside)]


def _identity(audio: InputAudio) -> str:
    return xxh3_128_hexdigest(f"{audio.audio_id} {audio.text}".encode(errors="replace"))
