"""What every format says about `outputs`, the tensors that a user keeps of a model."""

import difflib
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TypeVar

from tinykiln.base import notices
from tinykiln.base.errors import InputError, listing

Key = TypeVar("Key", bound=Hashable)


def find_outputs(names: Sequence[str], known: Mapping[str, Key], own: Sequence[str]) -> list[Key]:
    """The tensor that `known` has for each name. `own` names the model's own outputs."""
    found: dict[Key, str] = {}
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=5, cutoff=0.5)
            nearest += [x for x in known if name.lower() in x.lower() and x not in nearest]
            hint = f" The nearest names are {_quoted(nearest[:5])}." if nearest else ""
            raise InputError(
                f'`outputs` names "{name}", which the model does not compute.{hint} '
                f"Name an inner tensor, or some of its own outputs: {listing(own)}."
            )
        if (earlier := found.get(known[name])) is not None:
            also = "" if earlier == name else f', the first time as "{earlier}"'
            raise InputError(f'`outputs` names "{name}" twice{also}. Name each tensor once.')
        found[known[name]] = name
    return list(found)


def note_dropped_inputs(inputs: Sequence[str], needed: Collection[str]) -> None:
    """Warn of the inputs that no kept output needs, and refuse if that is all of them."""
    dropped = [name for name in inputs if name not in needed]
    if len(dropped) == len(inputs):
        raise InputError(
            "`outputs` names only constants. Name a tensor that is computed from the model's input."
        )
    if dropped:
        kept = [name for name in inputs if name in needed]
        notices.warn(
            f"Nothing in `outputs` depends on the input {_quoted(dropped)}, so the compiled model "
            f"takes only {_quoted(kept)}."
        )


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
