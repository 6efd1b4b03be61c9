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
    r"(?:\([^()]*\)|\*\p{Ll}[^*]*\*|\*[^*]+\*(?=\s*(?:\p{Lu}|$)))"
    r"|(?<!\w)\([^()]*\)$|\([^()\p{Ll}\d]*\)"
)
_SHORT_NOTE = regex.compile(r"(?<!\S)\(\p{L}+(?: \p{L}+)?\)")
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
    # A Chinese or Japanese phrase that ends in "says" or "is" introduces what follows.
    r"(?:(?P<label>\p{L}[^:：!?，。(\n]{0,40}?)(?<![说說道是问問は])"
    rf"(?: ?\([^()]*\))? *{_COLON})?(?P<rest>.*))"
)
_LONGEST_BARE_NAME = 6
_NAME_WORD = r"(?:[\p{Lu}\d#][\w.'’-]*,?|\p{Lo}[\p{Lo}\p{Lm}\p{M}\d・·]{0,9})"
_PARTICLES = r"(?:(?:v[ao]n|de[lnr]?|d[aiou]s?|la|bin|al|el) )*"
_NAME = regex.compile(rf"{_NAME_WORD}(?: {_PARTICLES}{_NAME_WORD}){{,3}}")
# Words that have the shape of a name and are often said before a colon.
_NO_NAME = regex.compile(
    r"(?i:not[ae]|remember|warning|caution|attention|important|example|tip|step|rule|chapter|part"
    r"|question|answer|finally|look|listen|achtung|hinweis|beispiel|frage|antwort|merke|wichtig"
    r"|also|exemple|ejemplo|atención|внимание|пример|вопрос|注意|例如|比如|주의|قالت?)(?: \w+)?"
    r"|(?:The|D[ea][rs]|Die|(?:M?[Ee]in|Unser)e?) .*"
)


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
            text = _SHORT_NOTE.sub(" ", text)
        if is_cased and is_prose:  # Some broadcasters write their notes so, with no brackets.
            text = _LINE_OF_CAPITALS.sub("", text)
        parts = map(_PARTS.match, _TURN.split(text))
        captions.append([turn for turn in parts if turn and _has_words(turn[0])])
    has_notes = any(map(_NOTE.search, texts))
    names = _names(list(filter(None, captions)), is_cased, has_notes)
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


def _names(captions: list[list[regex.Match[str]]], is_cased: bool, has_notes: bool) -> set[str]:
    """Those labels before a colon that name a speaker, and are not the start of a sentence."""
    turns = [turn for each in captions for turn in each if turn["label"]]
    turns = [turn for turn in turns if not _NO_NAME.fullmatch(turn["label"])]
    counts = Counter(turn["label"] for turn in turns)
    shaped = [turn for turn in turns if _NAME.fullmatch(turn["label"])]
    sure = {t["label"] for t in shaped if t["chevrons"] or _in_capitals(t["label"], is_cased)}
    likely = {t["label"] for t in shaped if t["rest"] and not t["rest"][0].islower()} - sure
    others = {turn["label"] for turn in shaped} - sure
    repeated = {label for label in counts if counts[label] > 1} - sure
    firsts = [each[0]["label"] for each in captions]
    labelled = sum(label in (counts if repeated else others) for label in firsts)
    if labelled > 1 and labelled >= 0.8 * len(captions):
        return sure | others | repeated  # A meeting, whose members call themselves what they like.
    if sum(label in likely for label in firsts) > max(len(captions) / 2, 1):
        return sure | likely
    recurring = likely & repeated
    if sure or has_notes or len(recurring) > 1 or any(" " in label for label in recurring):
        # Without letter case, any short phrase has the shape of a name.
        short = {label for label in likely if " " not in label and len(label) <= _LONGEST_BARE_NAME}
        cased = {label for label in likely if is_cased and label[0].isupper()}
        return sure | recurring | short | cased
    return set()


def _in_capitals(label: str, is_cased: bool) -> bool:
    return label.removeprefix("Mc").isupper() and (is_cased or " " not in label)
