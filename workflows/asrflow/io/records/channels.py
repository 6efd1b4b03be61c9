"""The fields that say which channel of a recording a row is."""

import math
import re
from typing import Any

SELECTOR = "channel_selector"
# NeMo's own field comes first. The others may also describe a clip that was cut from that channel.
CHANNEL_NAMES = (SELECTOR, "channel", "channel_index", "channel_id", "audio_channel", "chan")
_SIDES = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}
_NUMBERED = re.compile(r"(?:channel|ch)?[ _]?(\d{1,3})(?:\.0+)?")


def channel_in(value: Any) -> int | None:
    """The channel, from 0, that 1, [1], "1", "B" or "right" names. None stands for the mix."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    names = [name.strip(" '\"") for name in str(value).lower().strip("[] ").split(",")]
    if names in ([""], ["average"]) or (names[1:] and names == list(map(str, range(len(names))))):
        return None
    if len(names) == 1:
        if number := _NUMBERED.fullmatch(names[0]):
            return int(number[1])
        if (side := _SIDES.get(names[0].removeprefix("channel").strip(" _"))) is not None:
            return side
    raise ValueError(f"{value!r:.40} is not one channel, counted from 0")
