"""The tokenizer stage: from the merged training text to a folder that NeMo loads."""

from collections import Counter
from pathlib import Path

from asrflow.base.console import say
from asrflow.base.manifest import merged_manifest, read_rows
from asrflow.pipeline.recipe import CorpusFacts, choose_vocab_size
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact, Job, Metrics

VERSION = 0


def prepare(run: Run) -> Job:
    merge, settings = run.need("merge"), run.config.tokenizer
    train = merge.metrics["train"]
    choices = [choose_vocab_size(CorpusFacts.of(train))] if settings.vocab_size == "auto" else []
    size = choices[0].value if choices else settings.vocab_size

    def build(folder: Path) -> Metrics:
        from asrflow.tokenizer.loading import load_tokenizer
        from asrflow.tokenizer.spe import train_from_counts

        rows = read_rows(merged_manifest(merge.path, "train"))
        train_from_counts(Counter(w for row in rows for w in row.text.split()), folder, size, 1.0)
        return {"kind": "bpe", "vocab_size": len(load_tokenizer(folder).pieces)}

    keyed = {"tokenizer": {**settings.keyed(), "vocab_size": size}}
    content = {"training text": train["text_digest"]}
    return Job("tokenizer", VERSION, keyed, content, build, {"merge": merge}, choices)


def summarise(artifact: Artifact) -> None:
    say(f"{artifact.metrics['kind']} tokenizer with {artifact.metrics['vocab_size']:,} pieces")
