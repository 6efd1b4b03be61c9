import pytest

from asrflow.corpus.readers.formats import read_rows
from asrflow.corpus.readers.layouts import find_layout
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.settings import Source
from tests.support.corpora import write_lines


@pytest.fixture
def read(tmp_path, data):
    """The rows of a path, or of a file with these lines, before any audio is looked at."""

    def rows(source, split="train"):
        path = write_lines(data / "listing", source) if isinstance(source, list) else source
        reading = Reading(Source.model_validate(path), split, tmp_path / "made", False, 1)
        layout = find_layout(reading, None)
        return list(read_rows(reading, layout.format, layout.paths))

    return rows
