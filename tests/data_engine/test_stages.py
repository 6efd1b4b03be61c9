"""The three commands, with the demo's model."""

from pathlib import Path

import pytest
import soundfile

from asrflow.api import UserError, Workspace
from asrflow.base.bundle import DEMO_DIR
from asrflow.base.files import read_json_lines
from asrflow.data_engine.records import Reason
from tests.data_engine.spoilt_data import (
    found_and_lost,
    join_rows,
    misplaced_words,
    not_speech,
    rows_of,
    spoil,
    write_rows,
)
from tests.support.guides import follow
from tests.support.models.demo import MODEL
from tests.support.small_corpus import SMALL_MODEL, SmallCorpus

ROWS = rows_of(DEMO_DIR / "test.json")
FIELDS = {"audio_filepath", "offset", "duration", "text", "score"}


def read(artifact):
    """Its rows and its rejected stretches."""
    folder = Path(artifact["path"]) if isinstance(artifact, dict) else artifact.path
    kept, rejected = ([*read_json_lines(folder / n)] for n in ("manifest.json", "rejected.jsonl"))
    assert all(row.keys() >= FIELDS for row in kept)
    assert all(row.keys() >= FIELDS | {"reason"} for row in rejected)
    return kept, rejected


@pytest.mark.slow
def test_align_reads_text_and_subtitles_and_accounts_for_everything(cli, tmp_path):
    folder = tmp_path / "my, 'recordings'"
    said = join_rows(ROWS[:6], folder / "a.wav")
    written = [f"{each.text.capitalize()}!" for each in said[1:]]
    (folder / "a.txt").write_text("\n".join([*written[:2], ROWS[20]["text"], *written[2:]]))
    join_rows(ROWS[6:8], folder / "b.flac")
    cues = (f"00:0{n}:00.000 --> 00:0{n}:01.000\n<i>{ROWS[5 + n]['text']}</i>" for n in (2, 1))
    (folder / "b.VTT").write_text("\n\n".join(["WEBVTT", *cues]))
    join_rows(ROWS[:1], folder / "untold.wav")
    (folder / "broken.mp3").write_text("no audio")

    words = ["align", "--from", MODEL, folder, f"root={tmp_path}", "align.max_duration=8", "--json"]
    result = cli(*words)
    kept, rejected = read(result.json["align"])
    assert "2 of 4 recordings could not be used" in result.err
    assert " ".join(row["text"] for row in kept) == " ".join(row["text"] for row in ROWS[1:8])
    assert all(row["duration"] <= 8 for row in kept)
    assert misplaced_words([r for r in kept if r["audio_filepath"].endswith("a.wav")], said) == 0
    by_reason = {row["reason"]: row for row in rejected}
    assert by_reason[Reason.NOT_READ]["text"] == ROWS[20]["text"]
    assert by_reason[Reason.NOT_IN_TEXT]["pred_text"] == ROWS[0]["text"]
    assert by_reason["no transcript"]["audio_filepath"] == str(folder / "untold.wav")
    assert by_reason["not an audio file"]["audio_filepath"] == str(folder / "broken.mp3")
    of_a = [row["duration"] for row in kept + rejected if row["audio_filepath"].endswith("a.wav")]
    assert sum(of_a) == pytest.approx(said[-1].end, abs=0.02)


@pytest.mark.slow
def test_align_spells_digits_and_is_keyed_by_its_text_and_audio(trained_copy, tmp_path):
    workspace = Workspace(trained_copy)
    rows = [row for row in ROWS if " vier " in row["text"]][:2]
    said = join_rows([ROWS[0], *rows], tmp_path / "a.wav")
    text = " ".join(row["text"] for row in rows)
    row = {"path": "a.wav", "offset": said[1].start, "sentence": text.replace("vier", "4")}
    manifest = write_rows(tmp_path / "long.json", [row | {"speaker": "anna"}])
    aligned = workspace.align(manifest, "text=de")["align"]
    [kept], _ = read(aligned)
    assert (kept["text"], kept["speaker"]) == (text, "anna")
    assert kept["offset"] == pytest.approx(said[1].start, abs=0.4)
    assert workspace.reproduce(aligned)["matches"]

    def planned():
        [step] = workspace.plan(str(manifest), "text=de", command="align")
        return step.action

    assert planned() == "reuse"
    join_rows([ROWS[1], *rows], tmp_path / "a.wav")
    assert planned() == "build"


@pytest.mark.slow
def test_align_gives_the_same_rows_from_its_cache_and_ties_them_to_the_audio(
    trained_copy, tmp_path
):
    workspace, raw = Workspace(trained_copy), tmp_path / "raw"
    join_rows(ROWS[:2], raw / "a.wav")
    (raw / "a.txt").write_text(" ".join(row["text"] for row in ROWS[:2]))
    workspace.align(raw)
    assert workspace.reproduce(workspace.align(raw, "align.min_score=0.7")["align"])["matches"]
    audited = workspace.audit("align/latest")["audit"]

    join_rows([ROWS[5], *ROWS[:2]], raw / "a.wav")
    for ref in ("align/latest", audited.label):
        with pytest.raises(UserError, match=r"a\.wav has changed since its rows were made"):
            workspace.merge(f"corpus.train={{ref:{ref}}}")
    assert len(workspace.verify()["damaged"]) == 3


