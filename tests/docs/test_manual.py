"""The manual against the product: its defaults, commands and links."""

import re
from collections import Counter

import pytest
import yaml

from asrflow.base.files import read_json_lines
from asrflow.base.settings import dotted_items
from asrflow.cli.main import command_parser, commands
from asrflow.config.compose import hydra_section, shipped_values
from tests.support.guides import DOCS, blocks_of, commands_in, follow
from tests.support.small_corpus import SmallCorpus

PAGES = [DOCS.parent / "README.md", DOCS.parent / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
_TABLE_OF_DEFAULTS = re.compile(r"^\| Key \| Default \|.*\n.*\n((?:\|.*\n)+)", re.M)


def documented_defaults():
    """From rows such as "| `a.b`, `.c` | 1, none | ... |"."""
    for rows in _TABLE_OF_DEFAULTS.findall((DOCS / "configuration.md").read_text()):
        for row in rows.splitlines():
            names, cell = row.split(" | ")[:2]
            keys = []
            for name in re.findall(r"`([\w.]+)`", names):
                keys.append(keys[-1].rpartition(".")[0] + name if name[0] == "." else name)
            if keys:
                values = yaml.safe_load(f"[{cell.replace('`', '')}]")
                assert len(values) in (1, len(keys)), row
                yield from zip(keys, values * len(keys), strict=False)


def spelt_alike(value):
    if value in (None, [], {}, "", "none"):
        return None
    try:
        return float(value)  # YAML takes 1e-5 for text
    except (TypeError, ValueError):
        return value


def test_the_tables_of_defaults_are_those_of_conf():
    conf = dict(dotted_items(shipped_values()))
    conf |= dotted_items(hydra_section(["hydra/sweeper=search"], None))
    documented = list(documented_defaults())
    wrong = {
        key: (value, conf.get(key, "no such key"))
        for key, value in documented
        if spelt_alike(value) != spelt_alike(conf.get(key, "no such key"))
    }
    assert not wrong, str(wrong)
    missing = conf.keys() - dict(documented).keys()
    missing = sorted(key for key in missing if not key.startswith(("model.encoder.", "hydra.")))
    assert not missing, str(missing)


def test_every_key_stands_once():
    counts = Counter(key for key, _ in documented_defaults())
    assert [key for key, count in counts.items() if count > 1] == []
    with_tables = [page.name for page in PAGES if "| Default |" in page.read_text()]
    assert with_tables == ["configuration.md"]


def test_the_command_reference_has_every_command_and_flag():
    reference = (DOCS / "commands.md").read_text()
    for name in commands():
        [row] = re.findall(rf"^\| `{name}[ `].*", reference, re.M)
        flags = set(re.findall(r"(?<![\w-])--[a-z][\w-]+", command_parser(name).format_help()))
        shared = set(re.findall(r"^\| `(--[\w-]+)", reference, re.M))
        assert flags - shared <= set(re.findall(r"--[\w-]+", row)), name


def test_every_command_in_the_manual_parses():
    lines = [
        words[1:]
        for page in PAGES
        for language, block in blocks_of(page)
        for words in (commands_in(block) if language == "sh" else ())
        if words[0].rpartition("/")[2] == "asrflow" and "--help" not in words
    ]
    assert len(lines) > 40
    for name, *words in lines:
        command_parser(name).parse_intermixed_args(words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            titles = [re.sub(r"\]\(.*?\)", "", heading).lower() for heading in headings]
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


@pytest.mark.slow
def test_the_tutorial_leads_from_clips_to_an_export(cli, tmp_path, monkeypatch):
    corpus = SmallCorpus.write(tmp_path, train=16, held_out=2)
    with (tmp_path / "transcripts.csv").open("w") as table:
        print("path,text,speaker,split", file=table)
        for split in ("train", "dev", "test"):
            for row in read_json_lines(corpus.manifest(split)):
                print(row["audio_filepath"], row["text"], split, split, sep=",", file=table)
    (tmp_path / "interview.wav").write_bytes((tmp_path / "clips" / "test0.wav").read_bytes())
    monkeypatch.chdir(tmp_path)
    printed = {words[0]: result.out for words, result in follow("guides/tutorial.md", cli)}
    assert re.search(r"^test +\d+\.\d\d %", printed["train"], re.M)
    assert (tmp_path / "subtitles" / "interview.srt").exists()
    assert len(list(tmp_path.glob("artifacts/export/*/onnx/model.onnx"))) == 1
