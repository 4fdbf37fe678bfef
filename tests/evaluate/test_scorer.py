import numpy as np
import pytest
from sklearn import metrics

from tinykiln.base.errors import InputError
from tinykiln.base.notices import collecting_warnings
from tinykiln.evaluate import Scorer, Scores


def score(task, floats, int8s, labels, inputs=None, names=None):
    """Fed in uneven batches, and read back from JSON as the report does."""
    scorer = Scorer(task, names)
    inputs = np.zeros((len(int8s), 7)) if inputs is None else inputs
    for start in range(0, len(int8s), 37):
        rows = slice(start, start + 37)
        scorer.add(
            None if floats is None else [floats[rows]],
            [int8s[rows]],
            None if labels is None else labels[rows],
            [inputs[rows]],
        )
    return Scores.model_validate_json(scorer.result().model_dump_json())


def logits(labels, wrong=0, classes=4):
    chosen = labels.copy()
    chosen[:wrong] = (chosen[:wrong] + 1) % classes
    return np.eye(classes)[chosen]


def test_classification_matches_scikit_learn():
    random = np.random.default_rng(0)
    labels = random.integers(4, size=300)
    floats = 2 * logits(labels) + random.normal(size=(300, 4))
    int8s = floats + random.normal(scale=0.3, size=(300, 4))
    scores = score("classification", floats, int8s, labels, names=["a", "b", "c"])
    assert scores.metric == "top-1"
    assert scores.float_value == metrics.accuracy_score(labels, floats.argmax(1))
    assert scores.int8_value == metrics.accuracy_score(labels, int8s.argmax(1))
    assert scores.int8_confusion == metrics.confusion_matrix(labels, int8s.argmax(1)).tolist()
    assert scores.float_confusion == metrics.confusion_matrix(labels, floats.argmax(1)).tolist()
    assert scores.agreement == np.mean(floats.argmax(1) == int8s.argmax(1))
    ratio = np.sum(floats**2) / np.sum((floats - int8s) ** 2)
    assert scores.sqnr_db == pytest.approx(10 * np.log10(ratio))
    assert scores.class_names == ["a", "b", "c", "3"]


def test_ties_go_to_the_lowest_index():
    tied = np.array([[0.0, 5, 5], [0, 5, 5]])
    assert score("classification", tied, tied, np.array([1, 1])).int8_value == 1


@pytest.mark.parametrize(
    ("samples", "wrong", "collapsed"),
    [(20, 2, False), (20, 10, True), (1000, 20, False), (1000, 21, True), (1000, 0, False)],
)
def test_a_collapse_is_over_two_points_and_beyond_sampling_noise(samples, wrong, collapsed):
    labels = np.arange(samples) % 4
    scores = score("classification", logits(labels), logits(labels, wrong), labels)
    assert scores.drop == pytest.approx(wrong / samples)
    assert scores.collapsed == collapsed


def test_errors_that_go_both_ways_are_sampling_noise():
    labels = np.arange(200) % 4
    floats, int8s = logits(labels, 30), logits(labels[::-1], 36)[::-1]
    scores = score("classification", floats, int8s, labels)
    assert scores.drop == pytest.approx(0.03)
    assert not scores.collapsed


def test_a_model_that_always_says_the_common_class_is_near_chance():
    labels = (np.arange(400) % 20 == 0).astype(int)
    common, right = logits(0 * labels, classes=2), logits(labels, classes=2)
    with collecting_warnings() as warnings:
        assert not score("classification", right, right, labels).near_chance
        assert not warnings
        assert score("classification", common, common, labels).near_chance
    assert "float model is near chance" in warnings[0]
    assert "preprocessing" in warnings[0]


@pytest.mark.parametrize("outputs", [[0.1, 0.9, 0.4, 0.6], [-3, 2, -0.1, 0.3]])
def test_one_output_is_a_probability_or_a_logit(outputs):
    outputs = np.array(outputs)[:, None]
    assert score("classification", outputs, outputs, np.array([0, 1, 0, 1])).int8_value == 1


@pytest.mark.parametrize("task", ["regression", "forecasting"])
def test_error_matches_scikit_learn(task):
    random = np.random.default_rng(1)
    targets = 1000 + random.normal(size=(200, 3))
    floats = targets + random.normal(scale=0.1, size=targets.shape)
    int8s = floats + random.normal(scale=0.4, size=targets.shape)
    scores = score(task, floats, int8s, targets)
    assert scores.int8_value == pytest.approx(metrics.mean_squared_error(targets, int8s) ** 0.5)
    explained = [
        metrics.r2_score(targets, each, multioutput="variance_weighted") for each in (floats, int8s)
    ]
    assert scores.drop == pytest.approx(explained[0] - explained[1])
    assert scores.collapsed
    assert not score(task, floats, floats + 0.01, targets).collapsed


