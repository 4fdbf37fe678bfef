"""Which encoding a table or a config is in."""

from charset_normalizer import CharsetMatch, from_bytes

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def encoding_of(raw: bytes) -> str | None:
    """Python's name for the UTF-8, UTF-16, UTF-32 or Windows-1252 that `raw` is in, if any.

    Decoding may leave a byte order mark at the start.
    """
    # The library's threshold and ranking are made for prose, and these files are mostly ASCII.
    readings = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=100)
    return max(readings, key=_ascii_share).encoding if readings else None


def _ascii_share(reading: CharsetMatch) -> float:
    text = str(reading)
    return len(text.replace("\0", "").encode("ascii", "ignore")) / (len(text) or 1)
