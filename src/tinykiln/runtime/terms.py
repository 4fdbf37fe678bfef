"""How steps run."""

from dataclasses import dataclass
from pathlib import Path

from tinykiln.config.operations import RetrySpec
from tinykiln.store import Store


@dataclass(frozen=True)
class Terms:
    """It travels with each task, so that Dask workers and child processes need no set-up."""

    store: Store
    force: bool = False
    retries: RetrySpec | None = None
    """None leaves the task's own settings."""
    go: Path | None = None
    """A file whose removal stops the steps. That reaches other machines and needs no disk space."""
    stop_on_failure: bool = False

    def stopped(self) -> bool:
        return self.go is not None and not self.go.exists()

    def stop(self) -> None:
        if self.go is not None:
            self.go.unlink(missing_ok=True)
