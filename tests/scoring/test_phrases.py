"""Recall and false alarms of boosted phrases."""

from asrflow.scoring.analysis import ScoredRow
from asrflow.scoring.phrases import phrase_scores


def test_whole_phrases_are_counted_row_by_row():
    rows = [
        ScoredRow("1", "anna met anna in new york", "anna met annals in new york"),
        ScoredRow("2", "a new fork", "anna new york"),
    ]
    totals, by_phrase = phrase_scores(["anna", "new york", "oslo"], rows, by_character=False)
    assert totals == {"recall": 2 / 3, "said": 3, "recognised": 2, "false_alarms": 2}
    assert by_phrase == {
        "anna": {"said": 2, "recognised": 1, "false_alarms": 1},
        "new york": {"said": 1, "recognised": 1, "false_alarms": 1},
    }
    assert phrase_scores(["oslo"], rows, by_character=False)[0]["recall"] is None


def test_without_spaces_a_phrase_is_found_inside_the_text():
    rows = [ScoredRow("1", "東京と京都", "東 京と今日と")]
    assert phrase_scores(["東京", "京都"], rows, by_character=True)[0]["recall"] == 0.5
