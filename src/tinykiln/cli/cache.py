"""`tinykiln cache`."""

import dataclasses
import re
from collections.abc import Mapping
from datetime import timedelta

from tinykiln.base.errors import InputError
from tinykiln.cli import terminal

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


def cache(
    *, older_than: str | None = None, max_size: str | None = None, json: terminal.JsonFlag = False
) -> None:
    """Show the size of the store of cached steps, or prune it. Safe beside running flows.

    Parameters
    ----------
    older_than
        Remove what has not been used for this long, such as 12h, 30d or 8w.
    max_size
        Remove the least recently used until the store fits, such as 500MB or 10GB. 0 empties it.
    """
    from tinykiln.store import current_store
    from tinykiln.store.pruning import prune, usage

    store = current_store()
    seconds = _amount(older_than, _SECONDS, "--older-than", "12h, 30d or 8w")
    max_bytes = _amount(max_size, _BYTES, "--max-size", "500MB or 10GB")
    pruned = None
    if seconds is not None or max_bytes is not None:
        age = None if seconds is None else timedelta(seconds=min(seconds, 10**10))
        pruned = prune(store, older_than=age, max_bytes=max_bytes)
    held = pruned.kept if pruned else usage(store)
    if json:
        facts = {"home": store.home, **dataclasses.asdict(held)}
        if pruned:
            facts |= {"removed": dataclasses.asdict(pruned.removed), "in_use": pruned.in_use}
        terminal.show_json(facts)
        return
    if pruned:
        terminal.show(f"Removed {_told(pruned.removed.artifacts, pruned.removed.size_bytes)}.")
        if pruned.in_use:
            terminal.show(f"Kept {pruned.in_use:,} more that a running flow may need.")
    terminal.show(f"{store.home} holds {_told(held.artifacts, held.size_bytes)}.")


def _amount(text: str | None, units: Mapping[str, int], flag: str, examples: str) -> int | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([a-z]*)", text.strip().lower())
    if found is None or (found[2] not in units and float(found[1]) != 0):
        raise InputError(f'Cannot read {flag} "{text}". Give a number and a unit: {examples}.')
    return round(float(found[1]) * units.get(found[2], 0))


def _told(artifacts: int, size_bytes: int) -> str:
    from pydantic import ByteSize

    size = ByteSize(size_bytes).human_readable(decimal=True, separator=" ")
    return f"{artifacts:,} cached result{'' if artifacts == 1 else 's'}, {size}"
