import shutil


def test_show_draws_the_tree_down_to_the_source_files(cli, small_workspace):
    made, corpus = small_workspace.made, small_workspace.corpus
    result = cli("show", f"root={small_workspace.root}")
    lines = result.out.splitlines()
    assert lines[0].startswith(f"{made['train'].label} (default)  4 steps")
    assert lines[1].startswith(f"├─ {made['merge'].label}")
    assert lines[2].startswith(f"│  ├─ {corpus.manifest('train')}  train, 12 rows")
    assert lines[5].startswith(f"└─ {made['tokenizer'].label}")
    assert made["evaluate"].label in result.out


def test_a_model_that_was_copied_out_is_still_known(cli, small_workspace, tmp_path):
    train = small_workspace.made["train"]
    copy = shutil.copy(train.path / "model.nemo", tmp_path / "shipped.nemo")
    assert cli("show", copy, f"root={small_workspace.root}", "--json").json["key"] == train.key


def test_list_can_be_held_to_a_stage(cli, small_workspace):
    root = f"root={small_workspace.root}"
    assert "4 artifacts" in cli("list", root).out
    listed = cli("list", "train", root, "--json").json["artifacts"]
    assert [each["key"] for each in listed] == [small_workspace.made["train"].key]
    assert cli("list", "trian", root).status == 2


def test_diff_gives_settings_data_and_scores(cli, small_workspace):
    small_workspace.corpus.edit_transcript("train")
    words = [*small_workspace.words, "trainer.max_steps=5", "tokenizer.vocab_size=44", "name=next"]
    assert cli("train", *words).status == 0
    command = ("diff", "default", "next", f"root={small_workspace.root}")
    found = cli(*command, "--json").json
    assert found["settings"]["trainer.max_steps"] == {"a": 4, "b": 5}
    assert found["settings"]["tokenizer.vocab_size"]["b"] == 44
    assert [key for key in found["data"] if key.startswith("merge")] == [
        f"merge: {small_workspace.corpus.manifest('train')} (train)"
    ]
    assert found["scores"]["train: steps"] == {"a": 4, "b": 5}
    assert set(found["significance"]) == {"dev", "test"}
    assert "(train) changed" in cli(*command).out


def test_an_artifact_does_not_differ_from_itself(cli, small_workspace):
    result = cli("diff", "default", "latest", f"root={small_workspace.root}")
    assert result.out.count("No difference") == 4
    assert cli("diff", "default", f"root={small_workspace.root}").status == 2


def test_diff_compares_like_decoding_with_like_or_says_that_it_cannot(cli, small_workspace):
    root = f"root={small_workspace.root}"
    assert cli("train", *small_workspace.words, "seed=1", "name=next").status == 0
    with_lm = ["decoding=beam_lm", "decoding.lm_weight=0.5", "decoding.insertion_bonus=1"]
    assert cli("evaluate", "--from", "next", root, *with_lm).status == 0
    alike = cli("diff", "default", "next", root, "--json")
    assert (list(alike.json["settings"]), alike.err.count("like for like")) == (["seed"], 0)
    unlike = cli("diff", "default", "evaluate/next", root, "--json")
    assert unlike.json["settings"]["decoding.strategy"] == {"a": "greedy", "b": "beam_lm"}
    assert "not like for like" in unlike.err
