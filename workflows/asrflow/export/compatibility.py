"""Why Riva or an ONNX client may not take a model."""

from collections.abc import Iterator, Mapping
from typing import Any

from asrflow.acoustic.heads import transducer
from asrflow.acoustic.model.info import ModelInfo
from asrflow.export.facts import STANDARD_FEATURES, ModelFacts

_RIVA_ENCODERS = ("ConformerEncoder", "ConvASREncoder")
_RIVA_MODELS = ("EncDecCTCModelBPE", "EncDecCTCModel", "EncDecRNNTBPEModel")
_RIVA_SUBSAMPLING = (("striding", 4), ("dw_striding", 8))
_RIVA_CONFORMER = {
    "self_attention_model": "rel_pos",
    "conv_norm_type": "batch_norm",
    "causal_downsampling": False,
}
_NEWEST_RIVA_OPSET = 19


def export_obstacle(encoder: Mapping[str, Any]) -> str | None:
    """Why a model with this section in its config cannot be exported at all."""
    if encoder.get("self_attention_model") != "rel_pos_local_attn":
        return None
    return (
        "its encoder has self_attention_model=rel_pos_local_attn, whose sliding windows come out "
        "wrong in a traced ONNX graph. Start from a model with rel_pos attention, which can be "
        "made local with model.encoder.att_context_size."
    )


def head_obstacle(info: ModelInfo, head: str) -> str | None:
    """The clients know only NeMo's usual transducer, and take a duration's index for its length."""
    durations = info.transducer.get("decoding", {}).get("durations") or []
    if head == "ctc" or (transducer.is_in(info) and durations == [*range(len(durations))]):
        return None
    return (
        "its transducer is stateless or a HAT, or has other durations than 0, 1, 2 and so on. "
        "Fine-tune it with model.head=ctc."
    )


def compatibility_warnings(facts: ModelFacts, opset: int) -> Iterator[str]:
    if reasons := list(_undocumented_for_riva(facts)):
        yield (
            f"Riva is not documented to take this model: it has {'; '.join(reasons)}. It may "
            "deploy all the same. Training with experiment=riva keeps to NVIDIA's architectures."
        )
    if facts.lookahead:
        yield (
            "the Riva scripts use no caches: they give this model each chunk with the audio before "
            "it, and set featurizer.norm_per_feature=False. Check the server's transcripts: the "
            "model fails on normalised features."
        )
    if opset > _NEWEST_RIVA_OPSET:
        yield f"export.opset={opset} is newer than the {_NEWEST_RIVA_OPSET} that Riva documents."
    if unusual := _unusual_features(facts):
        yield (
            "onnx-asr and sherpa-onnx compute NeMo's standard features, so from raw audio they may "
            f"not give this model's transcripts: it has {unusual}. "
            "Feed the graph features from NeMo's preprocessor."
        )


def _undocumented_for_riva(facts: ModelFacts) -> Iterator[str]:
    if facts.model_class not in _RIVA_MODELS:
        yield f"the class {facts.model_class}, which is no plain {facts.head.name} model"
    if facts.info.encoder_class not in _RIVA_ENCODERS:
        yield f"the encoder {facts.info.encoder_class}"
    if facts.info.encoder_class == "ConformerEncoder":
        yield from _unlike_published_conformers(facts)
    if facts.info.tokenizer_type == "wpe":
        yield "a WordPiece tokenizer, where Riva's lexicon is spelled with SentencePiece"
    if facts.info.tokenizer_type == "agg":
        yield "one tokenizer for each language, which Riva does not support"
    if unusual := _unusual_features(facts):
        yield f"features unlike those of NVIDIA's Conformers ({unusual})"


def _unlike_published_conformers(facts: ModelFacts) -> Iterator[str]:
    encoder = facts.info.encoder
    context = list(encoder.get("att_context_size") or [-1, -1])
    if context != [-1, -1] and not facts.lookahead:
        yield f"local attention (att_context_size={context}), where NVIDIA's have full attention"
    subsampling = encoder.get("subsampling", "striding")
    if (subsampling, facts.subsampling_factor) not in _RIVA_SUBSAMPLING:
        yield (
            f"{facts.subsampling_factor}× {subsampling} subsampling, where NVIDIA's have "
            "4× striding or 8× dw_striding"
        )
    for name, usual in _RIVA_CONFORMER.items():
        if encoder.get(name, usual) != usual and not facts.lookahead:
            yield f"{name}={encoder[name]}, where NVIDIA's have {usual}"


def _unusual_features(facts: ModelFacts) -> str:
    features = facts.features
    usual = STANDARD_FEATURES | {"features": 128 if features["features"] == 128 else 80}
    if facts.lookahead:
        # No cache-aware model normalises, and its card names only the clients that need not.
        del usual["normalize"]
    unusual = (name for name in usual if features[name] != usual[name])
    return ", ".join(f"preprocessor.{name}={features[name]}" for name in unusual)
