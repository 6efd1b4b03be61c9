"""Small models for export tests."""

import re
import socket
import subprocess
import sys
import tarfile
from itertools import islice

import pytest

from asrflow.acoustic.heads import ctc
from asrflow.acoustic.model.info import ModelInfo
from asrflow.base.bundle import DEMO_DIR
from asrflow.base.files import read_json_lines
from asrflow.export.facts import ModelFacts
from asrflow.export.riva.tools import find_tools
from asrflow.io.rows import read_rows

MODULES = "nemo.collections.asr.modules"
PREPROCESSOR = {
    "_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor",
    "features": 80,
    "window_size": 0.025,
    "pad_to": 0,
}
ENCODER = {
    "_target_": f"{MODULES}.ConformerEncoder",
    "feat_in": 80,
    "n_layers": 1,
    "d_model": 48,
    "n_heads": 2,
    "subsampling": "striding",
    "subsampling_factor": 4,
    "subsampling_conv_channels": 8,
    "conv_kernel_size": 9,
}
FAST = {"subsampling": "dw_striding", "subsampling_factor": 8}
CACHE_AWARE = {
    "att_context_style": "chunked_limited",
    "att_context_size": [[8, 3], [8, 0]],
    "causal_downsampling": True,
    "conv_context_size": "causal",
}
# Settings that keep an export's scoring short.
QUICK = (
    "export.streaming_seconds=4",
    "export.written_form=false",
    "export.flashlight.beam_size=24",
    "decoding.tuning_seconds=10",
)

ARPA = """\
\\data\\
ngram 1=6
ngram 2=1

\\1-grams:
-1.2\t<unk>
-99\t<s>\t-0.3
-0.7\t</s>
-0.7\tdie\t-0.3
-0.7\tbrücke
-9e-1\tCafé

\\2-grams:
-0.2\tdie brücke

\\end\\
"""

needs_riva_tools = pytest.mark.skipif(
    find_tools() is None, reason="needs NVIDIA's packages: run `make riva-tools`"
)


# Runs a script that can import, beside Python's own modules, only what the card has it install.
_ALONE = """
import runpy, sys

class Only:
    def find_spec(self, name, *_):
        allowed = ("numpy", "onnxruntime", "flashlight", "soundfile", "cffi", "typing_extensions")
        is_pythons = name.startswith("_") or name.split(".")[0] in sys.stdlib_module_names
        if not is_pythons and not name.startswith(allowed):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Only())
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def run_client(folder, *arguments):
    command = [sys.executable, "-I", "-c", _ALONE, folder / "transcribe.py", *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def traces_in(folder, *places):
    """The files, in archives too, that name one of these places, the code's, a host or an owner."""
    host = re.escape(socket.gethostname())
    paths = [re.escape(str(place)) for place in (*places, DEMO_DIR.parent, sys.prefix)]
    trace, found = re.compile("|".join([f'"{host}"', *paths]).encode()), []
    for path in folder.rglob("*"):
        if path.is_symlink() or (path.is_file() and trace.search(path.read_bytes())):
            found.append(path.name)
        if path.suffix in (".nemo", ".riva"):
            with tarfile.open(path) as archive:
                for each in archive:
                    content = archive.extractfile(each).read() if each.isfile() else b""
                    if each.uname or each.gname or trace.search(content + each.name.encode()):
                        found.append(f"{path.name}/{each.name}")
    return found


def facts_of(encoder=(), preprocessor=(), tokenizer="bpe", pieces=("<unk>", "▁a", "b"), head="ctc"):
    config = {
        "encoder": ENCODER | dict(encoder),
        "preprocessor": PREPROCESSOR | dict(preprocessor),
    }
    factor = config["encoder"]["subsampling_factor"]
    info = ModelInfo(config, "decoder", list(pieces), tokenizer, head, 0.0)
    return ModelFacts("EncDecCTCModelBPE", info, pieces, factor, 1000, 200.0)


def demo_rows(count):
    return list(islice(read_rows(DEMO_DIR / "dev.json"), count))


def small_conformer(folder, wordpiece=False, preprocessor=(), **encoder):
    """With random weights, and pieces that spell the demo's dev set."""
    import sentencepiece
    import torch

    from asrflow.tokenizer.loading import add_missing_vocabularies, write_lines

    texts = [record["text"] for record in read_json_lines(DEMO_DIR / "dev.json")]
    if wordpiece:
        words = sorted({word for text in texts for word in text.split()})
        pieces = [*(word[:3] for word in words), *(f"##{word[3:]}" for word in words if word[3:])]
        specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        write_lines(folder / "vocab.txt", dict.fromkeys([*specials, *pieces]))
    else:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_prefix=folder / "tokenizer",
            model_type="bpe",
            vocab_size=200,
            character_coverage=1.0,
            minloglevel=2,
        )
        add_missing_vocabularies(folder)
    torch.manual_seed(0)
    network = {"preprocessor": PREPROCESSOR | dict(preprocessor), "encoder": ENCODER | encoder}
    return ctc.build(network, folder).nemo.eval()


