"""The one format that models are given, and what the name of an audio file tells."""

import re

SAMPLE_RATE = 16_000

_IN_ARCHIVE = re.compile(r"((?:.*/)?[^/:]+):([0-9]{1,18})", re.S)
_SLN_RATES = {"": 8000, "44": 44_100} | {str(k): 1000 * k for k in (12, 16, 24, 32, 48, 96, 192)}
# Mono telephone formats that need no header, with libsndfile's subtype and the sample rate.
RAW_FOR_LIBSNDFILE = {
    **dict.fromkeys((".ulaw", ".ul", ".mulaw", ".pcmu", ".au", ".snd"), ("ULAW", 8000)),
    **dict.fromkeys((".alaw", ".al", ".pcma"), ("ALAW", 8000)),
    **{f".sln{name}": ("PCM_16", rate) for name, rate in _SLN_RATES.items()},
    ".slin": ("PCM_16", 8000),
    ".gsm": ("GSM610", 8000),
    ".vox": ("VOX_ADPCM", 8000),
}
RAW_FOR_FFMPEG = {".g722": "g722", ".722": "g722", ".g729": "g729"}

# In lower case, and in the order in which they are tried for a path that has no suffix.
AUDIO_SUFFIXES = (
    *(".flac", ".wav", ".mp3", ".ogg", ".opus", ".m4a", ".sph", ".oga", ".spx", ".aif", ".aiff"),
    *(".aifc", ".caf", ".w64", ".rf64", ".wv", ".aac", ".m4b", ".mp2", ".ac3", ".wma"),
    *(".mka", ".amr", ".awb", ".3ga", ".3gp", ".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi"),
    *(".wmv", ".flv", ".ogv", ".mpg", ".mpeg", ".mts", ".m2ts"),
    *RAW_FOR_LIBSNDFILE,
    *RAW_FOR_FFMPEG,
)


def is_ready(path: str, rate: int, channels: int) -> bool:
    """Whether a file of plain PCM can be used where it lies. NeMo picks its decoder by the name."""
    return rate == SAMPLE_RATE and channels == 1 and path.lower().endswith((".wav", ".flac"))


def archive_entry(path: str) -> tuple[str, int] | None:
    """The file and the byte that Kaldi's `file.ark:offset` names."""
    match = _IN_ARCHIVE.fullmatch(path)
    return (match[1], int(match[2])) if match else None
