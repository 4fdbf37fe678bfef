"""What lies at a URL now: each object's name, and what tells its content from any other."""

import html
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from tinykiln.base.errors import InputError
from tinykiln.config.urls import Url
from tinykiln.remote.access import CONNECTIONS, explaining, file_system

MAX_OBJECTS = 1_000_000
MAX_DEPTH = 32
_VERSION_KEYS = (
    "ETag", "etag", "md5Hash", "Content-MD5", "Digest", "Last-Modified", "LastModified",
    "last_modified", "mtime", "modify",
)  # fmt: skip
_CLOCK_SECONDS = 2
"""HTTP's times are in whole seconds, so a file this fresh can change again and look the same."""


@dataclass(frozen=True)
class RemoteFile:
    size: int | None
    version: str
    is_certain: bool = field(default=True, compare=False)
    """Whether another content would have another `version`."""


@dataclass(frozen=True)
class Listing:
    name: str
    """Of the file or the folder."""
    is_folder: bool
    files: dict[str, RemoteFile]
    """By relative name. A single file comes first, and then those that were asked for beside it."""


class Site:
    """The files under a folder's URL, or beside a file's."""

    def __init__(self, url: Url, is_folder: bool) -> None:
        self._url, self._is_folder = url, is_folder
        address, _, query = url.whole.partition("#" if url.is_web else "\0")[0].partition("?")
        address = address.rstrip("/")
        self.root = (address if is_folder else address.rpartition("/")[0]) + "/"
        self._query = f"?{query}" if query else ""
        # A listing's links are joined to its address, so the query cannot stay in that.
        self.files = file_system(url, **{"params": query} if query and self._lists_pages else {})

    @property
    def _lists_pages(self) -> bool:
        return self._url.is_web and self._is_folder

    def address(self, name: str) -> str:
        if not self._is_folder and name == _name_of(self._url):
            return self._url.whole
        if not self._url.is_web:
            return self.root + name
        return self.root + quote(name) + ("" if self._is_folder else self._query)

    def describe(self, names: Sequence[str]) -> dict[str, RemoteFile]:
        def one(name: str) -> RemoteFile:
            with explaining("read", Url(self.address(name))):
                return _described(self.files.info(self.address(name)))

        with ThreadPoolExecutor(CONNECTIONS) as pool:
            return dict(zip(names, pool.map(one, names), strict=True))


def list_files(url: Url, beside: Sequence[str] = ()) -> Listing:
    with explaining("read", url):
        is_folder = url.is_web and urlsplit(url.whole).path.endswith("/")
        if not is_folder:
            info = file_system(url).info(url.whole)
            redirected = urlsplit(info.get("url", "")).path
            is_folder = info["type"] == "directory" or (
                redirected.endswith("/") and info.get("mimetype") == "text/html"
            )
        site, name = Site(url, is_folder), _name_of(url)
        if not is_folder:
            files = {name: _described(info), **site.describe(beside)}
        elif url.is_web:
            files = site.describe(sorted(_bounded(url, _linked(url, site, ""))))
        else:
            files = _stored(url, site)
    if not files:
        raise InputError(f'"{url}" has no files in it, or lists none. Check the URL.')
    _check_names(url, list(files))
    return Listing(name, is_folder, files)


def _name_of(url: Url) -> str:
    return url.name if url.name.strip(".") else "source"


def _stored(url: Url, site: Site) -> dict[str, RemoteFile]:
    root = site.files.info(site.root)["name"].strip("/") + "/"
    found = site.files.find(site.root, detail=True)
    # A console makes a folder as an empty object whose name ends in a slash.
    paths = _bounded(url, (path for path in sorted(found) if not path.endswith("/")))
    return {path.lstrip("/").removeprefix(root): _described(found[path]) for path in paths}


def _linked(url: Url, site: Site, folder: str) -> Iterator[str]:
    """The files that a web server's index pages link to, each one level down."""
    if folder.count("/") > MAX_DEPTH:
        raise InputError(f'"{url}" has folders over {MAX_DEPTH} deep. Name one further down.')
    page = site.address(folder)
    links = (html.unescape(link) for link in site.files.ls(page, detail=False))
    tails = {link[len(page) :].removeprefix("./") for link in links if link.startswith(page)}
    for name in {unquote(tail) for tail in tails if not set(tail) & set("?#")}:
        bare = name.removesuffix("/")
        if bare.strip(".") and "/" not in bare and not bare.startswith(("mailto:", "javascript:")):
            yield from [folder + name] if name == bare else _linked(url, site, folder + name)


def _bounded(url: Url, names: Iterator[str]) -> Iterator[str]:
    for count, name in enumerate(names):
        if count >= MAX_OBJECTS:
            raise InputError(
                f'"{url}" holds over {MAX_OBJECTS:,} files, which is the limit. Name a part of it, '
                "or pack the samples into larger files."
            )
        yield name


def _described(info: dict[str, Any]) -> RemoteFile:
    version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")
    if version and "ETag" not in info:  # A redirect may lead to another file of the same time.
        version += urlsplit(info.get("url", "")).path
    modified = parsedate_tz(info.get("Last-Modified", ""))
    is_fresh = modified is not None and time.time() - mktime_tz(modified) < _CLOCK_SECONDS
    return RemoteFile(info.get("size"), version, bool(version) and not is_fresh)


def _check_names(url: Url, names: list[str]) -> None:
    folders = {name[:at] for name in names for at, letter in enumerate(name) if letter == "/"}
    for name in names:
        parts = name.split("/")
        too_long = any(len(part.encode(errors="replace")) > 255 for part in parts)
        if {"", ".", ".."} & set(parts) or "\0" in name or too_long or name in folders:
            raise InputError(
                f'"{url}" holds the object "{name[:200]}", whose name no file on a disk can have '
                "beside the others. Rename it."
            )
