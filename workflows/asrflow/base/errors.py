"""The failures that the command line reports as one message, with no traceback."""


class AsrflowError(Exception):
    """Work that could not be finished, for a reason that the message explains."""

    exit_status = 1


class UserError(AsrflowError):
    """Bad input or config. The message names the file, line or key, the value and the remedy."""

    exit_status = 2


def first_line(error: BaseException) -> str:
    """What a library's error says, short enough to quote in a message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
