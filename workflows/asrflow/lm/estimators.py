"""From a file of sentences to an ARPA file, with the built-in estimator or KenLM's `lmplz`."""

import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from asrflow.base.console import note, progress, warn
from asrflow.base.errors import AsrflowError, UserError
from asrflow.lm.arpa import read_sizes, write_model
from asrflow.lm.backoff import BackoffModel
from asrflow.lm.counting import count_ngrams
from asrflow.lm.kneser_ney import SmoothedNgrams, smooth
from asrflow.lm.settings import LmSettings

# lmplz sorts on disk what does not fit. Left alone it claims most of the machine, which is more
# than a cluster job may have.
_LMPLZ_MOST_MEGABYTES = 2048

Estimator = Callable[[Path, Path, int, Sequence[int]], None]


def estimate_builtin(text: Path, arpa: Path, order: int, prune: Sequence[int]) -> None:
    write_model(arpa, *_smoothed(text, order, prune))


def estimate_model(estimator: str, text: Path, order: int, prune: Sequence[int]) -> BackoffModel:
    """In memory, to be mixed with others."""
    if estimator == "builtin":
        return BackoffModel.of(*_smoothed(text, order, prune))
    ESTIMATORS[estimator](text, arpa := text.with_suffix(".arpa"), order, prune)
    return BackoffModel.read(arpa)


def _smoothed(
    text: Path, order: int, prune: Sequence[int]
) -> tuple[list[bytes], list[SmoothedNgrams]]:
    counting = progress(f"counting {text.stem}", text.stat().st_size, "bytes")
    with text.open("rb") as file, counting as bar:
        vocabulary, counted = count_ngrams(file, order, bar.advance)
    return vocabulary, smooth(counted, prune)


def estimate_lmplz(text: Path, arpa: Path, order: int, prune: Sequence[int]) -> None:
    megabytes = min(_LMPLZ_MOST_MEGABYTES, 100 + 10 * text.stat().st_size // 10**6)
    note(f"Building {arpa.name} with lmplz.")
    command = [
        *("lmplz", "--order", str(order), "--discount_fallback", "--memory", f"{megabytes}M"),
        *("--temp_prefix", f"{text.parent}/", "--text", str(text), "--arpa", str(arpa)),
        *("--prune", *map(str, prune[:order])),
    ]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        last_lines = "\n".join(result.stderr.splitlines()[-5:])
        raise AsrflowError(
            f"lmplz ended with status {result.returncode}:\n{last_lines}\n"
            "lm.estimator=builtin works without it."
        )
    # NeMo cannot read an order with no n-grams.
    if 2 <= (filled := sum(map(bool, read_sizes(arpa)))) < order:
        estimate_lmplz(text, arpa, filled, prune)


ESTIMATORS: dict[str, Estimator] = {"builtin": estimate_builtin, "lmplz": estimate_lmplz}


def choose_estimator(settings: LmSettings, characters: int) -> str:
    installed = shutil.which("lmplz") is not None
    if settings.estimator == "lmplz" and not installed:
        raise UserError(
            "lm.estimator=lmplz, but there is no lmplz on the PATH. "
            "Build it from KenLM's source, or set lm.estimator=builtin."
        )
    if settings.estimator != "auto":
        return settings.estimator
    if characters < settings.lmplz_from_characters:
        return "builtin"
    if not installed:
        warn(
            f"{characters:,} characters of text are past lm.lmplz_from_characters, but there is "
            "no lmplz on the PATH. The built-in estimator holds every distinct n-gram in memory."
        )
    return "lmplz" if installed else "builtin"
