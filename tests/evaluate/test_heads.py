"""Grids and several labels, against scikit-learn."""

import numpy as np
import pytest
from sklearn import metrics

from tests.importing.models import Model
from tinykiln.base.errors import InputError
from tinykiln.base.notices import collecting_warnings
from tinykiln.evaluate import Scorer, output_forms
from tinykiln.formats import read_model


@pytest.fixture
def score(tmp_path):
    """Scores outputs as those of a model that ends in `last`."""

    def run(last, floats, int8s, labels, head=None, class_axis=None, **attributes):
        model = Model()
        getattr(model, last)(model.input("N", *floats.shape[1:]), **attributes)
        forms = output_forms(read_model(model.save(tmp_path)))
        scorer = Scorer("classification", None, forms, 0, head, class_axis)
        for rows in slice(17), slice(17, None):
            known = None if labels is None else labels[rows]
            scorer.add([floats[rows]], [int8s[rows]], known, [floats[rows]])
        return scorer.result()

    return run


def grids(rare=0.2, samples=60):
    random = np.random.default_rng(0)
    labels = random.integers(1, 3, (samples, 6, 5)) * (random.random((samples, 6, 5)) < rare)
    chances = np.exp(4 * np.eye(3)[labels] + random.normal(size=(*labels.shape, 3)))
    return labels, chances / chances.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("axis", [1, 3])
def test_a_grid_has_the_iou_and_f1_of_scikit_learn(score, axis):
    labels, floats = grids()
    int8s = floats + np.random.default_rng(1).normal(0, 0.2, floats.shape)
    placed = (np.moveaxis(each, -1, axis) for each in (floats, int8s))
    scores = score("Softmax", *placed, labels, axis=axis)

    assert (scores.metric, scores.head, scores.assumed) == ("mean-iou", "cells", None)
    for model, chances in ("float", floats), ("int8", int8s):
        pair = labels.ravel(), chances.argmax(axis=-1).ravel()
        iou, f1 = metrics.jaccard_score(*pair, average=None), metrics.f1_score(*pair, average=None)
        assert getattr(scores, f"{model}_value") == pytest.approx(iou.mean())
        assert [getattr(each, f"{model}_iou") for each in scores.by_class] == pytest.approx(iou)
        assert [getattr(each, f"{model}_f1") for each in scores.by_class] == pytest.approx(f1)


@pytest.mark.parametrize("labelled", [True, False])
def test_background_does_not_hide_that_every_object_is_lost(score, labelled):
    labels, _ = grids(rare=0.01, samples=200)
    floats, blind = np.eye(3)[labels], np.eye(3)[0 * labels]
    scores = score("Softmax", floats, blind, labels if labelled else None, axis=3)
    assert scores.agreement > 0.985
    assert scores.collapsed


def test_cells_agree_whichever_cell_is_the_most_certain(score):
    _, floats = grids()
    scores = score("Softmax", floats, np.eye(3)[floats.argmax(axis=-1)], None, axis=3)
    assert (scores.metric, scores.int8_value, scores.collapsed) == ("agreement", 1, False)


def test_several_sigmoids_have_the_f1_of_scikit_learn(score):
    random = np.random.default_rng(2)
    labels = (random.random((100, 4)) < 0.3).astype(int)
    floats = (0.3 + 0.4 * labels + random.normal(0, 0.15, labels.shape)).clip(0, 1)
    int8s = np.round(floats * 16) / 16
    scores = score("Sigmoid", floats, int8s, labels)
    assert (scores.metric, scores.head) == ("f1", "labels")
    assert scores.int8_value == pytest.approx(
        metrics.f1_score(labels, int8s > 0.5, average="macro")
    )
    assert score("Sigmoid", floats, int8s, None).agreement == np.mean(
        (floats > 0.5) == (int8s > 0.5)
    )


def test_a_head_that_cannot_be_told_is_said_with_its_key(score):
    logits = np.random.default_rng(3).normal(size=(40, 3, 6, 5))
    with collecting_warnings() as warnings:
        assert score("Tanh", logits, logits, None, head="labels").head == "labels"
        assert score("Tanh", logits, logits, None, head="cells", class_axis="last").assumed is None
        assert not warnings
        scores = score("Tanh", logits, logits, None)
    assert warnings == [scores.assumed]
    assert "30 cells of 3 classes" in scores.assumed
    assert "`head`" in scores.assumed


def test_label_maps_of_another_size_are_refused(score):
    labels, floats = grids()
    with pytest.raises(InputError, match=r"shape \[3, 5\].*\[6, 5\] cells of 3 classes"):
        score("Softmax", floats, floats, labels[:, :3], axis=3)
