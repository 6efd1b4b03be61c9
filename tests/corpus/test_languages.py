"""Each source of a corpus has its own text settings."""

import pytest

from asrflow.base.errors import UserError
from asrflow.config.compose import compose_config
from asrflow.corpus.metrics import MergeMetrics
from asrflow.io.rows import merged_manifest, read_rows
from asrflow.pipeline.run import Run
from asrflow.pipeline.text_preview import preview_text
from asrflow.scoring.writing import Rewriter
from tests.support.corpora import clip_row, write_corpus, write_lines

WRITTEN = "Mr. Lee & 21"
SAID = {
    "null": "mr lee und einundzwanzig",
    "en": "mister lee and twenty one",
    "nl": "mr lee & eenentwintig",
    "{lower_case:false}": "Mr Lee und einundzwanzig",
}


def test_sources_are_written_previewed_and_scored_in_their_own_languages(tmp_path):
    manifests = (
        write_lines(tmp_path / f"{n}.json", [clip_row(tmp_path, f"{n}.wav", WRITTEN)])
        for n in range(len(SAID))
    )
    sources = ",".join(map("{{path:{},text:{}}}".format, manifests, SAID))
    corpus = f"corpus.train={write_corpus(tmp_path / 'train.json')}", f"corpus.test=[{sources}]"
    config = compose_config([f"root={tmp_path}", "text=de", *corpus])
    merge = Run(config).need("merge")
    rows = [*read_rows(merged_manifest(merge.path, "test"))]
    assert [row.text for row in rows] == [*SAID.values()]
    rewrite = Rewriter(config.text, False, MergeMetrics.of(merge).own_texts)
    assert rewrite(rows, [WRITTEN] * len(rows)) == [*SAID.values()]
    changes = preview_text(config).changes
    assert {"mister", "und einundzwanzig", "eenentwintig"} <= {each.normalised for each in changes}


@pytest.mark.parametrize(
    ("text", "message"),
    [("{langauge:de}", "Did you mean language"), ("german", "should be a language code")],
)
def test_a_mistake_names_its_source(text, message):
    with pytest.raises(UserError, match=rf"a\.json.*{message}"):
        compose_config([f"corpus.train={{path:a.json,text:{text}}}"])
