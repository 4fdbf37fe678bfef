"""Seeded models of every task kind, each sound or with one part that int8 cannot keep."""

from dataclasses import dataclass

import numpy as np

from tests.importing.models import Model

KINDS = ("classes", "second output", "labels", "cells", "regression", "forecasting", "anomaly")
CALIBRATION_SAMPLES = 256
_DROWNING = 5e4


@dataclass
class Case:
    model: Model
    outputs: list
    task: str
    x: np.ndarray
    y: np.ndarray
    """The first `CALIBRATION_SAMPLES` calibrate, and the rest test."""
    output: str
    """The one that holds the part."""

    def save(self, folder):
        """Returns the config."""
        self.model.save(folder, *self.outputs)
        for name, rows in (
            ("train", slice(CALIBRATION_SAMPLES)),
            ("test", slice(CALIBRATION_SAMPLES, None)),
        ):
            np.savez(folder / f"{name}.npz", x=self.x[rows], y=self.y[rows])
        data = {"path": "train.npz", "test_path": "test.npz", "layout": "channels_first"}
        return {"model": "model.onnx", "task": self.task, "data": data, "golden": {"samples": 2}}


def make_case(kind, seed, ruined, test_samples):
    model = Model(seed=seed)
    rng, count = model.rng, CALIBRATION_SAMPLES + test_samples

    def spoil(values, mask):
        """Where `mask` is set, the values pass a tensor whose grid is far too coarse for them."""
        if not ruined:
            return values
        mask = mask.astype(np.float32)
        lossy = model.Sub(model.Relu(model.Add(values, _DROWNING)), _DROWNING)
        return model.Add(model.Mul(values, 1 - mask), model.Mul(lossy, mask))

    def one_of(size):
        return np.arange(size) == rng.integers(size)

    if kind == "cells":
        side, classes = rng.integers(5, 9), rng.integers(2, 5)
        y = rng.integers(1, classes, (count, side, side)) * (rng.random((count, side, side)) < 0.1)
        x = np.moveaxis(np.eye(classes)[y], -1, 1) + rng.normal(
            0, 0.15, (count, classes, side, side)
        )
        weights = 6 * np.eye(classes, dtype=np.float32)[..., None, None]
        logits = model.Conv(model.input("N", int(classes), int(side), int(side)), weights)
        row = np.broadcast_to(one_of(side)[:, None], (classes, side, side))
        output = model.Softmax(spoil(logits, row), axis=1)
        return Case(model, [output], "classification", x.astype(np.float32), y, output)

    features, width = 12, int(rng.integers(3, 9))
    given = model.input("N", features)
    weights = np.linalg.qr(rng.normal(size=(features, width)))[0].astype(np.float32)
    x = rng.normal(size=(count, features)).astype(np.float32)
    if kind == "anomaly":
        y = (np.arange(count) >= CALIBRATION_SAMPLES) * (np.arange(count) % 2)
        x = x @ weights @ weights.T + (0.05 + 0.5 * y[:, None]) * rng.normal(size=x.shape)
        output = spoil(model.MatMul(model.MatMul(given, weights), weights.T), one_of(features))
        return Case(model, [output], "anomaly", x.astype(np.float32), y, output)

    values = x @ weights + rng.normal(0, 0.1, (count, width))
    if kind in ("regression", "forecasting"):
        sizes = rng.uniform(1, 3, width).astype(np.float32)
        output = spoil(model.MatMul(given, weights * sizes), one_of(width))
        return Case(model, [output], kind, x, (values * sizes).astype(np.float32), output)

    logits = model.MatMul(given, 4 * weights)
    if kind == "labels":
        output = model.Sigmoid(spoil(logits, one_of(width)))
        return Case(model, [output], "classification", x, (values > 0).astype(np.int64), output)
    if kind == "classes":
        outputs = [model.Softmax(spoil(logits, one_of(width)))]
    else:
        extra = spoil(model.MatMul(given, model.random(features, 2)), one_of(2))
        outputs = [model.Softmax(logits), extra]
    return Case(model, outputs, "classification", x, values.argmax(axis=1), outputs[-1])
