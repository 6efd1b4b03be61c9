"""Without NeMo, a model gives what it gives in NeMo."""

import subprocess
import sys

import pytest

from asrflow.acoustic.model.info import ModelInfo
from tests.parents.stand_ins import demo_texts, stand_in, write_pieces
from tests.support.export import demo_rows
from tests.support.models.demo import MODEL


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    texts = [f"{text}, ja." for text in demo_texts()]
    return write_pieces(tmp_path_factory.mktemp("pieces"), texts, size=50)


def saved(nemo, folder):
    """With weights under which no part of the network goes unnoticed."""
    import torch

    torch.manual_seed(0)
    for name, weight in nemo.state_dict().items():
        if name.endswith("running_var"):
            weight.uniform_(0.5, 1.5)
        elif weight.is_floating_point() and not name.startswith("preprocessor"):
            weight.add_(0.2 * torch.randn_like(weight))
    if hasattr(nemo, "joint"):
        nemo.decoder.prediction["embed"].weight.data[-1] = 0
    nemo.save_to(str(path := folder / "model.nemo"))
    return path, nemo.eval()


def clips():
    first, second, third = (row.load_audio() for row in demo_rows(3))
    return [first, second[:9_001], third[:16_000]]


@pytest.mark.parametrize(
    ("family", "encoder"),
    [
        ("ctc", {"n_layers": 2}),
        ("ctc", {"att_context_size": [5, 2], "xscaling": True}),
        ("hybrid_tdt", {}),
        ("rnnt", {}),
        ("tdt", {}),
    ],
)
def test_it_encodes_and_decodes_as_nemo_does(pieces, tmp_path, family, encoder):
    import torch

    from asrflow.acoustic.decoding.transducer.greedy import TransducerSearch
    from asrflow.acoustic.lean.model import LeanModel
    from asrflow.acoustic.model.model import AcousticModel

    path, nemo = saved(stand_in(family, pieces, encoder), tmp_path)
    info = ModelInfo.of_file(path)
    lean, stock = LeanModel.open(path, info), AcousticModel.restore(path)
    assert (lean.pieces, lean.frame_seconds) == (stock.pieces, stock.frame_seconds)
    encoded = lean.encoded(clips())
    torch.testing.assert_close(encoded, stock.encoded(clips()), atol=2e-3, rtol=0)
    if info.head:
        torch.testing.assert_close(
            lean.log_probs(clips()), stock.log_probs(clips()), atol=1e-2, rtol=0
        )
    if info.transducer:
        for row, found in zip(encoded, TransducerSearch(lean).best(encoded), strict=True):
            [expected] = nemo.decoding.rnnt_decoder_predictions_tensor(
                row.T[None], torch.tensor([len(row)])
            )
            assert found.path[:, 0].tolist() == expected.y_sequence.tolist() != []
    for ids in torch.randint(lean.blank, (200, 6)).tolist():
        assert lean.text(ids) == stock.text(ids)
    for word in ("guten", "ja.", "λ"):
        assert lean.spell(word) == stock.spell(word)


@pytest.mark.parametrize(
    ("family", "encoder"),
    [("cache_aware", {}), ("ctc", {"self_attention_model": "abs_pos"}), ("ctc", {"feat_out": 16})],
)
def test_any_other_network_is_left_to_nemo(pieces, tmp_path, family, encoder):
    from asrflow.acoustic.families.nemo import load_model
    from asrflow.acoustic.model.model import AcousticModel

    path, _ = saved(stand_in(family, pieces, encoder), tmp_path)
    assert isinstance(load_model(path, "cpu"), AcousticModel)


def test_transcribing_imports_no_nemo(tmp_path):
    [row] = demo_rows(1)
    command = [sys.executable, "-X", "importtime", "-m", "asrflow", "transcribe", "--from", MODEL]
    done = subprocess.run(
        [*command, row.audio_filepath, f"root={tmp_path}"], capture_output=True, text=True
    )
    assert row.text.split()[0].lower() in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"torch", "nemo"} == {"torch"}
