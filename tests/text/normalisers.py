from functools import cache

from asrflow.config.compose import compose_config
from asrflow.text.normalise import Normaliser
from asrflow.text.settings import TextSettings

PRESETS = ("de", "en", "es", "fr", "ja", "zh")


@cache
def preset(name):
    return compose_config([f"text={name}"]).text


def settings(name="default", **changes):
    return TextSettings.model_validate(preset(name).model_dump() | changes)


def normaliser(name="default", **changes):
    return Normaliser(settings(name, **changes))


@cache
def for_language(language):
    """With the language's preset, if it has one."""
    return normaliser(language) if language in PRESETS else normaliser(language=language)
