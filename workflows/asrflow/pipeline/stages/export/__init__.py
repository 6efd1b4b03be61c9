"""export: a trained model as checked ONNX, as a folder for Riva, and with a model card."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from asrflow.base.console import say, say_table, warn
from asrflow.base.errors import UserError
from asrflow.base.files import digest_json
from asrflow.base.settings import Choice
from asrflow.corpus.metrics import MergeMetrics
from asrflow.export.card import graph_table, served_table
from asrflow.export.compatibility import export_obstacle
from asrflow.export.nemo_copy import model_config
from asrflow.export.precision import describe_precision
from asrflow.export.riva.archive import KEY_VARIABLE, EncryptionKey
from asrflow.export.riva.language import choose_language_code
from asrflow.export.riva.lexicon import ARPA_NAME
from asrflow.export.riva.tools import find_tools
from asrflow.io.lookaheads import choose_lookahead, lookaheads_of
from asrflow.pipeline.decoding.boost import boost_phrases
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.held_out import HELD_OUT, merge_inputs
from asrflow.pipeline.refs import TrainedModel
from asrflow.pipeline.run import Run
from asrflow.pipeline.stages.export.served import Served, spoken_language
from asrflow.store.artifact import Artifact, Job, Metrics
from asrflow.text.scripts import is_unspaced
from asrflow.text.written import WrittenForm, written_form_obstacle

VERSION = 2
# The evaluations by their labels among the inputs, and in the key's content.
_SCORES = {"evaluate": "scores", "offline": "offline scores", "streaming": "streaming scores"}


def check_before_training(run: Run) -> None:
    if run.config.init_from:
        subject = f"a model from init_from={run.config.init_from}"
        _require_exportable(subject, run.parent.info.network)
    if run.config.export.written_form is True:
        _written_form(run)
    boost_phrases(run.config)


def prepare(run: Run) -> Job:
    config, model = run.config, run.model
    _require_exportable(str(model.path), network := model_config(model.path))
    lookahead = choose_lookahead(lookaheads_of(network), config.decoding.lookahead_ms)
    written_form, phrases = _written_form(run), boost_phrases(config)
    inputs = {"train": model.artifact} if model.artifact else {}
    content = {"model": model.digest}
    if "aux_ctc" in network:
        content["part of the model"] = "encoder and CTC head"
    if merges := run.held_out(*HELD_OUT):
        inputs |= merge_inputs(merges)
        content["dev"] = MergeMetrics.of(merges["dev"]).dev.digest

    if model.artifact or config.lm.text or config.corpus.train or config.lm.arpa:
        inputs["lm"] = run.need("lm")
        content["word LM"] = inputs["lm"].digest(ARPA_NAME)
    choices = _choices(run, model, has_lm="lm" in inputs)
    resolved = {choice.key.removeprefix("export."): choice.value for choice in choices}
    settings = config.export.model_copy(update=resolved | {"written_form": bool(written_form)})
    if written_form:
        content["grammars"] = f"{written_form.language} {written_form.version}"
    if phrases and settings.decoder != "flashlight":
        warn("Riva's greedy decoder cannot boost phrases, so decoding.boost is left out.")
        phrases = []
    if phrases:
        content["decoding.boost"] = digest_json([*map(asdict, phrases)])

    served = Served.of(run, settings, merges)
    inputs |= served.evaluations
    content |= {_SCORES[label]: each.key for label, each in served.evaluations.items()}
    settings, choices = served.settings, [*choices, *served.choices]

    tools, key = find_tools(), EncryptionKey.from_environment()
    if tools:
        content["Riva tools"] = tools.version
        if key:
            content["encryption"] = key.fingerprint(salt=model.digest)
    elif key:
        warn(f"{KEY_VARIABLE} is set, but without the Riva tools nothing is encrypted.")

    def build(folder: Path) -> Metrics:
        from asrflow.pipeline.stages.export.build import Export

        lineage = [inputs[name] for name in (*_SCORES, "lm") if name in inputs]
        lineage += [model.artifact, *run.store.ancestors(model.artifact)] if model.artifact else []
        return Export(
            config=config,
            served=served,
            choices=choices,
            model=model,
            lookahead=lookahead,
            dev=merges.get("dev"),
            arpa=inputs["lm"].path / ARPA_NAME if "lm" in inputs else None,
            phrases=phrases,
            written_form=written_form,
            lineage=list({each.label: each for each in lineage}.values()),
            tools=tools,
            key=key if tools else None,
        ).build(folder)

    keyed: dict[str, Any] = {"name": config.name, "export": settings.keyed()}
    if lookahead:
        keyed["lookahead_ms"] = lookahead.ms
    return Job("export", VERSION, keyed, content, build, inputs, choices)


def _require_exportable(subject: str, network: Mapping[str, Any]) -> None:
    if obstacle := export_obstacle(network.get("encoder") or {}):
        raise UserError(f"{subject} cannot be exported: {obstacle}")


def _written_form(run: Run) -> WrittenForm | None:
    wanted, language = run.config.export.written_form, spoken_language(run.config)
    if wanted is False or (wanted == "auto" and written_form_obstacle(language)):
        return None
    return WrittenForm(language, run.cache_dir)


def _choices(run: Run, model: TrainedModel, has_lm: bool) -> list[Choice]:
    config, choices = run.config, []
    language = config.text.language
    if config.export.language_code == "auto":
        choices.append(choose_language_code(language))
    if config.export.decoder == "auto":
        alphabet = MergeMetrics.of(model.merge).train.alphabet if model.merge else ""
        if not has_lm:
            decoder, reason = "greedy", "there is no word LM"
        elif is_unspaced(language, alphabet) and not config.lm.arpa:
            decoder, reason = "greedy", "the text has no spaces, so the LM's words are characters"
        else:
            decoder, reason = "flashlight", "there is a word LM"
        choices.append(Choice("export.decoder", decoder, reason))
    elif config.export.decoder == "flashlight" and not has_lm:
        raise UserError(
            f"export.decoder=flashlight needs a word LM, and {model.path} brings no training "
            "text. Give lm.arpa= or lm.text=, or use export.decoder=greedy."
        )
    return choices


def summarise(artifact: Artifact) -> None:
    metrics = artifact.metrics
    say(
        f"ONNX (opset {metrics['opset']}, IR {metrics['ir_version']}): log-probabilities are "
        f"within {metrics['max_logit_difference']:.1e} of PyTorch's."
    )
    # An export of an earlier release has none of these figures.
    if "served" in metrics:
        say_table(*graph_table(metrics))
        if metrics["served"]:
            say_table(*served_table(metrics["served"], metrics["leading_rate"]))
        say(f"Precision: {describe_precision(metrics)}")
    if chunked := metrics.get("onnx_streaming"):
        say(
            f"Streaming: chunks of {chunked['latency_ms']} ms (decoding.lookahead_ms="
            f"{chunked['lookahead_ms']}), within {chunked['max_logit_difference']:.1e} of PyTorch."
        )
    say(
        f"Riva: {metrics['language_code']}, {metrics['decoder']} decoder, "
        f"{metrics['ms_per_timestep']} ms a timestep."
    )
    if values := metrics.get("flashlight"):
        say(f"Decoder: {', '.join(f'{name} {value:g}' for name, value in values.items())}.")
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
    file_settings=("decoding.boost",),
    from_model=True,
    uses_last_lm=True,
    check_before_training=check_before_training,
)
