"""From a trained model and a dataset to verified int8 C for microcontrollers."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from tinykiln.base.errors import CheckError, InputError, TinykilnError, TransientError

if TYPE_CHECKING:
    from tinykiln.config.pipeline import Pipeline
    from tinykiln.data.training.from_torch import save_dataset
    from tinykiln.data.training.loaders import PreparedSplit, load_transform, make_loader
    from tinykiln.formats.torch import export_onnx

# Prefect and ONNX Runtime read these when they are first imported.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "300")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"
__all__ = [
    "CheckError",
    "InputError",
    "Pipeline",
    "TinykilnError",
    "TransientError",
    "PreparedSplit",
    "make_loader",
    "load_transform",
    "save_dataset",
    "export_onnx",
]

# Loaded on first use, so that importing tinykiln costs nothing.
_HOMES = {
    "Pipeline": "tinykiln.config.pipeline",
    "PreparedSplit": "tinykiln.data.training.loaders",
    "export_onnx": "tinykiln.formats.torch",
    "load_transform": "tinykiln.data.training.loaders",
    "make_loader": "tinykiln.data.training.loaders",
    "save_dataset": "tinykiln.data.training.from_torch",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tinykiln' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
