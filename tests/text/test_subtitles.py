from asrflow.text.subtitles import Word, as_srt


def test_subtitles():
    timed = [("guten", 0.1, 0.4), ("tag", 0.5, 0.9), ("今", 3661, 3661.2), ("日", 3661.2, 3661.4)]
    assert as_srt([Word(*word, 1.0) for word in timed], seconds=3661.5) == (
        "1\n00:00:00,100 --> 00:00:01,400\nguten tag\n\n2\n01:01:01,000 --> 01:01:01,500\n今日\n\n"
    )
    assert as_srt([], 1) == ""


def test_a_cue_has_at_most_two_short_lines():
    words = [Word("donaudampfschiff", n / 5, (n + 1) / 5, 1.0) for n in range(30)]
    cues = [cue.splitlines()[2:] for cue in as_srt(words, 6).strip().split("\n\n")]
    assert all(len(lines) <= 2 and max(map(len, lines)) <= 42 for lines in cues)
    assert sum(len(line.split()) for lines in cues for line in lines) == 30
