"""Objects at a URL, through fsspec: with retries, and with errors that name the cause."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from asrflow.base.errors import UserError, first_line
from asrflow.base.urls import public, without_secrets

Answer = TypeVar("Answer")

_PAUSES_SECONDS = (0.2, 1, 4)
_GONE, _REFUSED = (404, 410), (401, 403)


class Unreachable(UserError):
    """The store refuses the login, or does not answer."""


def ask(url: str, request: Callable[[Any, str], Answer]) -> Answer:
    """`request` is given the file system and the path in it. It may raise `FileNotFoundError`."""
    import fsspec

    # A signature holds only for the very characters that were signed.
    options = {"encoded": True} if is_web(url) else {"use_listings_cache": False}
    try:
        store, path = fsspec.url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        raise UserError(
            f"{public(url)} cannot be opened: {first_line(error).rstrip('.')}. asrflow has the "
            "extras `s3` and `gs`."
        ) from None
    pauses = iter(_PAUSES_SECONDS)
    while True:
        try:
            return request(store, path)
        except Exception as error:  # each store has classes of its own
            # Over HTTP, fsspec takes any failure for a missing file.
            cause = error.__cause__ if is_web(url) and error.__cause__ else error
            status = getattr(cause, "status", None) or getattr(cause, "code", None)
            if isinstance(cause, FileNotFoundError) or status in _GONE:
                raise FileNotFoundError(public(url)) from None
            if getattr(cause, "errno", None) and getattr(cause, "filename", None):
                raise  # of this machine's disk
            said = f"HTTP {status}" if status else without_secrets(first_line(cause))
            is_of_login = (
                isinstance(cause, PermissionError) or "Credentials" in type(cause).__name__
            )
            if is_of_login or status in _REFUSED:
                raise Unreachable(
                    f"access to {public(url)} is refused ({said}). Check the store's credentials "
                    "and endpoint, such as AWS_PROFILE and AWS_ENDPOINT_URL, or sign the URL again."
                ) from None
            if (pause := next(pauses, None)) is None:
                raise Unreachable(
                    f"{public(url)} cannot be reached ({said}). Run the command again; what has "
                    "been downloaded is kept."
                ) from None
        time.sleep(pause)


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))
