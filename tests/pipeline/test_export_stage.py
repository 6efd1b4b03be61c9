import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from pydoc import locate
from unittest import mock

import numpy as np
import onnx
import pytest
import soundfile
import soxr

from asrflow.acoustic.onnx import client
from asrflow.base.bundle import DEMO_DIR
from asrflow.base.console import format_rate
from asrflow.base.errors import AsrflowError
from asrflow.base.files import digest_file, read_json_lines
from asrflow.config.compose import compose_config
from asrflow.export.nemo_copy import model_config
from asrflow.export.riva.archive import KEY_VARIABLE
from asrflow.export.riva.tools import FOLDER_VARIABLE, find_tools
from asrflow.io.nemo_file import WEIGHTS_FILE, open_nemo
from asrflow.io.rows import Row
from asrflow.pipeline.evaluations import scored_rows
from asrflow.pipeline.run import Run
from asrflow.pipeline.stages import export, train
from asrflow.pipeline.work import Work
from asrflow.scoring.errors import count_errors
from asrflow.tokenizer.loading import load_tokenizer
from benchmarks.onnx_clients import transcripts
from tests.support.export import (
    ARPA,
    QUICK,
    demo_rows,
    needs_riva_tools,
    run_client,
    traces_in,
)
from tests.support.models.demo import MODEL

# All of these share one real export.
pytestmark = pytest.mark.slow


def pinned(root, *overrides):
    overrides = (*QUICK, *overrides)
    return Work.of("export", overrides).new_run(compose_config([f"root={root}", *overrides]))


def exports_in(root):
    return sorted((root / "artifacts" / "export").glob("*"))


def private_copy(workspace, folder):
    """With no export, whatever other tests have built in the shared one."""
    without_exports = shutil.ignore_patterns("export")
    return Path(shutil.copytree(workspace, folder / "copy", True, without_exports))


@pytest.fixture
def root(exported, tmp_path):
    """With the LM and the evaluation that an export needs."""
    return private_copy(exported.config.root, tmp_path)


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    """The run that exported the shared model, on a machine without the Riva tools."""
    folder = tmp_path_factory.mktemp("exported")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(FOLDER_VARIABLE, str(folder / "no tools"))
        run = pinned(private_copy(trained.root, folder))
        run.need("export")
    return run


def evaluation(run, label):
    return run.store.input_of(run.need("export"), label)


def compare_clients(run, split):
    """Errors against NeMo's transcripts: onnx-asr, sherpa-onnx, and that with NeMo's framing."""
    texts = transcripts(run.need("export"), split)
    clients = ("onnx-asr", "sherpa-onnx", "sherpa-onnx, delayed")
    return [count_errors(texts["NeMo"], texts[client]) for client in clients]


def test_the_graph_scores_as_the_model_does(exported):
    metrics = exported.need("export").metrics
    assert 0 < metrics["max_logit_difference"] < 1e-3
    dev = exported.need("evaluate").metrics["dev"]
    assert metrics["checked_rows"] == dev["rows"]
    assert metrics["onnx_wer"] == metrics["pytorch_wer"] == pytest.approx(dev["wer"], abs=0.005)
    assert {1, 3, 8, 16} <= set(metrics["checked_batch_sizes"])
    assert (metrics["checked_seconds"][0], metrics["checked_seconds"][-1]) == (0.05, 60)


def test_the_graph_has_dynamic_axes_and_an_old_ir_version(exported, trained):
    path = exported.need("export").path / "onnx" / "model.onnx"
    graph = onnx.load(path)
    shapes = {
        value.name: [axis.dim_value or None for axis in value.type.tensor_type.shape.dim]
        for value in (*graph.graph.input, *graph.graph.output)
    }
    assert shapes == {
        "audio_signal": [None, 80, None],
        "length": [None],
        "logprobs": [None, None, trained.tokenizer.metrics["vocab_size"] + 1],
    }
    assert (graph.ir_version, graph.opset_import[0].version) == (8, 17)
    assert not list(path.parent.glob("*.data"))


@pytest.mark.parametrize("change", [0.1, float("nan")])
def test_a_graph_that_differs_from_the_model_is_refused(exported, change):
    from asrflow.acoustic.model.model import AcousticModel
    from asrflow.acoustic.onnx.check import Comparison
    from asrflow.acoustic.onnx.ctc import CtcGraph

    folder = exported.need("export").path
    other = AcousticModel.restore(folder / "model.nemo")
    other.ctc_head.decoder_layers[0].bias.data[3] += change
    with pytest.raises(AsrflowError, match=r"differs from PyTorch.*export.tolerance=0.01"):
        Comparison(CtcGraph(other, folder), tolerance=0.01).on_rows([])


