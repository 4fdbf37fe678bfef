"""The errors that users see. Each message names the thing and ends with a way forward."""

from collections.abc import Iterable


class TinykilnError(Exception):
    """A failure whose message is complete, so the command line prints no traceback."""

    exit_status = 1


class InputError(TinykilnError):
    """A bad config, model or dataset, or a missing tool. Never retried."""

    exit_status = 2


class CheckError(TinykilnError):
    """A gate or a verification failed. Never retried."""

    exit_status = 3


class TransientError(TinykilnError):
    """A fault that can heal, such as a killed or timed-out tool. Retried, as `OSError` is."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Names for a message: the first few, and how many more there are."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(text[:60] for text in texts[:most]) + more


def check_version(what: object, found: int, newest: int) -> None:
    """Refuse a file that a later release wrote."""
    if found > newest:
        raise InputError(
            f"{what} has format version {found}, and this release reads up to {newest}. "
            "Upgrade tinykiln."
        )


def missing_extra(purpose: str, extra: str, package: str) -> InputError:
    return InputError(
        f'{purpose} needs the {extra} extra: run `pip install ".[{extra}]"` in a clone of '
        f"tinykiln, or `pip install {package}`."
    )
