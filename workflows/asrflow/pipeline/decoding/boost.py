"""`decoding.boost`, read as the transcripts are."""

from asrflow.base.errors import UserError
from asrflow.config.schema import Config
from asrflow.text.boost import Phrase, read_boost
from asrflow.text.normalise import Normaliser


def boost_phrases(config: Config) -> list[Phrase]:
    if (path := config.decoding.boost) is None:
        return []
    if not path.is_file():
        raise UserError(f"decoding.boost={path} is not a file. Give one with a phrase a line.")
    return read_boost(path, Normaliser(config.text), config.decoding.boost_weight)