def small_convolutional_model(labels=" abcdefghijklmnopqrstuvwxyz", sample_rate=16_000):
    """A QuartzNet in small: it writes characters, and has no tokenizer."""
    from nemo.collections.asr.models import EncDecCTCModel
    from omegaconf import OmegaConf

    labels = list(labels)
    block = {"filters": 16, "repeat": 1, "kernel": [5], "stride": [2], "dilation": [1]}
    config = {
        "labels": labels,
        "preprocessor": {
            "_target_": PREPROCESSOR["_target_"],
            "features": 64,
            "sample_rate": sample_rate,
        },
        "encoder": {
            "_target_": f"{MODULES}.ConvASREncoder",
            "feat_in": 64,
            "activation": "relu",
            "jasper": [block | {"dropout": 0.0, "residual": False}],
        },
        "decoder": {
            "_target_": f"{MODULES}.ConvASRDecoder",
            "feat_in": 16,
            "num_classes": len(labels),
            "vocabulary": labels,
        },
    }
    return EncDecCTCModel(OmegaConf.create(config)).eval()


def hybrid_of(ctc, tokenizer_folder):
    """A hybrid with this model's encoder and CTC head, and a transducer of random weights."""
    from nemo.collections.asr.models import EncDecHybridRNNTCTCBPEModel
    from omegaconf import OmegaConf

    sections = OmegaConf.to_container(ctc.cfg)
    config = {
        "sample_rate": sections["sample_rate"],
        "preprocessor": sections["preprocessor"],
        "encoder": sections["encoder"],
        "tokenizer": {"dir": str(tokenizer_folder), "type": "bpe"},
        "model_defaults": {"enc_hidden": ctc.cfg.encoder.d_model, "pred_hidden": 8},
        "decoder": {
            "_target_": f"{MODULES}.RNNTDecoder",
            "prednet": {"pred_hidden": 8, "pred_rnn_layers": 1},
        },
        "joint": {
            "_target_": f"{MODULES}.RNNTJoint",
            "jointnet": {"joint_hidden": 8, "activation": "relu"},
        },
        "decoding": {"strategy": "greedy", "greedy": {}, "beam": {}},
        "loss": {"loss_name": "pytorch"},
        "aux_ctc": {"decoder": sections["decoder"]},
    }
    hybrid = EncDecHybridRNNTCTCBPEModel(OmegaConf.create(config))
    hybrid.encoder.load_state_dict(ctc.encoder.state_dict())
    hybrid.ctc_decoder.load_state_dict(ctc.decoder.state_dict())
    return hybrid


def trace_as_past_2_gb(monkeypatch):
    """PyTorch then writes each weight to a file of its own."""
    import onnx
    import torch

    def export(module, example, path, export=torch.onnx.export, **options):
        export(module, example, path, **options)
        onnx.save(onnx.load(path), path, save_as_external_data=True, all_tensors_to_one_file=False)

    monkeypatch.setattr(torch.onnx, "export", export)
    monkeypatch.setattr("asrflow.acoustic.onnx.trace._MOST_BYTES_IN_A_GRAPH", 0)


def learn_by_heart(model, rows, steps=200):
    """Train until the model writes these few rows, so that it has transcripts worth comparing."""
    import torch

    def padded(sequences):
        tensors = [torch.tensor(sequence) for sequence in sequences]
        lengths = torch.tensor([len(tensor) for tensor in tensors])
        return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True), lengths

    audio, samples = padded(row.load_audio() for row in rows)
    features, frames = model.preprocessor(input_signal=audio, length=samples)
    targets, tokens = padded(model.tokenizer.text_to_ids(row.text) for row in rows)
    optimiser = torch.optim.Adam(model.parameters(), lr=5e-3)
    model.train()
    for _ in range(steps):
        # The clients' features and frame counts differ a little from NeMo's.
        log_probs, lengths, _ = model(
            processed_signal=features + 0.3 * torch.randn_like(features),
            processed_signal_length=frames - torch.randint(16, frames.shape),
        )
        # sherpa-onnx drops the last frame, so the text has to end before it.
        last_blank = log_probs[torch.arange(len(rows)), lengths - 1, -1]
        loss = -last_blank.mean() + model.loss(
            log_probs=log_probs, targets=targets, input_lengths=lengths - 1, target_lengths=tokens
        )
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
    return model.eval()
