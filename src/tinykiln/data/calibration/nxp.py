"""ExecuTorch's NXP backend: headerless samples in calibration/ (NCHW) and test/ (NHWC)."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn
from tinykiln.config.data import Layout, NxpFormatSpec
from tinykiln.data.axes import from_channels_first, to_channels_first
from tinykiln.data.dataset.canonical import Batch
from tinykiln.data.facts import CalibrationFacts


def write_nxp(
    batches: Iterable[Batch],
    inputs: int,
    facts: CalibrationFacts,
    layout: Layout,
    spec: NxpFormatSpec,
    folder: Path,
) -> None:
    """`batches` come in `layout`. Nothing but samples goes into the two folders."""
    given = spec.channels_last
    flags = (given,) * inputs if isinstance(given, bool) else given
    if len(flags) != inputs:
        raise InputError(
            f"calibration.nxp.channels_last has {len(flags)} entries for {inputs} inputs. Give "
            "one answer for all, or one for each."
        )
    if spec.names == "labelled" and not facts.class_names:
        raise InputError(
            "Labelled NXP names need class labels. Set calibration.nxp.names: numbered."
        )
    if spec.names == "labelled":
        _warn_of_changed_names(facts)
    namer = _Namer(facts, spec)
    for batch in batches:
        first = [to_channels_first(x, layout) if x.ndim == 4 else x for x in batch.inputs]
        moved = [flag and x.ndim == 4 for flag, x in zip(flags, first, strict=True)]
        versions = {"calibration": first}
        if any(moved):
            versions["test"] = [
                from_channels_first(x, "channels_last") if move else x
                for move, x in zip(moved, first, strict=True)
            ]
        for place in range(len(batch.index)):
            names = namer.next_files(batch, place)
            for version, arrays in versions.items():
                for name, x in zip(names, arrays, strict=True):
                    path = folder / version / name
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(x[place].tobytes())
    (folder / "test").mkdir(exist_ok=True)


def _warn_of_changed_names(facts: CalibrationFacts) -> None:
    used = (name for name, n in zip(facts.class_names, facts.class_counts, strict=True) if n)
    if changed := [name for name in used if label_text(name) != name]:
        spellings = ", ".join(f'"{name}" is "{label_text(name)}"' for name in changed[:20])
        more = f" and {len(changed) - 20:,} more" * (len(changed) > 20)
        warn(
            f"Some class names are changed to suit NXP's file names: {spellings}{more}. The "
            "class numbers in those names stay as they are."
        )


class _Namer:
    """Numbers are padded, since readers sort the names as text."""

    def __init__(self, facts: CalibrationFacts, spec: NxpFormatSpec) -> None:
        self.facts, self.spec = facts, spec
        self.seen: Counter[int | None] = Counter()

    def next_files(self, batch: Batch, place: int) -> list[str]:
        labelled = self.spec.names == "labelled"
        label = int(batch.labels[place]) if labelled and batch.labels is not None else None
        stem = f"{self.seen[label]:0{max(4, len(str(self.facts.samples - 1)))}}"
        self.seen[label] += 1
        if label is not None:
            stem = f"example_{label_text(self.facts.class_names[label])}_{label}_{stem}"
        digits = max(self.spec.input_digits, len(str(len(batch.inputs) - 1)))
        numbers = [f"{number:0{digits}}" for number in range(len(batch.inputs))]
        if len(numbers) > 1:
            return [f"{stem}/{number}.bin" for number in numbers]
        return [f"{stem}_i{numbers[0]}.bin" if labelled else f"{stem}.bin"]


def label_text(name: str) -> str:
    """A class name that is safe in a file name and has no all-digit part between underscores.

    NXP's comparator takes the first such part for the class number.
    """
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    text = re.sub(r"[^A-Za-z0-9_]+", "-", plain)[:80].strip("-_")
    text = re.sub(r"_(?=[0-9]+(_|$))", "-", text)
    return f"class{text}" if re.match(r"[0-9]*(_|$)", text) else text
