"""`schedule.on_change`: starting a build once its sources have changed and then stayed still."""

import contextvars
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import UUID

import httpx
from prefect import get_client
from prefect.exceptions import PrefectException

from tinykiln.base.errors import InputError, TinykilnError
from tinykiln.config.pipeline import Pipeline
from tinykiln.config.urls import Url
from tinykiln.remote.listing import list_files
from tinykiln.store.digests import files_under, json_digest, stamp
from tinykiln.training import scripts

ON_CHANGE_TAG = "on-change"


@contextmanager
def watching(config: Path, settle_seconds: float, deployment: UUID) -> Iterator[None]:
    """What changed before the block is unknown, so its first still moment starts a build too."""
    over = threading.Event()

    def start() -> None:
        with get_client(sync_client=True) as client:
            client.create_flow_run_from_deployment(deployment, tags=[ON_CHANGE_TAG])

    def watch() -> None:
        watcher = Watcher(lambda: fingerprint(config), start, settle_seconds)
        while not over.is_set():
            # A source or the Prefect server is away, or a file went as it was looked at.
            with suppress(TinykilnError, OSError, httpx.HTTPError, PrefectException):
                watcher.look(time.monotonic())
            over.wait(settle_seconds / 2)

    threading.Thread(target=contextvars.copy_context().run, args=[watch], daemon=True).start()
    try:
        yield
    finally:
        over.set()


class Watcher:
    def __init__(self, look: Callable[[], str], start: Callable[[], None], settle: float) -> None:
        self._look, self._start, self._settle = look, start, settle
        self._seen: str | None = None
        self._since = 0.0
        self._built: str | None = None

    def look(self, now: float) -> None:
        if (state := self._look()) != self._seen:
            self._seen, self._since = state, now
        elif state != self._built and now - self._since >= self._settle:
            self._start()
            self._built = state


def fingerprint(config: Path) -> str:
    """A fault that lasts is a state too, so that one run fails and tells somebody."""
    try:
        places = [config, *_sources(Pipeline.load(config))]
        return json_digest([_state(place) for place in places])
    except InputError as error:
        return str(error)


def _sources(pipeline: Pipeline) -> list[Path | Url]:
    data, train = pipeline.data, pipeline.train
    places = [pipeline.model, pipeline.transform, data and data.path, data and data.test_path]
    places += scripts(train) if train else []
    return [place for place in places if place]


def _state(place: Path | Url) -> object:
    if isinstance(place, Url):
        return [(name, x.size, x.version) for name, x in list_files(place).files.items()]
    if place.is_dir():
        files = ((name, path) for name, path in files_under(place) if "__pycache__" not in name)
        return [(name, stamp(path)) for name, path in files]
    return stamp(place) if place.exists() else None
