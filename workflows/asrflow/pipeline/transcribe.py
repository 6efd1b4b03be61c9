"""`transcribe`: the text of recordings, and their subtitles and manifest."""

import json
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from asrflow.acoustic.decoding.batching import in_groups
from asrflow.acoustic.decoding.recogniser import Recogniser, Transcript, audio_progress
from asrflow.acoustic.logs import library_logs_to
from asrflow.base.errors import UserError
from asrflow.base.outputs import OutputFiles
from asrflow.corpus.audio.stream import Recording, UnreadableAudioError
from asrflow.corpus.readers.listing import ListedRecording, find_recordings
from asrflow.io.records.channels import SELECTOR
from asrflow.pipeline.decoding.models import open_model
from asrflow.pipeline.decoding.searches import chosen_search
from asrflow.pipeline.run import Run
from asrflow.text.subtitles import Word, as_srt, join_texts
from asrflow.text.written import WrittenForm

# Short recordings are sorted into batches, and their lines wait for one another.
_BATCHES_IN_A_GROUP = 3


@dataclass(frozen=True)
class TranscribedFile:
    """A file, or a segment or channel of one."""

    name: str
    """As `--names` prints it."""
    audio_filepath: str
    offset: float | None
    channel: int | None
    duration: float
    text: str
    words: list[Word]

    def place(self, channel_key: str) -> dict[str, Any]:
        optional = {"offset": self.offset, channel_key: self.channel}
        given = {key: value for key, value in optional.items() if value is not None}
        return {"audio_filepath": self.audio_filepath, **given, "duration": self.duration}

    def as_json(self) -> dict[str, Any]:
        return {**self.place("channel"), "text": self.text, "words": [*map(asdict, self.words)]}


@dataclass(frozen=True)
class FailedFile:
    name: str
    audio_filepath: str
    reason: str

    def as_json(self) -> dict[str, Any]:
        return {"audio_filepath": self.audio_filepath, "reason": self.reason}


@dataclass(frozen=True)
class Transcription:
    files: list[TranscribedFile] = field(default_factory=list)
    failed: list[FailedFile] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return {
            "files": [file.as_json() for file in self.files],
            "failed": [file.as_json() for file in self.failed],
        }


def transcribe(
    run: Run,
    paths: Sequence[Path],
    *,
    srt: Path | None = None,
    manifest: Path | None = None,
    force: bool = False,
    written_form: bool = False,
    language: str | None = None,
    keep_words: bool = True,
    on_result: Callable[[TranscribedFile | FailedFile], None] = lambda _: None,
) -> Transcription:
    """A recording that cannot be read is listed as failed, and the others still finish.

    Without `keep_words` the results have no timed words, which take most of their memory.
    """
    if not paths:
        raise UserError("there is nothing to transcribe. Name audio files, folders or a manifest.")
    if srt and srt.exists() and not srt.is_dir():
        raise UserError(f"--srt {srt} is a file. Name a folder for the subtitles.")
    form = written_form_for(run, language) if written_form or language else None
    listed = list(find_recordings(paths, run.cache_dir))
    outputs, subtitle_names = OutputFiles(run.cache_dir, force), list(_subtitle_names(listed))
    _check_outputs(outputs, [srt / name for name in subtitle_names] if srt else [], manifest, paths)
    result, lines = Transcription(), []
    with _transcribing(run, listed) as files:
        for each, subtitle_name, file in zip(listed, subtitle_names, files, strict=True):
            if form and isinstance(file, TranscribedFile):
                words = form.rewrite(file.words)
                file = replace(file, words=words, text=join_texts(word.word for word in words))
            on_result(file)
            if isinstance(file, FailedFile):
                result.failed.append(file)
                continue
            if srt:
                outputs.write(srt / subtitle_name, as_srt(file.words, file.duration))
            if manifest:
                record = {**each.fields, **file.place(SELECTOR), "pred_text": file.text}
                lines.append(json.dumps(record, ensure_ascii=False) + "\n")
            if not keep_words:
                file.words.clear()
            result.files.append(file)
    if manifest:
        outputs.write(manifest, "".join(lines))
    return result


@contextmanager
def _transcribing(
    run: Run, listed: Sequence[ListedRecording]
) -> Iterator[Iterator[TranscribedFile | FailedFile]]:
    chosen = chosen_search(run)
    seconds = {id(each): each.recording.stated_seconds() for each in listed}
    with tempfile.TemporaryDirectory() as scratch, library_logs_to(Path(scratch) / "nemo.log"):
        model = open_model(run.model, run.config, len(listed))
        search = chosen.load(model)

        def transcribe_group(
            replica: Recogniser, group: list[ListedRecording]
        ) -> Sequence[TranscribedFile | FailedFile]:
            recordings = [each.recording for each in group]
            try:
                if not (reason := next((each.why_not for each in group if each.problem), "")):
                    reads = [each.blocks for each in recordings]
                    found = replica.transcribe_recordings(reads, advance, [search])
                    return [*map(_transcribed, recordings, chain(*found))]
            except UnreadableAudioError as error:
                reason = str(error)
            if group[1:]:
                return [file for each in group for file in transcribe_group(replica, [each])]
            return [FailedFile(_name(recordings[0]), recordings[0].path, reason)]

        enough = _BATCHES_IN_A_GROUP * model.options.batch_seconds * model.batches_recordings
        groups = in_groups(listed, lambda each: max(seconds[id(each)], 1), enough)
        with (
            audio_progress("transcribing", sum(seconds.values())) as advance,
            closing(model.share(transcribe_group, groups)) as done,
        ):
            yield chain.from_iterable(done)


def _transcribed(recording: Recording, found: Transcript) -> TranscribedFile:
    place = _name(recording), os.path.abspath(recording.path), recording.offset, recording.channel
    return TranscribedFile(*place, round(found.seconds, 4), found.text, found.words)


def written_form_for(run: Run, language: str | None) -> WrittenForm:
    code = run.config.export.language_code
    if not (language := language or run.config.text.language or (code if code != "auto" else None)):
        raise UserError(
            "written form needs the language, and the model was trained with no text.language. "
            "Name it, as in --language en."
        )
    return WrittenForm(language, run.cache_dir)


def _check_outputs(
    outputs: OutputFiles, subtitles: Iterable[Path], manifest: Path | None, inputs: Sequence[Path]
) -> None:
    """Before the work, not after an hour of it."""
    if manifest and any(manifest.resolve() == path.resolve() for path in inputs):
        raise UserError(f"--manifest {manifest} is one of the inputs. Name a new file.")
    paths = [*subtitles, *filter(None, [manifest])]
    for path in paths:
        outputs.check(path)
    for folder in {path.parent for path in paths}:
        folder.mkdir(parents=True, exist_ok=True)


def _name(recording: Recording) -> str:
    """As `score` spells a row's id."""
    offset = f"@{recording.offset:.3f}" if recording.offset else ""
    return recording.path + offset + ("" if recording.channel is None else f"#{recording.channel}")


def _subtitle_names(listed: Sequence[ListedRecording]) -> Iterator[str]:
    """After the audio file, with a number where two have one name."""
    uses: Counter[str] = Counter()
    for each in listed:
        name = stem = Path(each.recording.path).stem
        # Some file systems do not tell capitals from small letters.
        while uses[name.casefold()]:
            uses[stem.casefold()] += 1
            name = f"{stem}-{uses[stem.casefold()]}"
        uses[name.casefold()] = 1
        yield f"{name}.srt"
