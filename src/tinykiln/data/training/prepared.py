"""Write dataset.h5 and the label-skewed subsets: transformed samples, ready to train on."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from tinykiln.base import hdf5
from tinykiln.base.errors import InputError
from tinykiln.base.filenames import DATASET_FILE, TRANSFORM_FILE
from tinykiln.base.notices import warn
from tinykiln.config.data import SPLITS, SplitName, SubsetsSpec
from tinykiln.data.batches import transformed
from tinykiln.data.dataset.canonical import Samples
from tinykiln.data.facts import Participant, SubsetsFacts
from tinykiln.data.row_arrays import members
from tinykiln.data.sample_file import write_batches
from tinykiln.data.sampling import draw
from tinykiln.data.splits.assign import seeded
from tinykiln.data.splits.split import open_split
from tinykiln.preprocess import Transform, load_transform

PRESETS = {"uploader": (4, 4, 1, 1), "user": (3, 3, 1, 1, 1, 1)}


def write_prepared(dataset: Path, split: Path, transform: Path, folder: Path) -> None:
    with ExitStack() as stack:
        splits = {name: stack.enter_context(open_split(dataset, split, name)) for name in SPLITS}
        _write_file(folder / DATASET_FILE, splits, load_transform(transform / TRANSFORM_FILE))


def _write_file(path: Path, splits: Mapping[SplitName, Samples], transform: Transform) -> None:
    example = next(samples[:1] for samples in splits.values() if len(samples))
    with hdf5.create_file(path, "dataset") as file:
        file.attrs["layout"] = "channels_first"
        file.attrs["task"] = example.dataset.facts.task
        hdf5.write_texts(file, "class_names", example.dataset.facts.class_names)
        if len(names := example.dataset.facts.input_names) > 1:
            hdf5.write_texts(file, "input_names", names)
        for name, samples in splits.items():
            batches = transformed(samples or example, transform, f"Writing the {name} split")
            write_batches(file.create_group(name), len(samples), batches)


def write_subsets(
    dataset: Path, split: Path, transform: Path, spec: SubsetsSpec, seed: int, folder: Path
) -> None:
    """Write one file like dataset.h5 for each participant, and subsets.json, into `folder`."""
    fitted = load_transform(transform / TRANSFORM_FILE)
    rng = seeded(seed, f"subsets/{spec.name}")
    with open_split(dataset, split, spec.split) as samples:
        classes, names = samples.classes(), samples.dataset.facts.class_names
        if classes is None:
            raise InputError("Label-skewed subsets need class labels. Set data.label.")
        present = np.flatnonzero(samples.dataset.facts.class_counts)
        weights = _padded_weights(spec, len(present))
        pools = members(classes, len(names))
        participants = []
        for number, order in enumerate(_orders(spec, len(present), rng)):
            by_id = np.zeros(len(names))
            by_id[present] = [weights[place] for place in order]
            places, drawn = draw(pools, names, by_id.tolist(), spec.samples, rng)
            if not drawn.samples:
                raise InputError(
                    f'No {spec.split} samples are left for participant {number} of "{spec.name}". '
                    "Ask for fewer participants or samples, or set `disjoint: false`."
                )
            if spec.disjoint:
                pools = [pool[~np.isin(pool, places)] for pool in pools]
            name = f"{number:0{max(4, len(str(spec.participants - 1)))}}.h5"
            _write_file(folder / name, {spec.split: samples[places]}, fitted)
            participants.append(Participant(file=name, order=list(order), **dict(drawn)))
    if short := [participant for participant in participants if participant.shortfalls]:
        warn(
            f'Classes ran short for {len(short)} of the {spec.participants} subsets "{spec.name}", '
            f"and the smallest has {min(each.samples for each in short)} of {spec.samples} "
            "samples. subsets.json lists the shortfalls."
        )
    facts = SubsetsFacts(
        split=spec.split, weights=weights, disjoint=spec.disjoint, participants=participants
    )
    (folder / "subsets.json").write_text(facts.model_dump_json(indent=1), encoding="utf-8")


def _padded_weights(spec: SubsetsSpec, classes: int) -> list[float]:
    weights = PRESETS[spec.weights] if isinstance(spec.weights, str) else spec.weights
    if any(weights[classes:]) or not any(weights):
        raise InputError(
            f'The subsets "{spec.name}" have the weights {list(weights)}, and the data has '
            f"{classes} classes. Give at most {classes} weights, not all 0."
        )
    return [*weights, *[0] * classes][:classes]


def _orders(spec: SubsetsSpec, classes: int, rng: np.random.Generator) -> list[Sequence[int]]:
    if spec.order == "shuffled":
        return [rng.permutation(classes).tolist() for _ in range(spec.participants)]
    orders: list[Sequence[int]] = [order for order in spec.order if isinstance(order, tuple)]
    orders = orders or [[n for n in spec.order if isinstance(n, int)]] * spec.participants
    if len(orders) != spec.participants or any(sorted(o) != [*range(classes)] for o in orders):
        raise InputError(
            f'The `order` of the subsets "{spec.name}" must hold each of 0 to {classes - 1} once. '
            f"Give one such list, or one for each of the {spec.participants} participants."
        )
    return orders
