"""The model card's instructions: how to load the model, and what a Riva request can ask for."""

from collections.abc import Iterator

from asrflow.export.facts import ModelFacts
from asrflow.export.metrics import ExportMetrics

# sherpa-onnx decodes a chunk once it has the first frame of the next.
_TAIL_MS = 100

_CLIENT = """\
With no NeMo, by the script in this folder{int8}:

```sh
pip install onnxruntime numpy soundfile{flashlight}
python transcribe.py speech.wav
```"""

_NEMO = """\
NeMo:

```python
from nemo.collections.asr.models import ASRModel

print(ASRModel.restore_from("model.nemo").transcribe(["speech.wav"])[0].text)
```"""

_ONNX_ASR = """\
onnx-asr:

```python
import onnx_asr

print(onnx_asr.load_model("{kind}", "onnx").recognize("speech.wav"))
```"""

_SHERPA_STREAMING = """\
sherpa-onnx 2.0.4 or later, as the audio arrives. Earlier versions compute other features, and so
does onnx-asr, which always normalises them.

```python
import numpy
import sherpa_onnx
import soundfile

recognizer = sherpa_onnx.OnlineRecognizer.from_nemo_ctc(
    model="onnx-streaming/model.onnx", tokens="onnx-streaming/tokens.txt", feature_dim={bands}
)
audio, rate = soundfile.read("speech.wav", dtype="float32")
audio = numpy.pad(audio, (80, {tail}))  # to match NeMo's frames, and to fill the last chunk
stream = recognizer.create_stream()
for start in range(0, len(audio), 1600):
    stream.accept_waveform(rate, audio[start : start + 1600])
    while recognizer.is_ready(stream):
        recognizer.decode_stream(stream)
print(recognizer.get_result(stream))
```"""

_LOADING = """\
sherpa-onnx, on a whole file:

```python
import numpy
import sherpa_onnx
import soundfile

recognizer = sherpa_onnx.OfflineRecognizer.{loader} feature_dim={bands}
)
audio, rate = soundfile.read("speech.wav", dtype="float32")
stream = recognizer.create_stream()
stream.accept_waveform(rate, numpy.pad(audio, (80, 0)))  # 5 ms later, to match NeMo's frames
recognizer.decode_stream(stream)
print(stream.result.text.strip())
```

Riva: inside NVIDIA's container, run `riva/build_streaming.sh` (`riva/build_streaming_hydra.sh`
where `riva-build` takes `--config-name`), then `riva/deploy_streaming.sh`. The `offline` scripts
work alike. If the server returns empty transcripts, build again in fp32: give the script
`--nn.use_trt_fp32`, or `nn.use_trt_fp32=True` in Hydra's syntax."""

_WORDPIECE_NOTE = (
    "NeMo looks up `bert-base-cased` on the Hugging Face hub to restore a WordPiece model."
)

_BOOSTING = """\
`riva/boost.tsv` has the {count:,} phrases to favour, each with its relative weight, and their words
are in the lexicon. Riva boosts them only in a request that names them:

```py
import riva.client

config = riva.client.RecognitionConfig(language_code="{language_code}", max_alternatives=1)
with open("riva/boost.tsv", encoding="utf-8") as file:
    for phrase, weight in (line.split("\\t") for line in file):
        riva.client.add_word_boosting_to_config(config, [phrase], 20 * float(weight))
service = riva.client.ASRService(riva.client.Auth(uri="localhost:50051"))
with open("speech.wav", "rb") as file:
    print(service.offline_recognize(file.read(), config))
```

NVIDIA recommends scores of 20 to 100. That scale is not asrflow's, so check the effect on the
server. `transcribe.py` does not boost."""

_WRITTEN_FORM = """\
The scripts give `riva-build` the grammars that write numbers, dates and amounts in digits. A
request with `verbatim_transcripts=True` goes without them, as the scores above do."""


def loading(facts: ModelFacts, export: ExportMetrics, onnx_asr_kind: str) -> Iterator[str]:
    yield "From this folder, with 16 kHz mono audio in `speech.wav`."
    if export.client:
        yield _CLIENT.format(
            int8=" (`--int8` takes the smaller graph)" if export.int8_bytes else "",
            flashlight=" flashlight-text" if export.flashlight else "",
        )
    yield _NEMO
    bands = facts.features["features"]
    if chunked := export.onnx_streaming:
        yield _SHERPA_STREAMING.format(bands=bands, tail=16 * (chunked.latency_ms + _TAIL_MS))
    elif not facts.lookahead:
        yield _ONNX_ASR.format(kind=onnx_asr_kind)
    yield _LOADING.format(loader=facts.head.sherpa_loader, bands=bands)
    if facts.info.tokenizer_type == "wpe":
        yield _WORDPIECE_NOTE


def requests(export: ExportMetrics) -> Iterator[str]:
    if count := export.boosted_phrases:
        yield _BOOSTING.format(count=count, language_code=export.language_code)
    if export.written_form:
        yield _WRITTEN_FORM
