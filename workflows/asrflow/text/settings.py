"""The `text` section of the config."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, field_validator, model_validator

from asrflow.base.settings import Auto, Settings

Replacements = list[tuple[Annotated[str, Field(min_length=1)], str]]
_PRESET_RULES = ("preset_replacements", "preset_regex_replacements")


class TextSettings(Settings):
    SECTION = "text"
    language: str | None
    unicode_form: Literal["NFC", "NFKC", "NFD", "NFKD"]
    unify_letters: StrictBool
    lower_case: StrictBool | Auto
    lower_all_caps: StrictBool
    remove_punctuation: StrictBool | Auto
    keep_characters: str
    remove_tags: StrictBool
    replacements: Replacements
    regex_replacements: list[tuple[str, str]]
    preset_replacements: Replacements
    preset_regex_replacements: list[tuple[str, str]]
    numbers_to_words: StrictBool | Auto
    remove_cjk_spaces: StrictBool
    alphabet: Annotated[str, Field(min_length=1)] | None
    fold_accents: StrictBool

    def keyed(self) -> dict[str, Any]:
        # `auto` is true, unless a run has found that its parent writes otherwise.
        settled = {name: bool(getattr(self, name)) for name in ("lower_case", "remove_punctuation")}
        return super().keyed() | settled

    def overridden(self, own: Mapping[str, Any] | None) -> Self:
        """Under a source's own `text`. Another language loses the words of this one's preset."""
        if not own:
            return self
        values = self.model_dump()
        if own.get("language", self.language) != self.language:
            for name in _PRESET_RULES:
                values[name] = [(old, new) for old, new in values[name] if not new]
        rules = {name: [*own[name], *values[name]] for name in _PRESET_RULES if name in own}
        return self.model_validate({**values, **own, **rules})

    @field_validator("language", mode="before")
    @classmethod
    def _is_a_language_code(cls, language: Any) -> Any:
        if language is False:  # YAML reads Norwegian's code as a boolean.
            return "no"
        if isinstance(language, str) and not re.fullmatch(r"[A-Za-z]{2,3}([-_]\w+)*", language):
            raise ValueError("should be a language code, such as de or pt-BR")
        return language

    @field_validator("regex_replacements", "preset_regex_replacements")
    @classmethod
    def _patterns_compile(cls, pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
        for pattern, replacement in pairs:
            try:
                re.sub(pattern, replacement, "")
            except (re.error, IndexError) as error:
                raise ValueError(f"cannot replace {pattern!r}: {error}") from error
        return pairs

    @model_validator(mode="after")
    def _settings_fit_together(self) -> Self:
        if self.fold_accents and self.alphabet is None:
            raise ValueError("fold_accents=true needs text.alphabet")
        if self.numbers_to_words is True:
            from asrflow.text.numbers.words import number_words

            if not (self.language and number_words(self.language)):
                raise ValueError(
                    "numbers_to_words=true needs a text.language whose numbers can be spelt, "
                    f"and it is {self.language or 'not set'}"
                )
        return self
