"""Making NeMo load a WordPiece vocabulary with no network, and with its case and marks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_HUB_NAME = "bert-base-cased"


@contextmanager
def offline_wordpiece() -> Iterator[None]:
    """Wrap this around the building or restoring of a model; other tokenizers are untouched.

    NeMo asks the hub for `bert-base-cased` only to learn the tokenizer's class. With
    transformers 5 it then reloads the vocabulary uncased, which turns größe into große.
    """
    from nemo.collections.common.tokenizers.huggingface import auto_tokenizer
    from transformers import BertTokenizer

    hub = auto_tokenizer.AUTOTOKENIZER

    class LocalBert:
        @staticmethod
        def from_pretrained(pretrained_model_name_or_path: str, **options: Any) -> Any:
            if pretrained_model_name_or_path == _HUB_NAME and options.get("vocab_file"):
                return BertTokenizer(
                    options["vocab_file"], do_lower_case=False, clean_up_tokenization_spaces=False
                )
            return hub.from_pretrained(pretrained_model_name_or_path, **options)

    auto_tokenizer.AUTOTOKENIZER = LocalBert
    try:
        yield
    finally:
        auto_tokenizer.AUTOTOKENIZER = hub
