"""Output files are replaced only when they are asrflow's, and cached values are checked."""

import pytest

from asrflow.base.errors import UserError
from asrflow.base.files import cached_json
from asrflow.base.outputs import OutputFiles


@pytest.fixture
def outputs(tmp_path):
    return OutputFiles(tmp_path / "cache")


def test_an_output_is_replaced_until_the_user_corrects_it(outputs, tmp_path):
    path = tmp_path / "subtitles" / "a.srt"
    outputs.write(path, "first")
    outputs.write(path, "second")
    assert path.read_text() == "second"
    path.write_text("Second")
    for attempt in (lambda: outputs.check(path), lambda: outputs.write(path, "third")):
        with pytest.raises(UserError, match=r"a\.srt has changed since.*--force"):
            attempt()
    assert path.read_text() == "Second"
    OutputFiles(outputs.cache_dir, force=True).write(path, "third")
    outputs.write(path, "fourth")
    assert path.read_text() == "fourth"


def test_a_copy_of_an_output_is_the_users(outputs, tmp_path):
    outputs.write(tmp_path / "out.json", "rows")
    (copy := tmp_path / "kept.json").write_text("rows")
    with pytest.raises(UserError, match=r"no record of writing it.*--force"):
        outputs.write(copy, "other rows")
    assert copy.read_text() == "rows"


@pytest.mark.parametrize("content", ["", "the same"])
def test_a_foreign_file_is_accepted_where_nothing_is_lost(outputs, tmp_path, content):
    (path := tmp_path / "out.json").write_text(content)
    outputs.write(path, "the same")
    assert path.read_text() == "the same"


def test_a_link_survives_and_its_target_is_guarded(outputs, tmp_path):
    (link := tmp_path / "link").symlink_to(target := tmp_path / "target")
    outputs.write(link, "ours")
    assert link.is_symlink()
    assert target.read_text() == "ours"
    target.write_text("theirs")
    with pytest.raises(UserError, match="has changed"):
        outputs.write(link, "ours")


def test_not_even_force_replaces_a_folder(tmp_path):
    with pytest.raises(UserError, match="is a folder"):
        OutputFiles(tmp_path / "cache", force=True).write(tmp_path, "text")


def test_a_damaged_receipt_is_as_good_as_none(tmp_path):
    outputs = OutputFiles(tmp_path / "cache")
    outputs.write(path := tmp_path / "report.html", "old")
    next(outputs.cache_dir.glob("outputs/*")).write_bytes(bytes(40))
    with pytest.raises(UserError, match="no record of writing it"):
        outputs.write(path, "new")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:20] + bytes(40) + data[60:],
        lambda data: data.replace(b"12345", b"12346"),
        lambda data: data[:-9],
        lambda data: b"[]",
    ],
)
def test_a_cached_value_is_made_once_and_again_after_damage(tmp_path, damage):
    path, calls = tmp_path / "cache" / "value.json", []

    def make():
        calls.append(1)
        return {"rows": (12345, "é")}

    assert cached_json(path, make) == cached_json(path, make) == {"rows": [12345, "é"]}
    assert len(calls) == 1
    path.write_bytes(damage(path.read_bytes()))
    assert cached_json(path, make) == cached_json(path, make) == {"rows": [12345, "é"]}
    assert len(calls) == 2
