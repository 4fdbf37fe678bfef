"""The steps of `prepare` as plain calls, for tests that need no Prefect server."""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np

from tinykiln import Pipeline
from tinykiln.base.notices import collecting_warnings
from tinykiln.config.preprocess import window_step
from tinykiln.data.calibration.export import export_calibration
from tinykiln.data.calibration.generate import choose_samples, store_chosen
from tinykiln.data.dataset.ingest import ingest, ingest_random
from tinykiln.data.splits.split import split_dataset
from tinykiln.data.training.prepared import write_prepared, write_subsets
from tinykiln.data.transforms import fit_on_train
from tinykiln.preprocess import load_transform


@dataclass
class Prepared:
    folder: Path
    pipeline: Pipeline
    facts: object
    split_facts: object
    warnings: list

    @property
    def parts(self):
        return self.folder / "dataset", self.folder / "split", self.folder

    @property
    def transform(self):
        return load_transform(self.folder / "transform.h5")

    @cached_property
    def splits(self):
        with h5py.File(self.folder / "dataset.h5") as file:
            return {name: arrays_of(group) for name, group in file.items()}

    def __getitem__(self, key):
        """An array of all splits together, in source order where they share one source."""
        order = np.argsort(np.concatenate([s["index"] for s in self.splits.values()]), stable=True)
        return np.concatenate([split[key] for split in self.splits.values()])[order]

    def calibrate(self, model=None):
        """Returns the draw's facts; the files are in `folder / "calibration"`."""
        spec, seed = self.pipeline.calibration, self.pipeline.seed
        chosen, stored = made(self.folder / "chosen"), made(self.folder / "stored")
        with collecting_warnings() as self.warnings:
            facts = choose_samples(*self.parts[:2], spec.samples, spec.weights, seed, chosen)
            store_chosen(*self.parts, chosen, stored)
            export_calibration(stored, spec.files(), model, self.folder / "calibration")
        return facts

    def subsets(self):
        folder = made(self.folder / "subsets")
        with collecting_warnings() as self.warnings:
            write_subsets(*self.parts, self.pipeline.subsets[0], self.pipeline.seed, folder)
        return folder

    def warned(self, text):
        return any(text in warning for warning in self.warnings)


def made(folder):
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def arrays_of(group):
    return {key: array[...] for key, array in group.items()}


def run(path, data=None, **config):
    """Prepare `path` in a new folder beside it. Random data takes `path` only as that place."""
    data = {**(data or {})} if "random" in (data or {}) else {"path": path, **(data or {})}
    pipeline = Pipeline(data=data, **config)
    spec, seed = pipeline.data, pipeline.seed
    folder = Path(tempfile.mkdtemp(dir=path.parent, prefix="prepared"))
    dataset, split = made(folder / "dataset"), made(folder / "split")
    with collecting_warnings() as warnings:
        if spec.random:
            facts = ingest_random(spec.random, seed, dataset)
        else:
            facts = ingest(spec.path, spec.test_path, spec.reader(), pipeline.task, dataset)
        window = window_step(pipeline.preprocess)
        split_facts = split_dataset(dataset, pipeline.split, window, seed, split)
        fit_on_train(dataset, split, pipeline.preprocess, folder)
        write_prepared(dataset, split, folder, folder)
    return Prepared(folder, pipeline, facts, split_facts, warnings)


def npz(folder, name="data.npz", **arrays):
    np.savez(folder / name, **arrays)
    return folder / name


def numbered(rows, *shape):
    """Distinct float32 values, which say where they came from."""
    return np.arange(rows * np.prod(shape, dtype=int), dtype=np.float32).reshape(rows, *shape)


def pixels(rows, *shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (rows, *shape), np.uint8)
