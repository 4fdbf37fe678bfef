"""TFLite files, in and out. Each operator reads and writes itself; this package holds the rest."""

from tinykiln.formats.tflite.reader import read_tflite
from tinykiln.formats.tflite.writer import oldest_tflm, write_tflite

__all__ = ["oldest_tflm", "read_tflite", "write_tflite"]
