"""The failures that the command line reports as one message, with no traceback."""

from collections.abc import Sequence
from typing import Any


class AsrflowError(Exception):
    """Work that could not be finished, for a reason that the message explains."""

    exit_status = 1


class UserError(AsrflowError):
    """Bad input or config. The message names the file, line or key, the value and the remedy."""

    exit_status = 2


class RequirementError(AsrflowError):
    """The work is done and stored, and the model is not as good as was required."""

    exit_status = 3

    def __init__(self, unmet: Sequence[str], results: Any = None) -> None:
        super().__init__("\n".join(unmet))
        self.results = results


def first_line(error: BaseException) -> str:
    """What a library's error says, short enough to quote in a message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
