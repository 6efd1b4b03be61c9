"""A stand-in of each of NVIDIA's families as the parent."""

import pytest

from asrflow.base.bundle import DEMO_DIR
from asrflow.config.compose import compose_config
from asrflow.config.recipe import CorpusFacts
from asrflow.pipeline.run import Run
from asrflow.pipeline.stages.train import resolved_for
from tests.parents.checks import check_scores_and_export, keeping_its_weights
from tests.parents.stand_ins import FAMILIES, stand_in
from tests.support.export import demo_rows
from tests.support.scoring import write_manifest
from tests.support.training import train_stage

pytestmark = pytest.mark.slow
FACTS = CorpusFacts(hours=1, rows=500, characters=50_000, alphabet_size=30)
FEW_STEPS = ("trainer.max_steps=5", "batch.seconds=6", "batch.workers=0", "trainer.accelerator=cpu")


@pytest.fixture(scope="module")
def on_the_demo(workspace, tmp_path_factory):
    """The demo's training set and two rows to score."""
    folder = tmp_path_factory.mktemp("families")
    return [
        workspace,
        f"corpus.train=[{','.join(map(str, sorted(DEMO_DIR.glob('train_*.json'))))}]",
        f"corpus.dev={write_manifest(folder / 'dev.json', demo_rows(2))}",
    ]


@pytest.mark.parametrize("family", FAMILIES)
def test_it_tunes_from_the_parents_weights(parent_file, on_the_demo, family):
    parent = parent_file(family)
    with keeping_its_weights(family, parent):
        run = Run(compose_config([*on_the_demo, f"init_from={parent}", *FEW_STEPS]))
        assert run.need("train").metrics["unalignable_rows"] == 0
    choice = run.need("tokenizer").metrics["from_parent"]["choice"]
    assert choice == ("replace" if family == "nest" else "keep")


# The results differ only in their encoders, and these two are the least like the demo's.
@pytest.mark.parametrize("family", ["tdt", "cache_aware"])
def test_the_result_exports(cli, parent_file, on_the_demo, no_tools, family):
    parent = parent_file(family)
    words = (f"init_from={parent}", "model.head=ctc", *FEW_STEPS)
    made = cli("train", "--json", *on_the_demo, *words).json
    check_scores_and_export(cli, family, parent, made, on_the_demo[0])


def test_an_offline_parent_is_made_to_stream(parent_file, on_the_demo):
    import torch

    from asrflow.acoustic.model.model import AcousticModel
    from asrflow.acoustic.model.weights import weights_in

    parent, barely = parent_file("hybrid_rnnt"), ("trainer.max_steps=1", "model.optim.lr=1e-9")
    tuned = train_stage(*on_the_demo, f"init_from={parent}", "experiment=streaming", *barely)
    model, old = AcousticModel.restore(tuned.path / "model.nemo"), weights_in(parent)
    assert model.encoder.att_context_size_all == [[70, 13], [70, 6], [70, 1]]
    name = "encoder.layers.0.feed_forward1.linear1.weight"
    assert torch.allclose(model.nemo.state_dict()[name], old[name], atol=1e-6)
    clip = demo_rows(1)[0].load_audio()
    whole, start = (model.log_probs([audio])[0] for audio in (clip, clip[:20_000]))
    assert torch.allclose(whole[:14], start[:14], atol=1e-4)

    # Its own child masks features with the same value, though nothing says that it streams.
    child = Run(compose_config([*on_the_demo, f"init_from={tuned.key}"]))
    assert resolved_for(child, FACTS).network["spec_augment"]["mask_value"] == -10


def test_one_lookahead_can_be_taken_from_several(parent_file, on_the_demo):
    words = (f"init_from={parent_file('cache_aware')}", "model.encoder.att_context_size=[70,6]")
    encoder = resolved_for(Run(compose_config([*on_the_demo, *words])), FACTS).network["encoder"]
    assert (encoder["att_context_size"], encoder.get("att_context_probs")) == ([70, 6], None)


def test_an_encoder_that_was_masked_after_its_subsampling(on_the_demo, tmp_path):
    from asrflow.acoustic.model.weights import weights_in

    nest = stand_in("nest", None, mask_position="post_conv")
    nest.save_to(tmp_path / "nest.nemo")
    frozen = ("trainer.max_steps=1", "trainer.freeze_encoder_steps=1")
    tuned = train_stage(*on_the_demo, f"init_from={tmp_path}/nest.nemo", *frozen)
    weight = weights_in(tuned.path / "model.nemo")["encoder.pre_encode.out.weight"]
    assert weight.equal(nest.encoder.pre_encode.pre_encode.out.weight)