def test_the_clients_transcribe_as_nemo_does(exported):
    onnx_asr, sherpa, sherpa_aligned = compare_clients(exported, "dev")
    assert onnx_asr.errors == 0
    assert sherpa.cer < 0.03
    assert sherpa_aligned.cer < 0.005


def test_the_riva_folder(exported, trained):
    artifact = exported.need("export")
    riva = artifact.path / "riva"
    with open_nemo(riva / "model.nemo") as shipped, open_nemo(MODEL) as original:
        assert shipped.read(WEIGHTS_FILE) == original.read(WEIGHTS_FILE)
    assert digest_file(riva / "words.arpa") == exported.need("lm").digest("words.arpa")

    tokenizer = load_tokenizer(trained.tokenizer.path)
    lexicon = dict(line.split("\t") for line in (riva / "lexicon.txt").read_text().splitlines())
    training = read_json_lines(trained.merge.path / "train_manifest_merged.json")
    words = sorted({word for record in training for word in record["text"].split()})
    assert list(lexicon) == (riva / "words.txt").read_text().split() == words
    for word, spelling in lexicon.items():
        assert spelling.split() == [tokenizer.pieces[index] for index in tokenizer.encode(word)]


def test_the_scripts_give_riva_the_exports_own_files_and_facts(exported, tmp_path):
    riva = shutil.copytree(exported.need("export").path / "riva", tmp_path / "moved")
    (tmp_path / "riva-build").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "riva-build").chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert len(list(riva.glob("*.sh"))) == 6
    scored = evaluation(exported, "offline").metrics["decoding"]
    values = {name: scored[name] for name in ("lm_weight", "beam_size_token", "beam_threshold")}
    values |= {"word_insertion_score": scored["insertion_bonus"], "beam_size": 24}
    assert scored["beam_size"] == 24
    for script in riva.glob("build_*.sh"):
        given = subprocess.check_output(script, cwd=tmp_path, env=environment, text=True)
        for expected in ("language_code=de-DE\n", "ms_per_timestep=40\n", "=flashlight\n"):
            assert expected in given
        for name, value in values.items():
            assert f"flashlight_decoder.{name}={value}\n" in given
        names = re.findall(rf"{riva}/([\w.]+)", given)
        assert len(names) == 3
        # Only the tools write the .riva file.
        assert {name for name in names if not (riva / name).is_file()} <= {"shared.riva"}


def test_a_second_export_is_reused_and_still_warns(exported, cli, no_tools):
    result = cli("export", "--json", f"root={exported.config.root}", *QUICK)
    assert result.json["export"]["reused"]
    assert result.json["export"]["metrics"]["riva_file"] is None
    assert "asrflow riva-tools" in result.err
    assert "warning: Riva is not documented to take this model: it has local att" in result.err


def test_the_card_states_the_facts(exported, trained):
    card = (exported.need("export").path / "README.md").read_text()
    test = exported.need("evaluate").metrics["test"]
    low, high = test["wer_interval"]
    part = evaluation(exported, "streaming").metrics["test"]
    rates = (format_rate(each["wer"]) for each in (part["greedy"], part["offline"], part))
    assert 0 < part["rows"] < test["rows"]
    for fact in (
        f"| test | {part['rows']} of {test['rows']} | {' | '.join(rates)} |",
        "No Riva server was asked",
        "The scripts build in fp16",
        digest_file(exported.need("export").path / "model.nemo"),
        f"| test | greedy | {100 * test['wer']:.2f} % | {100 * low:.2f} % to {100 * high:.2f} % |",
        f"{trained.merge.metrics['train']['hours']:.3f}",
        f"{trained.tokenizer.metrics['vocab_size']} pieces",
        f"| trainer.max_steps | {trained.train.metrics['steps']} |",
        trained.train.key,
        *(source["key"] for source in trained.train.record["inputs"].values()),
    ):
        assert fact in card


def test_nothing_leads_back_to_this_machine(exported):
    trained_in = model_config(MODEL).tokenizer.dir.partition("/artifacts/")[0]
    assert not traces_in(exported.need("export").path, exported.config.root, trained_in)


