"""What the steps of one flow run share."""

import atexit
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any

from prefect import State
from prefect.futures import PrefectFuture
from prefect.states import Crashed

from tinykiln.base.errors import TransientError
from tinykiln.base.notices import StoppedError
from tinykiln.config.operations import RetrySpec
from tinykiln.runtime.display import publish_markdown
from tinykiln.runtime.terms import Terms
from tinykiln.store import Artifact, Store, current_store, using_store
from tinykiln.store.pruning import remove_abandoned_work


@dataclass(eq=False)
class Step:
    """A task run that was called or submitted."""

    name: str
    outcome: "State[Any] | PrefectFuture[Artifact]"

    def state(self) -> State[Any]:
        """Wait for the step to end."""
        outcome = self.outcome
        if not isinstance(outcome, State):
            self.outcome = outcome = _final_state(outcome, self.name)
        return outcome

    def show_if_cached(self) -> None:
        """A step that runs shows its own artifacts."""
        if (state := self.state()).name == "Cached":
            for shown in state.result().shown:
                publish_markdown(*shown)

    def error(self) -> BaseException | None:
        """Why the step itself failed, if it did."""
        state = self.state()
        if not (state.is_failed() or state.is_crashed()):
            return None
        error = state.result(raise_on_failure=False)
        return error if isinstance(error, BaseException) else TransientError(state.message)


def _final_state(future: PrefectFuture[Artifact], name: str) -> State[Any]:
    with suppress(Exception):
        future.wait()
        state = future.state
        if state.is_final() or state.name == "NotReady":
            return state
    message = f'The step "{name}" was lost with its worker. Run again.'
    return Crashed(message=message, data=TransientError(message))


@dataclass
class Run:
    terms: Terms
    steps: list[Step] = field(default_factory=list)
    parent: "Run | None" = None
    _submitted: dict[str, tuple[Step, PrefectFuture[Artifact]]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _showing: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))

    def add(self, step: Step) -> None:
        self.steps.append(step)
        if self.parent:
            self.parent.add(step)
        else:
            self._showing.submit(copy_context().run, step.show_if_cached)

    def wait_until_shown(self) -> None:
        self._showing.submit(lambda: None).result()

    def close(self) -> None:
        self._showing.shutdown(wait=False, cancel_futures=True)

    def submit_once(
        self, identity: str, name: str, submit: Callable[[], PrefectFuture[Artifact]]
    ) -> PrefectFuture[Artifact]:
        """Branches that ask for the same step share one task run, even when all is forced."""
        root = self.parent
        assert root is not None
        with root._lock:
            if identity not in root._submitted:
                future = submit()
                root._submitted[identity] = Step(name, future), future
                root.add(root._submitted[identity][0])
            step, future = root._submitted[identity]
        self.steps.append(step)
        return future

    def warnings(self, *, cached_only: bool = False) -> list[str]:
        """Wait for all steps, and return what those that succeeded warned of."""
        return [warning for result in self.results(cached_only) for warning in result.warnings]

    def results(self, cached_only: bool) -> list[Artifact]:
        done = [state for step in self.steps if (state := step.state()).is_completed()]
        return [state.result() for state in done if state.name == "Cached" or not cached_only]

    def first_error(self) -> BaseException | None:
        """Wait for all steps, and return the failure that the others followed from."""
        errors = [error for step in self.steps if (error := step.error())]
        return next((error for error in errors if not isinstance(error, StoppedError)), None)


_current: ContextVar[Run | None] = ContextVar("run", default=None)


def current_run() -> Run | None:
    return _current.get()


@contextmanager
def running(*, force: bool, retries: RetrySpec, stop_on_failure: bool) -> Iterator[Run]:
    """Gather the block's steps, and keep what they use from being pruned."""
    store = current_store()
    remove_abandoned_work(store)
    with store.scratch() as folder, using_store(store):
        go = folder / "go"
        go.touch()
        run = Run(Terms(store, force, retries, go, stop_on_failure))
        token = _current.set(run)
        try:
            yield run
        finally:
            _current.reset(token)
            run.close()
            with suppress(OSError):
                remove_abandoned_work(store)  # of steps that were killed


@contextmanager
def branch() -> Iterator[Run]:
    """A part of the current run whose failures and warnings can be told from the others'."""
    parent = _current.get()
    assert parent is not None
    run = Run(parent.terms, parent=parent)
    token = _current.set(run)
    try:
        yield run
    finally:
        _current.reset(token)


@functools.cache
def standalone_terms(store: Store) -> Terms:
    """For tasks in users' own flows. We do not see those end, so the hold lasts until exit."""
    remove_abandoned_work(store)
    hold = ExitStack()
    hold.enter_context(store.scratch())
    atexit.register(hold.close)
    return Terms(store)
