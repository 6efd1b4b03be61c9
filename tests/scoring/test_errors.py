import random

import pytest

from asrflow.scoring.analysis import ScoredRow, analyse, overall_scores
from asrflow.scoring.bootstrap import compare, interval
from asrflow.scoring.errors import GAP, ErrorCounts, align, count_errors, count_row, count_rows
from asrflow.scoring.tables import format_alignment, format_analysis


def edit_distance(first, second):
    previous = list(range(len(second) + 1))
    for i, left in enumerate(first, start=1):
        row = [i]
        for j, right in enumerate(second, start=1):
            row.append(min(row[-1] + 1, previous[j] + 1, previous[j - 1] + (left != right)))
        previous = row
    return previous[-1]


def random_rows(seed, count=60):
    generator = random.Random(seed)

    def sentence():
        return " ".join(generator.choices(["a", "bb", "ab", "größe"], k=generator.randint(0, 8)))

    return [
        ScoredRow(f"u{n}", sentence(), sentence(), f"set{n % 2}", f"s{n % 3}", n / 4)
        for n in range(count)
    ]


def rows_with(errors, words=10):
    return [ErrorCounts(errors=count, words=words) for count in errors]


def test_wer_is_total_errors_over_total_words_not_a_mean_of_rows():
    counts = count_errors(["ja", "a b c d e f g h i"], ["nein", "a b c d e f g h i"])
    assert (counts.errors, counts.words, counts.wer) == (1, 10, 0.1)


def test_kinds_of_error():
    counts = count_row("a b c d e", "a x c e f g")
    assert counts.errors == counts.substitutions + counts.insertions + counts.deletions == 4
    assert count_row("a b c", "a c").deletions == count_row("a c", "a b c").insertions == 1


def test_a_doubled_letter_stays_doubled():
    counts = count_row("kaffee kaffee", "kafe")
    assert (counts.errors, counts.character_errors, counts.characters) == (2, 9, 13)


def test_an_empty_hypothesis_is_all_deletions():
    counts = count_row("eins zwei drei", " ")
    assert (counts.deletions, counts.wer, counts.cer) == (3, 1.0, 1.0)


def test_an_empty_reference_counts_insertions_and_stays_finite():
    assert count_row("", "äh äh").as_json()["wer"] == 2
    assert count_errors([], []).wer == 0


def test_lists_of_unequal_length_are_never_scored():
    with pytest.raises(ValueError, match="shorter"):
        count_errors(["a", "b"], ["a"])


def test_counts_and_alignments_agree_with_a_plain_edit_distance():
    for row in random_rows(seed=1, count=200):
        assert row.counts.errors == edit_distance(row.reference.split(), row.hypothesis.split())
        assert row.counts.character_errors == edit_distance(row.reference, row.hypothesis)
        pairs = align(row.reference, row.hypothesis)
        assert sum(said != heard for said, heard in pairs) == row.counts.errors
        assert [said for said, _ in pairs if said != GAP] == row.reference.split()


@pytest.mark.parametrize(
    ("reference", "hypothesis", "errors", "characters"),
    [
        ("今天 天气 很 好", "今天天气很好", 0, 6),
        ("今日は晴れ。コーヒー", "今日 は 腫れ 。 コー ヒー", 1, 10),
        ("วันนี้ ดี", "วัน นี้ดี", 0, 8),
        ("用 New York 的", "用NewYork的", 1, 10),
        ("오늘 날씨", "오늘날씨", 1, 5),
        ("größe · da", "größe·da", 2, 10),
    ],
)
def test_a_space_is_a_character_only_in_scripts_that_have_spaces(
    reference, hypothesis, errors, characters
):
    counts = count_row(reference, hypothesis)
    assert (counts.character_errors, counts.characters) == (errors, characters)
    assert sum(a != b for a, b in align(reference, hypothesis, by_character=True)) == errors


def test_a_row_that_differs_only_in_spacing_is_not_among_the_worst_by_cer():
    assert analyse([ScoredRow("u", "今天 好", "今天好")], by_character=True)["worst_rows"] == []


