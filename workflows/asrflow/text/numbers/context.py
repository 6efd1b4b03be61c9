"""Numbers whose words depend on their neighbours: by gender, case or counter. They stay as written.

A language's pattern is tried where the digits begin.
"""

import regex

from asrflow.text.numbers.words import NumberWords

_JOINING_WORDS = "und|oder|bis|y|o|a|e|et|ou|à|i|och|og|eller|és|și|и|или|і|або|και"
_BEFORE_WORD = rf"(?=\s(?!(?:{_JOINING_WORDS})\b)\p{{L}})"


def _ending_in(digits: str) -> str:
    """But for the teens, which are words of their own."""
    return rf"(?:\d*[02-9])?[{digits}]"


_HUNDREDS = r"[2-9]\d\d(?!\s\p{L}+os\b)"
_AGREEING = {
    **dict.fromkeys(("da", "de", "it", "nn", "no", "sv"), "1"),
    **dict.fromkeys(("be", "bg", "cs", "hr", "mk", "pl", "ru", "sk", "sr", "uk"), _ending_in("12")),
    **dict.fromkeys(("fo", "is", "sl"), _ending_in("1-4")),
    **dict.fromkeys(("lt", "lv"), _ending_in("1-9")),
    **dict.fromkeys(("ar", "he"), r"\d*(?:[1-9]|10)"),
    **dict.fromkeys(("cy", "ga", "mt", "sw"), r"1?\d"),
    "ca": rf"{_ending_in('12')}|[2-9]\d\d",
    "el": rf"{_ending_in('1')}|\d*[34]|[2-9]\d\d",
    "es": rf"{_ending_in('1')}|{_HUNDREDS}",
    "fr": r"(?:\d*[02-68])?1",
    "hu": r"\d*2",
    "lb": "[12]",
    "pt": rf"{_ending_in('12')}|{_HUNDREDS}",
    "ro": rf"{_ending_in('1')}|\d*2",
}
# After these a number is declined. Before a month or the word for year, it is an ordinal.
_PREPOSITIONS = {
    "be": "ад|да|з|каля|пасля|для|без",
    "cs": "od|do|z|ze|s|se|k|ke|u|bez|kolem|okolo|po|při|před|mezi|během",
    "pl": "od|do|z|ze|u|bez|dla|około|po|przy|przed|między|o",
    "ru": "от|до|из|с|со|к|ко|о|об|у|без|для|около|более|менее|свыше|после|при|перед|между",
    "sk": "od|do|z|zo|s|so|k|ku|bez|okolo|po|pri|pred|medzi|počas",
    "uk": "від|до|з|із|зі|о|об|без|для|близько|після|при|перед|між",
}
_YEAR = r"год\p{L}*|г|рок\p{L}*|році|рік|р|rok\p{L}*|r"

# In Chinese, 2 is 两 before a measure word, and 二 as a name or an ordinal.
CHINESE_MEASURES = (
    "[个個本位只隻条條张張件次天周週岁歲种種辆輛台臺名人家块塊元杯瓶双雙对對份片颗顆头頭支把句首"
    "篇座间間场場倍斤米秒点點遍部套封碗棵架百千万萬亿億]|年(?![级級])|小[时時]|分[钟鐘]|公[里斤]"
)
_CHINESE = r"(?<!第\s?)2(?=[-–~]\d|\s?(?![月号號日楼樓是和或与與的加减減乘除比]|年[级級])\p{Han})"
# Korean counts some things in its own numerals, and others in those from Chinese.
KOREAN_NATIVE_COUNTERS = "개(?![월국년])|명|살|마리|사람|시간|잔|병|권|가지|켤레|그루|송이|군데"
_KOREAN_SINO = "[년월일분초원층호도위주세억만천백]|개[월국년]|학년|인분|퍼센트|미터|킬로|그램|달러"
_KOREAN_PARTICLE = r"[은는이가을를과와의에]\b"
_KOREAN = rf"(?:6|10)\s?월|(?<!제\s?)[1-9]\d?\s?(?!{_KOREAN_SINO}|{_KOREAN_PARTICLE})\p{{Hangul}}"
_COUNTED = {
    "ko": _KOREAN,
    "yue": _CHINESE,
    "zh": _CHINESE,
}


def depends_on_context(words: NumberWords) -> regex.Pattern[str]:
    language = words.language
    forms = [_COUNTED.get(language, "(?!)")]
    if language in _AGREEING:
        forms.append(rf"(?<!\w)(?:{_AGREEING[language]}){_BEFORE_WORD}")
    if language in _PREPOSITIONS and words.locale:
        months = "|".join(words.locale.months["format"]["wide"].values())
        forms.append(rf"(?<=\b(?:{_PREPOSITIONS[language]})\s)\d")
        forms.append(rf"\d\d?\s(?:{months})\b|\d{{4}}\s(?:{_YEAR})\b")
    return regex.compile("|".join(forms), regex.IGNORECASE)
