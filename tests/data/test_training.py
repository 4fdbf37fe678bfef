import pickle

import h5py
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from tests.data.steps import npz, numbered, pixels, run
from tinykiln.base.errors import InputError
from tinykiln.data.training.from_torch import save_dataset
from tinykiln.data.training.loaders import PreparedSplit, make_loader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
X = numbered(50, 1, 5, 6)


@pytest.fixture
def folder(tmp_path):
    """Row i holds 30 i and up, and has the label i."""
    return run(npz(tmp_path, x=X, y=np.arange(50)), split={"by": "time"}).folder


def epochs(loader, count=2):
    return [[torch.cat(each) for each in zip(*loader, strict=True)] for _ in range(count)]


def test_a_split_is_a_dataset(folder):
    with h5py.File(folder / "dataset.h5"):
        split = PreparedSplit(folder, "test", extras=["index"])
        x, y, index = split[-1]
    assert (len(split), y, index, split.class_names[49]) == (5, 49, 49, "49")
    assert_array_equal(x, X[49], strict=True)
    assert len(list(pickle.loads(pickle.dumps(split)))) == 5
    with pytest.raises(InputError, match='no split "dev"'):
        PreparedSplit(folder, "dev")


@pytest.mark.parametrize("workers", [0, 2, 4])
def test_rows_match_labels_with_any_number_of_workers(folder, workers):
    split = PreparedSplit(folder)
    assert split[0][1] == 0  # opens the file before the workers fork
    for loader in (
        make_loader(split, 7, workers=workers),
        DataLoader(split, 7, shuffle=True, num_workers=workers),
    ):
        ((x, y),) = epochs(loader, 1)
        assert_array_equal(x, X[y])
        assert sorted(y.tolist()) == list(range(40)) != y.tolist()


def test_batches_depend_on_the_seed_and_the_epoch_alone(folder):
    def read(**options):
        return epochs(make_loader(PreparedSplit(folder), 7, flip=True, shift=1, **options))

    state = torch.get_rng_state()
    (x, y), (_, next_y) = alone = read()
    torch.testing.assert_close(read(workers=2), alone, rtol=0, atol=0)
    assert not torch.equal(y, next_y) and not torch.equal(y, read(seed=1)[0][1])
    assert torch.equal(state, torch.get_rng_state())

    moves = set()
    for image, row in zip(x.numpy(), y, strict=True):
        padded = np.pad(X[row], [(0, 0), (1, 1), (1, 1)], "edge")
        (move,) = [
            (top, left, step)
            for top, left, step in np.ndindex(3, 3, 2)
            if np.array_equal(
                image, padded[:, top : top + 5, left : left + 6][..., :: 1 - 2 * step]
            )
        ]
        moves.add(move)
    assert [len(set(part)) for part in zip(*moves, strict=True)] == [3, 3, 2]


def test_evaluation_sees_everything_in_order(folder):
    loader = make_loader(PreparedSplit(folder, "val"), 2)
    assert [y.tolist() for _, y in loader] == [[40, 41], [42, 43], [44]]
    assert (len(loader), len(loader.dataset)) == (3, 5)


def test_per_pixel_extras_are_augmented_with_the_image(tmp_path):
    prepared = run(npz(tmp_path, x=X, pixel_labels=X[:, 0]), {"extras": "pixel_labels"})
    split = PreparedSplit(prepared.folder, extras=["pixel_labels"])
    x, labels = next(iter(make_loader(split, flip=True, shift=2)))
    assert torch.equal(x[:, 0], labels)


def test_a_torch_dataset_becomes_a_source(tmp_path):
    x, side, y = numbered(9, 3, 3, 3), numbered(9, 2), np.arange(9) % 2
    dataset = TensorDataset(torch.tensor(x), torch.tensor(side), torch.tensor(y))
    dataset.classes = ["no", "yes"]
    path = save_dataset(dataset, tmp_path / "new" / "data.h5")
    first = path.read_bytes()
    prepared = run(path)
    for key, expected in {"x": x, "x1": side, "y": y}.items():
        assert_array_equal(prepared[key], expected)
    assert prepared.facts.class_names == ["no", "yes"]
    assert save_dataset(dataset, path).read_bytes() == first


def test_an_iterable_of_dicts_with_images_and_text_labels(tmp_path):
    images = pixels(4, 5, 6, 3)

    class Stream(IterableDataset):
        def __iter__(self):
            for image, label in zip(images, "baba", strict=True):
                yield {"Label": label, "image": Image.fromarray(image)}

    prepared = run(save_dataset(Stream(), tmp_path / "data.h5"))
    assert_array_equal(prepared["x"], images.transpose(0, 3, 1, 2))
    assert prepared["y"].tolist() == [1, 0, 1, 0]


def test_saving_leaves_nothing_on_failure_and_replaces_no_foreign_file(tmp_path):
    with pytest.raises(InputError, match=r"Item 1 of the dataset has shape \[3\]"):
        save_dataset([(torch.ones(2), 0), (torch.ones(3), 1)], tmp_path / "data.h5")
    assert not list(tmp_path.iterdir())
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="will not replace"):
        save_dataset([torch.ones(2)], tmp_path / "notes")
