import os
from pathlib import Path

import pytest

from tests.requirements import unavailable

pytest_plugins = ["tests.prefect_server", "tests.remote.servers"]

SLOW_FOLDERS = ("operations", "product")


def pytest_collection_modifyitems(items):
    """Slow files go first, so that no worker is left to finish them alone."""
    items.sort(key=lambda item: item.path.parent.name not in SLOW_FOLDERS)


@pytest.fixture(scope="session")
def corpus():
    """The folder of real models and data."""
    folder = os.environ.get("TINYKILN_CORPUS")
    if not folder or not Path(folder).is_dir():
        unavailable("TINYKILN_CORPUS does not name the corpus folder")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def _prefect_speaks(monkeypatch):
    """A command that an earlier test ran in this process has hushed Prefect's console."""
    monkeypatch.delenv("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", raising=False)
