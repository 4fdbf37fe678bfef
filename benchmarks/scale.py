"""A pretrained ResNet-18 at 224 x 224 through `tinykiln build`, for the host.

Downloads timm/resnet18.a1_in1k from Hugging Face. The images are crops of scikit-learn's two
sample photographs and have no labels, so the int8 model is judged against the float one.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from sklearn.datasets import load_sample_images
from torch import nn

from benchmarks.peak_memory import measure_command
from tinykiln.formats.torch import export_onnx
from tinykiln.ir import Array

SIDE = 224
CALIBRATION_SAMPLES = 512
TEST_SAMPLES = 64


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return torch.relu(y + self.downsample(x))


class ResNet18(nn.Module):
    """Takes values from 0 to 1. The attributes have the names that the checkpoint uses."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512), Block(512, 512))
        self.fc = nn.Linear(512, 1000)
        self.mean = torch.tensor([0.485, 0.456, 0.406]).reshape(3, 1, 1)
        self.std = torch.tensor([0.229, 0.224, 0.225]).reshape(3, 1, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.bn1(self.conv1((x - self.mean) / self.std)).relu()
        x = nn.functional.max_pool2d(x, 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        logits: torch.Tensor = self.fc(x.mean(dim=(2, 3)))
        return logits


def crops(count: int, rng: np.random.Generator) -> Array:
    """uint8, channels first, of random place, size and handedness."""
    photographs = load_sample_images().images
    images = np.empty((count, 3, SIDE, SIDE), np.uint8)
    for index in range(count):
        photograph = photographs[index % len(photographs)]
        side = rng.integers(SIDE // 2, min(photograph.shape[:2]))
        top, left = (rng.integers(length - side + 1) for length in photograph.shape[:2])
        crop = photograph[top : top + side, left : left + side][:, :: rng.choice([-1, 1])]
        images[index] = np.array(Image.fromarray(crop).resize((SIDE, SIDE))).transpose(2, 0, 1)
    return images


def write_sources(folder: Path) -> None:
    network = ResNet18()
    network.load_state_dict(
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    export_onnx(network, torch.zeros(1, 3, SIDE, SIDE), folder / "resnet18.onnx")
    rng = np.random.default_rng(0)
    np.savez(folder / "train.npz", x=crops(CALIBRATION_SAMPLES * 5 // 4, rng))
    np.savez(folder / "test.npz", x=crops(TEST_SAMPLES, rng))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_sources(folder)
        command = [
            *(sys.executable, "-m", "tinykiln", "build", "--model", "resnet18.onnx"),
            *("--data", "train.npz", "--test-data", "test.npz", "--target", "host"),
            *("--set", "preprocess=[{step: scale, divisor: 255}]"),
        ]
        os.environ["TINYKILN_HOME"] = str(folder / "home")
        cost = measure_command(command, cwd=folder)
        for stage in json.loads((folder / "bundle" / "run.json").read_text())["stages"]:
            print(f"{stage['name']:40}{stage['seconds']:8.1f} s")
        print(f"In all {cost}")


if __name__ == "__main__":
    main()
