"""Training SentencePiece models."""

from collections import Counter
from pathlib import Path

from sentencepiece import SentencePieceTrainer
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from asrflow.tokenizer.loading import MODEL_FILE, add_missing_vocabularies

# How the training was carried out. Left in the model, these would make equal models differ.
_INCIDENTAL = ("input", "input_format", "model_prefix", "num_threads", "max_sentence_length")


def train_from_counts(words: Counter[str], folder: Path, vocab_size: int, coverage: float) -> None:
    SentencePieceTrainer.Train(
        sentence_iterator=(f"{word}\t{count}" for word, count in sorted(words.items())),
        input_format="tsv",
        model_prefix=folder / "tokenizer",
        model_type="bpe",
        vocab_size=vocab_size,
        character_coverage=coverage,
        hard_vocab_limit=False,
        bos_id=-1,
        eos_id=-1,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    model = ModelProto.FromString((folder / MODEL_FILE).read_bytes())
    for field in _INCIDENTAL:
        model.trainer_spec.ClearField(field)
    (folder / MODEL_FILE).write_bytes(model.SerializeToString(deterministic=True))
    add_missing_vocabularies(folder)
