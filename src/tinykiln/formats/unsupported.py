"""The error for a sound model that holds something we cannot compile."""

from collections.abc import Sequence
from dataclasses import dataclass

from tinykiln.base.errors import InputError


@dataclass(frozen=True)
class SourceLayer:
    """One node of a model file, under the file's own names."""

    name: str
    op: str
    supported: bool | None
    """None where that cannot be told, since a refused node hides the shape of its input."""


class UnsupportedModelError(InputError):
    """`problems` has one line for each node that cannot be compiled: all of them, in order.

    `layers` has the file's nodes, refused or not, where the reader came that far.
    """

    def __init__(self, problems: Sequence[str], layers: Sequence[SourceLayer] = ()) -> None:
        super().__init__(problems, layers)  # As its arguments, so that the error pickles.
        self.problems, self.layers = tuple(problems), tuple(layers)

    def __str__(self) -> str:
        count = len(self.problems)
        return "\n".join(
            [
                f"The model has {count} part{'s' if count != 1 else ''} that cannot be compiled:",
                *(f"  - {problem}" for problem in self.problems),
                "Replace or remove them and export again (docs/operators.md lists what is "
                "supported). `tinykiln golden` works on the model as it is.",
            ]
        )
