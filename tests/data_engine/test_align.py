"""From a model's output and a text to rows."""

from itertools import pairwise

import pytest

from asrflow.data_engine.align import timing
from asrflow.data_engine.align.aligner import Aligner
from asrflow.data_engine.manifests import with_gaps
from asrflow.data_engine.matcher import Matcher
from asrflow.data_engine.records import Reason
from asrflow.data_engine.settings import AlignSettings
from tests.data_engine.made_up import LetterModel, Speech, recogniser_of, sentences

SETTINGS = AlignSettings(paths=[], min_duration=1.0, max_duration=20.0, min_score=0.65)
TEXT, OTHER, UNREAD = sentences(30), sentences(40, seed=1), sentences(200, seed=2)


def aligned(speech, texts):
    """Segments, which must cover the audio and hold each word of the text once."""
    matcher, text = Matcher(speech.model), " ".join(texts)
    aligner = Aligner(SETTINGS, recogniser_of(speech.model))
    segments = aligner.segments(speech.frames(matcher), text, speech.pauses, speech.seconds)
    edges = [(each.start, each.end) for each in with_gaps(segments, speech.seconds)]
    assert all(start <= end for start, end in edges)
    for (_, end), (start, _) in pairwise([(0, 0), *edges, (speech.seconds, 0)]):
        assert start == pytest.approx(end, abs=0.006)
    assert sorted("".join(each.text for each in segments).replace(" ", "")) == sorted(
        text.replace(" ", "")
    )
    assert all(each.end - each.start <= 20 for each in segments if not each.reason)
    return segments


def text_with(reason, segments):
    return " ".join(each.text for each in segments if each.reason == reason)


def assert_rows_are_true(speech, segments):
    assert all(each.text == speech.said_in(each) for each in segments if not each.reason)


@pytest.mark.parametrize("errors", [0, 0.35])
def test_an_introduction_an_advert_and_unread_text_are_passed_over(errors):
    speech = Speech(errors=errors).say([*OTHER[:8], *TEXT[:10], *OTHER[8:], *TEXT[10:]])
    texts = [UNREAD[0], *TEXT[:5], UNREAD[1], *TEXT[5:20], *UNREAD[3:], *TEXT[20:], UNREAD[2]]
    segments = aligned(speech, texts)
    assert_rows_are_true(speech, segments)
    assert len(text_with(None, segments)) >= (1 - errors / 3) * len(" ".join(TEXT))
    assert UNREAD[50] in text_with(Reason.NOT_READ, segments)
    if not errors:
        unscripted = [each.pred_text for each in segments if each.reason == Reason.NOT_IN_TEXT]
        assert unscripted == [" ".join(OTHER[:8]), " ".join(OTHER[8:])]


def test_a_teaser_that_quotes_the_end_costs_nothing_in_between():
    speech = Speech().say([*TEXT[-4:-1], *TEXT])
    assert text_with(None, aligned(speech, TEXT)) == " ".join(TEXT)


def test_a_text_that_repeats_itself():
    speech = Speech(errors=0.2).say([*OTHER[:3], *TEXT[:4] * 12])
    segments = aligned(speech, TEXT[:4] * 12)
    assert_rows_are_true(speech, segments)
    assert text_with(None, segments) == " ".join(TEXT[:4] * 12)


def test_a_mismatch_within_a_phrase_costs_that_phrase():
    speech = Speech().say([TEXT[0], f"{TEXT[1]} {OTHER[0]} {TEXT[2]}", TEXT[3]])
    segments = aligned(speech, TEXT[:4])
    assert [(each.reason, each.text) for each in segments] == [
        (None, TEXT[0]),
        (Reason.NO_PAUSE, f"{TEXT[1]} {TEXT[2]}"),
        (None, TEXT[3]),
    ]


def test_speech_with_no_pause_is_cut_between_words():
    speech = Speech().say(TEXT, pause=0)
    segments = aligned(speech, TEXT)
    assert_rows_are_true(speech, segments)
    assert text_with(None, segments) == " ".join(TEXT)


def test_digits_stand_for_a_little_speech_and_not_for_an_advert():
    speech = Speech().say([TEXT[0], "in nineteen ten we left", TEXT[1], *OTHER[:9], TEXT[2]])
    segments = aligned(speech, [TEXT[0], "in 1910 we left", TEXT[1], "7", TEXT[2]])
    assert text_with(None, segments) == f"{TEXT[0]} in 1910 we left {TEXT[1]} {TEXT[2]}"


def test_a_script_without_spaces():
    letters = "".join(map(chr, range(0x4E00, 0x4E60)))
    texts = [text.replace(" ", "") for text in sentences(12, letters=letters)]
    speech = Speech(LetterModel(letters)).say(texts)
    rows = [each for each in aligned(speech, ["".join(texts[2:])]) if not each.reason]
    assert "".join(each.text for each in rows) == "".join(texts[2:])
    assert all(each.text == speech.said_in(each).replace(" ", "") for each in rows)


@pytest.mark.parametrize(("said", "written"), [(OTHER, TEXT), ([], TEXT), ([""], TEXT), (TEXT, [])])
def test_a_recording_and_a_text_with_nothing_in_common(said, written):
    assert text_with(None, aligned(Speech().say(said), written)) == ""


@pytest.mark.parametrize("is_its_text", [True, False])
def test_the_work_grows_linearly(monkeypatch, is_its_text):
    cells, search = [], timing.forced_path

    def counting(costs, words, detours):
        cells[-1] += len(costs) * len(words)
        return search(costs, words, detours)

    monkeypatch.setattr(timing, "forced_path", counting)
    for name, value in {"_LARGEST_WINDOW": 10**5, "_END_FRAMES": 300, "_END_WORDS": 30}.items():
        monkeypatch.setattr(timing, name, value)
    for count in (30, 120):
        cells.append(0)
        aligned(Speech(errors=0.2).say(sentences(count)), sentences(count, 0 if is_its_text else 1))
    assert cells[1] < 5 * cells[0]
