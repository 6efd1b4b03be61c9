"""Reading an evaluation's rows, and comparing two evaluations row by row."""

from pathlib import Path
from typing import Any

from asrflow.acoustic.settings import SearchValues
from asrflow.base.files import digest_json, read_json_lines
from asrflow.scoring.bootstrap import Comparison, compare
from asrflow.scoring.errors import count_row
from asrflow.scoring.evaluation import EvaluationMetrics
from asrflow.store.artifact import Artifact
from asrflow.store.store import Store


def is_partial(evaluation: Artifact) -> bool:
    return "max_seconds" in evaluation.settings.get("decoding", {})


def tuned_values(evaluation: Artifact) -> SearchValues:
    """Of an evaluation with an LM, without boosting. A beam that was set is in no metric."""
    chosen = EvaluationMetrics.of(evaluation).decoding
    beam_size = chosen.beam_size or evaluation.settings["decoding"]["beam_size"]
    return SearchValues(chosen.lm_weight or 0.0, chosen.insertion_bonus or 0.0, beam_size)


def lm_sources(lm: Artifact) -> str:
    """The names of the user's files that it was built from."""
    config = lm.config
    files = [*config["lm"]["text"], config["lm"]["arpa"]]
    paths = (file["path"] if isinstance(file, dict) else file for file in files if file)
    return ", ".join(Path(path).name for path in paths) or "the training text"


def describe_decoding(store: Store, evaluation: Artifact) -> str:
    """Equal for two evaluations that decode alike, but for the weights that dev chose."""
    settings = evaluation.settings.get("decoding", {})
    parts = [f"decoding={settings.get('strategy')}"]
    if lm := store.peek_input(evaluation, "lm"):
        # Two files of one name may differ.
        own = {name: digest for name, digest in lm.content.items() if name[:3] == "lm."}
        parts.append(f"LM of {lm_sources(lm)}" + (f" ({digest_json(own)[:6]})" if own else ""))
    if phrases := evaluation.content.get("decoding.boost"):
        parts.append(
            f"boosting {Path(evaluation.config['decoding']['boost']).name} ({phrases[:6]})"
        )
    if settings.get("streaming"):
        parts.append("streaming")
    if (lookahead := settings.get("lookahead_ms")) is not None:
        parts.append(f"{lookahead} ms of lookahead")
    if seconds := settings.get("max_seconds"):
        parts.append(f"on {seconds:g} s of each set")
    return ", ".join(parts)


def scored_rows(evaluation: Artifact, split: str) -> list[dict[str, Any]]:
    return list(read_json_lines(evaluation.path / f"{split}.jsonl"))


def compare_evaluations(first: Artifact, second: Artifact, split: str) -> Comparison | None:
    """The paired test of their primary metrics; None unless both scored the same references."""
    rows = [scored_rows(evaluation, split) for evaluation in (first, second)]
    if not rows[0] or [row["text"] for row in rows[0]] != [row["text"] for row in rows[1]]:
        return None
    pairs = [*zip(*rows, strict=True)]
    new = [pair for pair in pairs if not any(row.get("trained_on") for row in pair)] or pairs
    counts = [[count_row(pair[n]["text"], pair[n]["pred_text"]) for pair in new] for n in (0, 1)]
    return compare(counts[0], counts[1], EvaluationMetrics.of(first).by_character)
