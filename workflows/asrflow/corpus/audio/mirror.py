"""Copies in the cache of the sources and the audio that lie at a URL."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from xxhash import xxh3_64_intdigest

from asrflow.base.console import progress
from asrflow.base.errors import UserError
from asrflow.base.files import replacing
from asrflow.base.urls import public, signed
from asrflow.corpus.settings import Source
from asrflow.io.buckets import ask, is_web

_CONNECTIONS = 32
_FILES_WORTH_A_LISTING = 20
_TELLS_A_CHANGE = ("ETag", "etag", "Last-Modified", "mtime")  # the best first


class Mirror:
    def __init__(self, made_audio: Path) -> None:
        self.folder = os.path.join(made_audio, "remote", "")
        self.changes = 0
        self._signed: dict[str, str] = {}
        self._listing = lru_cache(maxsize=64)(self._list)

    def path_of(self, url: str) -> str:
        scheme, _, place = (shown := public(url)).partition("://")
        names = (unquote(place) if is_web(url) else place).split("/")
        path = os.path.join(self.folder, scheme, *("%2E%2E" if n == ".." else n for n in names))
        if shown != url:
            self._signed[path] = url
        return path

    def is_signed(self, path: str) -> bool:
        return path in self._signed

    def source(self, source: Source) -> Source:
        """With the path of its copy. A folder is copied whole, and a file without its audio."""
        if not source.url:
            return source
        path = self.path_of(url := signed(source.url))
        try:
            is_file = not url.endswith("/") and ask(url, _info)["type"] == "file"
        except FileNotFoundError:
            raise UserError(f"{source.url} does not exist. Check the URL.") from None
        if is_file:
            self.refresh([path])
        else:
            self._refresh_folder(url.rstrip("/"), path)
        return source.model_copy(update={"path": Path(path)})

    def refresh(self, paths: Iterable[str]) -> None:
        """Those of them that are copies are made what their objects are now, or removed."""
        copies = [path for path in dict.fromkeys(paths) if path.startswith(self.folder)]
        versions: dict[str, int | None] = dict.fromkeys(copies)
        for folder, count in Counter(map(os.path.dirname, copies)).items():
            if count >= _FILES_WORTH_A_LISTING:
                listing = self._listing(folder)
                versions |= {path: listing[path] for path in copies if path in listing}
        self._download(versions)

    def _url_of(self, path: str) -> str:
        scheme, _, place = path.removeprefix(self.folder).partition("/")
        url = f"{scheme}://{quote(place, safe='/:') if scheme.startswith('http') else place}"
        return self._signed.get(path, url)

    def _list(self, folder: str) -> dict[str, int]:
        """Empty where the store lists nothing, so that each object is asked for."""
        if not is_web(url := self._url_of(folder)):
            with suppress(FileNotFoundError, UserError):
                found = ask(url, lambda store, path: store.ls(path, detail=True))
                return {f"{folder}/{os.path.basename(e['name'])}": _version(e) for e in found}
        return {}

    def _refresh_folder(self, url: str, folder: str) -> None:
        def find(store: Any, path: str) -> dict[str, int | None]:
            found = store.find(path + "/" * is_web(url), detail=True).items()
            return {
                self.path_of(url + name.removeprefix(path)): None if is_web(url) else _version(info)
                for name, info in found
                if not name.endswith("/")
            }

        if not (versions := ask(url, find)):
            raise UserError(f"{public(url)} does not exist, or is empty. Check the URL.")
        self._download(versions)
        for file in Path(folder).rglob("[!.]*"):
            if file.is_file() and str(file) not in versions and str(file) not in self._signed:
                file.unlink()

    def _download(self, versions: Mapping[str, int | None]) -> None:
        if not versions:
            return
        threads = ThreadPoolExecutor(_CONNECTIONS)
        try:
            with progress("downloading what is new", len(versions), "files") as bar:
                for has_changed in threads.map(self._update, versions, versions.values()):
                    self.changes += has_changed
                    bar.advance()
        finally:
            threads.shutdown(cancel_futures=True)

    def _update(self, path: str, version: int | None) -> bool:
        """A copy has its object's version as its time, so no file has to list them."""
        url, copy = self._url_of(path), Path(path)
        try:
            if version is None:
                version = _version(info := ask(url, _info))
                if info["type"] != "file":
                    return False
            if copy.is_file() and copy.stat().st_mtime_ns == version:
                return False
            with replacing(copy) as scratch:
                ask(url, lambda store, remote: store.get_file(remote, str(scratch)))
                os.utime(scratch, ns=(version, version))
        except FileNotFoundError:
            if not copy.is_file():
                return False
            copy.unlink()
        return True


def _info(store: Any, path: str) -> dict[str, Any]:
    return store.info(path)


def _version(info: Mapping[str, Any]) -> int:
    """As a time in whole seconds, which every file system keeps."""
    told = repr([info.get("size"), next(filter(None, map(info.get, _TELLS_A_CHANGE)), None)])
    return xxh3_64_intdigest(told.encode()) % 10**9 * 10**9
