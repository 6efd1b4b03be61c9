"""The model card. It holds no path of the workspace, so that it can be published as it is."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from asrflow.base.console import format_rate, printable
from asrflow.base.rows import SPLITS
from asrflow.base.settings import dotted_items
from asrflow.export.facts import ModelFacts

Record = Mapping[str, Any]

_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])")
_ENCODER_SETTINGS = ("n_layers", "d_model", "n_heads", "conv_kernel_size", "att_context_size")
_NOT_RECORDED = "Not recorded: the model was trained elsewhere."

_LOADING = """\
From this folder, with 16 kHz mono audio in `speech.wav`.

NeMo:

```python
from nemo.collections.asr.models import ASRModel

print(ASRModel.restore_from("model.nemo").transcribe(["speech.wav"])[0].text)
```

onnx-asr:

```python
import onnx_asr

print(onnx_asr.load_model("nemo-conformer-ctc", "onnx").recognize("speech.wav"))
```

sherpa-onnx:

```python
import numpy
import sherpa_onnx
import soundfile

recognizer = sherpa_onnx.OfflineRecognizer.from_nemo_ctc(
    "onnx/model.onnx", "onnx/tokens.txt", feature_dim={bands}
)
audio, rate = soundfile.read("speech.wav", dtype="float32")
stream = recognizer.create_stream()
stream.accept_waveform(rate, numpy.pad(audio, (80, 0)))  # 5 ms later, to match NeMo's frames
recognizer.decode_stream(stream)
print(stream.result.text.strip())
```

