"""Settings to add to those that the user gave, each with its reason."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tinykiln.config.pipeline import Pipeline


@dataclass
class Suggestions:
    """By dotted config key. What is `given` always wins."""

    given: Mapping[str, Any]
    values: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)

    def add(self, key: str, value: Any, reason: str) -> None:
        if key not in self.given:
            self.values[key], self.reasons[key] = value, reason

    def settings(self, trial: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The given keys come first, since one may be a whole section."""
        return {**self.given, **self.values, **(trial or {}), **self.given}

    def pipeline(self, trial: Mapping[str, Any] | None = None) -> Pipeline:
        return Pipeline.load(None, self.settings(trial))
