"""The words of captions, without the speakers' names and the notes that nobody says."""

from collections import Counter
from collections.abc import Iterator, Sequence

import regex

_STOP = r"[.!?…。！？؟।]['\"”」]?"
_COLON = r" ?(?::(?:\s+|$|(?=\p{Lo}))|：\s*)"
_CAPITALS = r"\p{Lu}[\p{Lu}\p{M}\d .'’#_-]{1,30}"
_OTHER_MUSIC_MARKS = regex.compile(r"[♩♫♬¶🎵🎶]|(?m:^#(?= \D)|(?<=^# .*)#$)")
# What stands between notes may be sung or only describe the music, so it is left out.
_SONG = regex.compile(r"(?s)♪{2,}+(?!.*♪)|♪++(?=\n)|♪++.*?(?:(?<!\n)♪+|(?=\n\p{Pd})|$)")
_NAME_IN_BRACKETS = regex.compile(rf"(?m)^[\[(（【]([^\])）】\n]{{1,40}})[\])）】](?={_COLON})")
_NOTE = regex.compile(
    r"\[(?!\p{L}\]\p{Ll})[^\[\]]*\]|（[^（）]*）|［[^［］]*］|【[^【】]*】|〔[^〔〕]*〕"
    # Within a sentence, round brackets and stars may hold words that are said.
    rf"|(?<=(?:^|{_STOP}|[:>\])♪]|\n(?=\p{{Pd}}))\s*\p{{Pd}}? *)"
    r"(?:\([^()]*\)|\*[^*]+\*(?=\s*(?:\p{Lu}|$)))"
    r"|(?<!\w)\([^()]*\)$|\([^()\p{Ll}\d]*\)"
)
_WORD_IN_BRACKETS = regex.compile(r"(?<!\S)\(\p{L}+\)")
_LINE_OF_CAPITALS = regex.compile(
    rf"(?<=^|{_STOP}\n)\p{{Lu}}[\p{{Lu}} '’-]{{4,}}(?:\n(?!\p{{Ll}})|$)"
)
# Where another speaker may begin. The full stop of "DR. LEE:" ends no sentence.
_TURN = regex.compile(
    rf"(?<!>)(?=>>|＞＞|≫)|(?<={_STOP}) *\n"
    rf"|(?<=\n|{_STOP} +)(?<!\b\p{{Lu}}{{1,4}}\. +)(?=\p{{Pd}}+(?!\d)|{_CAPITALS}:\s)"
)
_PARTS = regex.compile(
    r"(?s)\s*(?:(?P<chevrons>>>+|＞＞|≫)|\p{Pd}+(?!\d))?\s*(?P<all>"
    # A Chinese phrase that ends in "says" or "is" introduces a quotation.
    r"(?:(?P<label>\p{L}[^:：!?，。(\n]{0,40}?)(?<![说說道是问問])"
    rf"(?: ?\([^()]*\))? *{_COLON})?(?P<rest>.*))"
)
_NAME_WORD = r"(?:[\p{Lu}\d#][\w.'’-]*,?|\p{Lo}[\p{Lo}\p{Lm}\p{M}\d・·]{0,9})"
_NAME = regex.compile(rf"{_NAME_WORD}(?: (?:\p{{Ll}}{{2,3}} ){{,2}}{_NAME_WORD}){{,3}}")


def spoken(texts: Sequence[str]) -> Iterator[tuple[str, set[str | None]]]:
    """The words of each of a file's captions, and who says them. The whole file is the evidence."""
    is_cased = 2 * sum(map(str.isupper, texts)) <= len(texts)
    is_prose = 2 * sum(bool(regex.search(_STOP, text)) for text in texts) >= len(texts)
    has_round_notes = any(text.startswith("(") for text in texts)
    captions = []
    for text in texts:
        text = _NAME_IN_BRACKETS.sub(r">> \1", _OTHER_MUSIC_MARKS.sub("♪", text))
        text = _SONG.sub(" ", _NOTE.sub(" ", text)).strip()
        if has_round_notes:
            text = _WORD_IN_BRACKETS.sub(" ", text)
        if is_cased and is_prose:  # Some broadcasters write their notes so, with no brackets.
            text = _LINE_OF_CAPITALS.sub("", text)
        parts = map(_PARTS.match, _TURN.split(text))
        captions.append([turn for turn in parts if turn and _has_words(turn[0])])
    names = _names(list(filter(None, captions)), is_cased)
    for turns in captions:
        words, speaker = [], None
        speakers: set[str | None] = set()
        for turn in turns:
            is_named = turn["label"] in names
            if is_named or turn[0].strip() != turn["all"].strip():
                speaker = turn["label"] if is_named else None
            words += turn["rest" if is_named else "all"].split()
            speakers.add(speaker)
        yield " ".join(words), speakers


def _has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def _names(captions: list[list[regex.Match[str]]], is_cased: bool) -> set[str]:
    """Those labels before a colon that name a speaker, and are not the start of a sentence."""
    turns = [turn for turns in captions for turn in turns if turn["label"]]
    counts = Counter(turn["label"] for turn in turns)
    shaped = [turn for turn in turns if _NAME.fullmatch(turn["label"])]
    names = {t["label"] for t in shaped if t["chevrons"] or (is_cased and t["label"].isupper())}
    likely = {t["label"] for t in shaped if t["rest"] and not t["rest"][0].islower()} - names
    repeated = {label for label in counts if counts[label] > 1} - names
    recurring = likely & repeated
    first_labels = [turns[0]["label"] for turns in captions if turns[0]["label"]]
    if len(first_labels) >= 0.8 * len(captions) and repeated:
        # A meeting, whose members call themselves what they like.
        return names | repeated | {turn["label"] for turn in shaped}
    if sum(label in likely for label in first_labels) > max(len(captions) / 2, 1):
        return names | likely
    if len(recurring) > 1:
        # Without letter case, any short phrase has the shape of a name.
        return names | recurring | {label for label in likely if label[0].isupper()}
    return names | {label for label in recurring if " " in label and label[0].isupper()}
