"""Finding, under the path that the user gave, the files that hold one split."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.base.records import AUDIO_NAMES, keys_named
from asrflow.base.textfile import excerpt
from asrflow.corpus.readers.formats import format_of_file
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.readers.selection import SPLIT_WORDS
from asrflow.text.scripts import base_language

_MLS_LANGUAGES = {
    "mls_dutch": "nl",
    "mls_english": "en",
    "mls_french": "fr",
    "mls_german": "de",
    "mls_italian": "it",
    "mls_polish": "pl",
    "mls_portuguese": "pt",
    "mls_spanish": "es",
}
_LISTING = re.compile(r"(?!.*recordings).*\.(?:jsonl?|[ct]sv|manifest)(?:\.gz)?", re.IGNORECASE)
_AUDIO_FOLDERS = {"audio", "audios", "clips", "wav", "wavs", "raw_audios"}
_WORKSPACE_FOLDERS = {"artifacts", "cache", "runs"}
_KALDI_FILES = ("wav.scp", "text", "segments")
_DEEPEST = 3
_MOST_SUBFOLDERS = 300


@dataclass(frozen=True)
class Layout:
    format: str
    location: Path
    """The file or release folder that was found, which may lie below the path given."""
    paths: list[Path]
    problem: str | None = None


def find_layout(reading: Reading, language: str | None) -> Layout:
    path, wanted = reading.source.path, reading.source.format
    subject = f"corpus.{reading.split}: {path}"
    if path.name in _KALDI_FILES and wanted in (None, "kaldi") and _is_kaldi(path.parent):
        return Layout("kaldi", path.parent, [path.parent])
    if not path.is_dir():
        if not path.is_file():
            raise UserError(f"{subject} is a pipe or a device. Save its rows in a file.")
        if wanted != "kaldi" and (format := wanted or format_of_file(reading, path)):
            return Layout(format, path, [path])
        with reading.open(path) as file:
            start = excerpt(file.head.partition("\n")[0])
        raise UserError(
            f"{subject} is not a manifest that asrflow knows; it begins {start!r}. Give JSON "
            "lines, or a CSV or TSV table whose header has `path` and `text`, or set the "
            "source's format."
        )
    found = _search(reading, path, base_language(language), _DEEPEST)
    if not found:
        what = " ".join(filter(None, (wanted, "corpus", language and f"for language {language}")))
        raise UserError(f"{subject} holds no {what} that asrflow knows. Name a manifest in it.")
    if len(found) > 1:
        places = _listed([layout.location for layout in found], path)
        raise UserError(f"{subject} holds several corpora ({places}). Name the ones you mean.")
    if found[0].problem:
        raise UserError(f"corpus.{reading.split}: {found[0].location} {found[0].problem}")
    return found[0]


def _search(reading: Reading, folder: Path, language: str, depth: int) -> list[Layout]:
    if format := _format_of_folder(folder):
        return [Layout(format, folder, [folder])] if reading.source.format in (None, format) else []
    files, subfolders = _entries(reading, folder)
    if layout := _release(reading, folder, files, subfolders):
        return [layout]
    if not depth or len(subfolders) > _MOST_SUBFOLDERS:
        return []
    return [
        layout
        for subfolder in subfolders
        if not language or _language_of(subfolder) in (None, language)
        for layout in _search(reading, subfolder, language, depth - 1)
    ]


def _release(
    reading: Reading, folder: Path, files: list[Path], subfolders: list[Path]
) -> Layout | None:
    """The split's parts in a folder that has a file or subfolder for each, or just one listing."""

    def recognised(paths: list[Path]) -> dict[Path, str]:
        formats = {
            path: _format_of_folder(path) if path.is_dir() else format_of_file(reading, path)
            for path in paths
        }
        wanted = reading.source.format
        return {path: kind for path, kind in formats.items() if kind and wanted in (None, kind)}

    def refusal(problem: str) -> Layout:
        return Layout("", folder, [], problem)

    words = SPLIT_WORDS[reading.split]
    named = [path for path in files + subfolders if _has_split_name(path)]
    parts = recognised([path for path in named if _words(path) & words])
    parts = {p: kind for p, kind in parts.items() if _words(p) <= words} or parts
    # A Common Voice delta release has no splits, only validated.tsv.
    validated = recognised([path for path in files if path.name == "validated.tsv"])
    if not parts and (others := recognised(named)):
        return refusal(
            f"has no {reading.split} split, only {_listed(list(others), folder)}. "
            "To use one of those, name it."
        )
    if not parts:
        parts = validated or recognised(files[:_MOST_SUBFOLDERS])
        listings = {p: kind for p, kind in parts.items() if not _is_metadata(reading, p, kind)}
        parts = listings or parts
    parts = {path: kind for path, kind in parts.items() if "cuts" in _words(path)} or parts
    if not parts:
        return None
    formats = set(parts.values())
    if len(parts) > 1 and (len(formats) > 1 or not all(map(_has_split_name, parts))):
        return refusal(f"holds several listings ({_listed(list(parts), folder)}). Name one.")
    return Layout(formats.pop(), folder, list(parts))


