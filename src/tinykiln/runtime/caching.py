"""`@cached_task`: a Prefect task that is cached by content and retried when that can help."""

import copy
import dataclasses
import functools
import inspect
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ParamSpec, Self, overload

from prefect import State, Task
from prefect.context import TaskRunContext
from prefect.states import Cancelled
from prefect.transactions import get_transaction

from tinykiln.base import notices
from tinykiln.base.errors import TransientError
from tinykiln.config.operations import RetrySpec
from tinykiln.runtime.display import ProgressBar
from tinykiln.runtime.imports import importing_in_turn
from tinykiln.runtime.keys import Inputs, cache_key, code_digest, function_digest
from tinykiln.runtime.logs import connect_logs
from tinykiln.runtime.memory import release_freed_memory
from tinykiln.runtime.packing import pack, unpack
from tinykiln.runtime.parsing import parse_in_turn
from tinykiln.runtime.policy import ContentPolicy, KeyLocks, Records
from tinykiln.runtime.retries import as_transient, can_heal
from tinykiln.runtime.run import Step, Terms, current_run, standalone_terms
from tinykiln.store import Artifact, Source, StaleInputError, current_store, using_store

P = ParamSpec("P")
log = logging.getLogger("tinykiln.tasks")

connect_logs()
parse_in_turn()
code_digest()  # Taken now, so that it describes the code that this process has loaded.


@overload
def cached_task(function: Callable[P, Artifact], /) -> Task[P, Artifact]: ...
@overload
def cached_task(*, label: str) -> Callable[[Callable[P, Artifact]], Task[P, Artifact]]: ...
def cached_task(function: Callable[..., Artifact] | None = None, /, *, label: str = "") -> Any:
    """Turn a function that returns an `Artifact` into a cached, retried Prefect task.

    The key covers the arguments (files by their content), the function's source file, tinykiln's
    source and the numeric libraries' versions. `OSError` and `TransientError` are retried.
    `label` is a format string over the arguments, added to the task run's name.
    """
    if function is None:
        return functools.partial(cached_task, label=label)
    name, defaults = function.__name__.replace("_", "-"), RetrySpec()
    module = function.__module__
    tags = ("tinykiln", module.rpartition(".")[2]) if module.startswith("tinykiln.") else ()

    @functools.wraps(function)
    def step(*args: Any, **kwargs: Any) -> Any:
        return _run_step(function, unpack(args), unpack(kwargs))

    return _CachedTask(
        step,
        name=name,
        task_run_name=f"{name} {label}".strip(),
        cache_policy=ContentPolicy(function=function_digest(function), tags=tags),
        persist_result=True,
        result_serializer="json",
        retries=defaults.count,
        retry_delay_seconds=defaults.delays(),
        retry_jitter_factor=defaults.jitter,
        retry_condition_fn=can_heal,
    )


