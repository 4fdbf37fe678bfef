"""Faults that a sparse column, a neighbour or a few wild samples could hide."""

import numpy as np
import pytest

from tests.importing.models import Model
from tinykiln import InputError
from tinykiln.base import notices
from tinykiln.evaluate import OutputForm, Scorer, fit_anomaly_score
from tinykiln.evaluate.forms import PLAIN, SIGMOID
from tinykiln.formats import read_model

RNG = np.random.default_rng(0)
X = RNG.normal(size=(512, 4))


def findings(task, forms, exact, steps, labels, names=()):
    scorer = Scorer(task, names, [OutputForm(str(n), np.array(x)) for n, x in enumerate(forms)])
    rounded = [np.round(y / step) * step for y, step in zip(exact, steps, strict=True)]
    scorer.add(exact, rounded, labels, [X])
    return [output.where for output in scorer.result().outputs if output.loss > output.limit]


@pytest.mark.parametrize(("step", "lost"), [(20, ["column 1"]), (0.1, [])])
def test_a_sparse_column_beside_a_loud_one(step, lost):
    second = np.stack([3000 + 500 * X[:, 0], np.maximum(X[:, 1] - 1.3, 0)], axis=1)
    forms, labels = [[PLAIN] * 4, [PLAIN] * 2], X.argmax(axis=1)
    assert findings("classification", forms, [X, second], [0.02, step], labels) == lost


@pytest.mark.parametrize("origin", [PLAIN, SIGMOID])
@pytest.mark.parametrize(("step", "lost"), [(3, ["column 4"]), (0.01, [])])
def test_a_score_beside_the_logits_of_labelled_data(origin, step, lost):
    joined = np.c_[200 + 100 * X, 1 / (1 + np.exp(X[:, 0]))]
    forms, labels = [[PLAIN] * 4 + [origin]], X.argmax(axis=1)
    assert findings("classification", forms, [joined], [step], labels, "abcd") == lost


@pytest.mark.parametrize(("unexplained", "lost"), [(0, ["column 1"]), (200, [])])
def test_targets_that_mark_a_missing_value(unexplained, lost):
    """A column in which the float model has learnt next to nothing is no loss."""
    exact = X[:, :2] * [300, 0.2]
    targets = exact + X[:, 2:] * [0, unexplained]
    targets[::50, 1] = -99
    assert findings("regression", [[PLAIN] * 2], [exact], [8], targets) == lost


def fitted(tmp_path, weights, x, labels=None):
    model = Model()
    model.MatMul(model.input("N", 4), np.float32(weights))
    graph, names = read_model(model.save(tmp_path)), [] if labels is None else ["bad", "good"]
    batches = [([np.float32(x)], labels)]
    return fit_anomaly_score(graph, lambda: batches, names, None if labels is None else "good")


def test_a_glitch_among_the_normal_samples_leaves_the_threshold(tmp_path):
    weights, glitched = np.diag([1, 1, 1, 0]), X.copy()
    glitched[7, 3] = 100
    with notices.collecting_warnings() as warnings:
        clean, found = (fitted(tmp_path, weights, x).threshold for x in (X, glitched))
    assert found == pytest.approx(clean, rel=0.01)
    assert [warning[:12] for warning in warnings] == ["1 of the 512"]


def test_a_score_that_falls_with_an_anomaly_is_refused(tmp_path):
    is_good = (X[:, 0] > 0).astype(int)
    assert fitted(tmp_path, -np.eye(4)[:, :1], X, is_good).normal_class == 1
    with pytest.raises(InputError, match="higher for normal samples"):
        fitted(tmp_path, np.eye(4)[:, :1], X, is_good)
