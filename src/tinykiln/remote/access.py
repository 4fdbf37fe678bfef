"""Opening a URL's file system, and saying what went wrong there."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from importlib.util import find_spec
from typing import Any

from tinykiln.base.errors import InputError, TinykilnError, TransientError, missing_extra
from tinykiln.config.urls import Url

CONNECTIONS = 8
_SILENT_SECONDS = 30
_S3 = ("s3", "s3a")
_WORTH_RETRYING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_NO_AWS_LOGIN = ("NoCredentialsError", "PartialCredentialsError", "ProfileNotFound")
_MALFORMED = ("ParamValidationError", "InvalidURL", "InvalidUrlClientError", "TooManyRedirects")


class RefusedError(InputError):
    """The server will not let us."""


def check_installed(url: Url) -> None:
    if url.scheme in _S3 and find_spec("s3fs") is None:
        raise missing_extra(f'"{url}"', "s3", "s3fs")


def file_system(url: Url, **options: Any) -> Any:
    """A fresh one, since fsspec would otherwise answer from what it listed earlier."""
    import fsspec

    check_installed(url)
    if url.is_web:
        import aiohttp

        patience = aiohttp.ClientTimeout(sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
        session = {"timeout": patience, "trust_env": True}  # which reads proxies and ~/.netrc
        options |= {"client_kwargs": session, "simple_links": False}
    elif url.scheme in _S3:
        options["config_kwargs"] = {"retries": {"total_max_attempts": 2}}  # `retries` does the rest
    try:
        fsspec.get_filesystem_class(url.scheme)
    except (ValueError, ImportError) as error:
        raise InputError(
            f'Cannot open "{url}": {str(error).rstrip(".")}. Use s3, http or https, or install '
            "the fsspec plug-in for it."
        ) from None
    options |= {"skip_instance_cache": True, "use_listings_cache": False}
    if url.is_web:
        return fsspec.filesystem(url.scheme, **options)
    return fsspec.url_to_fs(url.whole, **options)[0]


@contextmanager
def explaining(verb: str, url: Url) -> Iterator[None]:
    """The libraries' own messages are never passed on, for they quote the whole URL."""
    try:
        yield
    except TinykilnError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and str(error.filename).startswith("/"):
            raise  # on our own disk
        raise _explained(f'Cannot {verb} "{url}"', url, _causes(error)) from None


def _explained(failure: str, url: Url, causes: list[BaseException]) -> TinykilnError:
    root, kinds = causes[-1], [type(each).__name__ for each in causes]
    status = next(filter(None, map(_status, causes)), None)
    login = "~/.netrc" if url.is_web else "AWS_ACCESS_KEY_ID or AWS_PROFILE"
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return RefusedError(
            f"{failure}: the server refuses access ({status}). Check the credentials, in {login}, "
            "and what they may do."
        )
    if status == HTTPStatus.NOT_FOUND or (not status and isinstance(root, FileNotFoundError)):
        return InputError(f"{failure}: it does not exist (404). Check the URL.")
    if status and (status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _WORTH_RETRYING):
        return TransientError(f"{failure}: the server failed ({status}). Run again later.")
    if status:
        return InputError(f"{failure}: the server rejects the request ({status}). Check the URL.")
    if any(kind in _NO_AWS_LOGIN for kind in kinds):
        return InputError(
            f"{failure}: there are no credentials. Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; for a public bucket, FSSPEC_S3_ANON=true."
        )
    if any(isinstance(each, ssl.SSLCertVerificationError) for each in causes):
        return InputError(
            f"{failure}: the server's certificate is not trusted. Name its authority's in "
            f"{'SSL_CERT_FILE' if url.is_web else 'AWS_CA_BUNDLE'}."
        )
    if isinstance(root, PermissionError):
        return InputError(f"{failure}: access is refused. Check the credentials.")
    if any(kind in _MALFORMED for kind in kinds):
        return InputError(f"{failure}: the address leads nowhere ({kinds[-1]}). Check the URL.")
    what = "timed out" if any("Timeout" in kind for kind in kinds) else f"failed ({kinds[-1]})"
    return TransientError(f"{failure}: the connection {what}. Check that the server is up.")


def _causes(error: BaseException) -> list[BaseException]:
    return [error, *_causes(error.__cause__)] if error.__cause__ else [error]


def _status(error: BaseException) -> int | None:
    """As aiohttp and botocore each keep it."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(error, "status", None)
    return status if isinstance(status, int) and status >= HTTPStatus.MULTIPLE_CHOICES else None
