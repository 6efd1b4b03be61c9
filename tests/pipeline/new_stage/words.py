"""A whole stage in one file: the training rows that have at least `lm.token_order` words."""

import json

from asrflow.base.console import say
from asrflow.io.rows import merged_manifest, read_rows
from asrflow.pipeline.graph import Stage
from asrflow.store.artifact import Job

VERSION = 1


def prepare(run):
    merge, least = run.need("merge"), run.config.lm.token_order

    def build(folder):
        rows = read_rows(merged_manifest(merge.path, "train"))
        kept = [row for row in rows if len(row.text.split()) >= least]
        with (folder / "manifest.json").open("w") as manifest:
            for row in kept:
                print(
                    json.dumps({"audio_filepath": row.audio_filepath, "text": row.text}),
                    file=manifest,
                )
        return {"rows": len(kept)}

    settings = {"lm": {"token_order": least}}
    content = {"train set": merge.metrics["train"]["digest"]}
    return Job("words", VERSION, settings, content, build, {"merge": merge})


STAGE = Stage(
    name="words",
    description="keep the longer rows",
    example="lm.token_order=5",
    prepare=prepare,
    headline=lambda made: f"{made.metrics['rows']} long rows",
    summarise=lambda made: say(f"Kept {made.metrics['rows']}."),
    needs=("merge",),
    settings=("lm",),
)
