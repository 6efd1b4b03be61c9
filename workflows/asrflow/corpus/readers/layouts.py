"""Finding, under the path that the user gave, the files that hold one split."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.corpus.readers import excel
from asrflow.corpus.readers.folders.files import Files
from asrflow.corpus.readers.folders.pairs import PARSERS, format_of_pairs, storable
from asrflow.corpus.readers.formats import format_of_file, is_audiofolder, read_rows
from asrflow.corpus.readers.packed import parquet
from asrflow.corpus.readers.packed.tars import is_shar
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.readers.selection import SPLIT_WORDS, split_named
from asrflow.corpus.records import Filtered, RawRow
from asrflow.io.records import AUDIO_NAMES, keys_named
from asrflow.io.textfile import excerpt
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
# Excel keeps a lock file, ~$name, beside a workbook that is open.
_BINARY_LISTING = re.compile(
    rf"(?!~\$).*(?:\.parquet|{'|'.join(map(re.escape, excel.SUFFIXES))})", re.IGNORECASE
)
_SUFFIX_WORDS = {"json", "jsonl", "csv", "tsv", "gz", "parquet", "xlsx"}
_AUDIO_FOLDERS = {"audio", "audios", "clips", "wav", "wavs", "raw_audios"}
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
    lists_audio: bool = True
    """False for files that only look like listings, such as a summary in JSON."""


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
    found = _narrowed(reading, _corpora_in(reading, base_language(language)), language)
    if not found:
        what = " ".join(filter(None, (wanted, "corpus", language and f"for language {language}")))
        raise UserError(f"{subject} holds no {what} that asrflow knows. Name a manifest in it.")
    if len(found) > 1:
        places = _listed([layout.location for layout in found], path)
        raise UserError(f"{subject} holds several corpora ({places}). Name the ones you mean.")
    if found[0].problem:
        raise UserError(f"corpus.{reading.split}: {found[0].location} {found[0].problem}")
    return found[0]


def rows_of(reading: Reading, layout: Layout) -> Iterator[RawRow]:
    """With the files of any folder beside its own that has transcribed audio, and none of its."""
    top, rows = reading.source.path, read_rows(reading, layout.format, layout.paths)
    if layout.location == top:
        yield from rows
        return
    folders = {str(layout.location)}
    for row in rows:
        folders.add(row.audio.rpartition("/")[0] or str(layout.location))
        yield row
    used = set(map(os.path.realpath, folders))
    reading.watch(top)
    for other in _entries(reading, top, _LISTING)[1]:
        inside = os.path.join(os.path.realpath(other), "")
        is_used = any(os.path.join(folder, "").startswith(inside) for folder in used)
        is_other_part = _has_split_name(other) or _search(reading, other, _LISTING, "", _DEEPEST)
        if not is_used and not is_other_part and format_of_pairs(reading, other):
            detail = f"beside {layout.location.name}, which has a listing; name both as sources"
            for file in Files(reading, other).recordings:
                yield storable(RawRow(file.path, 1, problem=(Filtered.UNUSED, detail)))


def _corpora_in(reading: Reading, language: str) -> list[Layout]:
    """Listings in text win over binary ones, and both over transcripts beside the audio."""
    folder, wanted = reading.source.path, reading.source.format
    if wanted in PARSERS:
        return [Layout(str(wanted), folder, [folder])]
    doubtful: list[Layout] = []
    for listing in (_LISTING, _BINARY_LISTING):
        found = _search(reading, folder, listing, language, _DEEPEST)
        if any(layout.lists_audio for layout in found):
            return found
        doubtful = doubtful or found
    format = None if wanted else format_of_pairs(reading, folder)
    return [Layout(format, folder, [folder])] if format else doubtful


def _narrowed(reading: Reading, found: list[Layout], language: str | None) -> list[Layout]:
    """Of corpora in folders that are named after languages or splits, those that are meant."""
    top = reading.source.path

    def names(layout: Layout) -> tuple[str, ...]:
        return layout.location.relative_to(top).parts

    def split_of(layout: Layout) -> str | None:
        return next(filter(None, map(split_named, names(layout))), None)

    def corpus_of(layout: Layout) -> tuple[str | None, ...]:
        # NeMo sorts the rows of a tarred set into buckets by their length.
        own = (n for n in names(layout) if not split_named(n) and not re.fullmatch(r"bucket\d+", n))
        return layout.format, layout.problem, split_of(layout), *own

    if len(found) == 1 and found[0].format != "parquet":
        return found
    code = base_language(language)
    found = [layout for layout in found if code in map(_code_in, names(layout))] or found
    if any(map(split_of, found)):  # What lies beside the splits' folders may be a summary.
        found = [layout for layout in found if layout.lists_audio] or found
    if found and all(map(split_of, found)):
        places = _listed([layout.location for layout in found], top)
        refusal = Layout("", top, [], _no_such_split(reading, places))
        found = [layout for layout in found if split_of(layout) == reading.split] or [refusal]
    if len(found) > 1 and len(set(map(corpus_of, found))) == 1:
        paths = [path for layout in found for path in layout.paths]
        return [replace(found[0], location=Path(os.path.commonpath(paths)), paths=paths)]
    return found


def _search(
    reading: Reading, folder: Path, listing: re.Pattern[str], language: str, depth: int
) -> list[Layout]:
    if format := _format_of_folder(folder):
        return [Layout(format, folder, [folder])] if reading.source.format in (None, format) else []
    files, subfolders = _entries(reading, folder, listing)
    if layout := _release(reading, folder, files, subfolders):
        return [layout]
    if not depth or len(subfolders) > _MOST_SUBFOLDERS:
        return []
    return [
        layout
        for subfolder in subfolders
        if not language or _language_of(subfolder) in (None, language)
        for layout in _search(reading, subfolder, listing, language, depth - 1)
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
        formats |= {p: "audiofolder" for p in paths if formats[p] and is_audiofolder(reading, p)}
        wanted = reading.source.format
        return {path: kind for path, kind in formats.items() if kind and wanted in (None, kind)}

    words = SPLIT_WORDS[reading.split]
    named = [path for path in files + subfolders if _has_split_name(path)]
    parts = recognised([path for path in named if _words(path) & words])
    parts = {p: kind for p, kind in parts.items() if _words(p) <= words} or parts
    # A Common Voice delta release has no splits, only validated.tsv.
    validated = recognised([path for path in files if path.name == "validated.tsv"])
    if not parts and (others := recognised(named)):
        return Layout("", folder, [], _no_such_split(reading, _listed(list(others), folder)))
    listings = parts
    if not parts:
        parts = validated or recognised(files if _are_shards(files) else files[:_MOST_SUBFOLDERS])
        listings = {p: kind for p, kind in parts.items() if not _is_metadata(reading, p, kind)}
        parts = listings or parts
    parts = {path: kind for path, kind in parts.items() if "cuts" in _words(path)} or parts
    if not parts:
        return None
    formats, paths, problem = set(parts.values()), list(parts), None
    are_one_set = len(paths) == 1 or all(map(_has_split_name, paths)) or _are_shards(paths)
    if len(formats) > 1 or not are_one_set:
        problem = f"holds several listings ({_listed(paths, folder)}). Name one."
    return Layout(formats.pop(), folder, paths, problem, lists_audio=bool(listings))


def _no_such_split(reading: Reading, others: str) -> str:
    return f"has no {reading.split} split, only {others}. To use one of those, name it."


def _are_shards(files: list[Path]) -> bool:
    """The numbered parts of one set."""
    return len({re.sub(r"\d+", "", file.name) for file in files}) == 1 and (
        files[0].suffix == ".parquet" or files[0].parent.name == "sharded_manifests"
    )


def _is_metadata(reading: Reading, path: Path, format: str) -> bool:
    """Releases keep summaries beside their listing."""
    if format == "excel":
        return not excel.corpus_sheets(reading, path)
    if format == "parquet":
        return not parquet.has_audio(path)
    return format == "nemo" and not keys_named(tuple(reading.first_record(path)), AUDIO_NAMES)


def _entries(
    reading: Reading, folder: Path, listing: re.Pattern[str]
) -> tuple[list[Path], list[Path]]:
    files, subfolders = [], []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name[0] == ".":
                    continue
                if entry.is_dir():
                    if entry.name not in _AUDIO_FOLDERS:
                        subfolders.append(Path(entry.path))
                elif listing.fullmatch(entry.name) and entry.is_file():
                    files.append(Path(entry.path))
    except OSError as error:
        if folder == reading.source.path:
            reading.refuse(error)
    return sorted(files), sorted(filterfalse(reading.is_of_workspace, subfolders))


def _format_of_folder(folder: Path) -> str | None:
    """For the formats in which a folder, not a file, is one set of rows."""
    if _is_kaldi(folder):
        return "kaldi"
    if os.path.isfile(folder / "transcripts.txt") and os.path.isdir(folder / "audio"):
        return "mls"
    if is_shar(folder):
        return "lhotse"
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
    is_code = re.fullmatch(r"(?!m?cv$)[a-z]{2,3}(?:-[A-Za-z]+)?", folder.name)
    return base_language(folder.name) if in_release and is_code else None


def _code_in(name: str) -> str | None:
    """`de` for a folder `de`, `de_de` or `de-AT`."""
    return base_language(name) if re.fullmatch(r"[a-z]{2,3}(?:[-_]\w{2,4}){0,2}", name) else None


def _words(path: Path) -> set[str]:
    return set(re.findall(r"[a-z]+|\d+", path.name.lower())) - _SUFFIX_WORDS


def _has_split_name(path: Path) -> bool:
    return any(_words(path) & words for words in SPLIT_WORDS.values())


def _listed(paths: list[Path], top: Path) -> str:
    names = [str(path.relative_to(top)) for path in paths]
    return ", ".join(names if len(names) <= 8 else [*names[:8], "…"])
