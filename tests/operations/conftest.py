from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest


@pytest.fixture
def background(store):
    """Starts a call in a thread. Lifts the test's holds at the end, so a failure cannot hang."""
    with ThreadPoolExecutor() as pool:
        yield lambda *call: pool.submit(copy_context().run, *call)
        for hold in store.home.glob("*.hold"):
            hold.unlink()