class _CachedTask(Task[..., Artifact]):
    """Each use runs a copy of the task, bound to the store and the settings of the moment."""

    terms: Terms | None = None

    def _bound(self) -> Self:
        run = current_run()
        bound = copy.copy(self)
        bound.terms = terms = run.terms if run else standalone_terms(current_store())
        bound.result_storage = Records(home=terms.store.home)
        # Inside another transaction the lock would last until that ends, and could deadlock.
        if isinstance(self.cache_policy, ContentPolicy) and get_transaction() is None:
            bound.cache_policy = dataclasses.replace(
                self.cache_policy, isolation_level="SERIALIZABLE", lock_manager=KeyLocks(terms)
            )
        if terms.force:
            bound.refresh_cache = True
        if terms.retries is not None:
            bound.retries = terms.retries.count
            bound.retry_delay_seconds = terms.retries.delays()
            bound.retry_jitter_factor = terms.retries.jitter
        return bound

    def _run_name(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
        own = {key: kwargs[key] for key in kwargs if key != "wait_for"}
        name = self.task_run_name if isinstance(self.task_run_name, str) else self.name
        return name.format(**_arguments(self.fn, args, own))

    if not TYPE_CHECKING:  # Callers keep the precise signatures of `Task`.

        def __call__(self, *args, return_state=False, **kwargs):
            state = Task.__call__(self._bound(), *args, return_state=True, **kwargs)
            if run := current_run():
                run.add(Step(self._run_name(args, kwargs), state))
            return state if return_state else state.result(_sync=True)

        def submit(self, *args, return_state=False, **kwargs):
            submit = functools.partial(Task.submit, self._bound(), *pack(args), **pack(kwargs))
            if (run := current_run()) and run.parent:
                identity = Inputs.of({"task": id(self.fn), "args": args, "kwargs": kwargs}).digest
                future = run.submit_once(identity, self._run_name(args, kwargs), submit)
            else:
                future = submit()
                if run:
                    run.add(Step(self._run_name(args, kwargs), future))
            if return_state:
                future.wait()
                return future.state
            return future

        def with_options(self, **options):
            changed = Task.with_options(self, **options)
            changed.__class__ = _CachedTask
            return changed

        def map(self, *args, **kwargs):
            outcomes = Task.map(self._bound(), *args, **kwargs)
            if run := current_run():
                for outcome in outcomes:
                    run.add(Step(self.name, outcome))
            return outcomes


def _arguments(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def _run_step(
    function: Callable[..., Artifact], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Artifact | State[Any]:
    context = TaskRunContext.get()
    if context is None or not isinstance(context.task, _CachedTask):  # called as `task.fn`
        return _compute(function, args, kwargs)
    terms = context.task.terms or Terms(current_store())
    notices.report_progress(context.task_run.name, 0, 0)
    bar = ProgressBar(context.task_run.name)
    try:
        with (
            using_store(terms.store),
            notices.stopping_when(terms.stopped),
            notices.reporting_progress(bar),
            importing_in_turn(),
            as_transient(),
        ):
            notices.check_stop()
            with _steady(_arguments(function, args, kwargs), context.task.cache_policy):
                artifact = _compute(function, args, kwargs)
        bar.finish()
        return artifact
    except notices.StoppedError as error:
        return Cancelled(message=str(error))
    except Exception as error:
        will_retry = context.task_run.run_count <= context.task.retries
        if terms.stop_on_failure and not (isinstance(error, TransientError) and will_retry):
            terms.stop()
        raise
    finally:
        release_freed_memory()
        notices.report_progress(context.task_run.name, 1, 1)


def _compute(
    function: Callable[..., Artifact], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Artifact:
    started = time.perf_counter()
    with notices.collecting_warnings() as warnings:
        artifact = function(*args, **kwargs)
    if not isinstance(artifact, Artifact):
        raise TypeError(
            f"The cached task {function.__name__} returned a {type(artifact).__name__}. It must "
            "return an Artifact: see `current_store().create()`."
        )
    for warning in warnings:
        log.warning("%s", warning)
    return Artifact(
        digest=artifact.digest,
        warnings=tuple(dict.fromkeys((*artifact.warnings, *warnings))),
        seconds=round(time.perf_counter() - started, 3),
    )


@contextmanager
def _steady(arguments: Mapping[str, Any], policy: object) -> Iterator[None]:
    """Fail unless the inputs are, from start to end, what the cache key says they are."""
    inputs = Inputs.of(arguments)
    stamps = [source.stamps() for source in inputs.sources]
    for source in inputs.sources:
        if Source.of(source.path, *source.companions) != source:
            raise source.changed()
    transaction = get_transaction()
    key = transaction.key if transaction else None
    if isinstance(policy, ContentPolicy) and key not in (None, cache_key(policy.function, inputs)):
        raise TransientError("An input file changed as the step began.")

    def check() -> None:
        for source, before in zip(inputs.sources, stamps, strict=True):
            if source.stamps() != before:
                raise source.changed() from None
        if not all(current_store().has(artifact) for artifact in inputs.artifacts):
            raise StaleInputError(
                "An earlier step's result was damaged or deleted during the run. Run again."
            ) from None

    check()
    try:
        yield
    except notices.StoppedError:
        raise
    except Exception:
        check()  # A half-written file looks like bad input, but is not the user's mistake.
        raise
    check()
