"""export: a trained model as checked ONNX, as a folder for Riva, and with a model card."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from asrflow.acoustic.logs import library_logs_to
from asrflow.acoustic.model.info import ModelInfo
from asrflow.acoustic.settings import WIDEST_BEAM, SearchValues
from asrflow.base.console import format_rate, say, say_table, warn
from asrflow.base.errors import UserError
from asrflow.base.files import digest_json
from asrflow.base.settings import Choice
from asrflow.corpus.metrics import MergeMetrics
from asrflow.export.compatibility import export_obstacle, head_obstacle
from asrflow.export.heads import HEADS, Head
from asrflow.export.metrics import ExportMetrics, GraphCheck, Served
from asrflow.export.riva.archive import KEY_VARIABLE, EncryptionKey
from asrflow.export.riva.lexicon import ARPA_NAME
from asrflow.export.riva.tools import find_tools
from asrflow.export.settings import (
    UNKNOWN_LANGUAGE,
    UNTUNED,
    ExportSettings,
    FlashlightSettings,
    choose_language_code,
)
from asrflow.io.lookaheads import choose_lookahead
from asrflow.io.rows import merged_manifest, read_rows
from asrflow.lm.metrics import LmMetrics
from asrflow.pipeline.decoding.models import model_family
from asrflow.pipeline.decoding.searches import boost_phrases
from asrflow.pipeline.evaluations import tuned_values
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.held_out import HELD_OUT, merge_inputs
from asrflow.pipeline.parents.credits import find_credits
from asrflow.pipeline.parents.worse import why_withheld
from asrflow.pipeline.refs import TrainedModel
from asrflow.pipeline.run import Run
from asrflow.pipeline.stages.evaluate.served import served_evaluations
from asrflow.scoring.evaluation import EvaluationMetrics
from asrflow.scoring.writing import Rewriter
from asrflow.store.artifact import Artifact, Job
from asrflow.text.boost import untuned_weight, weighted
from asrflow.text.scripts import is_unspaced
from asrflow.text.written import WrittenForm, written_form_obstacle

VERSION = 3
# The evaluations by their labels among the inputs, and in the key's content.
_SCORES = {"evaluate": "scores", "offline": "offline scores", "streaming": "streaming scores"}
# From Riva's names to those of `decoding`.
_DECODING_KEYS = {
    "lm_weight": "lm_weight",
    "word_insertion_score": "insertion_bonus",
    "beam_size": "beam_size",
}
_UNTUNED = "NVIDIA's value, as there is no dev set to tune on"


def check_before_training(run: Run) -> None:
    if run.config.init_from:
        subject = f"a model from init_from={run.config.init_from}"
        _refuse_for(export_obstacle(run.parent.info.encoder), subject)
    _written_form(run)
    boost_phrases(run.config)


def prepare(run: Run) -> Job:
    config, model = run.config, run.model
    info, head_name = ModelInfo.of_file(model.path), str(model_family(model, config).head)
    _refuse_for(export_obstacle(info.encoder) or head_obstacle(info, head_name), model.ref)
    head = HEADS[head_name]
    lookahead = choose_lookahead(info.lookaheads, config.decoding.lookahead_ms)
    (written_form, left_out), phrases = _written_form(run), boost_phrases(config)
    inputs = {"train": model.artifact} if model.artifact else {}
    content = {"model": model.digest}
    if info.is_hybrid:
        content["part of the model"] = f"encoder and {head.name} head"
    if merges := run.held_out(*HELD_OUT):
        inputs |= merge_inputs(merges)
        content["dev"] = MergeMetrics.of(merges["dev"]).dev.digest

    has_text = model.artifact or config.lm.text or config.corpus.train or config.lm.arpa
    if has_text and "flashlight" in head.decoders:
        inputs["lm"] = run.need("lm")
        content["word LM"] = inputs["lm"].digest(ARPA_NAME)
    choices = _choices(run, model, head, has_lm="lm" in inputs)
    resolved = {choice.key.removeprefix("export."): choice.value for choice in choices}
    resolved |= {} if head.streams else {"streaming_seconds": 0.0}
    settings = config.export.model_copy(update=resolved | {"written_form": bool(written_form)})
    if written_form:
        content["grammars"] = f"{written_form.language} {written_form.version}"
    if phrases and settings.decoder != "flashlight":
        warn("decoding.boost is left out, since it is exported only for the flashlight decoder.")
        phrases = []
    if phrases:
        content["decoding.boost"] = digest_json([*map(asdict, phrases)])

    unscored = settings
    settings, tuned, evaluations = _score_decoder(run, unscored, merges)
    if not phrases and (harm := _harm_of_flashlight(config.export, evaluations)):
        greedy = Choice("export.decoder", "greedy", harm)
        choices = [greedy if choice.key == greedy.key else choice for choice in choices]
        unscored = unscored.model_copy(update={"decoder": "greedy"})
        settings, tuned, evaluations = _score_decoder(run, unscored, merges)
    inputs |= evaluations
    if phrases:
        offline = evaluations.get("offline")
        weight = EvaluationMetrics.of(offline).decoding.boost_weight if offline else None
        phrases = [*weighted(phrases, weight or untuned_weight(phrases))]
    content |= {_SCORES[label]: each.key for label, each in evaluations.items()}
    choices += tuned

    if credits := find_credits(run.store, model, evaluations.get("evaluate")):
        content["credits"] = digest_json([*map(asdict, credits)])

    tools = find_tools() if head.riva_format == "onnx" else None
    key = EncryptionKey.from_environment()
    if tools:
        content["Riva tools"] = tools.version
        if key:
            content["encryption"] = key.fingerprint(salt=model.digest)
    elif key:
        warn(f"{KEY_VARIABLE} is set, but without a .riva file nothing is encrypted.")

    def build(folder: Path) -> ExportMetrics:
        lineage = [inputs[name] for name in (*_SCORES, "lm") if name in inputs]
        lineage += [model.artifact, *run.store.ancestors(model.artifact)] if model.artifact else []
        scores = {label: EvaluationMetrics.of(each) for label, each in evaluations.items()}
        with library_logs_to(log := folder / "export.log"):
            from asrflow.export.build import Export

            metrics = Export(
                folder=folder,
                name=config.name,
                model=model.path,
                head=head_name,
                served=Served(settings, **scores),
                lookahead=lookahead,
                dev=[*read_rows(merged_manifest(merges["dev"].path, "dev"))] if merges else [],
                rewrite=Rewriter(config.text, has_learnt=bool(model.artifact)),
                arpa=inputs["lm"].path / ARPA_NAME if "lm" in inputs else None,
                phrases=phrases,
                written_form=written_form,
                tools=tools,
                key=key if tools else None,
                is_own=bool(model.artifact),
                lineage=list({each.label: each for each in lineage}.values()),
                credits=credits,
                left_out=left_out,
                warnings=[*_warnings(choices)],
            ).build()
        # It is full of this machine's paths, and of use only after a failure.
        log.unlink()
        return metrics

    keyed: dict[str, Any] = {"name": config.name, "export": settings.keyed()}
    if lookahead:
        keyed["lookahead_ms"] = lookahead.ms
    return Job("export", VERSION, keyed, content, build, inputs, choices, is_shared=True)


def _refuse_for(obstacle: str | None, subject: str) -> None:
    if obstacle:
        raise UserError(f"{subject} cannot be exported: {obstacle}")


def _written_form(run: Run) -> tuple[WrittenForm | None, list[str]]:
    """The grammars, or else why they are left out."""
    wanted, code = run.config.export.written_form, run.config.export.language_code
    language = run.config.text.language or (None if code == "auto" else code)
    if wanted == "auto" and (obstacle := written_form_obstacle(language)):
        return None, [f"the grammars with which Riva writes digits: {obstacle}"]
    return WrittenForm(language, run.cache_dir) if wanted else None, []


def _choices(run: Run, model: TrainedModel, head: Head, has_lm: bool) -> list[Choice]:
    config, choices = run.config, []
    language = config.text.language
    if config.export.language_code == "auto":
        choices.append(choose_language_code(language))
    if config.export.decoder == "auto":
        alphabet = MergeMetrics.of(model.merge).train.alphabet if model.merge else ""
        if len(head.decoders) == 1:
            decoder, reason = "greedy", f"a {head.name} is exported with no other"
        elif not has_lm:
            decoder, reason = "greedy", "there is no word LM"
        elif is_unspaced(language, alphabet) and not config.lm.arpa:
            decoder, reason = "greedy", "the text has no spaces, so the LM's words are characters"
        else:
            decoder, reason = "flashlight", "there is a word LM"
        choices.append(Choice("export.decoder", decoder, reason))
    elif config.export.decoder not in head.decoders:
        raise UserError(
            f"export.decoder={config.export.decoder} cannot decode a {head.name}. Use auto."
        )
    elif config.export.decoder == "flashlight" and not has_lm:
        raise UserError(
            f"export.decoder=flashlight needs a word LM, and {model.path} brings no training "
            "text. Give lm.arpa= or lm.text=, or use export.decoder=greedy."
        )
    return choices


def _score_decoder(
    run: Run, settings: ExportSettings, merges: Mapping[str, Artifact]
) -> tuple[ExportSettings, list[Choice], dict[str, Artifact]]:
    """With the flashlight decoder's values, and those evaluations that can be made."""
    sets = {split for split, merge in merges.items() if MergeMetrics.of(merge).splits[split].rows}
    is_flashlight, decoding = settings.decoder == "flashlight", run.config.decoding
    values = settings.flashlight.model_dump() if is_flashlight else {}
    to_choose = [name for name, value in values.items() if value == "auto"]
    reason = "as decoding=riva has it"
    if to_choose and decoding.strategy == "riva" and not decoding.is_tuned:
        values |= _by_riva_name(decoding.weight_grid[0], to_choose)
    elif to_choose and "dev" not in sets:
        values |= {name: UNTUNED[name] for name in to_choose}
        reason = _UNTUNED
    evaluations = {}
    if sets:
        if values.get("beam_size", "auto") != "auto" and values["beam_size"] > WIDEST_BEAM:
            raise UserError(
                f"export.flashlight.beam_size can be scored up to {WIDEST_BEAM}. Lower it; a "
                "wider beam can be given to the build scripts as an argument."
            )
        fixed = {_DECODING_KEYS[name]: v for name, v in values.items() if v != "auto"}
        evaluations = served_evaluations(run, is_flashlight, fixed, settings.streaming_seconds)
        evaluations["evaluate"] = _own_evaluation(run) or evaluations["offline"]
        if is_flashlight:
            values |= _by_riva_name(tuned_values(evaluations["offline"]), to_choose)
    if is_flashlight:
        settings = settings.model_copy(update={"flashlight": FlashlightSettings(**values)})
    choices = [Choice(f"export.flashlight.{name}", values[name], reason) for name in to_choose]
    return settings, choices, evaluations


