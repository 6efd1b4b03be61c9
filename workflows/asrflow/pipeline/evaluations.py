"""Reading an evaluation's rows, and comparing two evaluations row by row."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrflow.acoustic.settings import SearchValues
from asrflow.base.files import digest_json, read_json_lines
from asrflow.store.artifact import Artifact, Metrics
from asrflow.store.store import Store

if TYPE_CHECKING:
    from asrflow.scoring.bootstrap import Comparison


def leading_rate(evaluation: Artifact) -> str:
    """`wer`, or `cer` for a language that is written without spaces."""
    return evaluation.metrics["leading_rate"]


def is_partial(evaluation: Artifact) -> bool:
    return "max_seconds" in evaluation.settings.get("decoding", {})


def tuned_values(evaluation: Artifact) -> SearchValues:
    """Of an evaluation with an LM. Its metrics have the beam wherever there was a choice."""
    chosen = evaluation.settings["decoding"] | evaluation.metrics["decoding"]
    return SearchValues(chosen["lm_weight"], chosen["insertion_bonus"], chosen["beam_size"])


def score_variants(evaluation: Artifact, split: str) -> dict[str, Metrics]:
    """A set's scores under each decoding that was tried, by label. The one asked for is last."""
    decoding, scores = evaluation.metrics["decoding"], evaluation.metrics[split]
    search = {"beam_lm": ["with LM"], "riva": ["Riva's decoder"]}.get(decoding["strategy"], [])
    boosted = ["boosted"] if "boost" in scores else []
    streaming = ["streaming"] if "offline" in scores else []
    labels = {
        "greedy": ["greedy"],
        "unboosted": search + streaming,
        "offline": search + boosted,
    }
    parts = [(labels[name], scores[name]) for name in labels if name in scores and labels[name]]
    parts.append((search + boosted + streaming, scores))
    return {", ".join([split, *label]): part for label, part in parts}


def lm_sources(lm: Artifact) -> str:
    """The names of the user's files that it was built from."""
    config = lm.config
    files = [*config["lm"]["text"], config["lm"]["arpa"]]
    paths = (file["path"] if isinstance(file, dict) else file for file in files if file)
    return ", ".join(Path(path).name for path in paths) or "the training text"


def describe_decoding(store: Store, evaluation: Artifact) -> str:
    """Equal for two evaluations that decode alike, but for the weights that dev chose."""
    record, settings = evaluation.record, evaluation.settings.get("decoding", {})
    parts = [f"decoding={settings.get('strategy')}"]
    if (wanted := record["inputs"].get("lm")) and (lm := store.peek("lm", wanted["key"])):
        # Two files of one name may differ.
        own = {name: digest for name, digest in lm.content.items() if name[:3] == "lm."}
        parts.append(f"LM of {lm_sources(lm)}" + (f" ({digest_json(own)[:6]})" if own else ""))
    if phrases := record["content"].get("decoding.boost"):
        parts.append(f"boosting {Path(record['config']['decoding']['boost']).name} ({phrases[:6]})")
    if settings.get("streaming"):
        parts.append("streaming")
    if (lookahead := settings.get("lookahead_ms")) is not None:
        parts.append(f"{lookahead} ms of lookahead")
    if seconds := settings.get("max_seconds"):
        parts.append(f"on {seconds:g} s of each set")
    return ", ".join(parts)


def scored_rows(evaluation: Artifact, split: str) -> list[dict[str, Any]]:
    if not evaluation.metrics[split]:
        return []
    return list(read_json_lines(evaluation.path / f"{split}.jsonl"))


def compare_evaluations(first: Artifact, second: Artifact, split: str) -> "Comparison | None":
    """The paired test of their leading rates; None unless both scored the same references."""
    from asrflow.scoring.bootstrap import compare
    from asrflow.scoring.errors import count_row

    rows = [scored_rows(evaluation, split) for evaluation in (first, second)]
    if not rows[0] or [row["text"] for row in rows[0]] != [row["text"] for row in rows[1]]:
        return None
    counts = [[count_row(row["text"], row["pred_text"]) for row in each] for each in rows]
    return compare(counts[0], counts[1], by_character=leading_rate(first) == "cer")
