"""export: a trained model as checked ONNX, as a folder for Riva, and with a model card."""

from pathlib import Path

from asrflow.base.console import format_rate, say, warn
from asrflow.base.errors import UserError
from asrflow.base.settings import Choice
from asrflow.export.riva.archive import KEY_VARIABLE, EncryptionKey
from asrflow.export.riva.language import choose_language_code
from asrflow.export.riva.lexicon import ARPA_NAME
from asrflow.export.riva.tools import find_tools
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.held_out import HELD_OUT, merge_inputs
from asrflow.pipeline.refs import TrainedModel
from asrflow.pipeline.run import Run
from asrflow.pipeline.stages.lm import own_arpa
from asrflow.store.artifact import Artifact, Job, Metrics
from asrflow.text.scripts import is_unspaced

VERSION = 1


def prepare(run: Run) -> Job:
    config, model = run.config, run.model
    inputs = {"train": model.artifact} if model.artifact else {}
    content = {"model": model.digest}
    if merges := run.held_out(*HELD_OUT):
        inputs |= merge_inputs(merges)
        content["dev"] = merges["dev"].metrics["dev"]["digest"]

    arpa = None
    if model.artifact or config.lm.text or config.corpus.train or own_arpa(config):
        inputs["lm"] = run.need("lm")
        arpa, content["word LM"] = inputs["lm"].path / ARPA_NAME, inputs["lm"].digest(ARPA_NAME)
    choices = _choices(run, model, has_lm=arpa is not None)
    resolved = {choice.key.removeprefix("export."): choice.value for choice in choices}
    settings = config.export.model_copy(update=resolved)

    if any(merge.metrics[split]["rows"] for split, merge in merges.items()):
        inputs["evaluate"] = run.need("evaluate")
        content["scores"] = inputs["evaluate"].key

    tools, key = find_tools(), EncryptionKey.from_environment()
    if tools:
        content["Riva tools"] = tools.version
        if key:
            content["encryption"] = key.fingerprint(salt=model.digest)
    elif key:
        warn(f"{KEY_VARIABLE} is set, but without the Riva tools nothing is encrypted.")

    def build(folder: Path) -> Metrics:
        from asrflow.pipeline.stages.export.build import Export

        lineage = [model.artifact, *run.store.ancestors(model.artifact)] if model.artifact else []
        return Export(
            name=config.name,
            settings=settings,
            choices=choices,
            model=model,
            dev=merges.get("dev"),
            arpa=arpa,
            evaluation=inputs.get("evaluate"),
            lineage=[*(inputs[name] for name in ("evaluate", "lm") if name in inputs), *lineage],
            tools=tools,
            key=key if tools else None,
        ).build(folder)

    keyed = {"name": config.name, "export": settings.keyed()}
    return Job("export", VERSION, keyed, content, build, inputs, choices)


def _choices(run: Run, model: TrainedModel, has_lm: bool) -> list[Choice]:
    config, choices = run.config, []
    language = config.text.language
    if config.export.language_code == "auto":
        choices.append(choose_language_code(language))
    if config.export.decoder == "auto":
        alphabet = model.merge.metrics["train"]["alphabet"] if model.merge else ""
        if not has_lm:
            decoder, reason = "greedy", "there is no word LM"
        elif is_unspaced(language, alphabet) and not own_arpa(config):
            decoder, reason = "greedy", "the text has no spaces, so the LM's words are characters"
        else:
            decoder, reason = "flashlight", "there is a word LM"
        choices.append(Choice("export.decoder", decoder, reason))
    elif config.export.decoder == "flashlight" and not has_lm:
        raise UserError(
            f"export.decoder=flashlight needs a word LM, and {model.path} brings no training "
            "text. Give export.word_arpa= or lm.text=, or use export.decoder=greedy."
        )
    return choices


def summarise(artifact: Artifact) -> None:
    metrics = artifact.metrics
    say(
        f"ONNX (opset {metrics['opset']}, IR {metrics['ir_version']}): log-probabilities are "
        f"within {metrics['max_logit_difference']:.1e} of PyTorch's."
    )
    if metrics["checked_rows"]:
        say(
            f"WER on {metrics['checked_rows']:,} dev rows: {format_rate(metrics['onnx_wer'])} in "
            f"onnxruntime, {format_rate(metrics['pytorch_wer'])} in PyTorch."
        )
    say(
        f"Riva: {metrics['language_code']}, {metrics['decoder']} decoder, "
        f"{metrics['ms_per_timestep']} ms a timestep."
    )
    if metrics["riva_file"]:
        state = "encrypted" if metrics["encrypted"] else "not encrypted"
        say(f"Riva file, {state}: {artifact.path / metrics['riva_file']}")
    say(f"Model card: {artifact.path / 'README.md'}")
    for gap in metrics["left_out"]:
        say(f"Left out: {gap}")
    for warning in metrics["warnings"]:
        warn(warning)


STAGE = Stage(
    name="export",
    description="write a trained model as ONNX and for Riva",
    example="--from first export.language_code=de-DE",
    prepare=prepare,
    headline=lambda made: f"ONNX within {made.metrics['max_logit_difference']:.1e} of PyTorch",
    summarise=summarise,
    needs=("train", "evaluate", "lm"),
    settings=("export",),
    from_model=True,
    uses_last_lm=True,
)
