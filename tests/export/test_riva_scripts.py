"""The scripts are run by bash, with stand-ins for NVIDIA's programs that print their arguments."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from asrflow.acoustic.settings import RIVA_PRUNING
from asrflow.config.compose import compose_config
from asrflow.export.riva.scripts import Pipeline, write_scripts
from tests.support.export import CACHE_AWARE, FAST, facts_of

FLASHLIGHT = {"lm_weight": 0.35, "word_insertion_score": -0.5, "beam_size": 7}
TRANSDUCER = facts_of(FAST, pieces=("▁a", ".", ","), head="transducer")
AWKWARD = r"""it's "ö", [a]=b \' $(touch ran) `touch ran` ${oc.env HOME} \${x}; &"""


@pytest.fixture(scope="module")
def settings():
    chosen = ["language_code=de-AT", "decoder=flashlight", "precision=fp16", "written_form=false"]
    return compose_config([f"export.{setting}" for setting in chosen]).export


@pytest.fixture
def run_script(tmp_path, settings):
    (tmp_path / "bin").mkdir()
    for program in ("riva-build", "riva-deploy"):
        (tmp_path / "bin" / program).write_text("#!/bin/sh\nprintf '%s\\0' \"$@\"\n")
        (tmp_path / "bin" / program).chmod(0o755)

    def run(script, *extra, folder="riva", environment=(), decoder="flashlight", **changes):
        (tmp_path / folder).mkdir(exist_ok=True)
        usual = {"name": "news", "facts": facts_of(), "has_riva_file": True, "encrypted": False}
        usual["flashlight"] = FLASHLIGHT | RIVA_PRUNING if decoder == "flashlight" else None
        chosen = settings.model_copy(update={"decoder": decoder, **changes.pop("settings", {})})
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
    assert words[-1] == "--max_batch_size=1"
    flags = as_flags(words)
    assert len(flags) == len(words[4:])
    assert flags["decoding_language_model_arpa"] == f"{tmp_path}/riva/words.arpa"
    assert flags["decoding_lexicon"] == f"{tmp_path}/riva/lexicon.txt"


@pytest.mark.parametrize("mode", ["streaming", "offline"])
def test_the_users_settings_reach_riva_alike_in_both_syntaxes(run_script, mode):
    flags = as_flags(run_script(f"build_{mode}.sh"))
    values = as_hydra_reads_them(run_script(f"build_{mode}_hydra.sh"))
    wanted = {f"flashlight_decoder.{name}": str(value) for name, value in FLASHLIGHT.items()}
    wanted |= {"name": f"news-{mode}", "language_code": "de-AT"}
    assert wanted.items() <= flags.items()
    assert flags.keys() - values.keys() <= {"offline", "decoder_type", "decoding_lexicon"}
    for name in flags.keys() & values.keys():
        assert (flags[name] or "True") == str(values[name])


def documented_options():
    """From the table that gives NVIDIA's source for each option: its name, and its value's cell."""
    page = (Path(__file__).parents[2] / "docs/guides/riva-options.md").read_text(encoding="utf-8")
    for names, values, source in re.findall(r"^\| (`.*?) \|(.*?)\|(.*?)\|", page, re.MULTILINE):
        group = ""
        for name in re.findall(r"`([\w.]+)`", names.partition("(")[0]) if source.strip() else ():
            group = name.partition(".")[0] or group
            yield group + name if name.startswith(".") else name, values


def test_the_flags_and_their_fixed_values_are_those_that_the_docs_give_a_source_for(run_script):
    documented, used = dict(documented_options()), {"name"}
    from_settings = ("language_code", "decod", *(f"flashlight_decoder.{key}" for key in FLASHLIGHT))
    wordpiece, cache_aware = facts_of(tokenizer="wpe"), facts_of(CACHE_AWARE, {"normalize": "NA"})
    for mode, decoder, facts, more in (
        ("streaming", "flashlight", facts_of(), {}),
        ("streaming", "flashlight", wordpiece, {"precision": "fp32", "written_form": True}),
        ("offline", "greedy", facts_of(), {}),
        ("streaming", "greedy", cache_aware, {}),
        ("streaming", "greedy", facts_of(FAST), {}),
        ("streaming", "greedy", TRANSDUCER, {}),
        ("offline", "greedy", TRANSDUCER, {}),
    ):
        words = run_script(f"build_{mode}.sh", decoder=decoder, facts=facts, settings=more)
        for name, value in as_flags(words).items():
            used.add(name)
            if value and not name.startswith(("name", "wfst", *from_settings)):
                assert value.removesuffix(".0") in re.split(r"[ ,;]+", documented[name]), name
    assert used - {"name"} == documented.keys()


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


def test_a_parakeet_ctc_gets_nvidias_streaming_options(run_script):
    values = as_hydra_reads_them(run_script("build_streaming_hydra.sh", facts=facts_of(FAST)))
    assert values.items() >= {
        ("flashlight_decoder.asr_model_delay", -1),
        ("flashlight_decoder.num_tokenization", 1),
        ("endpointing.residue_blanks_at_start", -2),
        ("decoder_chunk_size", 0.96),
    }


def test_a_transducer_goes_to_riva_as_a_checkpoint(run_script, tmp_path):
    options = {"facts": TRANSDUCER, "decoder": "greedy", "has_riva_file": False}
    values = as_hydra_reads_them(run_script("build_streaming_hydra.sh", **options))
    source = {"path": f"{tmp_path}/riva/model.nemo", "nemo2riva": {"format": "nemo"}}
    assert (values["source_path"], values["decoder"]) == ([source], "nemo")
    assert values["nemo_decoder.use_stateful_decoding"] is True
    assert not [name for name in values if name.startswith(("greedy", "flashlight", "decoder_"))]


def test_fp32_and_the_grammars_in_both_syntaxes(run_script, tmp_path):
    settings = {"precision": "fp32", "written_form": True}
    flags = as_flags(run_script("build_offline.sh", settings=settings))
    for given in (
        flags,
        as_hydra_reads_them(run_script("build_offline_hydra.sh", settings=settings)),
    ):
        assert [name for name in given if name.startswith("nn.")] == ["nn.use_trt_fp32"]
        assert given["wfst_tokenizer_model"] == f"{tmp_path}/riva/tokenize_and_classify.far"
        assert given["wfst_verbalizer_model"] == f"{tmp_path}/riva/verbalize.far"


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
