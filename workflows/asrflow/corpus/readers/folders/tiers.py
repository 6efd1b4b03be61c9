"""Which tiers of a TextGrid or an ELAN file hold what was said."""

import unicodedata
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np
import regex

from asrflow.base.errors import UserError


def _any_of(words: str) -> regex.Pattern[str]:
    return regex.compile("|".join(_folded(words).split()))


def _folded(name: str) -> str:
    return regex.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name)).casefold()


# "Comment", "note" and "translation" in many languages, but not "commentator" or "translator".
_REMARKS = _any_of("""
    [ck]omm?ent(s|i|o|aar|air?es?|a+ri?(e|en|er|it?|o|os|u|ii|sz?e?|z|ze|ai|ak)?)? komentář
    note[sr]? nota(s|t|ter|tk[ai])? notiz(en)? notities? remar(k|que)s? observa[ct]i?(on|[oa])e?s?
    (be|an|op)?merk(ung|ing|nad)(en|er)? (be|an)m(æ|ä)rkning(er|ar)? hinweise? anteckning(ar)?
    osservazion[ei] uwag[ai] poznámk[ay] opomb[ae] napomen[ae] megjegyzés(ek)? huomautu(s|kset)
    märkus(ed)? pastab(a|os) piezīmes? yorum(lar)? notlar açıklama(lar)? catatan keterangan ghi
    maoni maelezo комм?ент(ар.{0,2})? примечани. примітк. заметк. замечани. бележк. напомен.
    σχόλι[αο] σημειώσεις σημείωση ملاحظ(ة|ات) تعليق(ات)? یادداشت توضیحات? הער(ה|ות) टिप्पण.+ মন্তব্য
    .*(备注|備註|備考|注释|注釋|注釈|注記|评论|評論|说明|說明|コメント|メモ|메모|비고|주석|코멘트|หมายเหตุ).*
    transl(ations?)? (ü|ue)bersetzung(en)? tra(duc[ct]?|duz)(ion|ao|oe|ere)[eis]? vertaling(en)?
    översättning overs(æ|e)ttelse käännös tłumaczenie pře?klad pri?j?evod fordítás çeviri terjemahan
    tafsiri dịch пере(вод|клад) превод μετάφραση ترجم[ةه] תרגום अनुवाद অনুবাদ
    .*(翻译|翻譯|翻訳|译文|譯文|英訳|和訳|번역|คำแปล).*
""")  # fmt: skip
_ANALYSES = _any_of("""
    (word|phone|phoneme|syllable|morph|morpheme|gesture|event|noise|topic|title)s? gloss(es)?
    phonetic tones segnum misc
""")
# Of Toolbox, FLEx and the MAUS aligner. As they may be names, they count only above other speech.
_MARKERS = _any_of("ref id ft mb ge ps gl gls nt lit pos ipa mau kan tone not obs info")
_TRANSCRIPTS = _any_of("text txt tx transcript(ion)? orthography ortho ort")
_NO_SPEAKERS = _any_of("(sentence|utterance|phrase|segment|speech|default|tier|silence)s?")
# Initials, a short name, a name with a number, or a part in a conversation.
_SPEAKER = regex.compile(
    r"\b\p{Lu}{1,3}(?:\b|_)|^\p{Lu}\p{Ll}{1,3}$|\d|@|(?i:speaker|spk|interview|sprecher|locut)"
)
_ID = regex.compile(r"(?:\S+ )?\S*\d\S*")
_LONGEST_USUAL_NAME, _FEWEST_TURNS = 8, 5


@dataclass(frozen=True, eq=False)
class Tier:
    name: str
    annotations: list[tuple[float | None, float | None, str]]
    participant: str | None = None
    parent: str | None = None
    kind: str = ""
    has_fixed_values: bool = False

    @property
    def speaker(self) -> str | None:
        name = _folded(self.name)
        is_generic = _TRANSCRIPTS.fullmatch(name.removesuffix("s")) or _NO_SPEAKERS.fullmatch(name)
        return self.participant or (None if is_generic else self.name)

    @property
    def times(self) -> np.ndarray:
        """A start and an end for each annotation that has them and a text, in order."""
        timed = [(a, b) for a, b, text in self.annotations if text and a is not None and b]
        return np.array(sorted(timed), float).reshape(-1, 2)


