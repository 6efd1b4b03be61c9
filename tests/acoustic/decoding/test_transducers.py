"""RNNT, TDT and a hybrid's transducer, in every command that transcribes."""

from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from asrflow.acoustic.decoding.recogniser import Options
from asrflow.acoustic.families import open_recogniser
from asrflow.acoustic.long_audio.clips import LongAudio
from asrflow.acoustic.long_audio.overlaps import splice
from asrflow.acoustic.settings import Chunking
from asrflow.base.files import read_json_lines
from asrflow.scoring.errors import count_errors
from asrflow.text.subtitles import Word
from tests.parents.stand_ins import demo_texts, in_a_higher_voice
from tests.support.export import demo_rows
from tests.support.models.demo import MODEL
from tests.support.models.transducers import write_transducer
from tests.support.scoring import join_clips, write_manifest


@pytest.fixture(scope="module")
def transducer(tmp_path_factory):
    return cache(lambda kind: Path(write_transducer(kind, tmp_path_factory.mktemp(kind))))


def opened(path, **options):
    return open_recogniser(path, ["cpu"], Options(**options))


@pytest.mark.parametrize("kind", ["tdt", "hybrid"])
def test_it_writes_what_nemo_does_and_times_it_as_ctc_does(transducer, kind):
    from nemo.collections.asr.models import ASRModel

    clips = [row.load_audio() for row in demo_rows(6)]
    *found, tiny = opened(transducer(kind), head="transducer").transcribe([*clips, clips[0][:200]])
    stock = ASRModel.restore_from(str(transducer(kind))).transcribe(clips, verbose=False)
    assert [each.text for each in found] == [" ".join(each.text.split()) for each in stock]
    assert all(word.end <= tiny.seconds for word in tiny.words)
    alike = [
        (ours, ctc)
        for ours, ctc in zip(found, opened(MODEL).transcribe(clips), strict=True)
        if ours.text == ctc.text
    ]
    assert alike
    for ours, ctc in alike:
        for word, expected in zip(ours.words, ctc.words, strict=True):
            assert (word.word, word.start) == (expected.word, expected.start)
            assert word.end == pytest.approx(expected.end, abs=0.081)


def test_it_is_less_sure_of_audio_that_it_gets_wrong(transducer):
    clips = [row.load_audio() for row in demo_rows(4)]
    found = opened(transducer("tdt")).transcribe([*clips, *(clip[::-1].copy() for clip in clips)])
    assert min(each.confidence for each in found[:4]) > max(each.confidence for each in found[4:])


def test_chunks_that_are_cut_inside_speech_lose_no_word_and_double_none(transducer):
    audio = np.concatenate([row.load_audio() for row in demo_rows(8)])
    model, heard = opened(transducer("tdt"), chunking=Chunking(6, 3, False)), []
    [whole] = model.transcribe([audio])
    [found] = model.transcribe_recording(lambda: np.array_split(audio, 5), heard.append)
    errors = count_errors([whole.text], [found.text])
    assert sum(heard) == pytest.approx(whole.seconds, abs=0.02)
    assert len([*LongAudio(lambda: [audio]).chunks(model.options.chunking)]) > 8
    assert (errors.insertions, errors.deletions) == (0, 0)
    assert errors.wer < 0.1
    times = [time for word in found.words for time in (word.start, word.end)]
    assert times == sorted(times)


@pytest.mark.parametrize(
    ("earlier", "later", "joined"),
    [
        ("a:1 b:4.9 c:5.9", "x:4 B:5.1 c:6.1 d:7", "a b c d"),
        ("a:1 b:5.1", "b:4.9 d:7", "a b d"),
        ("no:4.6 no:4.8 no:5 no:5.2", "no:4.84 no:5.04 no:5.24 no:6", "no no no no no"),
        ("a:1 b:4.5 x:5.9", "y:4 c:5.5", "a b c"),
    ],
)
def test_an_overlap_is_joined_at_a_word_that_both_clips_have(earlier, later, joined):
    words, more = (
        [Word(w, float(t), float(t) + 0.1, 1) for w, t in (x.split(":") for x in each.split())]
        for each in (earlier, later)
    )
    splice(words, more, 4, 6)
    assert " ".join(word.word for word in words) == joined


