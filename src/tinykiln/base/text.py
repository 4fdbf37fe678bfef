"""Bytes as text, for tables and configs."""

from charset_normalizer import CharsetMatch, from_bytes

WINDOWS = "cp1252"
# By preference. The library's own ranking and threshold are made for prose, not for tables.
_RANKS = {"utf_8": 0, WINDOWS: 1, "utf_16": 2, "utf_16_le": 2, "utf_16_be": 2, "utf_32": 2}


def decoded(raw: bytes) -> CharsetMatch | None:
    """Its `str` is the text and its `encoding` Python's name for it. None if `raw` is no text."""
    readings = from_bytes(raw, threshold=3.5, cp_isolation=[*_RANKS], preemptive_behaviour=False)
    return min(readings, key=lambda reading: _RANKS[reading.encoding], default=None)
