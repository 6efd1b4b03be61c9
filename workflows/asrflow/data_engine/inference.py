"""Running a model on those inputs whose results are not kept yet.

So a killed command goes on where it stopped, and new files, corrections or another `min_score`
cost only the inference that is new.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from asrflow.acoustic.decoding.batching import in_groups
from asrflow.acoustic.decoding.recogniser import audio_progress
from asrflow.base.console import note
from asrflow.base.results import KeptResults, Share, ShareDone
from asrflow.data_engine.devices import Workers, seconds_of
from asrflow.data_engine.records import InputAudio, Segment


def complete(
    inputs: Sequence[InputAudio],
    folder: Path,
    workers: Callable[[], Workers],
    task_seconds: float,
    description: str,
    beside: Sequence[InputAudio] = (),
    share: Share | None = None,
) -> list[list[Segment]]:
    """The segments of each input, and of each that is needed `beside` the user's.

    No model is loaded if `folder` has them all. It belongs to one model, and to the settings that
    change what that finds.
    """
    kept = KeptResults[list[Segment]](folder, list[Segment])
    wanted = {_identity(each): each for each in (*inputs, *beside) if not each.problem}
    # Of all inputs, so that batches are the same however the work is broken off or shared.
    tasks = [*in_groups(wanted.values(), lambda each: each.seconds, task_seconds)]
    tasks = share.of(tasks, seconds_of) if share else tasks
    total = seconds_of([*chain(*tasks)])
    tasks = [
        left for task in tasks if (left := [a for a in task if _identity(a) not in kept.known])
    ]
    done = [total - seconds_of([*chain(*tasks)])]

    def keep(task: Sequence[InputAudio], segments: list[list[Segment]]) -> None:
        kept.add(dict(zip(map(_identity, task), segments, strict=True)))
        if share:
            done.append(seconds_of(task))
            share.report(sum(done), total)

    if share:
        share.report(done[0], total)
    if tasks:
        if finished := sum(_identity(each) in kept.known for each in inputs if not each.problem):
            note(f"{finished:,} of {len(inputs):,} recordings are done already.")
        with audio_progress(description, total, done[0]) as advance:
            workers().carry_out(tasks, advance, keep)
    if share:
        raise ShareDone
    return [[] if each.problem else kept.known[_identity(each)] for each in (*inputs, *beside)]


def _identity(audio: InputAudio) -> str:
    return xxh3_128_hexdigest(f"{audio.audio_id} {audio.text}".encode(errors="replace"))
