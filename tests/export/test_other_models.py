"""Exports of models unlike the demo's."""

import os
import tarfile
from pathlib import Path

import onnx
import pytest
from omegaconf import OmegaConf, open_dict

from asrflow.base.bundle import DEMO_DIR
from asrflow.export.nemo_copy import model_config
from asrflow.export.riva.archive import KEY_VARIABLE
from asrflow.scoring.errors import count_errors
from benchmarks.onnx_clients import onnx_asr_texts, sherpa_texts
from tests.support.export import (
    ARPA,
    FAST,
    QUICK,
    demo_rows,
    hybrid_of,
    needs_riva_tools,
    small_conformer,
    small_convolutional_model,
    trace_as_past_2_gb,
    traces_in,
)
from tests.support.models.demo import MODEL
from tests.support.scoring import write_manifest

slow = pytest.mark.slow


@slow
def test_a_model_from_elsewhere_gets_what_can_be_done(tmp_path, cli, no_tools):
    nemo = small_conformer(tmp_path, **FAST)
    with open_dict(nemo.cfg):
        nemo.cfg.validation_ds = {"manifest_filepath": [f"{tmp_path}/dev.json"]}
    nemo.save_to(tmp_path / "theirs.nemo")
    command = ("export", "--from", tmp_path / "theirs.nemo", f"root={tmp_path}/workspace")
    result = cli(*command, "--json")
    metrics = result.json["export"]["metrics"]

    assert list(result.json) == ["export"]
    assert (metrics["ms_per_timestep"], metrics["decoder"]) == (80, "greedy")
    assert (metrics["checked_rows"], metrics["onnx_wer"]) == (0, None)
    for hint in ("lm.arpa=", "corpus.dev=", "export.language_code", "trained elsewhere"):
        assert hint in result.err
    assert "not documented" not in result.err
    assert not traces_in(Path(result.json["export"]["path"]), tmp_path)

    refused = cli(*command, "export.decoder=flashlight")
    assert refused.status == 2
    assert "needs a word LM" in refused.err


@slow
def test_a_model_from_elsewhere_with_the_users_dev_set_and_lm(tmp_path, cli, no_tools):
    small_conformer(tmp_path, **FAST).save_to(tmp_path / "theirs.nemo")
    (tmp_path / "own.arpa").write_text(ARPA)
    command = (
        *("export", "--json", "--from", tmp_path / "theirs.nemo", f"root={tmp_path}/workspace"),
        *(f"corpus.dev={DEMO_DIR / 'dev.json'}", f"lm.arpa={tmp_path}/own.arpa"),
        *("text.language=de", "export.check_rows=5", *QUICK, "name='<b>x|y'"),
    )
    result = cli(*command)
    folder, metrics = Path(result.json["export"]["path"]), result.json["export"]["metrics"]

    assert (metrics["checked_rows"], metrics["language_code"]) == (5, "de-DE")
    assert (folder / "riva" / "words.txt").read_text() == "brücke\ndie\n"
    assert "cannot write 1 words, such as 'café'" in result.err
    assert (folder / "README.md").read_text().startswith("# \\<b\\>x\\|y\n")

    (tmp_path / "own.arpa").write_text(ARPA.replace("die", "dié").replace("brücke", "brückè"))
    refused = cli(*command)
    assert refused.status == 2
    assert "can write none of the words" in refused.err


@slow
def test_a_convolutional_model_that_writes_characters(tmp_path, cli):
    small_convolutional_model().save_to(tmp_path / "quartz.nemo")
    (tmp_path / "own.arpa").write_text(ARPA)
    built = cli(
        *("export", "--json", "--from", tmp_path / "quartz.nemo", f"root={tmp_path}/workspace"),
        f"lm.arpa={tmp_path}/own.arpa",
    ).json["export"]
    folder = Path(built["path"])
    assert (built["metrics"]["ms_per_timestep"], built["metrics"]["longest_seconds"]) == (20, None)
    assert (folder / "onnx" / "vocab.txt").read_text().startswith("▁ 0\na 1\n")
    assert (folder / "riva" / "lexicon.txt").read_text() == "die\td i e\n"
    assert built["metrics"]["flashlight"]["lm_weight"] == 0.8
    assert "not tuned" in " ".join(built["metrics"]["warnings"])
    assert "--decoding_vocab=" in (folder / "riva" / "build_offline.sh").read_text()


@slow
def test_a_hybrid_model_is_exported_through_its_ctc_head(trained, tmp_path, cli, no_tools):
    from asrflow.acoustic.model.model import AcousticModel

    ctc, rows = AcousticModel.restore(trained.train.path / "model.nemo").nemo, demo_rows(2)
    hybrid_of(ctc, trained.tokenizer.path).save_to(tmp_path / "hybrid.nemo")
    (tmp_path / "own.arpa").write_text(ARPA)
    result = cli(
        *("export", "--json", "--from", tmp_path / "hybrid.nemo", f"root={tmp_path}/workspace"),
        f"corpus.dev={write_manifest(tmp_path / 'dev.json', rows)}",
        *(f"lm.arpa={tmp_path}/own.arpa", *QUICK),
    )
    folder, clips = Path(result.json["export"]["path"]), [row.load_audio() for row in rows]
    expected = [hypothesis.text for hypothesis in ctc.transcribe(clips, verbose=False)]
    assert onnx_asr_texts(folder / "onnx", clips) == expected
    assert count_errors(expected, sherpa_texts(folder / "onnx", clips)).cer < 0.05
    assert (folder / "riva" / "words.txt").read_text() == "brücke\ndie\n"
    shipped = AcousticModel.restore(folder / "riva" / "model.nemo").nemo
    assert type(shipped) is type(ctc)
    assert [each.text for each in shipped.transcribe(clips, verbose=False)] == expected
    assert "no plain CTC model" not in result.err


