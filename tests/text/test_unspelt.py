from asrflow.corpus.metrics import MergeMetrics
from asrflow.corpus.summary import print_summary
from tests.support.corpora import clip_row, merge_in, write_lines


def test_merge_counts_and_warns_of_what_stays_as_written(tmp_path, capsys):
    texts = {"train": ["costa 2,5 euro", "1/2 o $5"], "dev": ["solo 1/2"]}
    corpus = {
        split: write_lines(
            tmp_path / f"{split}.json",
            [clip_row(tmp_path, f"{split}{i}.wav", text, 2.0) for i, text in enumerate(lines)],
        )
        for split, lines in texts.items()
    }
    merged = merge_in(tmp_path, text={"language": "it"}, **corpus)
    assert merged.texts() == ["costa due virgola cinque euro", "1/2 o $5"]
    assert merged.metrics["unspelt"] == {"count": 3, "examples": ["1/2", "$5"]}
    assert "warning: the corpus has numbers or signs that are not spelt" in capsys.readouterr().err
    print_summary(MergeMetrics.of(merged.artifact), merged.artifact.path)
    assert "stay as written: 3, such as 1/2  $5" in capsys.readouterr().out

    in_digits = merge_in(tmp_path, text={"numbers_to_words": False}, **corpus)
    assert in_digits.metrics["unspelt"]["count"] == 0
    assert "not spelt" not in capsys.readouterr().err
