"""Models of `transformers`, here tiny ones with random weights."""

import json

import numpy as np
import pytest
import soundfile

from asrflow.acoustic.decoding.recogniser import Options
from asrflow.api import UserError, Workspace
from asrflow.base.files import read_json_lines

CLIPS = [np.random.default_rng(n).normal(0, 0.3**n, 16_000 * n).astype("f4") for n in (3, 1, 2)]
WORDS = [f"w{letter}" for letter in "abcdefghijklmnopqrst"]
MARKS = ["end", "start", "en", "de", "translate", "transcribe", "nospeech", "notimestamps"]
ID = {mark: len(WORDS) + number for number, mark in enumerate(MARKS)}


@pytest.fixture(scope="module")
def ctc_folder(tmp_path_factory):
    import torch
    import transformers as hf

    folder = tmp_path_factory.mktemp("ctc")
    vocabulary = {token: id_ for id_, token in enumerate(["<pad>", "<unk>", "|", *"ABL'"])}
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    hf.Wav2Vec2CTCTokenizer(folder / "vocab.json").save_pretrained(folder)
    hf.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "conv_dim": (4,) * 7}
    torch.manual_seed(0)
    config = hf.Wav2Vec2Config(vocab_size=7, num_hidden_layers=1, num_attention_heads=2, **sizes)
    hf.Wav2Vec2ForCTC(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def whisper_folder(tmp_path_factory):
    import torch
    import transformers as hf

    import tokenizers

    folder = tmp_path_factory.mktemp("whisper")
    words = tokenizers.models.WordLevel({w: id_ for id_, w in enumerate(WORDS + MARKS)}, "end")
    hf.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words)).save_pretrained(folder)
    hf.WhisperFeatureExtractor().save_pretrained(folder)
    ids = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), ID["end"])
    ids |= {"decoder_start_token_id": ID["start"], "begin_suppress_tokens": [ID["end"]]}
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 16}
    sizes = {f"{half}_{name}": n for half in ("encoder", "decoder") for name, n in sizes.items()}
    torch.manual_seed(0)
    config = hf.WhisperConfig(
        vocab_size=len(WORDS + MARKS), d_model=16, init_std=1.0, **sizes, **ids
    )
    model = hf.WhisperForConditionalGeneration(config)
    model.generation_config = hf.GenerationConfig(
        **ids,
        suppress_tokens=[3, *list(ID.values())[1:]],
        is_multilingual=True,
        lang_to_id={f"<|{language}|>": ID[language] for language in ("en", "de")},
        task_to_id={task: ID[task] for task in ("translate", "transcribe")},
        no_timestamps_token_id=ID["notimestamps"],
    )
    model.save_pretrained(folder)
    return folder


@pytest.mark.slow
def test_a_ctc_model_gives_its_own_text_with_the_blank_last(ctc_folder):
    import torch
    import transformers as hf

    from asrflow.acoustic.decoding.ctc import CtcRecogniser
    from asrflow.acoustic.families import open_recogniser

    model = open_recogniser(ctc_folder, ["cpu"], Options()).frames
    assert (model.blank, model.frame_seconds) == (6, 0.02)
    assert [model.pieces[each] for each in model.spell("BALL")] == [*"BALL|"]
    assert model.spell("ball") is model.spell("BAD") is None
    stock = hf.Wav2Vec2ForCTC.from_pretrained(ctc_folder)
    for clip, frames in zip(CLIPS, model.log_probs(CLIPS), strict=True):
        inputs = hf.Wav2Vec2FeatureExtractor()(clip, sampling_rate=16_000, return_tensors="pt")
        expected = stock(**inputs).logits[0].log_softmax(-1)
        assert torch.allclose(frames, expected.roll(-1, 1), atol=1e-5)
    spelt = torch.eye(7)[[3, 2, 4, 4, 6, 4, 1, 2]]
    assert CtcRecogniser(model).texts([spelt]) == ["BALL A"]


@pytest.mark.slow
@pytest.mark.parametrize("language", ["de", None])
def test_whisper_writes_in_a_batch_what_generate_writes_for_each_clip(whisper_folder, language):
    import transformers as hf

    from asrflow.acoustic.huggingface.whisper import Whisper

    outputs = Whisper(whisper_folder, "cpu", Options(language=language)).decode(CLIPS)
    assert len({len(output.ids) for output in outputs}) > 1
    stock = hf.WhisperForConditionalGeneration.from_pretrained(whisper_folder)
    for clip, output in zip(CLIPS, outputs, strict=True):
        features = hf.WhisperFeatureExtractor()(clip, sampling_rate=16_000, return_tensors="pt")
        limit = len(output.ids) + (not output.loops)
        [ids] = stock.generate(
            **features, language=language, task="transcribe", max_new_tokens=limit
        )
        assert output.ids == [each for each in ids.tolist() if each < ID["end"]]


@pytest.mark.slow
def test_a_loop_is_told_from_a_persons_repetition():
    from asrflow.acoustic.huggingface.whisper import _loops

    assert _loops([9, *[1, 2, 3] * 4]) and _loops([5] * 12) and _loops([*range(9)] * 4)  # noqa: PT018
    assert not any(map(_loops, ([5] * 6, [1, 2, 3, 4] * 3, [*range(50)])))


@pytest.mark.slow
def test_the_commands_take_a_folder_and_record_it(ctc_folder, whisper_folder, tmp_path):
    workspace, audio = Workspace(tmp_path), tmp_path / "noise.wav"
    soundfile.write(audio, CLIPS[0], 16_000)
    for model in (f"hf:{ctc_folder}", f"hf:{whisper_folder}"):
        [file] = workspace.transcribe(audio, model=model)["files"]
        assert [word["word"] for word in file["words"]] == file["text"].split() != []
        (dev := tmp_path / "dev.json").write_text(
            json.dumps({"audio_filepath": str(audio), "text": "wa wb wc wd"})
        )
        scored = workspace.evaluate(f"corpus.dev={dev}", model=model)["evaluate"]
        [row] = read_json_lines(scored.path / "dev.jsonl")
        assert row["pred_text"] == file["text"].lower()
        label = workspace.label(audio, model=model)["label"]
        [row] = read_json_lines(label.path / "rejected.jsonl")
        assert (row["teacher"], row["duration"]) == (model, 3)
        traced = [node["label"] for node in workspace.show(label)["lineage"]["inputs"]]
        assert traced == [str(audio), model]
    assert workspace.reproduce(label)["matches"]
    with pytest.raises(UserError, match="not one of Whisper's"):
        workspace.label(audio, "text.language=fr", model=model)


@pytest.mark.parametrize(
    ("architecture", "words", "message"),
    [
        ("WhisperForConditionalGeneration", ["align", "."], "needs a CTC model"),
        ("BertForMaskedLM", ["label", "."], "a Whisper or CTC model is needed"),
        ("Wav2Vec2ForCTC", ["export"], "cannot be exported"),
        ("Wav2Vec2ForCTC", ["label", ".", "decoding=beam_lm"], "is decoded greedily"),
    ],
)
def test_a_model_that_cannot_serve(cli, tmp_path, monkeypatch, architecture, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"architectures": [architecture]}))
    (tmp_path / "model.safetensors").touch()
    result = cli(*words, "--from", "hf:.")
    assert result.status == 2
    assert message in result.err
