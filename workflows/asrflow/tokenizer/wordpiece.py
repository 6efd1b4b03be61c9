"""Training a WordPiece vocabulary that keeps every letter and mark.

Hugging Face's WordPiece trainer is BPE underneath, but breaks ties at random, overshoots the
size, and caps the alphabet. So SentencePiece learns the merges, on words split as BERT splits them.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

from tokenizers.normalizers import BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer

from asrflow.tokenizer.loading import (
    BERT_SPECIALS,
    CONTINUATION,
    VOCAB_FILE,
    WORD_START,
    in_bert_spelling,
    write_lines,
)
from asrflow.tokenizer.request import TokenizerRequest
from asrflow.tokenizer.spe import learn_pieces

_LONGEST_BERT_WORD = 100


def train_wordpiece(
    request: TokenizerRequest, words: Counter[str], unsampled: set[str], folder: Path, scratch: Path
) -> None:
    """`unsampled` is the alphabet of any text that `words` leaves out."""
    lower_case = request.settings.lower_case
    split = _split_as_bert(words, lower_case)
    doubled = _split_as_bert({character * 2: 1 for character in unsampled}, lower_case)
    letters = _letters([*split, *doubled])
    if len(BERT_SPECIALS) + len(letters) > request.vocab_size:
        raise request.too_few_pieces(len(BERT_SPECIALS) + len(letters))
    options = {
        "model_type": "bpe",
        "vocab_size": request.vocab_size + len(letters),
        "character_coverage": 1.0,
        "hard_vocab_limit": False,
        "normalization_rule_name": "identity",
        "split_by_unicode_script": False,
        "split_by_number": False,
        "max_sentencepiece_length": _LONGEST_BERT_WORD,
    }
    model = learn_pieces(request, split, options, scratch)
    merged = (
        in_bert_spelling(entry.piece)
        for entry in model.pieces
        if entry.type == entry.NORMAL and entry.piece != WORD_START
    )
    pieces = list(dict.fromkeys(chain(BERT_SPECIALS, letters, merged)))
    write_lines(folder / VOCAB_FILE, pieces[: request.vocab_size])


def _split_as_bert(words: Mapping[str, int], lower_case: bool) -> Counter[str]:
    clean = BertNormalizer(lowercase=False, strip_accents=False).normalize_str
    split = BertPreTokenizer().pre_tokenize_str
    parts: Counter[str] = Counter()
    for word, count in words.items():
        for part, _ in split(clean(word.lower() if lower_case else word)):
            parts[part] += count
    return parts


def _letters(words: list[str]) -> list[str]:
    """Every character as a word's start, and as its continuation where the text has it so."""
    later = sorted({letter for word in words for letter in word[1:]})
    return [*sorted(set("".join(words))), *(CONTINUATION + letter for letter in later)]
