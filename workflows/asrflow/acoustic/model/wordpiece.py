"""Making NeMo load a WordPiece vocabulary with no network, and with its case and marks."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

from nemo.collections.common.tokenizers.huggingface import auto_tokenizer
from transformers import AutoTokenizer, BertTokenizer

_HUB_NAME = "bert-base-cased"


class _OrderedBertTokenizer(BertTokenizer):
    def get_vocab(self) -> dict[str, int]:
        """By id, since NeMo lists the decoder's vocabulary in the order of these keys."""
        return dict(sorted(super().get_vocab().items(), key=itemgetter(1)))


class _LocalFirst:
    @staticmethod
    def from_pretrained(pretrained_model_name_or_path: str, **options: Any) -> Any:
        if pretrained_model_name_or_path == _HUB_NAME and options.get("vocab_file"):
            return _OrderedBertTokenizer(
                options["vocab_file"], do_lower_case=False, clean_up_tokenization_spaces=False
            )
        return AutoTokenizer.from_pretrained(pretrained_model_name_or_path, **options)


@contextmanager
def offline_wordpiece() -> Iterator[None]:
    """Wrap this around the building or restoring of a model; other tokenizers are untouched.

    NeMo asks the hub for `bert-base-cased` only to learn the tokenizer's class. With
    transformers 5 it then reloads the vocabulary uncased, which turns größe into große.
    """
    before, auto_tokenizer.AUTOTOKENIZER = auto_tokenizer.AUTOTOKENIZER, _LocalFirst
    try:
        yield
    finally:
        auto_tokenizer.AUTOTOKENIZER = before
