import shutil
from pathlib import Path

import pytest

from asrflow.acoustic.published.hub import repository_and_licence
from asrflow.base.console import format_rate
from tests.parents.checks import QUICK_EXPORT
from tests.support.export import demo_rows, traces_in
from tests.support.models.demo import MODEL
from tests.support.models.parakeets import write_parakeet
from tests.support.scoring import write_manifest


@pytest.mark.slow
def test_the_card_names_the_parent_and_the_teacher(cli, tmp_path, monkeypatch, no_tools):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr("asrflow.acoustic.onnx.check._PROBES", ((0.05,),))
    write_parakeet("ctc", parent := tmp_path / "tiny")
    (teacher := tmp_path / "wise").mkdir()
    shutil.copy(MODEL, teacher)
    (teacher / "README.md").write_text("---\nlicense: mit\n---\n")
    rows, root = demo_rows(8), f"root={tmp_path}/workspace"
    audio = write_manifest(tmp_path / "audio.json", rows[2:])
    dev = f"corpus.dev={write_manifest(tmp_path / 'dev.json', rows[:2])}"

    assert cli("label", "--from", teacher, audio, root).status == 0
    scored = cli(
        *("train", "--json", root, dev, "corpus.train={ref:label/latest}", f"init_from={parent}"),
        *("trainer.max_steps=1", "batch.seconds=4", "batch.workers=0"),
    ).json["evaluate"]["metrics"]["dev"]
    by_teacher = cli("evaluate", "--json", "--from", teacher, root, dev).json["evaluate"]
    made = cli("export", "--json", root, *QUICK_EXPORT, "export.int8=false").json["export"]

    card = Path(made["path"], "README.md").read_text()
    licence = "CC-BY-4.0, https://creativecommons.org/licenses/by/4.0/"
    assert f"| parent | tiny | {licence} | {format_rate(scored['parent']['wer'])} |" in card
    assert f"| teacher | wise | mit | {format_rate(by_teacher['metrics']['dev']['wer'])} |" in card
    assert "int8" not in card
    assert not list(Path(made["path"]).rglob("*int8*"))
    assert not traces_in(Path(made["path"]), tmp_path)


def test_a_published_names_licence_comes_from_the_hubs_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    stored = tmp_path / "models--nvidia--stt_xx"
    for name, text in (("refs/main", "a1"), ("snapshots/a1/README.md", "---\nlicense: mit\n---\n")):
        (stored / name).parent.mkdir(parents=True)
        (stored / name).write_text(text)
    for ref in ("nvidia/stt_xx", "hf:nvidia/stt_xx", "stt_xx", f"{tmp_path}/hub/stt_xx.nemo"):
        assert repository_and_licence(ref, tmp_path) == ("nvidia/stt_xx", "mit")
    assert repository_and_licence("some/other", tmp_path) == ("some/other", None)
    assert repository_and_licence("stt_of_the_catalogue", tmp_path) == (None, None)
