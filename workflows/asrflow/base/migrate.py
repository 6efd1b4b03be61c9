"""From what an earlier release stored to what this one would have. No other file knows of those.

Each function takes JSON values and returns new ones. Nothing on disk is rewritten, and a record's
`settings` and `content` stay as they are, since its key was made from them.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

FORMAT_VERSION = 2

Json = dict[str, Any]

# By section, the settings that a record may lack, each with the value that stands for its absence.
# At that value a setting stays out of keys, so that stored artifacts are still found.
ADDED: dict[str, Json] = {
    "": {
        "continue_from": None,
        "score_parent": False,
        "teacher": None,
        "distillation": {"layer": "auto", "width": 256, "weight": 100.0},
        "require": {"max_wer": None, "as_good_as": None},
        "parent_domain": {"train": [], "share": 0.25, "test": []},
        "effort": 1.0,
        "align": {"paths": [], "min_duration": 1.0, "max_duration": 20.0, "min_score": 0.65},
        "label": {"paths": [], "min_duration": 1.0, "max_duration": 20.0, "min_score": "auto"},
        "audit": {"paths": [], "min_score": "auto", "corrections": [], "page_rows": 50},
    },
    "corpus": {"test_fraction": 0.0, "test_max_hours": 5.0},
    "source": {"tiers": None, "text": None, "url": None},
    "shard": {"url": None},
    "text": {
        "lower_all_caps": False,
        "unify_letters": False,
        "remove_tags": False,
        "preset_replacements": [],
        "preset_regex_replacements": [],
    },
    "tokenizer": {"from_parent": "replace"},
    "model": {"head": "ctc"},
    "model.encoder": {
        "att_context_style": "regular",
        "causal_downsampling": False,
        "conv_context_size": None,
    },
    "model.optim": {"name": "adamw"},
    "trainer": {
        "max_epochs": None,
        "freeze_layers": 0,
        "lora_rank": 0,
        "freeze_batch_norm": False,
        "compare_with_start": False,
        "interctc_weight": 0.0,
        "feature_mean": None,
        "fast_cpu_layers": True,
        "compile": "auto",
        "recompute_activations": "auto",
        "hang_minutes": 5.0,
        "mlflow_experiment": None,
    },
    "batch": {"scale": 1.0},
    "augment": {"telephone_probability": 0.0, "unmasked_steps": 0, "distortion": 0.0},
    "lm": {"train_weight": None, "pool": False, "arpa": None},
    "decoding": {
        "head": "auto",
        "boost": None,
        "boost_weight": 1.0,
        "streaming": False,
        "lookahead_ms": None,
        "max_seconds": None,
        "workers": "auto",
    },
    "export": {
        "int8": True,
        "precision": "auto",
        "streaming_seconds": 60.0,
        "written_form": "auto",
    },
    "slurm": {"srun_args": [], "array": None},
}
# Before there was `auto`, these stood in every config, chosen or not.
_UNCHOSEN_FLASHLIGHT = {"lm_weight": 0.8, "word_insertion_score": 1.0, "beam_size": 32}
_UNCHOSEN_SEARCH = (("beam_size", 16), ("boost_weight", 1.0))
# The `en` preset had these among the user's rules. The number speller reads money better.
_MONEY_RULES = [
    [sign + r"(\d+(?:[.,]\d+)*(?: [mb]illion)?)", rf"\1 {name}"]
    for sign, name in ((r"\$", "dollars"), ("£", "pounds"), ("€", "euros"))
]


def record(stored: Json) -> Json:
    """An artifact's `artifact.json`."""
    values = config(stored["config"])
    if stored["format_version"] < FORMAT_VERSION and (decoding := values.get("decoding")):
        decoding |= {name: "auto" for name, old in _UNCHOSEN_SEARCH if decoding[name] == old}
    return stored | {"format_version": FORMAT_VERSION, "config": values}


def config(stored: Json) -> Json:
    """The config of a record, an unfinished run or a queued job."""
    values = deepcopy(stored)
    if "export" in values:
        _move_lm_settings(values["lm"], values["export"])
    _complete(values)
    if (text := values.get("text")) and text["numbers_to_words"] and text["language"] == "en":
        rules = text["regex_replacements"]
        text["regex_replacements"] = [rule for rule in rules if rule not in _MONEY_RULES]
    if conf_files := values.pop("conf_files", None):
        values["conf_files"] = conf_files
        for preset in conf_files["models"].values():
            _complete({"model": preset})
    return values


def job(stored: Json) -> Json:
    """An unfinished run's `job.json`."""
    values = deepcopy(stored)
    sections = {name: values[name] for name in ("trainer", "batch", "augment")}
    sections["text"] = values.get("text")
    _complete(sections | {"model": {"optim": values["optim"]}})
    return values


def run(stored: Json | None, job: Json, input_configs: Mapping[str, Json]) -> Json:
    """Its `run.json`. Where it has none, the job and the configs of its inputs add up to one."""
    if stored:
        return stored | {"config": config(stored["config"])}
    values = deepcopy(input_configs["merge"])
    for key in ("name", "seed", "init_from", "trainer", "batch", "augment", "checkpoint"):
        values[key] = job[key]
    values["tokenizer"] = input_configs["tokenizer"]["tokenizer"]
    if "train" in job["inputs"]:
        values["init_from"] = f"train/{job['inputs']['train']}"
    values["model"]["optim"] = job["optim"]
    for section in ("spec_augment", *(() if job["init_from"] else ("preprocessor", "encoder"))):
        own, built = values["model"][section], job["network"][section]
        own |= {name: built[name] for name in own.keys() & built.keys()}
    return {"version": 1, "targets": [], "config": values, "choices": []}


def checkpoint(stored: Json) -> Json:
    """The content of a run's checkpoint, whose tensors are not copied."""
    return {"transforms": {}, "terms": {}, "parent": None} | stored


def batch_norm_change(train_settings: Json) -> str | None:
    """Of a model or a run with these keyed settings, if it had plain batch norm."""
    norm = train_settings["model"]["encoder"].get("conv_norm_type", "batch_norm")
    if norm != "batch_norm" or "norm_statistics" in train_settings["trainer"]:
        return None
    return "was trained with plain batch norm, and training now normalises by running statistics"


def queued_jobs(stored: Json, owner_id: int) -> Json:
    """A submission's `jobs.json`, which lies in a folder of that user."""
    return {"evaluate": None, "user_id": owner_id} | stored


def _complete(values: Json) -> None:
    for path, added in ADDED.items():
        section = values
        for name in filter(None, path.split(".")):
            section = section.get(name, {})
        if section:
            section |= {name: deepcopy(added[name]) for name in added if name not in section}
    values.get("trainer", {}).pop("norm_statistics", None)
    if augment := values.get("augment"):
        augment |= {name: sorted(augment[name]) for name in ("gain_db", "noise_snr_db")}


def _move_lm_settings(lm: Json, export: Json) -> None:
    # Texts were pooled before they could be mixed.
    lm.setdefault("pool", bool(lm["text"]))
    word_arpa = export.pop("word_arpa", None)
    lm["arpa"] = lm.get("arpa") or word_arpa
    if "precision" not in export:
        for name, unchosen in _UNCHOSEN_FLASHLIGHT.items():
            if export["flashlight"][name] == unchosen:
                export["flashlight"][name] = "auto"
