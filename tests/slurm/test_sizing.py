"""How many GPUs `submit` asks for, and what `plan` expects them to take."""

import json

import pytest

from asrflow.config.compose import compose_config
from asrflow.pipeline.estimate import facts_of, listed_facts
from asrflow.pipeline.run import Run
from tests.support.small_corpus import SmallCorpus

A100S = "slurm.gpu_type=a100"


@pytest.fixture(scope="module")
def thousand_hours(tmp_path_factory):
    """Long rows keep the listing short. Its audio is never opened."""
    manifest = tmp_path_factory.mktemp("listed") / "train.json"
    row = {"audio_filepath": "a.wav", "duration": 360, "text": "one two"}
    manifest.write_text(f"{json.dumps(row)}\n" * 10_000)
    return [f"corpus.train={manifest}", f"corpus.dev={manifest}", "corpus.max_duration=null"]


@pytest.mark.parametrize(
    ("overrides", "gpus", "said"),
    [
        ([], "a100:5", "Taking 5 of a node's 8 GPUs: a step has about 1,300 s of audio"),
        (["trainer.num_nodes=2"], "a100:2", "Taking 2 of"),
        (["trainer.num_nodes=6"], "a100:1", "Fewer nodes are as fast"),
        (["model=fastconformer_ctc_large"], "a100:2", "Taking 2 of"),
        (["experiment=large_batch"], "a100:8", None),
        (["trainer.devices=7"], "a100:7", None),
        (["trainer.devices=-1"], "a100:8", None),
    ],
)
def test_auto_takes_no_more_gpus_than_the_batch_feeds(
    cli, slurm, root, thousand_hours, overrides, gpus, said
):
    result = cli("submit", f"root={root}", A100S, *thousand_hours, *overrides)
    train = slurm.jobs()[1]
    assert (train["gpus-per-node"], train["ntasks-per-node"]) == (gpus, gpus[-1])
    assert train["cpus-per-task"] == "16"
    assert said in result.err if said else "busy" not in result.err


def test_a_corpus_of_unknown_size_gets_a_whole_node_and_a_warning(cli, slurm, root, tmp_path):
    (manifest := tmp_path / "train.json").write_text('{"audio_filepath": "gone.wav", "text": "a"}')
    result = cli("submit", f"root={root}", A100S, f"corpus.train={manifest}")
    assert "cannot be told before the first job" in result.err
    assert slurm.jobs()[1]["gpus-per-node"] == "a100:8"


@pytest.mark.parametrize("states_durations", [True, False])
def test_the_listings_tell_what_the_merge_will_find(root, tmp_path, monkeypatch, states_durations):
    corpus = SmallCorpus.write(tmp_path / "data")
    if not states_durations:
        monkeypatch.setattr("asrflow.corpus.listed._FILES_OPENED", 8)
        rows = map(json.loads, corpus.manifest("train").read_text().splitlines())
        bare = ({name: row[name] for name in ("audio_filepath", "text")} for row in rows)
        corpus.manifest("train").write_text("\n".join(map(json.dumps, bare)))
    run = Run(compose_config([f"root={root}", *corpus.overrides]))
    listed = listed_facts(run)
    assert not root.exists()
    merged = facts_of(run.need("merge"))
    assert listed.rows == merged.rows > 8
    assert listed.hours == pytest.approx(merged.hours, rel=0.01 if states_durations else 0.2)


def test_plan_estimates_gpu_hours(cli, root, tmp_path):
    large = ["model=conformer_ctc_large", "trainer.max_steps=144000", "batch.seconds=1200"]
    large += [*SmallCorpus.write(tmp_path / "data").overrides, "corpus.workers=1"]

    def plan(*words):
        return cli("plan", "--json", f"root={root}", *large, *words)

    # Each of four GPUs has 300 s of audio a step, and takes 75 ms for it.
    assert plan().json["train"]["estimate"] == {
        "steps": 144_000, "batch_seconds": 1200, "gpus_fed": 4, "gpus": 4, "hours": 3,
        "gpu_hours": 12,
    }  # fmt: skip
    one, many = plan("trainer.devices=1"), plan("trainer.devices=8", "trainer.num_nodes=2")
    assert "not a measurement: 12 GPU-hours" in one.err
    assert many.json["train"]["estimate"].items() >= {"hours": 3, "gpu_hours": 48}.items()
    assert "keeps only 4 of them busy" in many.err
    assert plan("trainer.accelerator=cpu").json["train"]["estimate"] is None
