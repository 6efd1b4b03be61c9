"""Markdown in which the user's text stays text."""

import re
from collections.abc import Iterable, Sequence

from asrflow.base.console import printable

_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])")


def plain(value: object) -> str:
    """On one line, and with nothing that Markdown or HTML would act on."""
    text = " ".join(printable(value).split()).encode(errors="backslashreplace").decode()
    return _MARKUP.sub(r"\\\g<0>", text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(map(plain, line))} |" for line in lines)
