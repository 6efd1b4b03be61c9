"""The scripts are run by bash, with stand-ins for NVIDIA's programs that print their arguments."""

import os
import subprocess

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from asrflow.config.compose import compose_config
from asrflow.export.riva.scripts import Pipeline, write_scripts
from tests.support.export import FAST, facts_of

AWKWARD = r"""it's "ö", [a]=b \' $(touch ran) `touch ran` ${oc.env HOME} \${x}; &"""


@pytest.fixture(scope="module")
def settings():
    return compose_config(["export.language_code=de-DE", "export.decoder=flashlight"]).export


@pytest.fixture
def run_script(tmp_path, settings):
    (tmp_path / "bin").mkdir()
    for program in ("riva-build", "riva-deploy"):
        (tmp_path / "bin" / program).write_text("#!/bin/sh\nprintf '%s\\0' \"$@\"\n")
        (tmp_path / "bin" / program).chmod(0o755)

    def run(script, *extra, folder="riva", environment=(), decoder="flashlight", **changes):
        (tmp_path / folder).mkdir(exist_ok=True)
        usual = {"name": "news", "facts": facts_of(), "has_riva_file": True, "encrypted": False}
        chosen = settings.model_copy(update={"decoder": decoder})
        write_scripts(tmp_path / folder, Pipeline(settings=chosen, **usual | changes))
        done = subprocess.run(
            [tmp_path / folder / script, *extra],
            cwd=tmp_path,
            env={"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", **dict(environment)},
            capture_output=True,
            text=True,
            check=True,
        )
        return done.stdout.split("\0")[:-1]

    return run


def as_flags(words):
    return dict(word[2:].partition("=")[::2] for word in words if word.startswith("--"))


def as_hydra_reads_them(words):
    overrides = OverridesParser.create().parse_overrides(words[2:])
    values = {override.key_or_group: override.value() for override in overrides}
    return OmegaConf.to_container(OmegaConf.create(values), resolve=True)


def test_the_classic_streaming_command(run_script, tmp_path):
    words = run_script("build_streaming.sh", "--max_batch_size=1")
    assert words[:4] == [
        *("speech_recognition", "-f"),
        *(f"{tmp_path}/news-streaming.rmir", f"{tmp_path}/riva/news.riva"),
    ]
    assert as_flags(words) == {
        "name": "news-streaming",
        "language_code": "de-DE",
        "ms_per_timestep": "40",
        "chunk_size": "0.16",
        "left_padding_size": "1.92",
        "right_padding_size": "1.92",
        "featurizer.use_utterance_norm_params": "False",
        "featurizer.precalc_norm_time_steps": "0",
        "featurizer.precalc_norm_params": "False",
        "nn.fp16_needs_obey_precision_pass": "",
        "endpointing.start_history": "200",
        "endpointing.residue_blanks_at_start": "-2",
        "decoder_type": "flashlight",
        "decoding_language_model_arpa": f"{tmp_path}/riva/words.arpa",
        "decoding_lexicon": f"{tmp_path}/riva/lexicon.txt",
        "flashlight_decoder.asr_model_delay": "-1",
        "flashlight_decoder.lm_weight": "0.8",
        "flashlight_decoder.word_insertion_score": "1.0",
        "flashlight_decoder.beam_size": "32",
        "flashlight_decoder.beam_threshold": "20.0",
        "max_batch_size": "1",
    }


def test_offline_and_greedy_at_8x_in_both_syntaxes(run_script):
    options = {"facts": facts_of(FAST), "decoder": "greedy"}
    flags = as_flags(run_script("build_offline.sh", **options))
    words = run_script("build_offline_hydra.sh", **options)
    values = as_hydra_reads_them(words)

    assert words[:2] == ["--config-path=pkg://servicemaker.configs.asr", "--config-name=offline"]
    assert "offline" in flags
    assert flags["decoder_type"] == values["decoder"] == "greedy"
    assert (values["ms_per_timestep"], values["chunk_size"]) == (80, 4.8)
    assert (flags["ms_per_timestep"], flags["chunk_size"]) == ("80", "4.8")
    assert not [name for name in (*flags, *values) if name.startswith(("decoding", "flashlight"))]


def test_chunks_are_whole_timesteps(run_script):
    facts = facts_of(preprocessor={"window_stride": 0.015})
    flags = as_flags(run_script("build_streaming.sh", facts=facts))
    assert (flags["ms_per_timestep"], flags["chunk_size"]) == ("60", "0.18")


def test_without_a_riva_file_the_hydra_script_converts_the_nemo_file(run_script, tmp_path):
    values = as_hydra_reads_them(run_script("build_streaming_hydra.sh", has_riva_file=False))
    conversion = {"format": "onnx", "onnx_opset": 17, "max_dim": 1000}
    assert values["source_path"] == [
        {"path": f"{tmp_path}/riva/model.nemo", "nemo2riva": conversion}
    ]
    assert values["decoding_vocab"] == f"{tmp_path}/riva/words.txt"


def test_names_folders_and_keys_stay_text(run_script, tmp_path):
    key = AWKWARD + "\\"
    options = {
        "name": AWKWARD,
        "folder": AWKWARD,
        "encrypted": True,
        "environment": {"ASRFLOW_RIVA_KEY": key, "RMIR_DIR": f"{tmp_path}/new folder"},
    }
    rmir = f"{tmp_path}/new folder/{AWKWARD}-streaming.rmir:{key}"
    source = f"{tmp_path}/{AWKWARD}/{AWKWARD}.riva:{key}"

    classic = run_script("build_streaming.sh", **options)
    assert classic[2:5] == [rmir, source, f"--name={AWKWARD}-streaming"]
    values = as_hydra_reads_them(run_script("build_streaming_hydra.sh", **options))
    assert (values["output_path"], values["source_path"]) == (rmir, [source])
    assert values["name"] == f"{AWKWARD}-streaming"
    assert run_script("deploy_streaming.sh", **options) == ["-f", rmir, "/data/models"]
    assert not (tmp_path / "ran").exists()


def test_a_colon_in_the_name_is_not_taken_for_a_key(run_script):
    assert ":" not in run_script("deploy_offline.sh", name="news:v2")[1]


def test_an_encrypted_export_asks_for_its_key(run_script):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run_script("build_offline.sh", encrypted=True)
    assert "ASRFLOW_RIVA_KEY" in failure.value.stderr
