import pytest

from asrflow.base.bundle import CONF_DIR
from asrflow.config.compose import compose_config
from asrflow.config.overrides import quote_overrides
from asrflow.config.schema import typed_config

GROUP_OPTIONS = [
    f"{path.parent.name}={path.stem}"
    for group in ("model", "tokenizer", "decoding", "text")
    for path in sorted((CONF_DIR / group).glob("[!_]*.yaml"))
]


@pytest.mark.parametrize("option", GROUP_OPTIONS)
def test_every_option_composes_and_survives_being_recorded(option):
    config = compose_config([option])
    assert typed_config(config.model_dump(mode="json")) == config


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.max_step=5", "Did you mean trainer.max_steps?"),
        ("+trainer.max_stpes=5", "Did you mean trainer.max_steps?"),
        ("vocab_size=64", "Did you mean tokenizer.vocab_size?"),
        ("model=conformer_small", "conformer_ctc_small"),
        ("trainer.max_steps=many", "trainer.max_steps='many'"),
        ("trainer.max_steps=true", "trainer.max_steps=True"),
        ("trainer.max_steps=0", "greater than 0"),
        ("model.optim.lr=2.0", "real peak rate"),
        ("model.encoder.conv_kernel_size=8", "should be odd"),
        ("name=../up", "name='../up'"),
        ("seed=1,2", "add -m"),
        ("max_steps", "key=value"),
        ("corpus.train=[]", "corpus.train is empty"),
    ],
)
def test_a_bad_setting_is_refused_before_any_work(cli, tmp_path, override, message):
    result = cli("train", f"root={tmp_path}", override)
    assert result.status == 2
    assert message in result.err
    assert len(result.err.splitlines()) == 1
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "name", ["größe", "a=b", "a b", "a,b", "it's", "(1)", "${x}", "[a]", "a\\b"]
)
def test_paths_need_no_quoting(tmp_path, name):
    odd, plain = tmp_path / f"{name}.json", tmp_path / "plain.json"
    odd.touch()
    plain.touch()

    def paths(value):
        return [source.path for source in compose_config([f"corpus.train={value}"]).corpus.train]

    assert paths(odd) == [odd]
    assert paths(f"[{odd},{plain}]") == paths(f"{odd},{plain}") == [odd, plain]
    assert compose_config([f"root={tmp_path / name}"]).root == tmp_path / name


def test_a_number_can_be_a_name_and_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = compose_config(["name=007", "root=2026"])
    assert (config.name, config.root) == ("007", tmp_path / "2026")


def test_a_list_of_sources_is_split_in_time_linear_in_its_length(monkeypatch):
    asked = []
    monkeypatch.setattr("os.path.exists", asked.append)
    names = ",".join(f"{number}.json" for number in range(300))
    assert quote_overrides([f"corpus.train={names}"])[0].count("','") == 299
    assert len(asked) < 20 * 300