def test_short_recordings_share_a_batch_and_a_bad_one_fails_alone(cli, transducer, tmp_path):
    from asrflow.acoustic.lean.model import LeanModel

    paths = [row.audio_filepath for row in demo_rows(3)]
    (bad := tmp_path / "bad.wav").write_text("no audio")
    words = ("--from", transducer("tdt"), f"root={tmp_path}")
    with patch.object(LeanModel, "encoded", autospec=True, side_effect=LeanModel.encoded) as spy:
        together = cli("transcribe", *paths, *words).out.splitlines()
    assert len(spy.call_args_list[0].args[1]) == 3
    apart = cli("transcribe", paths[0], bad, *paths[1:], *words)
    assert (apart.status, apart.out.splitlines()) == (2, [together[0], "", *together[1:]])


def test_the_commands_take_one(cli, transducer, tmp_path):
    rows, audio = demo_rows(12), tmp_path / "long.wav"
    starts = join_clips(audio, rows, 1.5)
    words = ("--from", transducer("rnnt"), f"root={tmp_path}", "--json")
    dev = f"corpus.dev={write_manifest(tmp_path / 'dev.json', rows)}"
    assert cli("evaluate", *words, dev).json["evaluate"]["metrics"]["dev"]["cer"] < 0.05

    [file] = cli("transcribe", audio, *words, "--srt", tmp_path).json["files"]
    assert count_errors([" ".join(row.text for row in rows)], [file["text"]]).cer < 0.05
    assert (tmp_path / "long.srt").read_text().count("-->") == len(rows)

    made = Path(cli("label", audio, *words).json["label"]["path"], "manifest.json")
    assert [row["offset"] for row in read_json_lines(made)] == pytest.approx(starts, abs=0.5)

    for command in (("align", audio), ("audit", tmp_path / "dev.json")):
        assert "such as nvidia/parakeet-ctc-0.6b" in cli(*command, *words).err
    for setting in ("decoding=riva", "decoding.streaming=true"):
        assert "needs a CTC model" in cli("evaluate", *words, dev, setting).err


def test_a_hybrid_is_run_through_the_head_that_is_asked_for(cli, transducer, tmp_path):
    from asrflow.acoustic.decoding.transducer.recogniser import TransducerRecogniser as Transducer

    rows, words = demo_rows(2), ("--from", transducer("hybrid"), f"root={tmp_path}")
    dev, audio = f"corpus.dev={write_manifest(tmp_path / 'dev.json', rows)}", rows[0].audio_filepath
    for command in (("evaluate", dev), ("transcribe", audio), ("label", audio)):
        for head in ("auto", "transducer"):
            with patch.object(
                Transducer, "_best", autospec=True, side_effect=Transducer._best
            ) as spy:
                assert cli(*command, *words, f"decoding.head={head}").status == 0
            assert spy.called == (head == "transducer")
    assert "Set decoding.head=ctc" in cli("align", audio, *words, "decoding.head=transducer").err
    refused = cli("evaluate", dev, "--from", MODEL, words[2], "decoding.head=transducer")
    assert "but the model has none" in refused.err


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tdt", "rnnt"])
def test_an_lm_and_boosting_mend_errors(cli, transducer, tmp_path, monkeypatch, kind):
    from asrflow.acoustic.lean.model import LeanModel

    encode, clips = LeanModel.encoded, []
    monkeypatch.setattr(LeanModel, "encoded", lambda m, c: clips.extend(c) or encode(m, c))
    dev = in_a_higher_voice(tmp_path, "dev", rows := demo_rows(8))
    (text := tmp_path / "text.txt").write_text("\n".join(demo_texts()))
    words = ("--from", transducer(kind), f"root={tmp_path}", "--json")
    grid = ("decoding.lm_weight=[0.3,0.6]", "decoding.insertion_bonus=[0,1]")
    made = cli(
        "evaluate", *words, f"corpus.dev={dev}", f"lm.text={text}", "decoding=beam_lm", *grid
    )
    metrics = made.json["evaluate"]["metrics"]
    assert metrics["dev"]["errors"] < metrics["dev"]["greedy"]["errors"]
    assert metrics["decoding"]["beam_size"] in (4, 12, 32)
    assert len(clips) == len(rows)

    [scored, *_] = read_json_lines(Path(made.json["evaluate"]["path"], "dev.jsonl"))
    [file] = cli("transcribe", *words, tmp_path / "dev0.wav").json["files"]
    assert [word["word"] for word in file["words"]] == scored["pred_text"].split()

    text.write_text("\n".join(w for row in rows for w in row.text.split() if len(w) > 4))
    boosted = cli("evaluate", *words, f"corpus.dev={dev}", f"decoding.boost={text}")
    scores = boosted.json["evaluate"]["metrics"]["dev"]
    assert scores["boost"]["recall"] > scores["unboosted"]["boost"]["recall"]
