"""What the marks between digits mean in a locale."""

import re
from dataclasses import dataclass

from babel import Locale
from babel.numbers import get_decimal_symbol, get_group_symbol

_GROUPED = r"[1-9]\d{{0,2}}(?:{0}\d{{3}})+"
_INDIAN = r"[1-9]\d?(?:,\d\d)+,\d{3}"
_ARABIC_POINT, _ARABIC_GROUP = "٫", "٬"


@dataclass(frozen=True)
class Numeral:
    """Digits without their marks. `whole` is empty in ".5"."""

    whole: str
    decimals: str
    is_grouped: bool


class Notation:
    """Babel's own parser knows one group mark for each locale, and people use several."""

    def __init__(self, locale: Locale | None) -> None:
        self.point = get_decimal_symbol(locale) if locale else ","
        self.groups_by_comma = bool(locale) and get_group_symbol(locale) == ","
        marks = [r"[^\S ]", "['’]", _ARABIC_GROUP]
        if self.point == ",":
            marks.append(r"\.")
        if self.groups_by_comma:
            # Here "12 500" may well be two numbers, which "12 000" cannot be.
            forms = [_GROUPED.format(","), _INDIAN, r"(?=[\d ]* 0)" + _GROUPED.format(" ")]
        else:
            forms = [_GROUPED.format(r"\s"), r"(?=.*,.*,)" + _GROUPED.format(",")]
        # Swiss, Latin American and Persian texts have decimal commas too, whatever CLDR says.
        has_both = locale is None or not self.groups_by_comma or locale.language in ("es", "fa")
        comma = r"|,(?!\d{3}$)" if has_both else ""
        grouped = "|".join([*forms, *map(_GROUPED.format, marks)])
        self._numeral = re.compile(
            rf"(?:(?P<grouped>{grouped})|(?P<plain>\d*))"
            rf"(?:(?:[{self.point}{_ARABIC_POINT}]{comma})(?P<decimals>\d+))?"
        )

    def parse(self, written: str) -> Numeral | None:
        """None for what is not one number in this locale."""
        if not (found := self._numeral.fullmatch(written)):
            return None
        whole = re.sub(r"\D", "", found["grouped"] or found["plain"])
        return Numeral(whole, found["decimals"] or "", bool(found["grouped"]))
