"""Prefect's cache, kept in the store: its policy, its result storage and its locks."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect.cache_policies import CachePolicy
from prefect.context import TaskRunContext
from prefect.filesystems import WritableFileSystem
from prefect.results import ResultRecord  # type: ignore[attr-defined]
from pydantic import PrivateAttr

from tinykiln.base.errors import TinykilnError
from tinykiln.base.notices import stopping_when
from tinykiln.runtime.keys import Inputs, cache_key
from tinykiln.runtime.packing import unpack
from tinykiln.runtime.run import Terms
from tinykiln.store import Artifact, Store
from tinykiln.store.locks import Lock

log = logging.getLogger("tinykiln.cache")


@dataclass
class ContentPolicy(CachePolicy):
    """Keys a task by its code and the content of its inputs."""

    function: str = ""
    tags: tuple[str, ...] = ()

    def compute_key(
        self,
        task_ctx: TaskRunContext,
        inputs: dict[str, Any],
        flow_parameters: dict[str, Any],
        **kwargs: Any,
    ) -> str | None:
        # A task that starts with tags first asks the server for a concurrency slot, which would
        # more than double a cached run's time. This is the first of our code to run after that.
        task_ctx.task_run.tags = sorted({*task_ctx.task_run.tags, *self.tags})
        try:
            return cache_key(self.function, Inputs.of(unpack(inputs)))
        except (TinykilnError, OSError, TypeError):
            # Prefect would log this and run uncached. The step meets it again, and fails properly.
            return None


class Records(WritableFileSystem):
    """Result storage in which a record counts only while its artifact is intact."""

    _block_type_name = "tinykiln records"

    home: Path
    _verified: dict[str, bytes] = PrivateAttr(default_factory=dict)

    def _resolve_path(self, path: str) -> None:
        """Tells Prefect to use keys as they are, and not as paths."""

    def read_path(self, path: str, **_: Any) -> bytes:  # type: ignore[override]
        # Prefect reads twice: to see whether there is a result, and to get it.
        if path not in self._verified:
            store = Store(self.home)
            record = store.read_record(path)
            if record is None:
                raise FileNotFoundError(path)
            if not store.has(record[0]):
                log.info("The cached result is missing or damaged, so the step runs again.")
                raise FileNotFoundError(path)
            self._verified[path] = record[1]
        return self._verified[path]

    def write_path(self, path: str, content: bytes, **_: Any) -> None:  # type: ignore[override]
        # Prefect also offers us failures, which are never to be remembered.
        if b"__exc_type__" in content:
            return
        result: object = ResultRecord.deserialize(content).result
        if isinstance(result, Artifact):
            self._verified.pop(path, None)
            try:
                Store(self.home).write_record(path, result, content)
            except OSError as error:
                log.warning("Could not cache this step's result: %s", error)


class KeyLocks:
    """Lets one of several runs that want a result compute it, while the others wait.

    Prefect's own file locks outlive a killed holder; these do not.
    """

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._held: dict[str, Lock] = {}

    def acquire_lock(self, key: str, holder: str, *_: Any, **__: Any) -> bool:
        lock = self._terms.store.lock(key)
        try:
            if not lock.try_acquire():
                log.info("Waiting for another run of this step.")
                with stopping_when(self._terms.stopped):
                    lock.acquire()
        except (TinykilnError, OSError):
            # The lock only saves work. The step itself reports a stop or a broken store.
            return False
        self._held[key] = lock
        return True

    def release_lock(self, key: str, holder: str) -> None:
        if lock := self._held.pop(key, None):
            lock.release()

    def is_locked(self, key: str) -> bool:
        return key in self._held

    def is_lock_holder(self, key: str, holder: str) -> bool:
        return key in self._held

    def wait_for_lock(self, key: str, timeout: float | None = None) -> bool:
        return True  # Records appear atomically, so a reader need not wait.

    async def aacquire_lock(self, key: str, holder: str, *_: Any, **__: Any) -> bool:
        return self.acquire_lock(key, holder)

    async def await_for_lock(self, key: str, timeout: float | None = None) -> bool:
        return True
