"""What simulating the telephone gains on a narrow-band copy of dev. `-s` shows the figures."""

import pytest
import soundfile
import soxr

from asrflow.io.rows import SAMPLE_RATE, read_rows
from tests.support.corpora import write_lines

pytestmark = pytest.mark.acceptance


def narrow_band_copy(manifest, folder):
    """8 kHz μ-law files, made without the code that training simulates a call with."""
    folder.mkdir()
    records = []
    for number, row in enumerate(read_rows(manifest)):
        samples = soxr.resample(row.load_audio(), SAMPLE_RATE, 8000).clip(-1, 1)
        soundfile.write(folder / f"{number}.wav", samples, 8000, "ULAW")
        records.append({"audio_filepath": f"{number}.wav", "text": row.text})
    return write_lines(folder / "narrow.json", records)


def test_simulating_the_telephone_lowers_the_wer_on_narrow_band_audio(cli, real_data, tmp_path):
    an4 = real_data / "an4"
    job = [
        "train", "--json", f"root={tmp_path}", f"corpus.train={an4 / 'train.json'}",
        f"corpus.dev={an4 / 'dev.json'}",
        f"corpus.test={narrow_band_copy(an4 / 'dev.json', tmp_path / 'narrow')}",
    ]  # fmt: skip
    wer = {}
    for share in (0.0, 0.5):
        metrics = cli(*job, f"augment.telephone_probability={share}").json["evaluate"]["metrics"]
        wer[share] = metrics["test"]["wer"]
        print(f"share {share}: dev {metrics['dev']['wer']:.4f}, narrow-band copy {wer[share]:.4f}")
    assert wer[0.5] < wer[0.0]
