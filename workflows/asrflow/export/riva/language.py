"""The language code that Riva's clients ask for."""

import locale

from asrflow.base.settings import Choice

_KEY = "export.language_code"
# Where NVIDIA's own models have another region than the locale's usual one.
_RIVA_CODES = {"ar": "ar-AR", "es": "es-US", "pt": "pt-BR"}
UNKNOWN_LANGUAGE = Choice(_KEY, "en-US", "text.language is not set; this is only a placeholder")


def choose_language_code(language: str | None) -> Choice:
    """Riva's codes name a region, so a bare language gets its usual one: de becomes de-DE."""
    if not language:
        return UNKNOWN_LANGUAGE
    code = language.replace("_", "-")
    if "-" not in code:
        with_region = locale.normalize(code).partition(".")[0].partition("@")[0].replace("_", "-")
        code = _RIVA_CODES.get(code) or (with_region if with_region.startswith(code) else code)
    return Choice(_KEY, code, f"the language is {language}")
