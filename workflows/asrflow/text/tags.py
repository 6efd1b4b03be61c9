"""Tags such as `[noise]` and `<unk>`, which note an event and were never spoken."""

from collections import Counter

import regex

from asrflow.text.scripts import is_unspaced

_PAIRS = ("<>", "[]", "{}", "()", "（）", "［］", "【】", "**", "++")
# One word between these is a tag, whatever the word. The others also stand around spoken words.
_TAG_BRACKETS = "<[{［"
_MOST_WORDS_IN_TAG = 3
_LONGEST_UNSPACED_TAG = 4
_EVENTS = regex.compile(
    r"(?i)(?:applau|inaudib|unintelligib|laugh|cough|chuckl|hesitat|disfluen)\w*"
    r"|(?:noise|sigh|breath|sniff|gasp|groan|beep|cheer|sneeze|murmur)(?:s|ing)?"
    r"|music|silence|pause|crosstalk|indistinct|unclear|foreign|throat|sil|unk|spn"
    r"|lacht|lachen|gelächter|beifall|musik|husten|hustet|geräusche?|unverständlich"
    r"|rires?|musique|bruits?|toux|risas?|risos|risate|aplausos|m[uú]sica|ruido|ruído|rumore"
    r"|gelach|muziek|смех|музыка|аплодисменты|шум|неразборчиво"
    r"|笑い?|笑声|拍手|掌声|音楽|音乐|噪音|咳|웃음|박수|음악"
)
# Too common in speech to make a tag of anything in round brackets.
_SOUNDS = regex.compile(
    r"(?i)(?:slam|ring|knock|bark|click|smack|clap|sing|scream|shout|speak|whisper|talk)(?:s|p?ing)?"
    r"|speech|static|sounds?|crying|chatter"
)
_QUALIFIERS = {"audience", "background", "clears", "long", "loud", "playing", "plays", "short"}
_MARKUP = regex.compile(r"/?[A-Za-z]+(?:\s+[\w-]+=\S+)+\s*/?")
_WORDS = regex.compile(r"[\p{L}\p{M}]+")


class TagRemover:
    """Tags whose brackets are both in `kept_characters` stay."""

    def __init__(self, kept_characters: str) -> None:
        pairs = [pair for pair in _PAIRS if not set(pair) <= set(kept_characters)]
        self.opening_marks = "".join(pair[0] for pair in pairs)
        escaped = [map(regex.escape, pair) for pair in pairs]
        forms = [rf"{a}{{1,2}}(?P<inside>[^{a}{b}]{{1,80}}){b}{{1,2}}" for a, b in escaped]
        self._candidates = regex.compile("|".join(forms) or "(?!)")

    def __call__(self, text: str, removed: Counter[str] | None = None) -> str:
        def replace(found: regex.Match[str]) -> str:
            new = self._replace(found, removed)
            if new == " " and removed is not None:
                removed[found[0]] += 1
            return new

        return self._candidates.sub(replace, text)

    def _replace(self, found: regex.Match[str], removed: Counter[str] | None) -> str:
        inside, bracket = found["inside"].strip(), found[0][0]
        if _names_an_event(inside, bracket) or (bracket == "<" and _MARKUP.fullmatch(inside)):
            return " "
        if found[0].startswith("++") and inside.isupper():  # CMU Sphinx's ++UM++
            return " "
        if bracket in _TAG_BRACKETS and _is_one_word(inside) and not found[0].startswith("<<"):
            (start, end), text = found.span(), found.string
            neighbours = text[max(start - 1, 0) : start] + text[end : end + 1]
            is_part_of_word = bracket != "<" and neighbours.lower() != neighbours.upper()
            return inside if is_part_of_word else " "  # "[T]he" is a word.
        inner = self(found["inside"], removed)  # "(so [noise] it)"
        return found[0].replace(found["inside"], inner, 1)


def _names_an_event(inside: str, bracket: str) -> bool:
    words = [word for word in _WORDS.findall(inside) if word.lower() not in _QUALIFIERS]
    events = sum(bool(_EVENTS.fullmatch(word)) for word in words)
    if bracket in _TAG_BRACKETS and len(words) <= _MOST_WORDS_IN_TAG:
        return events > 0 or any(map(_SOUNDS.fullmatch, words))
    return 0 < events == len(words)


def _is_one_word(inside: str) -> bool:
    if is_unspaced(None, inside) and len(inside) > _LONGEST_UNSPACED_TAG:
        return False
    return bool(regex.fullmatch(r"[/|*#~_]?\p{L}\S*(?: /)?", inside))
