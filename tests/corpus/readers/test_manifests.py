"""NeMo manifests as people write them."""

import gzip
import json
import unicodedata

import numpy as np
import pytest

from asrflow.base.errors import UserError
from tests.support.corpora import clip_row, noise, write_clip, write_corpus, write_lines

TEXTS = ["größe", "zwölf äpfel", "straße"]


def lines(rows, **options):
    return [json.dumps(row, ensure_ascii=False, **options) for row in rows]


def changed(rows, change):
    return "\n".join(lines(map(change, rows))).encode()


def renamed(old, new):
    return lambda rows: changed(rows, lambda row: {new if k == old else k: row[k] for k in row})


FORMS = {
    "bom": lambda rows: "\n".join(lines(rows)).encode("utf-8-sig"),
    "joined files with boms": lambda rows: "".join(f"\ufeff{x}\n" for x in lines(rows)).encode(),
    "utf-16": lambda rows: "\r\n".join(lines(rows)).encode("utf-16"),
    "utf-16 with no bom": lambda rows: "\n".join(lines(rows)).encode("utf-16-be"),
    "crlf": lambda rows: "\r\n".join([*lines(rows), ""]).encode(),
    "blank lines": lambda rows: "\n\n \t\n".join(["", *lines(rows), ""]).encode(),
    "comments": lambda rows: "\n// note\n".join(["// title", *lines(rows)]).encode(),
    "array": lambda rows: json.dumps(rows).encode(),
    "indented array": lambda rows: ("// title\n" + json.dumps(rows, indent=2)).encode("utf-16"),
    "indented objects": lambda rows: "\n".join(lines(rows, indent=2)).encode(),
    "records on one line": lambda rows: "".join(lines(rows)).encode(),
    "trailing commas": lambda rows: ",\n".join([*lines(rows), ""]).encode(),
    "gzip": lambda rows: gzip.compress("\n".join(lines(rows)).encode()),
    "decomposed": lambda rows: unicodedata.normalize("NFD", "\n".join(lines(rows))).encode(),
    "quoted duration": lambda rows: changed(rows, lambda row: row | {"duration": "1.5"}),
    "decimal comma": lambda rows: changed(rows, lambda row: row | {"duration": "1,5"}),
    "null duration": lambda rows: changed(rows, lambda row: row | {"duration": None}),
    "nan duration": lambda rows: changed(rows, lambda row: row | {"duration": float("nan")}),
    "no duration": lambda rows: changed(rows, lambda r: {k: r[k] for k in r if k != "duration"}),
    "backslashes": lambda rows: "\n".join(lines(rows)).replace("/", "\\\\").encode(),
    "sentence": renamed("text", "sentence"),
    "audio_filename": renamed("audio_filepath", "audio_filename"),
    "capitals": renamed("text", "Text"),
}


def test_ordinary_files_give_the_clean_result(data, merge):
    rows = [clip_row(data, f"clips/ü{i}.wav", text, 1.5) for i, text in enumerate(TEXTS)]
    for form, save in FORMS.items():
        (data / form).write_bytes(save(rows))
    clean = merge(write_lines(data / "m.json", rows)).rows()
    untidy = merge([data / form for form in FORMS], drop_duplicates=False)
    assert [row.text for row in clean] == TEXTS
    assert [row.fields for row in untidy.rows()] == [
        row.fields | {"source": form} for form in FORMS for row in clean
    ]
    assert untidy.rejected == []


def test_rows_without_a_transcript_are_rejected(data, merge):
    rows = [clip_row(data, f"{i}.wav", text) for i, text in enumerate([None, "", " ", "x", [], 7])]
    del rows[3]["text"]
    merged = merge(write_lines(data / "m.json", rows))
    assert merged.reasons == [(line, "no transcript") for line in range(1, 6)]
    assert merged.texts() == ["7"]


def test_a_bad_line_costs_only_itself(data, merge):
    good = lines([clip_row(data, f"{i}.wav") for i in range(3)])
    manifest = write_lines(
        data / "m.json",
        [
            good[0][:20],
            good[0],
            "",
            "17",
            good[1] + '{"text": ',
            {"text": "x"},
            "[" * 5000,
            good[2],
        ],
    )
    merged = merge(manifest)
    assert len(merged.rows()) == 3
    assert merged.reasons == [
        (1, "not valid JSON"),
        (4, "malformed row"),
        (5, "not valid JSON"),
        (6, "no audio path"),
        (7, "not valid JSON"),
    ]
    assert {row["file"] for row in merged.rejected} == {str(manifest)}