def test_auc_from_a_score_with_ties_and_from_a_reconstruction():
    random = np.random.default_rng(2)
    labels = random.integers(2, size=400)
    floats = 2 * labels[:, None] + random.normal(size=(400, 1))
    int8s = np.round(floats + random.normal(size=(400, 1)))
    scores = score("anomaly", floats, int8s, labels)
    assert scores.float_value == pytest.approx(metrics.roc_auc_score(labels, floats))
    assert scores.int8_value == pytest.approx(metrics.roc_auc_score(labels, int8s))
    assert scores.drop == pytest.approx(scores.float_value - scores.int8_value)
    assert scores.collapsed

    inputs = random.normal(size=(400, 7))
    rebuilt = inputs + random.normal(size=(400, 7)) * (1 + labels[:, None])
    expected = metrics.roc_auc_score(labels, np.mean((inputs - rebuilt) ** 2, axis=1))
    assert score("anomaly", None, rebuilt, labels, inputs).int8_value == pytest.approx(expected)
    swapped = score("anomaly", None, rebuilt, 1 - labels, inputs, ["anomaly", "normal"])
    assert swapped.int8_value == pytest.approx(expected)


def test_anomaly_data_of_one_kind_is_judged_against_float():
    outputs = np.arange(9.0)[:, None]
    with collecting_warnings() as warnings:
        assert score("anomaly", outputs, outputs, np.zeros(9, int)).metric == "sqnr"
    assert "both normal and anomalous" in warnings[0]


@pytest.mark.parametrize("task", ["classification", "regression", "anomaly"])
def test_without_labels_the_float_outputs_judge(task):
    random = np.random.default_rng(3)
    floats = random.normal(size=(300, 4))
    assert not score(task, floats, floats + random.normal(0, 0.1, floats.shape), None).collapsed
    assert score(task, floats, floats + random.normal(0, 0.5, floats.shape), None).collapsed


def test_an_offset_that_all_logits_share_does_not_hide_a_collapse():
    random = np.random.default_rng(4)
    floats = 100 + random.normal(size=(300, 4))
    scores = score("classification", floats, floats + random.normal(size=(300, 4)), None)
    assert scores.sqnr_db > 39
    assert scores.collapsed


def on_probability_grid(chances):
    return np.round(chances * 256).clip(0, 255) / 256


@pytest.mark.parametrize("form", [np.asarray, lambda chances: np.log(chances + 1e-9)])
def test_near_ties_among_many_classes_are_no_collapse_but_other_answers_are(form):
    random = np.random.default_rng(5)
    flat, sure = (random.dirichlet(np.full(500, spread), 200) for spread in (1, 0.002))
    scores = score("classification", form(flat), form(on_probability_grid(flat)), None)
    assert scores.sqnr_db < 17
    assert scores.agreement < 0.9
    assert not scores.collapsed
    assert score("classification", form(sure), form(sure[::-1]), None).collapsed


def test_anomaly_scores_that_all_round_to_zero_are_no_collapse():
    floats = np.random.default_rng(6).uniform(0, 0.002, (100, 1))
    assert not score("anomaly", floats, on_probability_grid(floats), None).collapsed
    assert score("anomaly", floats, on_probability_grid(floats + 0.3), None).collapsed


@pytest.mark.parametrize("labelled", [True, False])
def test_one_huge_error_neither_hides_a_collapse_nor_makes_one(labelled):
    floats = np.random.default_rng(7).normal(size=(300, 1))
    for int8s, collapsed in (0 * floats, True), (floats + 0.01, False):
        int8s[0] = 1000
        scores = score("regression", floats, int8s, floats if labelled else None)
        assert scores.collapsed == collapsed


def test_a_large_output_does_not_hide_the_collapse_of_a_small_one():
    small = np.random.default_rng(8).normal(size=(100, 2))
    scorer = Scorer("regression")
    scorer.add([1000 * small, small], [1000 * small, 0 * small], None, [small])
    assert scorer.result().collapsed


def test_variation_that_is_lost_beside_a_large_mean_is_a_collapse():
    floats = 1000 + np.random.default_rng(9).normal(size=(100, 1))
    assert not score("regression", floats, floats + 0.1, None).collapsed
    assert score("regression", floats, np.round(floats / 8) * 8, None).collapsed


def test_a_large_drop_on_too_few_samples_draws_a_warning():
    labels = np.arange(4)
    with collecting_warnings() as warnings:
        assert not score("classification", logits(labels), logits(labels, 4), labels).collapsed
    assert "loses 100 points, but on 4 samples" in warnings[0]


def test_a_model_that_came_as_int8_has_no_float_figures():
    labels = np.arange(40) % 4
    scores = score("classification", None, logits(labels, 10), labels)
    assert (scores.int8_value, scores.float_value, scores.sqnr_db) == (0.75, None, None)
    assert not scores.collapsed
    assert score("classification", None, logits(labels), None).int8_value is None


@pytest.mark.parametrize(
    ("task", "labels", "message"),
    [
        ("classification", [0, 4], "label 4, but the model tells 4 classes"),
        ("classification", [0.5, 1], "set task: regression"),
        ("regression", [0.5, 1], "1 values, but the model's first output has 4"),
        ("anomaly", [0, 1], "a score or a reconstruction"),
    ],
)
def test_labels_that_do_not_fit_are_refused(task, labels, message):
    with pytest.raises(InputError, match=message):
        score(task, np.ones((2, 4)), np.ones((2, 4)), np.array(labels))


def test_a_float_output_that_is_not_finite_names_the_sample():
    floats = np.ones((50, 4))
    floats[41, 2] = np.nan
    with pytest.raises(InputError, match="sample 41"):
        score("classification", floats, np.ones((50, 4)), None)
