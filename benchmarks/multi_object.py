"""Read 64x64 scenes with six masks: ours beside a loader that opens the file for each item."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from tinykiln.config.data import MultiObjectSpec, ReaderSpec, SplitSpec
from tinykiln.data.dataset.ingest import ingest
from tinykiln.data.readers.multi_object import read_multi_object
from tinykiln.data.splits.split import split_dataset
from tinykiln.data.training.loaders import PreparedSplit, make_loader
from tinykiln.data.training.prepared import write_prepared
from tinykiln.data.transforms import fit_on_train

SCENES, SIDE, ENTITIES = 6000, 64, 6
ROUNDS = 3
SPEC = ReaderSpec(multi_object=MultiObjectSpec(preset="multi_dsprites"))


def write_scenes(path: Path) -> None:
    rng = np.random.default_rng(0)
    masks = np.zeros((SCENES, ENTITIES, SIDE, SIDE, 1), np.uint8)
    for scene in masks:
        for mask in scene[1 : rng.integers(2, ENTITIES + 1)]:
            top, left = rng.integers(0, SIDE - 16, 2)
            mask[top : top + 16, left : left + 16] = 255
        scene[0] = 255 - scene[1:].max(axis=0)
    with h5py.File(path, "w") as file:
        file["train/imgs"] = rng.integers(0, 256, (SCENES, SIDE, SIDE, 3), np.uint8)
        file["train/masks"] = masks
        file["train/factors"] = rng.random((SCENES, ENTITIES, 4), np.float32)


class PerItem(Dataset[tuple[torch.Tensor, ...]]):
    """As EMORL's: the file is opened, and each picture goes through Pillow, for every item."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __len__(self) -> int:
        return SCENES

    def __getitem__(self, row: int) -> tuple[torch.Tensor, ...]:
        def resized(pixels: np.typing.NDArray[np.uint8]) -> torch.Tensor:
            return torch.from_numpy(np.array(Image.fromarray(pixels).resize((SIDE, SIDE))))

        with h5py.File(self.path, "r") as file:
            group = file["train"]
            image = resized(group["imgs"][row]).permute(2, 0, 1).float() / 255
            masks = torch.stack([resized(mask[..., 0]) for mask in group["masks"][row]]).float()
            factors = torch.from_numpy(group["factors"][row])
        overlap = masks.sum(0) > 255
        return image, masks.argmax(0).masked_fill(overlap, -1), overlap, factors


def rate(read: Callable[[], int]) -> tuple[float, float]:
    """Scenes for each second on the clock and of CPU time: the best of a few passes."""
    rates = []
    for _ in range(ROUNDS):
        wall, cpu = time.perf_counter(), time.process_time()
        assert read() == SCENES
        rates.append((SCENES / (time.perf_counter() - wall), SCENES / (time.process_time() - cpu)))
    return max(each[0] for each in rates), max(each[1] for each in rates)


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "scenes.h5")
        write_scenes(path)
        dataset, split, transform = folders = [Path(name, str(step)) for step in range(3)]
        for folder in folders:
            folder.mkdir()

        def ingested() -> int:
            return ingest(path, None, SPEC, "classification", dataset).rows

        ingested()
        split_dataset(dataset, SplitSpec(train=1), None, 0, split)
        fit_on_train(dataset, split, (), transform)
        write_prepared(dataset, split, transform, Path(name))
        prepared = PreparedSplit(name, extras=["pixel_labels", "overlap", "factors"])
        per_item = DataLoader(PerItem(path), batch_size=64)
        ways: dict[str, Callable[[], int]] = {
            "per item": lambda: sum(len(batch[0]) for batch in per_item),
            "reader": lambda: sum(len(block.index) for block in read_multi_object(path, SPEC)),
            "reader, checks and store": ingested,
            "shuffled loader, once prepared": lambda: sum(len(b[0]) for b in make_loader(prepared)),
        }
        rates = {way: rate(read) for way, read in ways.items()}
        for way, (wall, cpu) in rates.items():
            print(
                f"{way:32}{wall:8,.0f} a second, {wall / rates['per item'][0]:5.1f}x"
                f"{cpu:10,.0f} a CPU second, {cpu / rates['per item'][1]:5.1f}x"
            )


if __name__ == "__main__":
    main()
