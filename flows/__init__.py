"""Prefect flows: wiring only. Each takes a `Pipeline` and returns a `Result`."""

from tinykiln.flows.build import build
from tinykiln.flows.golden import golden
from tinykiln.flows.prepare import prepare
from tinykiln.flows.sweep import sweep
from tinykiln.runtime.publishing import Result

__all__ = ["Result", "build", "golden", "prepare", "sweep"]