def spoken_tiers(path: Path, tiers: list[Tier]) -> list[Tier]:
    """Those that nothing marks as something else. Where that leaves a doubt, the user is asked."""
    tiers, parents = [t for t in tiers if any(a[2] for a in t.annotations)], _parents(tiers)
    likely = [tier for tier in tiers if not _is_something_else(tier, tiers)]
    names = {tier.name for tier in likely}
    names |= {tier.name for tier in tiers if _says(tier.name, _REMARKS)}
    spoken = [tier for tier in likely if names.isdisjoint(parents[tier.name])]
    for first, second in permutations(likely, 2):
        if first in spoken and second in spoken:
            doubt = _doubt_of_speakers(first, second)
        elif first in spoken and second.parent == first.name:
            is_swapped = _says(second.name, _TRANSCRIPTS) and not _says(first.name, _TRANSCRIPTS)
            doubt = "may each be the transcript" if is_swapped else None
        else:
            continue
        if doubt:
            raise UserError(
                f"{path}: the tiers {first.name!r} and {second.name!r} {doubt}. Its tiers are "
                f"{', '.join(repr(tier.name) for tier in tiers)}. Name those that hold the "
                "transcripts, as in {path:FOLDER,tiers:[NAME]}."
            )
    return spoken


def _parents(tiers: list[Tier]) -> dict[str, list[str | None]]:
    """By name, all the tiers that each depends on."""
    parent_of = {tier.name: tier.parent for tier in tiers}
    found = {name: [parent] for name, parent in parent_of.items()}
    for ancestors in found.values():
        while ancestors[-1] and len(ancestors) < len(tiers):
            ancestors.append(parent_of.get(ancestors[-1]))
    return found


def _words(name: str) -> list[str]:
    """What follows `@` is a speaker."""
    return regex.findall(
        r"\p{Lu}{2,}(?!\p{Ll})|\p{L}[\p{Ll}\p{Lo}\p{Lm}\p{M}]*", name.split("@")[0]
    )


def _says(name: str, words: regex.Pattern[str]) -> bool:
    return any(words.fullmatch(_folded(word)) for word in _words(name))


def _is_something_else(tier: Tier, tiers: list[Tier]) -> bool:
    if tier.has_fixed_values or _says(f"{tier.kind} {tier.name}", _REMARKS):
        return True
    if _says(tier.name, _ANALYSES):
        return True
    # Two capitals are initials, and beside a word for the transcript a marker is a name.
    words = " ".join(word for word in _words(tier.name) if len(word) > 2 or word.islower())
    is_marked = _says(words, _MARKERS) and not _says(tier.name, _TRANSCRIPTS)
    is_marked |= all(_ID.fullmatch(text) for _, _, text in tier.annotations if text)
    others = (other for other in tiers if other is not tier)
    return is_marked and any(
        other.parent == tier.name or _shared(tier, other)[0] > 0.5 for other in others
    )


def _doubt_of_speakers(first: Tier, second: Tier) -> str | None:
    covered, alike = _shared(first, second)
    if alike > 0.5:
        return "mark the same segments, so they are not two speakers"
    if first.participant and first.participant == second.participant:
        return "have one participant"
    are_named = [tier.participant or _SPEAKER.search(tier.name) for tier in (first, second)]
    if covered > 0.5 and not all(are_named):
        return "mostly overlap, so one may be remarks on the other"
    is_long = max(map(len, _words(first.name)), default=0) > _LONGEST_USUAL_NAME
    is_sparse = len(first.times) < max(_FEWEST_TURNS, len(second.times) / 10)
    if is_long and is_sparse and not are_named[0] and not _says(first.name, _TRANSCRIPTS):
        return "may not both be speakers"
    return None


def _shared(tier: Tier, other: Tier) -> tuple[float, float]:
    """The shares of a tier's time that the other covers, and of its segments that the other has."""
    own, theirs = tier.times, other.times
    if not len(own) or not len(theirs):
        return 0, 0
    # How much the other tier has covered by each of its own boundaries.
    lengths = np.diff(theirs).ravel()
    so_far = np.repeat(np.cumsum([0, *lengths]), 2)[1:-1]
    covered = np.diff(np.interp(own, theirs.ravel(), so_far)).sum()
    nearest = theirs[(np.searchsorted(theirs[:, 0], own.mean(axis=1)) - 1).clip(0)]
    alike = np.abs(own - nearest).sum(axis=1) < 0.25 * np.diff(own).ravel()
    return covered / max(np.diff(own).sum(), 1e-9), alike.mean()
