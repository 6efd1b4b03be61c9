import shutil
from types import SimpleNamespace

import pytest

from asrflow.base.errors import UserError
from asrflow.store.refs import resolve
from asrflow.store.store import Store
from tests.support.toy_store import put


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("refs"))
    merge = put(store, "merge", "rows", name="first")
    old = put(store, "train", "old", [merge], name="first")
    new = put(store, "train", "new", [merge])
    scores = put(store, "evaluate", "scores", [old], name="first")
    return SimpleNamespace(store=store, merge=merge, old=old, new=new, scores=scores)


def test_each_kind_of_ref(made, tmp_path):
    copy = shutil.copy(made.old.path / "file.txt", tmp_path / "copied.nemo")
    expected = {
        "latest": made.new,
        "first": made.old,
        made.merge.key: made.merge,
        made.old.key[:6]: made.old,
        "evaluate/first": made.scores,
        "merge/latest": made.merge,
        made.new.label: made.new,
        f"{made.old.path}/": made.old,
        str(copy): made.old,
    }
    assert {ref: resolve(made.store, ref) for ref in expected} == expected


def test_an_evaluation_stands_for_its_model(made):
    assert resolve(made.store, made.scores.key, "train") == made.old
    with pytest.raises(UserError, match="a train artifact is needed"):
        resolve(made.store, made.merge.key, "train")


@pytest.mark.parametrize(
    ("ref", "message"),
    [
        ("frist", "Did you mean first"),
        ("", "asrflow list"),
        ("*", "asrflow list"),
        ("x" * 5000, "asrflow list"),
        ("export/first", "holds no export artifact named first"),
        (__file__, "there is no record of it"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_ref_gets_advice(made, ref, message):
    with pytest.raises(UserError, match=message):
        resolve(made.store, ref)


def test_an_ambiguous_prefix_lists_its_matches(made, tmp_path):
    store = Store(tmp_path)
    for key in ("ab" * 8, "ac" * 8):
        shutil.copytree(made.old.path, store.folder / "train" / key)
    with pytest.raises(UserError, match=r"matches 2 artifacts: train/abab.*train/acac"):
        resolve(store, "a")


def test_an_empty_workspace_says_what_to_do(tmp_path):
    with pytest.raises(UserError, match="Run `asrflow train` first"):
        resolve(Store(tmp_path), "latest")
