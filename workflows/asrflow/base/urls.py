"""URLs without their secrets, which is the only form that is stored or shown."""

import json
import os
import re
from pathlib import PurePosixPath
from urllib.parse import parse_qsl

from asrflow.base.files import digest_json

# In the environment, so that a sweep's trials and Slurm's jobs have them, and no file does.
_SIGNED = "ASRFLOW_SIGNED_URLS"
_URL = re.compile(r"(?!file:)\b[a-z][a-z0-9]+://[^\s,'\"\]}]+")
_PARTS = re.compile(r"(\w+://)(?:[^/]*@)?([^?]*)\??(.*)", re.DOTALL)
# The parts of a query that change whenever S3, Google, Azure or CloudFront sign an object again.
_OF_A_SIGNATURE = re.compile(
    r"x-(amz|goog)-.*|.*(signature|token|expires|policy|accessid|keyid|key-pair-id)"
    r"|sig|s[evtpr]|spr|sk.{1,3}",
    re.IGNORECASE,
)


def is_url(text: object) -> bool:
    return isinstance(text, str) and bool(_URL.match(text))


def public(url: str) -> str:
    """Without a password or a query. What else the query says stays as a digest in the name."""
    scheme, place, query = _PARTS.findall(url)[0]
    if query and not scheme.startswith("http"):  # a bucket's keys may hold a ?
        return f"{scheme}{place}?{query}"
    if naming := [
        each for each in parse_qsl(query, True) if not _OF_A_SIGNATURE.fullmatch(each[0])
    ]:
        suffixes = "".join(PurePosixPath(place).suffixes[-2:])
        place = f"{place.removesuffix(suffixes)}-{digest_json(naming)[:12]}{suffixes}"
    return scheme + place


def is_signed(text: str) -> bool:
    """Whether it holds a URL with a password or a signature, and not only with a query."""
    return any(
        "@" in url.split("/")[2]
        or any(map(_OF_A_SIGNATURE.fullmatch, re.findall(r"[?&]([\w-]+)=", url)))
        for url in _URL.findall(text)
    )


def without_secrets(text: str) -> str:
    return _URL.sub(lambda url: public(url[0]), text) if "://" in text else text


def with_secrets_set_aside(text: str) -> str:
    """`signed` then gives each URL back as it was."""
    if found := {public(url): url for url in _URL.findall(text) if public(url) != url}:
        os.environ[_SIGNED] = json.dumps(json.loads(os.environ.get(_SIGNED, "{}")) | found)
    return without_secrets(text)


def signed(url: str) -> str:
    return json.loads(os.environ.get(_SIGNED, "{}")).get(url, url)
