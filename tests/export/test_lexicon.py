from asrflow.export.riva.lexicon import write_decoder_files
from tests.support.export import ARPA


def test_the_lexicon_has_the_lms_words_and_the_extra_ones_that_can_be_spelled(tmp_path):
    (tmp_path / "lm").write_text(ARPA)
    spell, pieces = {"die": [0], "diese": [0, 1, 2]}.get, ["▁die", "s", "e"]
    lexicon = write_decoder_files(tmp_path, tmp_path / "lm", spell, pieces, ["diese", "die"])
    assert (tmp_path / "words.arpa").read_text() == ARPA
    assert (tmp_path / "words.txt").read_text() == "die\ndiese\n"
    assert (tmp_path / "lexicon.txt").read_text() == "die\t▁die\ndiese\t▁die s e\n"
    assert (tmp_path / "tokens.txt").read_text() == "▁die\ns\ne\n<blk>\n"
    assert lexicon.left_out == ["Café", "brücke"]