@pytest.mark.slow
def test_label_keeps_speech_and_does_no_file_twice(trained_copy, tmp_path, monkeypatch, capfd):
    workspace, raw = Workspace(trained_copy), tmp_path / "raw"
    said = join_rows(ROWS[:4], raw / "talk.wav", pause=1.5)
    for name, sound in not_speech().items():
        soundfile.write(raw / f"{name}.wav", sound, 16_000)
    results = workspace.label(raw)
    kept, rejected = read(results["label"])
    assert [row["text"] for row in kept] == [each.text for each in said]
    assert misplaced_words(kept, said) == 0
    assert {(r["model_labelled"], r["teacher"]) for r in kept} == {(True, results["train"].label)}
    assert len({row["audio_filepath"] for row in rejected}) == 5

    join_rows(ROWS[4:5], raw / "more.wav")
    workspace.label(raw)
    assert "5 of 6 recordings are done already" in capfd.readouterr().err

    monkeypatch.delattr("asrflow.acoustic.families.nemo.load_model")
    assert read(workspace.label(raw, "label.min_score=1")["label"])[0] == []


@pytest.mark.slow
def test_label_decodes_with_the_teachers_lm(trained_copy):
    weights = "decoding.lm_weight=0.5", "decoding.insertion_bonus=0"
    results = Workspace(trained_copy).label(ROWS[0]["audio_filepath"], "decoding=beam_lm", *weights)
    assert results["label"].record["inputs"]["lm"]["key"] == results["lm"].key
    assert [row["text"] for row in read(results["label"])[0]] == [ROWS[0]["text"]]


@pytest.mark.slow
def test_audit_drops_spoilt_rows_and_takes_corrections(tmp_path):
    workspace, rows = Workspace(tmp_path), spoil(ROWS[:12], share=0.25)
    manifest = write_rows(tmp_path / "rows.json", [row | {"model_labelled": True} for row in rows])
    audit = workspace.audit(manifest, model=MODEL)["audit"]
    assert found_and_lost(audit.path) == (1, 0)
    kept, (mended, confirmed, left) = read(audit)
    assert all(row["model_labelled"] and row["speaker"] for row in kept)

    fixes = [mended | {"text": mended["pred_text"]}, confirmed, kept[0] | {"text": ""}]
    corrections = f"audit.corrections={write_rows(tmp_path / 'corrections.json', fixes)}"
    kept_now, rejected = read(workspace.audit(manifest, corrections, model=MODEL)["audit"])
    corrected = [row for row in kept_now if row.get("corrected")]
    assert [row["text"] for row in corrected] == [mended["pred_text"], confirmed["text"]]
    assert not any("model_labelled" in row for row in corrected)
    assert {(row["reason"], row["text"]) for row in rejected} == {
        (Reason.MISFIT, left["text"]),
        (Reason.DROPPED, kept[0]["text"]),
    }
    with pytest.raises(UserError, match="3 of the 3 corrections"):
        workspace.audit(write_rows(manifest, ROWS[20:21]), corrections, model=MODEL)


@pytest.mark.slow
def test_audit_by_default_takes_the_models_own_rows_in_their_original_files(tmp_path):
    workspace = Workspace(tmp_path / "workspace")
    corpus = SmallCorpus.write(tmp_path / "data", train=4, held_out=1, suffix="ogg")
    merge = workspace.train(*corpus.overrides, *SMALL_MODEL)["merge"]
    audit = workspace.audit("audit.min_score=0", "audit.page_rows=0")["audit"]
    assert [row["audio_filepath"] for row in read(audit)[0]] == [
        row["audio_filepath"] for row in rows_of(corpus.manifest("train"))
    ]
    assert audit.record["inputs"]["audit.paths 1"]["key"] == merge.key
    named = workspace.audit(corpus.manifest("train"), corpus.manifest("dev"), "audit.page_rows=0")
    assert audit.metrics["rows_trained_on"] == named["audit"].metrics["rows_trained_on"] == 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["label"], "there is nothing to label"),
        (["label", "gone.wav"], "gone.wav does not exist"),
        (["align", "."], "it holds no recordings"),
        (["align", ROWS[0]["audio_filepath"]], ".srt or .vtt beside it"),
    ],
)
def test_input_that_gives_no_work(cli, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    result = cli(*words, "--from", MODEL)
    assert result.status == 2
    assert message in result.err


@pytest.mark.slow
def test_the_guide(cli, trained_copy, monkeypatch):
    monkeypatch.chdir(trained_copy)
    said = join_rows(ROWS[:5], Path("recordings/chapter1.flac"))
    Path("recordings/chapter1.txt").write_text(". ".join(each.text for each in said))
    join_rows(ROWS[5:9], Path("podcasts/episode1.flac"), pause=1.2)
    write_rows(Path("doubtful.json"), spoil(ROWS[9:21]))
    write_rows(Path("dev.json"), ROWS[21:23])

    def quickly(*words):
        """The first model is the demo's, which this workspace has already."""
        return cli(*words, *(SMALL_MODEL if "name=second" in words else ()))

    *_, (_, shown) = follow("guides/recordings.md", quickly, for_training=())
    tree = shown.out.partition("\n\n")[0]
    teacher = Workspace().get("train/first").label
    for traced in ("align/", "label/", "audit/", teacher, "chapter1.flac", "episode1.flac"):
        assert traced in tree
    merged = read_json_lines(Workspace().get("merge/second").path / "train_manifest_merged.json")
    assert [row["teacher"] for row in merged if row.get("model_labelled")] == [teacher] * 4
