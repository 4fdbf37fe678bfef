"""Choose the calibration samples, and store them transformed and channels-first."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from tinykiln.base import hdf5
from tinykiln.base.filenames import FACTS_FILE, TRANSFORM_FILE
from tinykiln.base.notices import warn
from tinykiln.config.data import (
    ClassWeights,
    ModelInputs,
    RandomDataSpec,
    RandomInputSpec,
)
from tinykiln.data.axes import to_channels_first
from tinykiln.data.batches import CALIBRATION_FILE, transformed
from tinykiln.data.dataset.canonical import Batch
from tinykiln.data.facts import CalibrationFacts, DrawFacts, SourceInputs, Values
from tinykiln.data.readers.random import read_random
from tinykiln.data.sample_file import write_batches
from tinykiln.data.sampling import sample_by_class
from tinykiln.data.splits.assign import seeded
from tinykiln.data.splits.split import open_split
from tinykiln.preprocess import load_transform

PLACES_FILE = "places.npy"


def choose_samples(
    dataset: Path, split: Path, samples: int, weights: ClassWeights, seed: int, folder: Path
) -> DrawFacts:
    with open_split(dataset, split, "train") as train:
        places, facts = sample_by_class(train, samples, weights, seeded(seed, "calibration"))
    np.save(folder / PLACES_FILE, places)
    facts.save(folder)
    return facts


def store_chosen(dataset: Path, split: Path, transform: Path, chosen: Path, folder: Path) -> None:
    drawn = DrawFacts.model_validate_json((chosen / FACTS_FILE).read_bytes())
    fitted = load_transform(transform / TRANSFORM_FILE)
    with open_split(dataset, split, "train") as train:
        samples = train[np.load(chosen / PLACES_FILE)]
        batches = transformed(samples, fitted, "Transforming calibration samples")
        inputs = _store(folder, drawn, batches, train.dataset.facts.source_inputs)
    CalibrationFacts(inputs=inputs, **dict(drawn)).save(folder)


def store_random(model: ModelInputs, samples: int, seed: int, folder: Path) -> None:
    warn(
        "No data was given, so the model is calibrated on random inputs between 0 and 1. Sizes "
        "and speeds hold, but its accuracy on real inputs may be poor: give it data with --data."
    )
    spec = RandomDataSpec(
        inputs=tuple(RandomInputSpec(shape=shape) for shape in model.shapes), samples=samples
    )
    batches = (
        Batch([to_channels_first(x, model.layout) for x in block.inputs], None, block.index)
        for block in read_random(spec, seed)
    )
    drawn = DrawFacts(requested=samples, samples=samples)
    source = SourceInputs([model.layout] * len(model.shapes), model.names)
    inputs = _store(folder, drawn, batches, source)
    CalibrationFacts(inputs=inputs, random=True, **dict(drawn)).save(folder)


def _store(
    folder: Path, drawn: DrawFacts, batches: Iterable[Batch], source: SourceInputs
) -> list[Values]:
    values: dict[int, Values] = {}

    def measured() -> Iterator[Batch]:
        for batch in batches:
            values.update({n: Values.of(x, values.get(n)) for n, x in enumerate(batch.inputs)})
            yield replace(batch, extras={})

    with hdf5.create_file(folder / CALIBRATION_FILE, "calibration") as file:
        hdf5.write_texts(file, "source_layouts", source.layouts)
        hdf5.write_texts(file, "input_names", source.names)
        write_batches(file, drawn.samples, measured())
    return list(values.values())