def _harm_of_flashlight(asked: ExportSettings, evaluations: Mapping[str, Artifact]) -> str | None:
    """Why not to ship it, where the user has left both the decoder and its values to `auto`."""
    if {asked.decoder, *asked.flashlight.model_dump().values()} != {"auto"} or not evaluations:
        return None
    metrics = EvaluationMetrics.of(evaluations["offline"])
    if not ((dev := metrics.dev) and dev.greedy and dev.against_greedy):
        return None
    with_lm, greedy = metrics.primary(dev), metrics.primary(dev.greedy)
    if with_lm <= greedy or not dev.against_greedy.significant:
        return None
    return f"the word LM raises dev's errors from {format_rate(greedy)} to {format_rate(with_lm)}"


def _by_riva_name(values: SearchValues, names: list[str]) -> dict[str, Any]:
    return {name: asdict(values)[_DECODING_KEYS[name]] for name in names}


def _own_evaluation(run: Run) -> Artifact | None:
    """As the run's `decoding` asks, unless that needs a subword LM beside the user's word LM."""
    if run.config.decoding.strategy == "beam_lm" and not LmMetrics.of(run.need("lm")).tokens:
        return None
    return run.need("evaluate")


def _warnings(choices: list[Choice]) -> Iterator[str]:
    if UNKNOWN_LANGUAGE in choices:
        yield (
            f"the model's language is not known, so Riva's scripts say {UNKNOWN_LANGUAGE.value}. "
            "Set export.language_code to the right code."
        )
    if any(choice.reason == _UNTUNED for choice in choices):
        yield "the decoder's weights are not tuned to this model. Give corpus.dev= for that."


