"""Which encoding a table or a config is in."""

from charset_normalizer import CharsetMatch, from_bytes

_NARROW = ["utf_8", "cp1252"]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_CONTROLS = bytes(range(9))


def encoding_of(raw: bytes) -> str | None:
    """Python's name for the UTF-8, UTF-16, UTF-32 or Windows-1252 that `raw` is in, if any.

    Decoding may leave a byte order mark at the start.
    """
    # The library's threshold and ranking are made for prose. These files are mostly ASCII, which
    # in a wide encoding comes with zeros.
    readings = from_bytes(raw, cp_isolation=_NARROW + _WIDE * (0 in raw), threshold=100)
    return max(readings, key=_plain_share).encoding if readings else None


def _plain_share(reading: CharsetMatch) -> float:
    text = str(reading)
    return len(text.encode("ascii", "ignore").translate(None, _CONTROLS)) / (len(text) or 1)