@slow
def test_where_fp16_overflows_the_scripts_build_in_fp32(tmp_path, cli, no_tools):
    nemo = small_conformer(tmp_path, **FAST)
    # The second layer undoes the first's scale, so only a value inside the graph is large.
    nemo.encoder.layers[0].feed_forward1.linear1.weight.data *= 1e5
    nemo.encoder.layers[0].feed_forward1.linear2.weight.data /= 1e5
    nemo.save_to(tmp_path / "loud.nemo")
    built = cli(
        *("export", "--json", "--from", tmp_path / "loud.nemo", f"root={tmp_path}/workspace"),
        *(f"corpus.dev={write_manifest(tmp_path / 'dev.json', demo_rows(2))}", *QUICK),
    ).json["export"]
    folder = Path(built["path"])
    assert "feed_forward1" in built["metrics"]["fp16"]["node"]
    assert "overflows fp16" in (folder / "README.md").read_text()
    for script in folder.glob("riva/build_*.sh"):
        assert "nn.use_trt_fp32" in script.read_text()
        assert "fp16" not in script.read_text()


@needs_riva_tools
@slow
def test_a_graph_with_weights_beside_it_is_checked_quantised_and_packed(tmp_path, cli, monkeypatch):
    trace_as_past_2_gb(monkeypatch)
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    small_conformer(tmp_path, **FAST).save_to(tmp_path / "large.nemo")
    command = ("export", "--json", "--from", tmp_path / "large.nemo", f"root={tmp_path}/workspace")
    built = cli(*command).json["export"]
    folder, metrics = Path(built["path"]), built["metrics"]
    assert metrics["onnx_bytes"] > metrics["int8_bytes"] > metrics["onnx_bytes"] / 4

    with tarfile.open(folder / metrics["riva_file"]) as archive:
        [member] = (each for each in archive if each.name.endswith("model_graph.onnx"))
        with tarfile.open(fileobj=archive.extractfile(member)) as inner:
            inner.extractall(tmp_path / "unpacked", filter="data")
    assert {*os.listdir(tmp_path / "unpacked")} == {"model_graph.onnx", "model.onnx.data"}
    unpacked = onnx.load(tmp_path / "unpacked" / "model_graph.onnx")
    assert unpacked == onnx.load(folder / "onnx" / "model.onnx")
    assert not list(folder.glob("riva/*.tar"))


def test_what_cannot_be_exported_is_said_before_training(tmp_path, cli):
    def with_config(name, key, value):
        config = model_config(MODEL)
        OmegaConf.update(config, key, value)
        OmegaConf.save(config, tmp_path / "model_config.yaml")
        with tarfile.open(tmp_path / name, "w") as archive:
            archive.add(tmp_path / "model_config.yaml", "model_config.yaml")
        return tmp_path / name

    local = with_config("local.nemo", "encoder.self_attention_model", "rel_pos_local_attn")
    several = with_config("agg.nemo", "tokenizer.type", "agg")
    (tmp_path / "own.arpa").write_text(ARPA)
    for *command, message in (
        ("run", f"init_from={local}", "cannot be exported: its encoder has self_attention_model"),
        ("export", "--from", local, "cannot be exported: its encoder has self_attention_model"),
        ("run", "text.language=fi", "export.written_form=true", "no grammars for fi"),
        ("export", "--from", several, f"lm.arpa={tmp_path}/own.arpa", "for each language"),
    ):
        result = cli(*command, f"root={tmp_path}/new")
        assert result.status == 2
        assert message in result.err
    assert not list(tmp_path.glob("new/artifacts/*/*/artifact.json"))


@slow
@pytest.mark.parametrize("kind", ["wpe", "agg"])
def test_other_tokenizers_load_from_the_shipped_file(tmp_path, cli, no_tools, kind):
    nemo = small_conformer(tmp_path, wordpiece=kind == "wpe", **FAST)
    if kind == "agg":
        config = OmegaConf.to_container(nemo.cfg)
        one = {"dir": str(tmp_path), "type": "bpe"}
        config["tokenizer"] = {"type": "agg", "langs": {"de": one, "en": dict(one)}}
        config["decoder"] |= {"num_classes": -1, "vocabulary": []}
        nemo = type(nemo)(OmegaConf.create(config))
    nemo.save_to(tmp_path / "theirs.nemo")
    result = cli("export", "--json", "--from", tmp_path / "theirs.nemo", f"root={tmp_path}/new")
    assert result.json["export"]["metrics"]["max_logit_difference"] < 1e-3
    assert {"wpe": "a WordPiece tokenizer", "agg": "for each language"}[kind] in result.err
