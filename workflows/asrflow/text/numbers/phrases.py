"""What is said around numbers, where CLDR does not record it."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Currency(NamedTuple):
    one: str
    many: str
    one_subunit: str = ""
    many_subunits: str = ""


@dataclass(frozen=True)
class Phrases:
    """A form that a language has no entry for stays as written."""

    range_word: str = ""
    dot_word: str = ""
    currencies: dict[str, Currency] = field(default_factory=dict)
    scales: dict[str, str] = field(default_factory=dict)
    """Abbreviations after an amount of money, in lower case."""
    before_noun: tuple[tuple[str, str], ...] = ()
    """Patterns and their replacements, for numbers that change before a unit."""
    ordinal_endings: str = "(?!)"
    feminine_endings: str = "(?!)"
    inflections: str = "(?!)"
    """Endings that make the number an inflected word, which no library here spells."""
    percent: str = ""


_RUSSIAN_ENDINGS = "-(?:[аоыиуья]?[йяеєюмх]|[ое]?го|[ое]?му|[ыи]?ми|ти|та|ша|га)"
_CHINESE = Phrases(range_word="到", percent="百分之{}")

PHRASES = {
    "ar": Phrases(percent="{} في المئة"),
    "be": Phrases(inflections=_RUSSIAN_ENDINGS),
    "bg": Phrases(inflections="-?[врмт][иао](?:я|ят|та|то|те)?"),
    "ca": Phrases(range_word="a", inflections="[rntèa]"),
    "de": Phrases(
        range_word="bis",
        dot_word="Punkt",
        currencies={
            "€": Currency("Euro", "Euro", "Cent", "Cent"),
            "$": Currency("Dollar", "Dollar", "Cent", "Cent"),
            "£": Currency("Pfund", "Pfund", "Penny", "Pence"),
        },
        scales={"k": "tausend"},
        before_noun=(("eins$", "ein"),),
        inflections="s?te[mnrs]?",
    ),
    "el": Phrases(inflections="ος|ου|ο|ης|η"),
    "en": Phrases(
        range_word="to",
        dot_word="point",
        currencies={
            "$": Currency("dollar", "dollars", "cent", "cents"),
            "€": Currency("euro", "euros", "cent", "cents"),
            "£": Currency("pound", "pounds", "penny", "pence"),
            "₹": Currency("rupee", "rupees", "paisa", "paise"),
            "¥": Currency("yen", "yen"),
            "¢": Currency("cent", "cents"),
        },
        scales={
            "k": "thousand",
            **dict.fromkeys(("m", "mm", "mn"), "million"),
            **dict.fromkeys(("b", "bn"), "billion"),
            **dict.fromkeys(("t", "tn"), "trillion"),
        },
        ordinal_endings="st|nd|rd|th",
    ),
    "es": Phrases(
        range_word="a",
        dot_word="punto",
        currencies={"€": Currency("euro", "euros", "céntimo", "céntimos")},
        before_noun=(("veintiuno$", "veintiún"), ("uno$", "un")),
        ordinal_endings=r"\.?º",
        feminine_endings=r"\.?ª",
        inflections=r"\.?(?:er|ro|ra|do|da|to|ta|mo|ma|vo|va|no|na)",
    ),
    "fi": Phrases(inflections=r":\p{L}+"),
    "fr": Phrases(
        range_word="à",
        dot_word="point",
        currencies={
            "€": Currency("euro", "euros", "centime", "centimes"),
            "$": Currency("dollar", "dollars", "cent", "cents"),
        },
        ordinal_endings="er|i?[èe]me|e|ᵉʳ?",
        feminine_endings="è?re",
        inflections="nde?|(?:er|è?re|ème|e)s",
    ),
    "he": Phrases(percent="{} אחוז"),
    "hi": Phrases(inflections="व[ाीे][ँं]"),
    "it": Phrases(
        dot_word="punto",
        currencies={"€": Currency("euro", "euro", "centesimo", "centesimi")},
        before_noun=(("^uno$", "un"),),
        ordinal_endings="º",
        feminine_endings="ª",
        inflections="°(?! ?[CF])",  # As often an ordinal as degrees.
    ),
    "ko": Phrases(percent="{} 퍼센트"),
    "nl": Phrases(range_word="tot", dot_word="punt", ordinal_endings="ste|de|e"),
    "pt": Phrases(
        range_word="a",
        dot_word="ponto",
        ordinal_endings=r"\.?º",
        feminine_endings=r"\.?ª",
        inflections="°(?! ?[CF])",
    ),
    "ru": Phrases(inflections=_RUSSIAN_ENDINGS),
    "sv": Phrases(range_word="till", inflections=":[ae]"),
    "uk": Phrases(inflections=_RUSSIAN_ENDINGS),
    "yue": _CHINESE,
    "zh": _CHINESE,
}

# These write an ordinal as a number and a full stop.
DOTTED_ORDINALS = {
    *("cs", "da", "de", "et", "fi", "fo", "hr", "hu", "is", "lb"),
    *("lv", "nn", "no", "pl", "sk", "sl", "sr", "tr"),
}