def test_the_workspace_keeps_the_whole_record_and_a_copy_does_without(exported, root, cli):
    made = exported.need("export")
    assert made.hardware.host == socket.gethostname()
    assert made.config["root"] == str(exported.config.root)

    shutil.rmtree(root / "artifacts" / ".private")
    shutil.copytree(made.path, root / "artifacts" / made.label)
    assert "on another machine" in cli("show", made.label, f"root={root}").out
    for command in (["verify"], ["plan", "seed=3"], ["gc"]):
        assert cli(*command, f"root={root}").status == 0
    assert "another workspace" in cli("reproduce", made.label, f"root={root}").err


def test_the_client_alone_writes_what_was_scored(exported, tmp_path):
    folder = shutil.copytree(exported.need("export").path, tmp_path / "elsewhere")
    scored = evaluation(exported, "offline")
    records = scored_rows(scored, "test")[:4]
    clips = [Row.from_record(record, scored.path).load_audio() for record in records]
    files = [tmp_path / f"{n}.wav" for n in range(len(clips) + 2)]
    for file, clip in zip(files, clips, strict=False):
        soundfile.write(file, clip, 16000, "FLOAT")
    soundfile.write(files[-2], np.stack([soxr.resample(clips[0], 16000, 44100)] * 2, 1), 44100)
    soundfile.write(files[-1], np.zeros(0), 8000)
    *texts, resampled, _ = run_client(folder, *files)
    assert [*texts, resampled] == [record["pred_text"] for record in (*records, records[0])]


def test_the_clients_features_are_nemos(exported):
    from asrflow.acoustic.model.model import AcousticModel

    clip = demo_rows(1)[0].load_audio()
    expected, [frames] = AcousticModel.restore(MODEL).features([clip])
    settings = dict(np.load(exported.need("export").path / "onnx" / "features.npz"))
    assert client.features(clip, settings) == pytest.approx(
        expected[0, :, :frames].numpy(), abs=0.01
    )
    parts = list(client.parts(np.resize(clip, 16000 * 130), 16000))
    assert sum(map(len, parts)) == 16000 * 130
    assert max(map(len, parts)) <= 16000 * 60


def test_the_int8_graph_is_smaller_and_has_its_own_score(exported):
    folder, metrics = exported.need("export").path / "onnx", exported.need("export").metrics
    assert (folder / "model.int8.onnx").stat().st_size == metrics["int8_bytes"]
    assert metrics["int8_bytes"] < metrics["onnx_bytes"] == (folder / "model.onnx").stat().st_size
    assert metrics["int8_wer"] == pytest.approx(metrics["onnx_wer"], abs=0.02)
    small, large = (onnx.load(folder / name) for name in ("model.int8.onnx", "model.onnx"))
    assert "MatMulInteger" in {node.op_type for node in small.graph.node}
    assert all(entry in small.metadata_props for entry in large.metadata_props)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("export.opset=11", "export.opset=11"),
        ("export.language_code='de; ls'", "language tag"),
        ("lm.arpa=absent.arpa", "absent.arpa: there is no such file"),
        ("export.flashlight.beam_size=2000", "can be scored up to"),
        (f"lm.arpa={DEMO_DIR / 'dev.json'}", "takes an ARPA file"),
    ],
    ids=["opset", "language", "no ARPA", "beam", "not ARPA"],
)
def test_bad_settings_are_refused(exported, cli, override, message):
    result = cli("export", f"root={exported.config.root}", override)
    assert result.status == 2
    assert message in result.err
    assert exports_in(exported.config.root) == [exported.need("export").path]


def test_what_changes_the_key(exported, root, tmp_path, monkeypatch, no_tools):
    def key(*overrides):
        return export.prepare(pinned(root, *overrides)).key

    unscored = ("export.decoder=greedy", "export.streaming_seconds=0")

    for name in ("one.arpa", "same.arpa"):
        (tmp_path / name).write_text(ARPA)
    own = key(f"lm.arpa={tmp_path}/one.arpa", *unscored)
    assert own == key(f"lm.arpa={tmp_path}/same.arpa", *unscored)
    usual = exported.need("export").key
    assert usual == key("export.language_code=de-DE", "export.decoder=flashlight")
    assert len({usual, own, key("export.opset=19"), key(*unscored)}) == 4
    monkeypatch.setenv(KEY_VARIABLE, "of no use without the tools")
    assert key() == usual