def _headline(export: Artifact) -> str:
    return f"ONNX within {GraphCheck.of(export).max_logit_difference:.1e} of PyTorch"


def summarise(artifact: Artifact) -> None:
    metrics = ExportMetrics.of(artifact)
    say(
        f"ONNX (opset {metrics.opset}, IR {metrics.ir_version}): log-probabilities are "
        f"within {metrics.max_logit_difference:.1e} of PyTorch's."
    )
    say_table(*metrics.graph_table())
    if metrics.served:
        say_table(*metrics.served_table())
    say(f"Precision: {metrics.describe_precision()}")
    if chunked := metrics.onnx_streaming:
        say(
            f"Streaming: chunks of {chunked.latency_ms} ms (decoding.lookahead_ms="
            f"{chunked.lookahead_ms}), within {chunked.max_logit_difference:.1e} of PyTorch."
        )
    say(
        f"Riva: {metrics.language_code}, {metrics.decoder} decoder, "
        f"{metrics.ms_per_timestep} ms a timestep."
    )
    if values := metrics.flashlight:
        say(f"Decoder: {', '.join(f'{name} {value:g}' for name, value in values.items())}.")
    if metrics.riva_file:
        state = "encrypted" if metrics.encrypted else "not encrypted"
        say(f"Riva file, {state}: {artifact.path / metrics.riva_file}")
    say(f"Model card: {artifact.path / 'README.md'}")
    for gap in metrics.left_out:
        say(f"Left out: {gap}")
    for warning in metrics.warnings:
        warn(warning)


def _is_withheld(run: Run) -> bool:
    return "train" in run.targets and bool(why_withheld(run.store, run.need("train")))


STAGE = Stage(
    name="export",
    description="write a trained model as ONNX and for Riva",
    example="--from first export.language_code=de-DE",
    prepare=prepare,
    headline=_headline,
    summarise=summarise,
    needs=("train", "evaluate", "lm"),
    settings=("export",),
    file_settings=("decoding.boost",),
    from_model=True,
    uses_last_lm=True,
    is_withheld=_is_withheld,
    check_before_training=check_before_training,
)
