"""What onnx-asr and sherpa-onnx need beside the graph, and in it."""

from collections.abc import Mapping
from pathlib import Path

from asrflow.base.files import write_json
from asrflow.export.facts import ModelFacts

GRAPH_NAME, INT8_NAME, FEATURES_NAME = "model.onnx", "model.int8.onnx", "features.npz"
STREAMING_FOLDER = "onnx-streaming"
# The same table, under the name that each client's documentation uses.
_SYMBOL_TABLES = ("vocab.txt", "tokens.txt")
_OWN_FILES = ("config.json", FEATURES_NAME, *_SYMBOL_TABLES)
_WORD_START = "▁"


def complete_onnx_folder(folder: Path, facts: ModelFacts) -> int:
    """Add the clients' files and metadata to the traced graph. Returns its IR version."""
    for name in _SYMBOL_TABLES:
        _write_symbols(folder / name, facts)
    write_json(
        folder / "config.json",
        {
            "model_type": "nemo-conformer-ctc",
            "features_size": facts.features["features"],
            "subsampling_factor": facts.subsampling_factor,
        },
    )
    return _stamp_graph(folder / GRAPH_NAME, facts, {"vocab_size": len(facts.pieces) + 1})


def complete_streaming_folder(folder: Path, facts: ModelFacts, sizes: Mapping[str, int]) -> None:
    """`sizes` are those of the graph's chunk and caches."""
    _write_symbols(folder / "tokens.txt", facts)
    # Unlike its offline recogniser, sherpa-onnx's online one adds the blank itself.
    _stamp_graph(folder / GRAPH_NAME, facts, {"vocab_size": len(facts.pieces), **sizes})


def external_weights(graph: Path) -> list[Path]:
    """Past protobuf's limit of 2 GB, the weights lie in files beside the graph."""
    return [
        path
        for path in sorted(graph.parent.iterdir())
        if path != graph and path.name not in _OWN_FILES
        if path.name.startswith(INT8_NAME) == (graph.name == INT8_NAME)
    ]


def graph_bytes(graph: Path) -> int:
    return sum(path.stat().st_size for path in (graph, *external_weights(graph)))


def _write_symbols(path: Path, facts: ModelFacts) -> None:
    symbols = [
        *(_client_symbol(piece, facts.info.tokenizer_type) for piece in facts.pieces),
        "<blk>",
    ]
    lines = "".join(f"{symbol} {index}\n" for index, symbol in enumerate(symbols))
    path.write_text(lines, encoding="utf-8")


def _client_symbol(piece: str, tokenizer_type: str | None) -> str:
    """Both clients know one way to mark a word's start: SentencePiece's."""
    if tokenizer_type == "wpe":
        return piece[2:] if piece.startswith("##") and piece[2:] else _WORD_START + piece
    return "".join(_WORD_START if character.isspace() else character for character in piece)


def _stamp_graph(path: Path, facts: ModelFacts, sizes: Mapping[str, int]) -> int:
    import onnx

    graph = onnx.load(path, load_external_data=False)
    normalize = facts.features["normalize"]
    metadata = {
        "model_type": facts.model_class,
        **sizes,
        "subsampling_factor": facts.subsampling_factor,
        "normalize_type": normalize if normalize in ("per_feature", "all_features") else "",
        "feat_dim": facts.features["features"],
    }
    onnx.helper.set_model_props(graph, {name: str(value) for name, value in metadata.items()})
    # A runtime refuses any IR version newer than itself, whatever the graph uses.
    graph.ir_version = onnx.helper.find_min_ir_version_for(list(graph.opset_import))
    onnx.save(graph, path)
    onnx.checker.check_model(path)
    return graph.ir_version