@needs_riva_tools
def test_with_the_tools_a_riva_file_is_written_and_its_key_stays_secret(
    exported, root, cli, monkeypatch
):
    from asrflow.acoustic.model.model import AcousticModel

    def key():
        return export.prepare(pinned(root)).key

    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    unencrypted = key()
    monkeypatch.setenv(KEY_VARIABLE, "first-secret")
    result = cli("export", "--json", f"root={root}", *QUICK)
    built = result.json["export"]
    folder = Path(built["path"])

    assert built["metrics"]["encrypted"]
    found = find_tools().call("read", source=f"{folder}/riva/shared.riva", key="first-secret")
    assert found["graph"] == digest_file(folder / "onnx" / "model.onnx")
    restored = AcousticModel.restore(folder / "model.nemo").nemo
    assert locate(found["metadata"]["obj_cls"]) is type(restored)
    assert not (folder / "riva" / "model.nemo").exists()
    assert not traces_in(folder, root, find_tools().folder)
    assert "first-secret" not in result.out + result.err
    files = [path for path in root.rglob("*") if path.is_file()]
    assert not [path for path in files if b"first-secret" in path.read_bytes()]

    assert key() == built["key"]
    monkeypatch.setenv(KEY_VARIABLE, "second-secret")
    assert len({key(), built["key"], unencrypted, exported.need("export").key}) == 4


def test_boosted_phrases_and_a_word_of_a_small_text_are_shipped(root, tmp_path, cli, no_tools):
    (tmp_path / "boost.txt").write_text("Alte Laterne\t2\nMöwenbrücke\n")
    (tmp_path / "domain.txt").write_text("Der Nebelwerfer.\nEin Nebelwerfer.\n")
    built = cli(
        *("export", "--json", f"root={root}", *QUICK, "export.check_rows=2", "lm.prune=[0,5]"),
        *(f"decoding.boost={tmp_path}/boost.txt", f"lm.text={tmp_path}/domain.txt"),
        *("export.flashlight.lm_weight=0.8", "export.flashlight.word_insertion_score=1"),
    ).json["export"]
    folder = Path(built["path"])
    words = (folder / "riva" / "words.txt").read_text().split()
    assert {"laterne", "möwenbrücke", "nebelwerfer"} <= set(words)
    assert "lm_weight=0.8 " in (folder / "riva" / "build_offline.sh").read_text()

    riva = mock.MagicMock()
    [example] = re.findall(r"```py\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    copy = shutil.copytree(folder, tmp_path / "copied")
    (copy / "speech.wav").touch()
    with mock.patch.dict(sys.modules, {"riva": riva, "riva.client": riva.client}), chdir(copy):
        exec(example, {})
    boosts = [call.args[1:] for call in riva.client.add_word_boosting_to_config.call_args_list]
    assert boosts == [(["alte laterne"], 40), (["möwenbrücke"], 20)]


def test_an_lm_that_makes_dev_worse_is_not_shipped_unasked(root, tmp_path, no_tools):
    (tmp_path / "own.arpa").write_text(ARPA)
    run = pinned(root, f"lm.arpa={tmp_path}/own.arpa", "export.flashlight.beam_size=auto")
    [decoder] = (each for each in export.prepare(run).choices if each.key == "export.decoder")
    assert decoder.value == "greedy"
    assert "raises dev's errors" in decoder.reason


def test_the_riva_experiment_holds_auto_to_a_published_architecture(trained_copy):
    run = Run(compose_config([f"root={trained_copy}", "experiment=riva"]))
    encoder = train.prepare(run).settings["model"]["encoder"]
    assert (encoder["d_model"], encoder["n_layers"]) == (176, 16)
    assert list(encoder["att_context_size"]) == [-1, -1]


@pytest.mark.acceptance
def test_the_an4_model_in_both_clients(an4_trained, tmp_path):
    run = pinned(private_copy(an4_trained.root, tmp_path))
    metrics = run.need("export").metrics
    assert metrics["max_logit_difference"] < 1e-3
    assert metrics["onnx_wer"] == metrics["pytorch_wer"]
    assert bool(metrics["riva_file"]) == bool(find_tools())
    onnx_asr, sherpa, sherpa_aligned = compare_clients(run, "test")
    assert onnx_asr.errors == 0
    assert sherpa.cer < 0.05
    assert sherpa_aligned.cer < 0.01
