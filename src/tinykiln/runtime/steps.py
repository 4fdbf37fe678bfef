"""A cached task's life in Prefect: how it is bound to a run, and what happens on a cache miss."""

import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from prefect import State, Task
from prefect.context import TaskRunContext
from prefect.states import Cancelled, Completed
from prefect.transactions import get_transaction

from tinykiln.base import notices
from tinykiln.base.errors import TransientError
from tinykiln.config.operations import RetrySpec
from tinykiln.runtime.artifacts import ProgressBar
from tinykiln.runtime.isolation import compute, compute_in_child
from tinykiln.runtime.keys import Inputs, cache_key, code_digest
from tinykiln.runtime.logs import connect_logs
from tinykiln.runtime.packing import boxed, pack, unpack
from tinykiln.runtime.policy import ContentPolicy
from tinykiln.runtime.retries import as_transient, can_heal
from tinykiln.runtime.run import Step, current_run, standalone_terms
from tinykiln.runtime.terms import Terms
from tinykiln.store import Artifact, Source, StaleInputError, current_store, using_store
from tinykiln.store.pruning import remove_abandoned_work

AnyTask = Task[..., Any]
log = logging.getLogger("tinykiln.tasks")

connect_logs()
code_digest()  # Taken now, so that it describes the code that this process has loaded.


def plain_task(
    function: Callable[..., Artifact], label: str, digest: str, isolated: bool
) -> AnyTask:
    name = function.__name__.replace("_", "-")

    @functools.wraps(function)
    def step(*args: Any, **kwargs: Any) -> Any:
        return _run_step(function, isolated, unpack(args), unpack(kwargs))

    return Task(
        step,
        name=name,
        task_run_name=f"{name} {label}".strip(),
        cache_policy=ContentPolicy(function=digest),
        persist_result=True,
        result_serializer="json",
        retry_condition_fn=can_heal,
        **retry_options(RetrySpec()),
    )


def call(task: AnyTask, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    if (run := current_run()) is None:
        return _bound(task)(*args, **kwargs)
    state = _bound(task)(*args, **{**kwargs, "return_state": True})
    run.add(Step(_run_name(task, args, kwargs), state))
    return state if kwargs.get("return_state") else state.result()


def submit(task: AnyTask, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    if (run := current_run()) is None:
        return _bound(task).submit(*pack(args), **pack(dict(kwargs)))

    def start() -> Any:
        named = {key: boxed(value) for key, value in pack(dict(kwargs)).items()}
        return _bound(task).submit(*map(boxed, pack(args)), **named)

    if run.parent:
        identity = Inputs.of({"task": id(task.fn), "args": args, "kwargs": kwargs}).digest
        return run.submit_once(identity, _run_name(task, args, kwargs), start)
    future = start()
    run.add(Step(_run_name(task, args, kwargs), future))
    return future


def map_over(task: AnyTask, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    outcomes = _bound(task).map(*args, **kwargs)
    if run := current_run():
        for outcome in outcomes:
            run.add(Step(task.name, outcome))
    return outcomes


def _bound(task: AnyTask) -> AnyTask:
    terms = _current_terms()
    options: dict[str, Any] = {"result_storage": terms.store.results}
    if policy := _policy_of(task):
        options["cache_policy"] = dataclasses.replace(policy, terms=terms)
    if terms.force:
        options["refresh_cache"] = True
    if terms.retries is not None:
        options |= retry_options(terms.retries)
    return task.with_options(**options)


def _policy_of(task: AnyTask) -> ContentPolicy | None:
    """None if a user has given the task a policy of their own."""
    policy: object = task.cache_policy
    return policy if isinstance(policy, ContentPolicy) else None


def _current_terms() -> Terms:
    run = current_run()
    return run.terms if run else standalone_terms(current_store())


def retry_options(spec: RetrySpec) -> dict[str, Any]:
    return {
        "retries": spec.count,
        "retry_delay_seconds": spec.delays(),
        "retry_jitter_factor": spec.jitter,
    }


def _run_name(task: AnyTask, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
    own = {key: kwargs[key] for key in kwargs if key not in ("wait_for", "return_state")}
    name = task.task_run_name if isinstance(task.task_run_name, str) else task.name
    return name.format(**_arguments(task.fn, args, own))


def _arguments(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def _run_step(
    function: Callable[..., Artifact],
    isolated: bool,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Artifact | State[Any]:
    context, transaction = TaskRunContext.get(), get_transaction()
    if (
        context is None
        or transaction is None
        or inspect.unwrap(context.task.fn) is not inspect.unwrap(function)
    ):
        return _spoken(compute(function, args, kwargs))  # called as `task.fn`
    name, arguments = context.task_run.name, _arguments(function, args, kwargs)
    policy = _policy_of(context.task)
    terms = (policy and policy.terms) or _current_terms()
    key = transaction.key if policy else None
    reusable = not (transaction.overwrite or context.task.cache_expiration)

    with _supervising(context, terms):
        try:
            notices.check_stop()
            with _turn_at(key):
                if key and reusable and (known := terms.store.recall(key)):
                    # Called from a user's flow, Prefect would hand the state itself to the caller.
                    return Completed(name="Cached", data=known) if terms.go else known
                with _steady(arguments, policy, key):
                    if isolated:
                        artifact = compute_in_child(function, name, args, kwargs, terms)
                    else:
                        artifact = compute(function, args, kwargs)
                if key:
                    terms.store.remember(key, artifact)
                return _spoken(artifact)
        except notices.StoppedError as error:
            with suppress(notices.StoppedError):  # After Ctrl-C the flow is gone by now.
                remove_abandoned_work(terms.store)
            transaction.write_on_commit = False
            return Cancelled(message=str(error))


@contextmanager
def _supervising(context: TaskRunContext, terms: Terms) -> Iterator[None]:
    """Show the step's progress, and stop the others once it has failed for good."""
    name = context.task_run.name
    notices.report_progress(name, 0, 0)
    bar = ProgressBar(name)
    try:
        with (
            using_store(terms.store),
            notices.stopping_when(terms.stopped),
            notices.reporting_progress(bar),
            as_transient(),
        ):
            yield
        if not terms.stopped():
            bar.finish()
    except Exception as error:
        will_retry = context.task_run.run_count <= context.task.retries
        if terms.stop_on_failure and not (isinstance(error, TransientError) and will_retry):
            terms.stop()
        raise
    finally:
        notices.report_progress(name, 1, 1)


@contextmanager
def _turn_at(key: str | None) -> Iterator[None]:
    """Of several runs that want one result, let one compute it while the others wait."""
    if key is None:
        yield
        return
    lock = current_store().lock(key)
    if not lock.try_acquire():
        log.info("Waiting for another run of this step.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _spoken(artifact: Artifact) -> Artifact:
    for warning in artifact.warnings:
        log.warning("%s", warning)
    return artifact


@contextmanager
def _steady(
    arguments: Mapping[str, Any], policy: ContentPolicy | None, key: str | None
) -> Iterator[None]:
    """Fail unless the inputs are, from start to end, what the cache key says they are."""
    inputs = Inputs.of(arguments)
    stamps = [source.stamps() for source in inputs.sources]
    for source in inputs.sources:
        if Source.of(source.path, *source.companions) != source:
            raise source.changed()
    if policy and key not in (None, cache_key(policy.function, inputs)):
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
