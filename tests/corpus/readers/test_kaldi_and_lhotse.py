import shutil

import numpy as np
import pytest

from asrflow.base.errors import UserError
from tests.support.corpora import noise, write_clip, write_corpus, write_lines


def write_kaldi(folder, **files):
    for name, lines in files.items():
        write_lines(folder / name.replace("_", "."), lines)
    return folder


def test_kaldi_segments_in_any_order(data, merge):
    write_clip(data / "audio/r1.wav", 4)
    folder = write_kaldi(
        data / "data/train",
        wav_scp=["r1 audio/r1.wav"],
        segments=["u3 r1 3 -1", "u1 r1 0.5 1.5", "u2 r1 3 9", "u4 r2 0 1", "mute r1 0 1"],
        text=["u1 eins", "u2 zwei", "u3\tdrei", "u4 vier", "u5 fünf"],
        utt2spk=["u1 anna", "u3 ben"],
    )
    merged = merge(data / "data")
    found = [(row.text, row.offset, row.duration, row.fields["speaker"]) for row in merged.rows()]
    assert found == [("eins", 0.5, 1, "anna"), ("drei", 3, 1, "ben")]
    assert [(row["file"], row["line"], row["reason"]) for row in merged.rejected] == [
        (str(folder / "text"), 2, "segment past the end of the audio"),
        (str(folder / "text"), 4, "no audio path"),
        (str(folder / "text"), 5, "no audio path"),
        (str(folder / "segments"), 5, "no transcript"),
    ]


def test_kaldi_pipes_run_only_when_allowed(data, root, merge):
    write_clip(data / "a.wav")
    scp = ["u1 echo ran >> log; cat a.wav |", "u2 echo no such tool >&2; exit 3 |"]
    folder = write_kaldi(data / "data/train", wav_scp=scp, text=["u1 eins", "u2 zwei"])
    with pytest.raises(UserError, match=r"corpus\.allow_commands=true"):
        merge(folder, max_bad_fraction=0.05)
    assert not (data / "log").exists()

    merged = merge(folder, allow_commands=True)
    assert merged.rejected[0]["detail"] == "status 3: no such tool"
    assert merge(folder, allow_commands=True).reused
    assert (data / "log").read_text() == "ran\n"
    shutil.rmtree(root / "cache")
    assert np.array_equal(merged.rows()[0].load_audio() * 32768, noise("a.wav")[:, 0])


@pytest.fixture
def manifests(data):
    """A stereo call with one utterance on each channel, as Lhotse itself describes it."""
    from lhotse import Recording, RecordingSet, SupervisionSegment, SupervisionSet

    recording = Recording.from_file(write_clip(data / "call.wav", 4, channels=2))
    spoken = [
        SupervisionSegment(f"u{c}", "call", 1.0 + c, 1.0, c, text, speaker=f"s{c}", custom={"n": c})
        for c, text in enumerate(["Eins", "Zwei"])
    ]
    return RecordingSet.from_recordings([recording]), SupervisionSet.from_segments(spoken)


@pytest.mark.parametrize("form", ["recipe", "whole cuts", "trimmed cuts"])
def test_lhotse_manifests_give_the_right_channel_and_stretch(form, manifests, data, merge):
    from lhotse import CutSet

    recordings, supervisions = manifests
    recordings.to_file(data / "calls_recordings_train.jsonl.gz")
    supervisions.to_file(data / "calls_supervisions_train.jsonl.gz")
    if form != "recipe":
        cuts = CutSet.from_manifests(recordings, supervisions)
        cuts = cuts.trim_to_supervisions(keep_overlapping=False) if "trimmed" in form else cuts
        cuts.to_file(data / "calls_cuts_train.jsonl.gz")
    merged = merge(data)
    assert merged.texts() == ["eins", "zwei"]
    assert merged.rejected == []
    for c, row in enumerate(merged.rows()):
        expected = noise("call.wav", 4, channels=2)[16_000 * (1 + c) : 16_000 * (2 + c), c]
        assert np.array_equal(row.load_audio() * 32768, expected)
        assert (row.fields["speaker"], row.fields["n"]) == (f"s{c}", c)


def test_lhotse_renders_cuts_that_are_mixed_or_transformed(manifests, data, merge):
    from lhotse import CutSet

    first, second = CutSet.from_manifests(*manifests).trim_to_supervisions(keep_overlapping=False)
    quiet, padded = first.perturb_volume(0.5), second.pad(duration=2, direction="left")
    CutSet.from_cuts([quiet, padded]).to_file(data / "cuts.jsonl")
    rows = merge(data / "cuts.jsonl").rows()
    assert np.allclose(rows[0].load_audio(), first.load_audio()[0] / 2, atol=1e-4)
    assert np.allclose(rows[1].load_audio(), second.load_audio()[0], atol=1e-4)


def test_lhotse_commands_and_faulty_cuts_are_rejected(data, merge):
    source = {"type": "command", "channels": [0], "source": f"touch {data}/ran"}
    cut = {
        "type": "MonoCut",
        "start": 0,
        "channel": 0,
        "recording": {"sources": [source]},
        "supervisions": [{"start": 0, "duration": 1, "text": "x"}],
    }
    mixed = {"type": "MixedCut", "tracks": [{"cut": cut}]}
    cuts = write_lines(
        data / "c.jsonl", [cut, mixed, cut | {"supervisions": []}, cut | {"start": ""}]
    )
    assert [reason for _, reason in merge([write_corpus(data / "m.json"), cuts]).reasons] == [
        "audio comes from a command",
        "unsupported kind of cut",
        "no transcript",
        "malformed row",
    ]
    assert not (data / "ran").exists()


def test_kaldi_segments_and_archives_are_read_as_kaldi_reads_them(data, merge):
    clips = [write_clip(data / name, 3).read_bytes() for name in ("r1.wav", "r2.wav")]
    (data / "all.ark").write_bytes(b"r1 " + clips[0] + b"r2 " + clips[1])
    folder = write_kaldi(
        data,
        wav_scp=["r1 all.ark:3", f"r2 all.ark:{len(clips[0]) + 6}"],
        segments=["u1 r1 1 -1.00", "u2 r2 2 3.3", "u3 r2 0 3.6", "u4 r2 nan nan"],
        text=["u1 eins", "u2 zwei", "u3 drei", "u4 vier"],
    )
    merged = merge(folder)
    for row, name, start in zip(merged.rows(), ("r1.wav", "r2.wav"), (1, 2), strict=True):
        assert np.array_equal(row.load_audio() * 32768, noise(name, 3)[16_000 * start :, 0])
    assert merged.reasons == [
        (3, "segment past the end of the audio"),
        (4, "offset or duration is not valid"),
    ]


def test_a_command_runs_again_when_its_input_changes(data, merge):
    commands = ["cat <0.wav", "cat 1.wav|cat", "dd if=2.wav", "cat 3*v", "sh -c 'cat 4.wav'"]
    scp = [f"u{n} {command} |" for n, command in enumerate(commands)]
    write_kaldi(data, wav_scp=scp, text=[f"u{n} x" for n in range(5)])
    for seconds in (1, 2):
        for n in range(5):
            write_clip(data / f"{n}.wav", seconds)
        assert [row.duration for row in merge(data, allow_commands=True).rows()] == [seconds] * 5


def test_a_supervision_with_no_text_is_not_one_of_silence(read):
    recording = {"sources": [{"type": "file", "channels": [0], "source": "a.wav"}]}
    cut = {"start": 0, "recording": recording, "supervisions": [{"start": 0, "duration": 1}]}
    assert read([cut], "test")[0].problem[0] == "no transcript"
