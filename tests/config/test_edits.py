"""An edit to the config counts or is refused, and is never ignored."""

import pytest

from asrflow.api import UserError, Workspace
from asrflow.base.bundle import CONF_DIR
from asrflow.base.settings import dotted_items
from asrflow.config.auto import resolve_training
from asrflow.config.compose import compose_config
from asrflow.config.recipe import CorpusFacts
from asrflow.config.recorded import recorded_values
from asrflow.pipeline.work import Work
from asrflow.store.refs import resolve
from asrflow.store.store import Store
from tests.support.models import demo as demo_model
from tests.support.toy_store import rewrite_record

ONE_HOUR = CorpusFacts(hours=1, rows=1000, characters=40_000, alphabet_size=30)


def write_conf(root, name, text):
    path = root / "conf" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    (root / "conf" / "workspace.yaml").touch()
    path.write_text(text)


def pinned(root, *overrides, command="export"):
    work = Work.of(command, [f"root={root}", *overrides])
    return work.new_run(compose_config(work.overrides)).config


def test_edits_made_after_training_count_beside_from(trained_copy, capfd):
    edits = "export: {language_code: de-AT}\nlm: {word_order: 3}\ndecoding: {beam_size: 5}\nseed: 4"
    write_conf(trained_copy, "workspace.yaml", edits)
    config = pinned(trained_copy, "decoding.beam_size=7")
    assert (config.export.language_code, config.lm.word_order) == ("de-AT", 3)
    assert (config.decoding.beam_size, config.seed) == (7, 0)
    assert "conf/ has changed seed" in capfd.readouterr().err
    made = Workspace(trained_copy).lm()["lm"]
    assert len(made.metrics["words"]["ngrams"]) == 3


@pytest.mark.slow
def test_what_was_typed_for_training_stands_until_the_file_changes(trained_copy):
    for folder in ("train", ".names"):
        (trained_copy / "artifacts" / folder).rename(trained_copy / folder)
    write_conf(trained_copy, "workspace.yaml", "export: {opset: 15, check_rows: 9}")
    demo_model.publish(trained_copy, "export.opset=16")
    assert (pinned(trained_copy).export.opset, pinned(trained_copy).export.check_rows) == (16, 9)
    write_conf(trained_copy, "workspace.yaml", "export: {opset: 18}")
    assert (pinned(trained_copy).export.opset, pinned(trained_copy).export.check_rows) == (18, 200)


def test_a_record_that_does_not_know_the_files_takes_all_that_the_workspace_sets(trained_copy):
    train = resolve(Store(trained_copy), "latest")
    config = {key: value for key, value in train.record["config"].items() if key != "conf_files"}
    rewrite_record(train.path, config=config)
    write_conf(trained_copy, "workspace.yaml", "export: {opset: 15}\ncorpus: {test: /new.json}")
    config = pinned(trained_copy)
    assert (config.export.opset, str(config.corpus.test[0].path)) == (15, "/new.json")


def test_a_copied_file_that_lacks_a_setting_is_refused(tmp_path):
    lines = (CONF_DIR / "trainer" / "default.yaml").read_text().splitlines(keepends=True)
    write_conf(tmp_path, "trainer/default.yaml", "".join(x for x in lines if "interctc" not in x))
    with pytest.raises(UserError, match=r"trainer\.interctc_weight is missing.*copy that file"):
        compose_config([f"root={tmp_path}"])


def test_keys_that_say_how_to_work_are_accepted_beside_from(trained):
    config = pinned(trained.root, "corpus.workers=1", "trainer.threads=1", command="evaluate")
    assert (config.corpus.workers, config.trainer.threads) == (1, 1)


def test_a_workspaces_own_preset_is_used_under_auto(tmp_path):
    own = """
defaults: [_published, _self_]
size: conformer_ctc_tiny
encoder: {n_layers: 3, d_model: 64, n_heads: 2, ff_expansion_factor: 2}
optim: {lr: 0.004}
"""
    write_conf(tmp_path, "model/conformer_ctc_tiny.yaml", own)
    chosen, named = (
        resolve_training(compose_config([f"root={tmp_path}", *words]), ONE_HOUR)
        for words in (["model.encoder.n_heads=4"], ["model=conformer_ctc_tiny"])
    )
    assert chosen.network["encoder"] == named.network["encoder"] | {"n_heads": 4}
    assert (chosen.network["encoder"]["d_model"], chosen.config.model.optim.lr) == (64, 0.004)


def test_model_size_chooses_the_size():
    by_size, by_file = (
        resolve_training(compose_config([f"{key}=fastconformer_ctc_large"]), ONE_HOUR).network
        for key in ("model.size", "model")
    )
    assert by_size == by_file


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.size=large"], "Choose from: auto, conformer_ctc_large"),
        (["model=conformer_ctc_tiny", "model.size=conformer_ctc_large"], "both name a size"),
    ],
)
def test_a_size_that_cannot_count_is_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        compose_config(overrides)


def test_a_parents_features_cannot_be_changed_but_its_dither_and_dropout_can():
    parent = resolve_training(compose_config(), ONE_HOUR).network
    free = compose_config(["model.preprocessor.dither=0.0", "model.encoder.dropout_emb=0.2"])
    network = resolve_training(free, ONE_HOUR, parent).network
    assert (network["preprocessor"]["dither"], network["encoder"]["dropout_emb"]) == (0, 0.2)
    for word in ("model.preprocessor.features=40", "model.size=conformer_ctc_small"):
        with pytest.raises(UserError, match="the architecture comes from that model"):
            resolve_training(compose_config([word]), ONE_HOUR, parent)


def test_every_value_that_auto_chose_is_pinned_also_one_that_the_key_leaves_out(trained):
    record = trained.train.record
    settings = {**record["settings"], "trainer": dict(record["settings"]["trainer"])}
    del settings["trainer"]["interctc_weight"]
    values = recorded_values(record["config"], settings, trained.tokenizer.record["settings"])
    assert values["trainer"]["interctc_weight"] == 0
    for choice in (*record["choices"], *trained.tokenizer.record["choices"]):
        assert choice["key"] == "model" or dict(dotted_items(values))[choice["key"]] != "auto"
    assert "auto" not in values["model"]["encoder"].values()


def test_the_demo_is_the_experiment_of_that_name(trained):
    steps = Workspace(trained.root).plan("experiment=demo")
    assert [step.key for step in steps[:3]] == [
        trained.merge.key,
        trained.tokenizer.key,
        trained.train.key,
    ]
    assert pinned(trained.root).export.language_code == "de-DE"