Riva: inside NVIDIA's container, run `riva/build_streaming.sh` (`riva/build_streaming_hydra.sh`
where `riva-build` takes `--config-name`), then `riva/deploy_streaming.sh`. The `offline` scripts
work alike."""

_WORDPIECE_NOTE = (
    "NeMo looks up `bert-base-cased` on the Hugging Face hub to restore a WordPiece model."
)


@dataclass(frozen=True)
class Card:
    """Takes the export's metrics, and the records of the artifacts behind it."""

    name: str
    facts: ModelFacts
    model_digest: str
    export: Record
    train: Record | None
    merge: Record | None
    tokenizer: Record | None
    evaluation: Record | None
    lineage: Sequence[Record]

    def text(self) -> str:
        sections = {
            "Scores": self._scores(),
            "Data": self._data(),
            "Model and tokenizer": self._model(),
            "Recipe": self._recipe(),
            "ONNX check": self._check(),
            "Limits": self._limits(),
            "Loading": self._loading(),
            "Lineage": self._lineage(),
        }
        blocks = [
            f"# {_plain(self.name)}",
            f"A CTC speech recogniser with {self.facts.parameters:,} parameters, "
            "exported by asrflow.",
        ]
        for title, paragraphs in sections.items():
            blocks += [f"## {title}", *paragraphs]
        return "\n\n".join(blocks) + "\n"

    def _scores(self) -> Iterator[str]:
        if self.evaluation is None:
            yield "None: there was no dev or test set."
            return
        metrics, rows = self.evaluation["metrics"], []
        for split in ("dev", "test"):
            if scores := metrics[split]:
                if "greedy" in scores:
                    rows.append(_score_row(split, "greedy", scores["greedy"]))
                rows.append(_score_row(split, metrics["decoding"]["strategy"], scores))
        header = (
            "set",
            "decoding",
            "WER",
            "95 % interval",
            "CER",
            "95 % interval",
            "words",
            "rows",
        )
        yield _table(header, rows)
        yield "Scored in NeMo, not in Riva. The intervals are bootstrapped."
        for split in ("dev", "test"):
            if seen := (metrics[split] or {}).get("rows_trained_on"):
                yield f"The model was trained on {seen:,} of the {split} rows."

    def _data(self) -> Iterator[str]:
        if self.merge is None:
            yield _NOT_RECORDED
            return
        metrics = self.merge["metrics"]
        parts = [(source["split"], source["name"], source) for source in metrics["sources"]]
        parts += [(split, "(all)", metrics[split]) for split in SPLITS]
        parts.sort(key=lambda part: SPLITS.index(part[0]))
        yield _table(
            ("set", "source", "rows", "hours"),
            (
                (split, name, f"{size['rows']:,}", f"{size['hours']:,.3f}")
                for split, name, size in parts
            ),
        )
        yield f"Alphabet of the training text: {_plain(metrics['train']['alphabet'][:200])}"
        if not self.merge["config"]["corpus"]["train"]:
            yield "This is asrflow's demo corpus: synthetic German, spoken by espeak-ng."

    def _model(self) -> Iterator[str]:
        facts = self.facts
        kind = self.tokenizer["metrics"]["kind"] if self.tokenizer else facts.tokenizer_type
        rows = [
            ("class", facts.model_class),
            ("encoder", facts.encoder_class),
            *((name, facts.encoder[name]) for name in _ENCODER_SETTINGS if name in facts.encoder),
            ("subsampling", f"{facts.subsampling_factor}×, {facts.ms_per_timestep} ms a timestep"),
            ("features", facts.feature_summary),
            ("tokenizer", f"{kind}, {len(facts.pieces):,} pieces"),
            ("language code in Riva", self.export["language_code"]),
            ("decoder in Riva", self.export["decoder"]),
        ]
        yield _table(("property", "value"), rows)

    def _recipe(self) -> Iterator[str]:
        if self.train is None:
            yield _NOT_RECORDED
            return
        settings, metrics = self.train["settings"], self.train["metrics"]
        yield f"{metrics['steps']:,} steps. The weights are {_plain(metrics['final_model'])}."
        training = {name: settings["model"].get(name) for name in ("optim", "spec_augment")}
        items = dotted_items({**settings, "model": training})
        yield _table(("setting", "value"), (item for item in items if item[1] not in (None, {})))

    def _check(self) -> Iterator[str]:
        export = self.export
        yield (
            f"`onnx/model.onnx` has opset {export['opset']} and IR version {export['ir_version']}. "
            f"In onnxruntime, in batches of up to {max(export['checked_batch_sizes'])} and on "
            f"audio of {export['checked_seconds'][0]:g} to {export['checked_seconds'][-1]:g} s, "
            f"its log-probabilities were within {export['max_logit_difference']:.1e} of PyTorch's."
        )
        if export["checked_rows"]:
            yield (
                f"Greedy WER on {export['checked_rows']:,} dev rows: "
                f"{format_rate(export['onnx_wer'])} in onnxruntime, "
                f"{format_rate(export['pytorch_wer'])} in PyTorch."
            )

    def _limits(self) -> Iterator[str]:
        lines = ["asrflow has not run the Riva scripts against a server."]
        if longest := self.facts.longest_seconds:
            lines.append(f"The ONNX graph takes up to {longest:g} s of audio at a time.")
        lines += [f"Left out: {gap}" for gap in self.export["left_out"]]
        lines += [f"Warning: {warning}" for warning in self.export["warnings"]]
        yield "\n".join(f"- {_plain(line.replace('`', ''))}" for line in lines)

    def _loading(self) -> Iterator[str]:
        yield _LOADING.format(bands=self.facts.features["features"])
        if self.facts.tokenizer_type == "wpe":
            yield _WORDPIECE_NOTE

    def _lineage(self) -> Iterator[str]:
        yield f"SHA-256 of `model.nemo`: `{self.model_digest}`"
        if self.lineage:
            yield _table(
                ("stage", "key", "built (UTC)", "asrflow", "NeMo"),
                (
                    (
                        record["stage"],
                        record["key"],
                        record["created"][:16].replace("T", " "),
                        *(
                            record["packages"].get(name, "-")
                            for name in ("asrflow", "nemo_toolkit")
                        ),
                    )
                    for record in self.lineage
                ),
            )
            yield "In the workspace, `asrflow show KEY` prints what made each."


def _score_row(split: str, decoding: str, scores: Record) -> list[str]:
    cells = [split, decoding]
    for rate in ("wer", "cer"):
        cells += [
            format_rate(scores[rate]),
            " to ".join(map(format_rate, scores[f"{rate}_interval"])),
        ]
    return [*cells, f"{scores['words']:,}", f"{scores['rows']:,}"]


def _plain(value: object) -> str:
    """On one line, and with nothing that Markdown or HTML would act on."""
    text = " ".join(printable(value).split()).encode(errors="backslashreplace").decode()
    return _MARKUP.sub(r"\\\g<0>", text)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(map(_plain, line))} |" for line in lines)
