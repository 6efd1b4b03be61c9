"""A stand-in of each of NVIDIA's families as the parent."""

from pathlib import Path

import pytest

from asrflow.base.bundle import DEMO_DIR
from asrflow.base.files import read_json_lines
from tests.parents.stand_ins import FAMILIES, stand_in
from tests.support.export import demo_rows
from tests.support.scoring import write_manifest
from tests.support.training import before_each_step, train_stage

pytestmark = pytest.mark.slow
FEW_STEPS = ("trainer.max_steps=5", "batch.seconds=6", "batch.workers=0", "trainer.accelerator=cpu")
QUICK_EXPORT = ("export.decoder=greedy", "export.streaming_seconds=0", "export.written_form=false")


@pytest.fixture(scope="module")
def on_the_demo(workspace, tmp_path_factory):
    """The demo's training set and two rows to score."""
    folder = tmp_path_factory.mktemp("families")
    return [
        workspace,
        f"corpus.train=[{','.join(map(str, sorted(DEMO_DIR.glob('train_*.json'))))}]",
        f"corpus.dev={write_manifest(folder / 'dev.json', demo_rows(2))}",
    ]


def copy_of(module):
    return {name: weight.clone() for name, weight in module.state_dict().items()}


def are_as_in(weights, stored, prefix):
    return all(weight.equal(stored[f"{prefix}.{name}"]) for name, weight in weights.items())


@pytest.mark.parametrize("family", FAMILIES)
def test_it_tunes_exports_and_is_restored_by_nemo(cli, parent_file, on_the_demo, no_tools, family):
    from nemo.collections.asr.models import ASRModel, EncDecCTCModelBPE

    from asrflow.acoustic.model.weights import weights_in

    parent, seen, decoders = parent_file(family), [], FAMILIES[family][0]
    with before_each_step(
        lambda module, _: seen.append(
            [*map(copy_of, (module.model.encoder, module.model.ctc_head))]
        )
    ):
        result = cli("train", "--json", *on_the_demo, f"init_from={parent}", *FEW_STEPS)
    made, stored = result.json, weights_in(parent)

    encoder_is_the_parents = [are_as_in(encoder, stored, "encoder") for encoder, _ in seen]
    if "ctc" in decoders:
        assert are_as_in(seen[0][1], stored, "ctc_decoder" if len(decoders) > 1 else "decoder")
        assert encoder_is_the_parents == [True, False, False, False, False]
    else:
        assert encoder_is_the_parents == [True, True, False, False, False]
        assert not all(seen[0][1][name].equal(weight) for name, weight in seen[1][1].items())
    choice = made["tokenizer"]["metrics"]["from_parent"]["choice"]
    assert choice == ("keep" if decoders else "replace")
    assert made["train"]["metrics"]["unalignable_rows"] == 0
    assert ("against_parent" in made["evaluate"]["metrics"]["dev"]) == bool(decoders)

    export = cli("export", "--json", on_the_demo[0], *QUICK_EXPORT).json["export"]
    assert export["metrics"]["max_logit_difference"] < 1e-3
    restored = ASRModel.restore_from(str(Path(export["path"], "model.nemo")))
    assert type(restored) is EncDecCTCModelBPE
    rows = [*read_json_lines(Path(made["evaluate"]["path"], "dev.jsonl"))]
    clips = [row.load_audio() for row in demo_rows(2)]
    by_nemo = [each.text for each in restored.transcribe(clips, verbose=False)]
    assert by_nemo == [row["pred_text"] for row in rows]
    if decoders in (("rnnt",), ("tdt",)):
        theirs = ASRModel.restore_from(str(parent)).transcribe(clips, verbose=False)
        assert [each.text.split() for each in theirs] == [r["parent_text"].split() for r in rows]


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
    child = train_stage(*on_the_demo, f"init_from={tuned.key}", *barely)
    assert child.record["settings"]["model"]["spec_augment"]["mask_value"] == -10


def test_one_lookahead_can_be_taken_from_several(parent_file, on_the_demo):
    words = (f"init_from={parent_file('cache_aware')}", "model.encoder.att_context_size=[70,6]")
    tuned = train_stage(*on_the_demo, *words, "trainer.max_steps=1")
    assert tuned.record["settings"]["model"]["encoder"]["att_context_size"] == [70, 6]


def test_an_encoder_that_was_masked_after_its_subsampling(on_the_demo, tmp_path):
    from asrflow.acoustic.model.weights import weights_in

    nest = stand_in("nest", None, mask_position="post_conv")
    nest.save_to(tmp_path / "nest.nemo")
    frozen = ("trainer.max_steps=1", "trainer.freeze_encoder_steps=1")
    tuned = train_stage(*on_the_demo, f"init_from={tmp_path}/nest.nemo", *frozen)
    weight = weights_in(tuned.path / "model.nemo")["encoder.pre_encode.out.weight"]
    assert weight.equal(nest.encoder.pre_encode.pre_encode.out.weight)


@pytest.mark.parametrize("command", ["evaluate", "transcribe", "export"])
def test_a_transducer_is_sent_to_fine_tuning(cli, parent_file, on_the_demo, few_clips, command):
    words = [few_clips.folder / "clips" / "dev0.wav"] if command == "transcribe" else []
    result = cli(command, "--from", parent_file("tdt"), on_the_demo[0], *words)
    assert result.status == 2
    assert "is a transducer, with no CTC output" in result.err
    assert "init_from" in result.err