def _is_metadata(reading: Reading, path: Path, format: str) -> bool:
    """Releases keep summaries in JSON beside their listing."""
    return format == "nemo" and not keys_named(tuple(reading.first_record(path)), AUDIO_NAMES)


def _entries(reading: Reading, folder: Path) -> tuple[list[Path], list[Path]]:
    files, subfolders = [], []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name[0] == ".":
                    continue
                if entry.is_dir():
                    if entry.name not in _AUDIO_FOLDERS | _WORKSPACE_FOLDERS:
                        subfolders.append(Path(entry.path))
                elif _LISTING.fullmatch(entry.name) and entry.is_file():
                    files.append(Path(entry.path))
    except OSError as error:
        if folder == reading.source.path:
            reading.refuse(error)
    return sorted(files), sorted(subfolders)


def _format_of_folder(folder: Path) -> str | None:
    """For the formats in which a folder, not a file, is one set of rows."""
    if _is_kaldi(folder):
        return "kaldi"
    if os.path.isfile(folder / "transcripts.txt") and os.path.isdir(folder / "audio"):
        return "mls"
    chapters = ("[0-9]*/[0-9]*/*.trans.txt", "[0-9]*/*.trans.txt", "*.trans.txt")
    return "librispeech" if any(next(folder.glob(pattern), None) for pattern in chapters) else None


def _is_kaldi(folder: Path) -> bool:
    return os.path.isfile(folder / "wav.scp")


def _language_of(folder: Path) -> str | None:
    """Multilingual releases name a folder after its language."""
    if mls := _MLS_LANGUAGES.get(folder.name.removesuffix("_opus")):
        return mls
    if spontaneous := re.fullmatch(r"sps-corpus-[\d.-]+-([a-z]{2,3}(?:-\w+)?)", folder.name):
        return base_language(spontaneous[1])
    in_release = folder.parent.name == "transcribed_data" or os.path.isdir(folder / "clips")
    is_code = re.fullmatch(r"[a-z]{2,3}(?:-[A-Za-z]+)?", folder.name) and folder.name not in (
        "cv",
        "mcv",
    )
    return base_language(folder.name) if in_release and is_code else None


def _words(path: Path) -> set[str]:
    return set(re.findall(r"[a-z]+|\d+", path.name.lower())) - {"json", "jsonl", "csv", "tsv", "gz"}


def _has_split_name(path: Path) -> bool:
    return any(_words(path) & words for words in SPLIT_WORDS.values())


def _listed(paths: list[Path], top: Path) -> str:
    names = [str(path.relative_to(top)) for path in paths]
    return ", ".join(names[:8]) + ", …" * (len(names) > 8)
