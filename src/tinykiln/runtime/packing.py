"""How a task's arguments travel.

Dask finds futures in lists and dicts but not in dataclasses, so those travel as dicts.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from prefect.futures import PrefectFuture

_CLASS = "__dataclass__"
_BOXED = "__future__"


def pack(value: Any) -> Any:
    """`value`, with a dict for each dataclass that holds a future."""
    if _is_instance(value) and _holds_future(value):
        return {_CLASS: type(value), **pack(_fields(value))}
    return _map(pack, value)


def boxed(argument: Any) -> Any:
    """Prefect asks its server about each bare future among the arguments, a request apiece."""
    return {_BOXED: argument} if isinstance(argument, PrefectFuture) else argument


def unpack(value: Any) -> Any:
    """Undo `pack` and `boxed`."""
    value = _map(unpack, value)
    if type(value) is dict and _CLASS in value:
        return value.pop(_CLASS)(**value)
    return value[_BOXED] if type(value) is dict and _BOXED in value else value


def _map(convert: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:
        return {key: convert(item) for key, item in value.items()}
    return type(value)(map(convert, value)) if type(value) in (list, tuple) else value


def _holds_future(value: Any) -> bool:
    if _is_instance(value):
        value = _fields(value)
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_future, value.values() if isinstance(value, dict) else value))
    return isinstance(value, PrefectFuture)


def _is_instance(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _fields(value: Any) -> dict[str, Any]:
    return {each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.init}
