"""`@cached_task`: a Prefect task that is cached by content and retried when that can help.

Defining one imports no Prefect, so that the processes which run steps need not load it.
"""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, Self, cast, overload

from tinykiln.runtime.keys import function_digest
from tinykiln.store.store import Artifact, Kind

if TYPE_CHECKING:
    from prefect import Task
    from prefect.futures import PrefectFuture, PrefectFutureList

    class Future(Artifact[Kind], PrefectFuture[Artifact[Kind]]):
        """What `submit` gives. Prefect hands a task the artifact in its place, so it passes for
        one of its kind as an argument. To read it in a flow, take `.result()`."""

        path: None  # type: ignore[assignment]
        read_json: None  # type: ignore[assignment]
        __truediv__: None  # type: ignore[assignment]

else:

    class Future(Generic[Kind]):
        """For annotations."""


P = ParamSpec("P")


class CachedTask(Generic[P, Kind]):
    """A plain Prefect task, bound at each use to the store and the settings of the moment."""

    def __init__(
        self, function: Callable[P, Artifact[Kind]], label: str = "", *, isolated: bool = False
    ) -> None:
        """An `isolated` function runs in a child, which must find it by its name."""
        functools.update_wrapper(self, function)
        self._waits: dict[str, Any] = {}
        self.function, self.label, self.isolated = function, label, isolated
        built_in = _is_built_in(function)  # and so covered with the rest of tinykiln's source
        self.digest = function.__qualname__ if built_in else function_digest(function)

    @functools.cached_property
    def task(self) -> "Task[..., Artifact]":
        from tinykiln.runtime import steps

        return steps.plain_task(self.function, self.label, self.digest, self.isolated)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Artifact[Kind]:
        """Run it and wait. Also takes Prefect's `wait_for` and `return_state`."""
        from tinykiln.runtime import steps

        return cast("Artifact[Kind]", steps.call(self.task, args, self._waits | kwargs))

    def submit(self, *args: P.args, **kwargs: P.kwargs) -> Future[Kind]:
        from tinykiln.runtime import steps

        return cast(Future[Kind], steps.submit(self.task, args, self._waits | kwargs))

    def map(self, *args: Any, **kwargs: Any) -> "PrefectFutureList[Artifact[Kind]]":
        from tinykiln.runtime import steps

        futures = steps.map_over(self.task, args, self._waits | kwargs)
        return cast("PrefectFutureList[Artifact[Kind]]", futures)

    def after(self, *futures: Future[Any]) -> Self:
        """Prefect's `wait_for`, which a typed signature has no room for."""
        changed = copy.copy(self)
        changed.task, changed._waits = self.task, {"wait_for": list(futures)}
        return changed

    def with_options(self, **options: Any) -> Self:
        changed = copy.copy(self)
        changed.task = self.task.with_options(**options)
        return changed

    if not TYPE_CHECKING:  # A misspelt attribute stays an error for mypy.

        def __getattr__(self, name):
            """The rest of a task, such as `fn`, `name` and `on_failure`."""
            if name.startswith("_") or name == "task":
                raise AttributeError(name)
            return getattr(self.task, name)


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, Artifact[Kind]], /) -> CachedTask[P, Kind]: ...


@overload
def cached_task(function: Callable[P, Artifact[Kind]], /) -> CachedTask[P, Kind]: ...
@overload
def cached_task(*, label: str) -> _Decorator: ...
def cached_task(function: Callable[..., Artifact] | None = None, /, *, label: str = "") -> Any:
    """Turn a function that returns an `Artifact` into a cached, retried Prefect task.

    The key covers the arguments (files by their content), the function's source file, tinykiln's
    source and the numeric libraries' versions. `OSError` and `TransientError` are retried.
    `label` is a format string over the arguments, added to the task run's name.
    """
    if function is None:
        return functools.partial(cached_task, label=label)
    return CachedTask(function, label, isolated=_is_built_in(function))


def _is_built_in(function: Callable[..., Any]) -> bool:
    return str(inspect.unwrap(function).__module__).startswith("tinykiln.")
