"""Telling a worse model from sampling noise, and the gates that say so."""

import json
import zipfile

import numpy as np
import pytest

from tests.product.test_stored_bundle import STORED
from tinykiln import InputError
from tinykiln.config.gates import GatesSpec
from tinykiln.evaluate import metrics, regression
from tinykiln.evaluate.judges import Errors
from tinykiln.report.facts import Report
from tinykiln.report.judging import judge
from tinykiln.report.setbacks import find_setbacks
from tinykiln.scores import MAX_SILENT_DROP, Comparison, Loss, Scores


def measure(metric, seed, count, noise, run=0):
    """The same `seed` gives the same test samples, and `run` another model's errors on them."""
    truth = np.random.default_rng(seed).normal(size=count)
    guess = truth + noise * np.random.default_rng([seed, run]).standard_t(5, count)
    if metric == "rmse":
        return metrics.rmse(np.square(guess - truth), truth.var())
    labels = truth > np.median(truth)
    if metric == "auc":
        return metrics.auc(guess, labels)
    return metrics.top1((guess > 0).astype(int), labels.astype(int), 2)


def share_that_fails(metric, count, noise, is_paired):
    failures = 0
    for seed in range(0, 400, 2):
        old, new = (
            measure(metric, seed, count, 0.4),
            measure(metric, seed + (not is_paired), count, noise, 1),
        )
        recorded = Scores(samples=count, metric=metric, int8_value=old.value)
        losses = regression.paired_losses(metric, old, new)
        losses = losses if is_paired else regression.unpaired_losses(recorded, new)
        failures += any(loss.exceeds(0 if is_paired else MAX_SILENT_DROP) for loss in losses)
    return failures / 200


@pytest.mark.parametrize("is_paired", [True, False])
@pytest.mark.parametrize("metric", ["top-1", "auc", "rmse"])
def test_an_equal_model_passes_and_a_worse_one_fails(metric, is_paired):
    for count in (12, 100, 1000):
        assert share_that_fails(metric, count, 0.4, is_paired) <= 0.03
    assert share_that_fails(metric, 1000, 0.8, is_paired) >= 0.95
    assert share_that_fails(metric, 100, 20, is_paired) >= 0.95


@pytest.fixture
def report():
    with zipfile.ZipFile(STORED / "bundle-v1.zip") as bundle:
        stored = json.loads(bundle.read("report.json"))
    stored["scores"]["accuracy"] = 1
    return Report.model_validate(stored)


def gates_of(report, max_regression=None, **fields):
    known = {"id": "a", "role": "standing", "recorded_metric": "top-1", "recorded": 1, "today": 1}
    past = Comparison(**known | fields, is_baseline=max_regression is not None)
    spec = GatesSpec(max_regression=max_regression)
    return judge(report.model_copy(update={"comparisons": [past]}), spec)


def test_the_guard_trusts_a_paired_loss_only_on_samples_that_the_old_model_never_saw(report):
    losses = {"below_recorded": [Loss(measured=0, noise=0.05)]}
    losses |= {"below_today": [Loss(measured=0.04, noise=0.01)], "is_guarded": True}
    assert not gates_of(report, **losses).passed
    assert gates_of(report, **losses, may_have_seen=True).passed
    assert gates_of(report, 0.05, **losses).passed
    failed = gates_of(report, 0.01, **losses, may_have_seen=True)
    assert "split.by: hash" in failed.gates[0].sentence and not failed.passed


def test_labels_that_vanish_fail_the_guard(report):
    unlabelled = report.model_copy(update={"scores": Scores(samples=12, metric="agreement")})
    (gate,) = gates_of(unlabelled, is_guarded=True).gates
    assert not gate.passed and "Check the data's labels" in gate.sentence
    assert gates_of(unlabelled, is_guarded=True, is_accepted=True).passed
    with pytest.raises(InputError, match="needs test labels"):
        gates_of(unlabelled, 0.01)


def test_a_large_loss_within_the_noise_is_a_warning(report):
    judged = gates_of(report, 0.01, below_today=[Loss(measured=0.25, noise=0.3)])
    assert judged.passed and judged.gates[0].limit == 0.3
    assert "25.0 points below the baseline" in judged.warnings[0]


@pytest.mark.parametrize(
    ("then", "now", "classes", "complaint"),
    [
        ({}, {}, "012", None),
        ({}, {}, "0", "no samples of the classes 1, 2"),
        ({}, {"near_chance": True}, "012", "near chance"),
        ({"near_chance": True}, {"near_chance": True}, "012", None),
        ({}, {"samples": 2}, "012", "from 300 to 2"),
        ({"r2_by_target": [0.9, 0.9]}, {"r2_by_target": [0.9, -3]}, "012", "columns 1"),
        ({"anomalies_caught": 1}, {"anomalies_caught": 0}, "012", "catches 0%"),
    ],
)
def test_what_a_steady_score_would_hide_fails_the_guard(then, now, classes, complaint, report):
    usual = report.scores.model_dump() | {"samples": 300}
    earlier = report.model_copy(update={"scores": Scores(**usual | then)})
    scores = Scores(**usual | now)
    today = metrics.Measure(1.0, np.ones(scores.samples), 1.0)
    recorded = earlier.scores.model_copy(update={"int8_value": 0.9})
    found = {"is_guarded": True, "below_recorded": regression.unpaired_losses(recorded, today)}
    past = Comparison(id="a", role="standing", recorded_metric="top-1", **found)
    setbacks = list(find_setbacks(earlier, scores, set(classes), past))
    (gate,) = gates_of(report, **found, setbacks=setbacks).gates
    assert gate.passed == (complaint is None) == (gate.measured <= gate.limit)
    assert (complaint or "a gain") in gate.sentence


@pytest.mark.parametrize("sign", [1, -1])
def test_a_quiet_target_is_compared_by_its_own_spread(sign):
    rng, judge = np.random.default_rng(0), Errors("regression")
    targets = rng.normal(size=(300, 2)) * [100, 1]
    old, new = targets + 0.1 * rng.normal(size=(2, 300, 2))
    judge.add([old, new * [1, sign]], targets)
    assert not regression.paired_losses("rmse", *judge.measures())[0].exceeds(0.01)
    (worst,) = regression.worst_target(judge.losses_by_target())
    assert worst.exceeds(0.01) == (sign < 0) == (judge.result()["r2_by_target"][1] < 0)
