"""Sources that are not on this machine."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

from pydantic import (
    GetPydanticSchema,
    PlainSerializer,
    SerializationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from tinykiln.base.errors import InputError
from tinykiln.config.base import ConfigPath

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_MISTYPED = re.compile(r"\s*(https?|s3)(:/(?!/)|:\\)", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)[^/?#]*@")
MAX_URL_CHARACTERS = 8192


@dataclass(frozen=True, repr=False)
class Url:
    """It prints without its login and its query, since either may be a credential."""

    whole: str

    @property
    def scheme(self) -> str:
        return self.whole.partition("://")[0].lower()

    @property
    def is_web(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def name(self) -> str:
        """The last part of its path."""
        if self.is_web:
            return PurePosixPath(unquote(urlsplit(self.whole).path)).name
        return str(self).rstrip("/").rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def __str__(self) -> str:
        return re.split(r"[?#]" if self.is_web else r"\?", _LOGIN.sub("", self.whole, 1))[0]

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"


def _url_or_path(value: Any, as_path: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, Url):
        return value
    if isinstance(value, str) and _MISTYPED.match(value):
        raise ValueError('a URL needs "://" after its scheme, as in s3://bucket/folder')
    if not (isinstance(value, str) and (scheme := _SCHEME.match(text := value.strip()))):
        return as_path(value)
    rest = text[scheme.end() :]
    if scheme[1].lower() == "file":
        return as_path(unquote(rest.removeprefix("localhost")))
    if not rest.strip("/") or len(text) > MAX_URL_CHARACTERS or not text.isprintable():
        raise ValueError(
            "a URL needs a host or a bucket, such as s3://bucket/folder, and may have up to "
            f"{MAX_URL_CHARACTERS:,} printable characters"
        )
    url = Url(f"{scheme[1].lower()}://{rest}")
    if url.is_web:
        try:
            urlsplit(url.whole).port  # noqa: B018  (reading it is the check)
        except ValueError:
            raise ValueError(
                "the URL's host or port is malformed; in a password, write / as %2F"
            ) from None
    elif url.scheme in ("s3", "s3a") and _LOGIN.search(text):
        raise ValueError(
            "an S3 URL cannot hold a key; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead"
        )
    return url


def _portable(place: Path | Url, info: SerializationInfo) -> Any:
    if (info.context or {}).get("without_paths"):
        return None
    return str(place) if info.mode_is_json() or isinstance(place, Url) else place


Place = Annotated[
    Path | Url,
    GetPydanticSchema(lambda _, handler: handler(ConfigPath)),
    WrapValidator(_url_or_path),
    PlainSerializer(_portable, return_type=Any),
]
"""A path, as `ConfigPath` makes it, or a URL."""


def local(place: Path | Url) -> Path:
    """A flow has fetched every URL by the time that it reads one. Other commands fetch none."""
    if isinstance(place, Url):
        raise InputError(f'"{place}" is a URL, and this command reads local files. Download it.')
    return place