def test_a_row_of_50_000_words_is_counted_and_its_confusions_listed():
    words = [f"w{number}" for number in range(50_000)]
    changed = {0: "oh", 20: "", 40: "{} um"}
    found = (changed.get(n % 1000, "{}").format(word) for n, word in enumerate(words))
    row = ScoredRow("long", " ".join(words), " ".join(found))
    assert (row.counts.substitutions, row.counts.insertions, row.counts.deletions) == (50, 50, 50)
    analysis = analyse([row], by_character=False)
    assert analysis["confusions"][0] == {"reference": GAP, "hypothesis": "um", "count": 50}
    assert analysis["worst_rows"] == []


@pytest.mark.parametrize("by_character", [False, True])
def test_references_with_no_words_give_finite_figures_everywhere(by_character):
    rows = [ScoredRow("a", "", "oh no", "noise", "x", 1.0), ScoredRow("b", "", "", "hum", "y", 3.0)]
    scores = overall_scores(rows) | analyse(rows, by_character)
    assert (scores["insertions"], scores["words"], scores["wer_interval"]) == (2, 0, [0, 4])
    assert [group["wer"] for group in scores["by_source"].values()] == [0, 2]
    assert "oh no" in format_analysis("dev", scores, by_character)
    counts = [row.counts for row in rows]
    assert compare(counts, [ErrorCounts()] * 2, by_character).difference < 0


def test_nothing_depends_on_the_order_of_rows():
    rows = random_rows(seed=2)
    assert overall_scores(rows) == overall_scores(rows[::-1])
    assert analyse(rows, by_character=False) == analyse(rows[::-1], by_character=False)


@pytest.mark.parametrize("grouping", ["by_source", "by_speaker", "by_duration"])
def test_groups_add_up_to_the_whole(grouping):
    rows = random_rows(seed=3)
    groups = analyse(rows, by_character=False)[grouping].values()
    assert len(groups) > 1
    for name in ("errors", "words", "rows"):
        assert sum(group[name] for group in groups) == overall_scores(rows)[name]


def test_commonest_confusions_and_worst_rows_come_first():
    rows = [
        ScoredRow("1", "das haus", "dass haus"),
        ScoredRow("2", "das rote auto", "dass auto ja"),
    ]
    analysis = analyse(rows, by_character=False)
    assert analysis["confusions"][0] == {"reference": "das", "hypothesis": "dass", "count": 2}
    assert [row["id"] for row in analysis["worst_rows"]] == ["2", "1"]
    assert analysis["by_speaker"] == {}


def test_alignment_lines_up_wide_characters():
    lines = format_alignment([("東", GAP), ("京", "京"), (GAP, "都")], separator="")
    assert lines.splitlines() == ["  ref  東京*", "  hyp  * 京都", "       D   I"]


def test_interval_matches_the_binomial_one():
    low, high = interval(rows_with([1] * 200 + [0] * 800, words=1))
    half_width = 1.96 * (0.2 * 0.8 / 1000) ** 0.5
    assert (low, high) == pytest.approx((0.2 - half_width, 0.2 + half_width), abs=0.002)


def test_a_small_consistent_gain_is_significant_though_the_intervals_overlap():
    errors = [n % 9 + 1 for n in range(100)]
    first, second = rows_with(errors), rows_with(e - (n % 8 == 0) for n, e in enumerate(errors))
    assert interval(second)[1] > interval(first)[0]
    comparison = compare(first, second)
    assert comparison.significant
    assert comparison.difference == pytest.approx(-0.013)
    assert compare(second, first).difference == pytest.approx(0.013)


def test_luck_is_not_significant():
    assert not compare(rows_with([1, 0] * 50), rows_with([0, 1] * 49 + [0, 0])).significant
    assert not compare(rows_with([5, 5]), rows_with([0, 0])).significant
    same = count_rows(["a b", "c"], ["a", "d"])
    assert compare(same, same).p_value == 1


def test_no_errors_or_one_row_still_leave_an_interval():
    assert interval(rows_with([0] * 100, words=10)) == (0, pytest.approx(0.00384, abs=1e-5))
    assert interval(rows_with([0], words=2)) == (0, 1)
    assert interval(rows_with([100], words=1000)) == pytest.approx((0.082, 0.122), abs=1e-3)
