"""Noise clips for augmentation, checked and converted like speech but with no text."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from asrflow.base.errors import UserError
from asrflow.base.files import digest_json, replacing, writable
from asrflow.base.parallel import usable_cores
from asrflow.corpus.audio.converted import ConvertedAudio, converted_name
from asrflow.corpus.audio.facts import Facts, State
from asrflow.corpus.clips import clip_of, identify
from asrflow.corpus.records import Broken, Clip, Filtered, RawRow
from asrflow.corpus.scan import Scan, scan_one
from asrflow.corpus.settings import Source
from asrflow.io.rows import SAMPLE_RATE

_TOLERANCE_SECONDS = 0.1


def prepare_noises(manifest: Path, cache_dir: Path) -> tuple[Path, str]:
    """A manifest of 16 kHz mono clips under `cache_dir`, and a path-free digest of them."""
    if not manifest.is_file():
        raise UserError(f"augment.noise_manifest: {manifest} is not a file. Name a NeMo manifest.")
    workers, folder = usable_cores(), writable(cache_dir / "noises")
    scan = scan_one(Source.model_validate({"path": manifest, "format": "nemo"}), cache_dir, workers)
    records, conversions, digest = [], [], hashlib.sha256()
    for clip, facts in _clips(scan):
        audio_id, _ = identify(clip, facts)
        seconds = round(clip.frames * SAMPLE_RATE / clip.rate) / SAMPLE_RATE
        record = {"audio_filepath": clip.path, "offset": clip.start / clip.rate}
        if facts.state != State.READY:
            record = {"audio_filepath": converted_name(audio_id)}
            conversions.append((audio_id, clip))
        records.append(record | {"duration": seconds, "text": ""})
        digest.update(f"{audio_id}\n".encode())
    if not records:
        raise UserError(f"augment.noise_manifest: {manifest} has no rows. Add some noise clips.")
    path = folder / f"{digest_json(records)[:32]}.json"
    listing = path.with_suffix(".conversions")
    for target, lines in ((path, records), (listing, conversions)):
        with replacing(target) as scratch:
            scratch.write_bytes(msgspec.json.Encoder().encode_lines(lines))
    if ConvertedAudio(folder, cache_dir, workers).complete(listing):
        raise UserError(f"augment.noise_manifest: audio of {manifest} changed. Run this again.")
    return path, digest.hexdigest()


def _clips(scan: Scan) -> Iterator[tuple[Clip, Facts]]:
    for encoded, batch in scan.batches():
        rows = msgspec.json.decode(encoded, type=list[RawRow])
        for row, facts in zip(rows, map(Facts._make, batch.tolist()), strict=True):
            if row.problem and row.problem[0] in tuple(Filtered):
                continue
            if row.audio and row.problem and row.problem[0] == Broken.NO_TEXT:
                row.problem = None
            clip = clip_of(row, facts, _TOLERANCE_SECONDS)
            if not isinstance(clip, Clip):
                raise UserError(
                    f"augment.noise_manifest: {row.file}, line {row.line}: {clip[0]} "
                    f"({clip[1]}). Mend or remove that row."
                )
            yield clip, facts