def test_rows_of_an_array_have_their_own_line_numbers(data, merge):
    rows = [clip_row(data, "a.wav"), {"audio_filepath": "gone.wav", "text": "x"}]
    (data / "m.json").write_text(json.dumps(rows, indent=1))
    assert merge(data / "m.json").reasons == [(7, "audio file not found")]
    (data / "m.json").write_text(json.dumps(rows, indent=1).replace('"x"', "x"))
    with pytest.raises(UserError, match=r"m\.json, line 9 is not valid JSON"):
        merge(data / "m.json")


def test_an_array_on_one_long_line_is_streamed(data, merge):
    row = clip_row(data, "a.wav", note="x" * 100_000)
    (data / "m.json").write_text(json.dumps([row | {"text": f"n {i}"} for i in range(45)]))
    assert merge(data / "m.json").texts() == [f"n {i}" for i in range(45)]


def test_another_encoding_is_named_and_can_be_set(data, merge):
    (data / "m.json").write_bytes(lines([clip_row(data, "a.wav", "größe")])[0].encode("cp1252"))
    with pytest.raises(UserError, match="Save the file as UTF-8, or set the source's encoding"):
        merge(data / "m.json", max_bad_fraction=0.05)
    assert merge({"path": data / "m.json", "encoding": "cp1252"}).texts() == ["größe"]


def test_a_truncated_gzip_file_is_refused(data, merge):
    packed = gzip.compress(write_corpus(data / "m.json").read_bytes())
    (data / "m.json.gz").write_bytes(packed[:-12])
    with pytest.raises(UserError, match=r"m\.json\.gz cannot be read"):
        merge(data / "m.json.gz")


def test_equal_relative_paths_in_two_folders_stay_apart(data, merge):
    for folder in "ab":
        write_clip(data / folder / "1.wav", seed=folder)
        write_lines(data / folder / "m.json", [{"audio_filepath": "1.wav", "text": folder}])
    rows = merge([data / "a/m.json", data / "b/m.json"]).rows()
    assert [row.fields["source"] for row in rows] == ["a/m", "b/m"]
    for row in rows:
        assert np.array_equal(row.load_audio() * 32768, noise(row.text)[:, 0])


def test_dots_in_a_path_follow_links(data, merge):
    write_clip(data / "real" / "a.wav")
    write_lines(data / "real/lists/m.json", [{"audio_filepath": "../a.wav", "text": "x"}])
    (data / "link").symlink_to(data / "real/lists")
    assert merge(data / "link/m.json").rows()[0].audio_filepath == str(
        data.resolve() / "real/a.wav"
    )


@pytest.mark.parametrize("stated", ["x/a.wav", "/old/disk/x/a.wav", "D:\\old\\x\\a.wav"])
def test_audio_root_finds_moved_clips(stated, data, merge):
    clip = write_clip(data / "new/x/a.wav")
    write_clip(data / "new/a.wav", seed="another")
    manifest = write_lines(data / "m.json", [{"audio_filepath": stated, "text": "x"}])
    merged = merge({"path": manifest, "audio_root": data / "new"})
    assert merged.rows()[0].audio_filepath == str(clip)


def test_extra_fields_survive_and_displace_nothing(data, merge):
    extras = {"lang": "de", "tags": [1, {"a": None}], "big": 10**30, "speaker": 7}
    write_clip(data / "a.wav", rate=8000)
    row = {"audio_filepath": "a.wav", "text": "x", "source": "radio", "sampling_rate": 8000}
    fields = merge(write_lines(data / "m.json", [row | extras])).rows()[0].fields
    assert fields.items() >= extras.items()
    assert (fields["source"], fields["original_source"]) == ("m", "radio")
    assert (fields["sampling_rate"], fields["original_sampling_rate"]) == (16_000, 8000)


def test_a_transcript_in_its_own_file_is_followed(data, merge):
    write_clip(data / "a.wav")
    manifest = write_lines(data / "m.json", [{"audio_filepath": "a.wav", "text_filepath": "a.txt"}])
    for text in ("erster", "der zweite"):
        write_lines(data / "a.txt", [text])
        assert merge(manifest).texts() == [text]


def test_a_transcripts_file_may_be_named_from_the_current_folder(tmp_path, read, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "texts/a.txt", ["eins"])
    rows = read([{"audio_filepath": "a.wav", "text_filepath": f"texts/{n}.txt"} for n in "ab"])
    assert (rows[0].text.strip(), rows[1].problem[0]) == ("eins", "no transcript")


def test_awkward_paths_work_on_the_command_line(cli, data, root):
    first = write_corpus(data / "größe = 1, neu" / "a b.json")
    second = write_corpus(data / "x=y" / "ü,b.json")
    result = cli("merge", f"root={root}", f"corpus.train={first},{second}", "--json")
    sources = result.json["merge"]["metrics"]["sources"]
    assert [(source["name"], source["rows"]) for source in sources] == [("a b", 4), ("ü,b", 4)]
