"""Train a small network on a prepared folder: python train.py PREPARED MODEL SEED."""

import sys

import torch
from torch import nn

import tinykiln

prepared, model_file, seed = sys.argv[1], sys.argv[2], int(sys.argv[3])
samples = tinykiln.PreparedSplit(prepared, "train")
shape = samples[0][0].shape

torch.manual_seed(seed)
network = nn.Sequential(
    nn.Flatten(), nn.Linear(shape.numel(), 48), nn.ReLU(), nn.Linear(48, len(samples.class_names))
)
optimizer = torch.optim.Adam(network.parameters(), lr=5e-3)
loader = tinykiln.make_loader(samples, batch_size=32, seed=seed)
for epoch in range(1, 11):
    for images, labels in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(images), labels)
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")

tinykiln.export_onnx(network, (1, *shape), model_file)
