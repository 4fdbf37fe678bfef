"""The demo's dataset and model."""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

from tinykiln.base.notices import track
from tinykiln.data.training.loaders import PreparedSplit, make_loader
from tinykiln.formats.torch import export_onnx

_EPOCHS = 12


def save_digits(path: Path) -> None:
    """1,797 images of 8 × 8 pixels, from the UCI optical digits set that scikit-learn ships."""
    digits = load_digits()
    np.savez(path, x=digits.images[:, None].astype(np.uint8), y=digits.target)


def train_cnn(prepared: Path, onnx_path: Path) -> None:
    """Train on a prepared folder's training split. Equal data gives an equal file."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(32 * 4 * 4, 10),
        )
    loader = make_loader(PreparedSplit(prepared, "train"), batch_size=64)
    optimizer = torch.optim.Adam(network.parameters(), lr=3e-3)
    for _ in track("Training", range(_EPOCHS), _EPOCHS):
        for images, labels in loader:
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(network(images), labels))
            optimizer.step()
    export_onnx(network, (1, 1, 8, 8), onnx_path)
