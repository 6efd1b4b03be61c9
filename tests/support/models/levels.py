"""A model that needs no torch, and sounds that it tells apart."""

import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import soundfile

from asrflow.acoustic import families


@contextmanager
def installed(folder):
    """As if `new_family/levels.py` had been put into `acoustic/families/`. Gives a model's file."""
    new = str(Path(__file__).parents[2] / "pipeline" / "new_family")
    (path := folder / "model.words").write_text("nothing whisper murmur speech shout")
    with patch.object(families, "__path__", [*families.__path__, new]):
        yield path
    sys.modules.pop(f"{families.__name__}.levels", None)


def tones(path, *levels):
    """Two seconds for each level, and a pause as long."""
    tone = np.pad(np.sin(np.arange(32_000)), (0, 32_000))
    soundfile.write(path, np.concatenate([level * tone for level in levels])[:-32_000], 16_000)
    return str(path)
