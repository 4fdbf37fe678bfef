"""Fit ZCA on 50,000 x 3x32x32 uint8: ours beside learnware's method, each from a file."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.peak_memory import measure
from tinykiln.config.data import ReaderSpec, SplitSpec
from tinykiln.config.preprocess import ScaleStep, StandardizeStep, ZcaStep
from tinykiln.data.dataset.ingest import ingest
from tinykiln.data.splits.split import split_dataset
from tinykiln.data.transforms import fit_on_train
from tinykiln.ir.tensor import Array
from tinykiln.preprocess import load_transform
from tinykiln.preprocess.stages import Whiten

SAMPLES = 50_000
ROUNDS = 3


def photo_like(count: int, rng: np.random.Generator) -> Array:
    """Amplitudes fall as 1 / frequency and the colours are correlated, as in photographs."""
    frequency = np.hypot(np.fft.fftfreq(32)[:, None], np.fft.rfftfreq(32)) + 1 / 48
    noise = rng.standard_normal((count, 1, 32, 32)) + 0.3 * rng.standard_normal((count, 3, 32, 32))
    images = np.fft.irfft2(np.fft.rfft2(noise) * frequency**-1.3)
    pixels: Array = (120 + 60 * images / images.std()).clip(0, 255).astype(np.uint8)
    return pixels


def in_memory(folder: Path, precision: str) -> None:
    """All samples as floats, one matrix product, and an SVD."""
    import torch

    x = torch.from_numpy(np.load(folder / "x.npy")).to(getattr(torch, precision)).div_(255)
    mean, std = x.mean((0, 2, 3), keepdim=True), x.std((0, 2, 3), keepdim=True)
    x = ((x - mean) / std).flatten(1)
    moment = x.T @ x / len(x)
    ridge = 0.1 * moment.trace() / len(moment)
    vectors, values, _ = torch.linalg.svd(moment + ridge * torch.eye(len(moment)))
    np.save(folder / f"{precision}.npy", (vectors * values**-0.5) @ vectors.T)


def streamed(folder: Path) -> None:
    steps = ScaleStep(divisor=255), StandardizeStep(), ZcaStep()
    fit_on_train(folder / "dataset", folder / "split", steps, folder)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), np.random.default_rng(0)
        np.save(
            folder / "x.npy", np.vstack([photo_like(1000, rng) for _ in range(SAMPLES // 1000)])
        )
        dataset, split = folder / "dataset", folder / "split"
        dataset.mkdir()
        split.mkdir()
        ingest(folder / "x.npy", None, ReaderSpec(), "classification", dataset)
        split_dataset(dataset, SplitSpec(train=1), None, 0, split)
        libraries = "tinykiln.preprocess.gram", "tinykiln.preprocess.zca"
        theirs, ours = [], []
        for _ in range(ROUNDS):
            theirs.append(measure(in_memory, folder, "float32", imports=("torch",)))
            ours.append(measure(streamed, folder, imports=libraries))
            print(f"in memory {theirs[-1]}    tinykiln {ours[-1]}", flush=True)
        for figure in ("seconds", "cpu_seconds", "megabytes"):
            best = [min(getattr(cost, figure) for cost in costs) for costs in (theirs, ours)]
            print(f"{figure}: {best[0]:.1f} against {best[1]:.1f}, {best[0] / best[1]:.2f}x")

        measure(in_memory, folder, "float64")
        exact = np.load(folder / "float64.npy")
        stage = load_transform(folder / "transform.h5").chains[0].stages[-1]
        assert isinstance(stage, Whiten)
        for who, matrix in (
            ("in memory", np.load(folder / "float32.npy")),
            ("tinykiln", stage.matrix),
        ):
            error = np.abs(matrix - exact).max() / np.abs(exact).max()
            print(f"{who}: off by {error:.1e} of the largest entry, against float64")


if __name__ == "__main__":
    main()
