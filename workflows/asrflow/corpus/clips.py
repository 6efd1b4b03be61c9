"""The segment and channel of a file that a row means, and the id that its audio is known by."""

from xxhash import xxh3_128_hexdigest

from asrflow.corpus.audio.facts import MIX, Facts, State
from asrflow.corpus.records import Broken, Clip, Objection, RawRow

FAULTS: dict[int, Broken] = {
    state: Broken[state.name] for state in State if state.name in Broken.__members__
}
# A duration that is off by less was only rounded.
ROUNDING_SECONDS = 0.011


def clip_of(row: RawRow, facts: Facts, tolerance: float) -> Clip | Objection:
    """Or why the row has none. `tolerance` is how far a row may overshoot."""
    state, frames, rate, channels, _, _, lone_channel, _ = facts
    if rate and not row.problem and (row.unsure_time or row.channel_is_label):
        row.settle(frames / rate, channels)
    if row.problem:
        return row.problem
    if state in FAULTS:
        return FAULTS[state], row.audio
    clip = Clip(row.audio, rate, 0, frames, None if lone_channel == MIX else lone_channel)
    if row.channel is not None:
        if not 0 <= row.channel < channels:
            return Broken.MALFORMED, f"{row.audio} has no channel {row.channel}, counting from 0"
        clip.channel = row.channel if channels > 1 else None
    found = frames / rate
    end = found if row.duration is None else (row.offset or 0) + row.duration
    overshoots = end > found + tolerance + 1e-6
    if row.offset is None:
        return (Broken.SHORTER, f"{found:.2f} s found, {end:.2f} s stated") if overshoots else clip
    if overshoots or row.offset >= found:
        return Broken.PAST_END, f"{row.offset:.2f} to {end:.2f} s stated, {found:.2f} s found"
    clip.start = round(row.offset * rate)
    if end < found - ROUNDING_SECONDS:
        clip.frames = round(end * rate)
    clip.frames -= clip.start
    return clip


def identify(clip: Clip, facts: Facts) -> tuple[str, str]:
    """The id of the clip, and of its whole channel. Models are keyed on these: never change it."""
    recording = facts.digest.hex()
    if clip.channel is not None:
        recording += f":{clip.channel}"
    elif clip.frames == facts.frames:
        return recording, recording
    return xxh3_128_hexdigest(f"{recording} {clip.start} {clip.frames}".encode()), recording
