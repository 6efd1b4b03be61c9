"""A transducer as the head: which runs get one, and what it takes from its parent."""

from itertools import pairwise
from pathlib import Path

import pytest

from asrflow.acoustic.heads import head_of
from asrflow.acoustic.model.info import ModelInfo
from asrflow.api import Workspace
from asrflow.base.errors import UserError
from asrflow.tokenizer.extending import extended
from asrflow.tokenizer.loading import tokenizer_files, write_tokenizer
from tests.parents.stand_ins import stand_in
from tests.support.export import demo_rows
from tests.support.training import frozen_job, small_job, train_stage


@pytest.mark.parametrize(
    ("family", "words", "head", "is_new"),
    [
        ("tdt", [], "transducer", False),
        ("tdt", ["tokenizer.vocab_size=150"], "ctc", True),
        ("tdt", ["model.head=ctc"], "ctc", True),
        ("hybrid_tdt", [], "ctc", False),
        ("hybrid_tdt", ["model.head=transducer"], "transducer", False),
        ("ctc", ["model.head=transducer"], "transducer", True),
    ],
)
def test_the_head_of_a_tuned_model(workspace, parent_file, family, words, head, is_new):
    job = frozen_job(workspace, f"init_from={parent_file(family)}", *words)
    assert (head_of(job.network).__name__.rpartition(".")[2], job.has_new_head) == (head, is_new)
    # A CTC model's key is as it was before there was a choice.
    assert ("head" in job.keyed["settings"]["model"]) == (head != "ctc")


def test_interctc_is_off_or_refused(workspace):
    assert frozen_job(workspace, "model.head=transducer").trainer.interctc_weight == 0
    with pytest.raises(UserError, match="needs a CTC head"):
        train_stage(workspace, "model.head=transducer", "trainer.interctc_weight=0.3")


@pytest.mark.parametrize("family", ["rnnt", "hybrid_tdt"])
def test_new_pieces_leave_every_old_output_as_it_was(parent_file, tmp_path, family):
    import torch

    from asrflow.acoustic.heads import transducer
    from asrflow.acoustic.model.transfer import ParentWeights

    path = parent_file(family)
    info, old = ModelInfo.of_file(path), stand_in(family, path.parent)
    write_tokenizer(extended(tokenizer_files(path), "éñ"), tmp_path)
    model = transducer.build(info.network | transducer.sections(info.encoder, info), tmp_path)
    assert "160 of 162 pieces keep" in transducer.transfer(ParentWeights(path), model)
    encoded = torch.randn(1, 3, info.encoder["d_model"])

    def logits(nemo):
        nemo.eval().joint.log_softmax = False
        predicted, _ = nemo.decoder.predict(torch.tensor([[nemo.decoder.blank_idx, 5, 159]]))
        return nemo.joint.joint(encoded, predicted)

    new = logits(model.nemo)
    torch.testing.assert_close(torch.cat([new[..., :160], new[..., 162:]], -1), logits(old))


@pytest.mark.slow
def test_a_tdt_from_scratch_goes_on_and_is_a_stock_model(cli, tmp_path):
    from nemo.collections.asr.models import ASRModel

    from asrflow.acoustic.model.weights import weights_in

    root, *words = small_job(tmp_path, "model.head=transducer")
    first = train_stage(root, *words).path / "model.nemo"
    more = ("continue_from=latest", "trainer.max_steps=1", "model.optim.lr=1e-9")
    second = Path(cli("train", "--json", root, *more).json["train"]["path"], "model.nemo")
    name = "joint.joint_net.2.weight"
    assert weights_in(second)[name].allclose(weights_in(first)[name], atol=1e-6)
    assert "keeps that model's architecture" in cli("train", root, *more, "model.head=ctc").err
    stock = ASRModel.restore_from(str(second))
    assert stock.cfg.decoding.durations == [0, 1, 2, 3, 4]
    assert len(stock.transcribe([demo_rows(1)[0].load_audio()], verbose=False)) == 1


@pytest.mark.slow
def test_a_tdt_is_adapted_in_bf16_and_continued(parent_file, few_clips, tmp_path):
    from asrflow.acoustic.model.weights import weights_in

    root, parent = f"root={tmp_path}", parent_file("tdt")
    short = ("trainer.max_steps=2", "batch.workers=0", "trainer.compare_with_start=false")
    start = (f"init_from={parent}", "trainer.lora_rank=2", "trainer.precision=bf16")
    corpus = [word for word in few_clips.overrides if word.startswith("corpus.")]
    first = train_stage(root, *corpus, *start, *short)
    second = Workspace(tmp_path).train(f"continue_from={first.label}", *short)["train"]
    assert second.settings["trainer"]["lora_rank"] == 2
    files = parent, first.path / "model.nemo", second.path / "model.nemo"
    for old, new in pairwise(map(weights_in, files)):
        changed = {name for name in old if not old[name].equal(new[name])}
        assert {"encoder.layers.0.feed_forward1.linear1.weight", "joint.enc.weight"} <= changed
        assert not [name for name in changed if "conv" in name]
