"""A ruined part is found in a model of any kind, and a sound model raises no alarm."""

import pytest

from tests.evaluate.ruins import CALIBRATION_SAMPLES, KINDS, make_case
from tinykiln.config.quantization import QuantizationSpec
from tinykiln.evaluate import Scorer, fit_anomaly_score, output_forms
from tinykiln.execute import run_float, run_int8
from tinykiln.formats import read_model
from tinykiln.quantize import quantize


def scores_of(case, folder):
    exact = read_model(case.model.save(folder, *case.outputs))
    drawn, x, y = (
        case.x[:CALIBRATION_SAMPLES],
        case.x[CALIBRATION_SAMPLES:],
        case.y[CALIBRATION_SAMPLES:],
    )
    graph = quantize(exact, lambda: iter([[drawn]]), QuantizationSpec()).graph
    anomaly = (
        fit_anomaly_score(graph, lambda: [([drawn], None)]) if case.task == "anomaly" else None
    )
    scorer = Scorer(case.task, forms=output_forms(graph), anomaly=anomaly)
    scorer.add(
        exact.decode_outputs(run_float(exact, exact.encode_inputs([x]))),
        graph.decode_outputs(run_int8(graph, graph.encode_inputs([x]))),
        y,
        [x],
    )
    return scorer.result()


@pytest.mark.parametrize("kind", KINDS)
def test_one_ruined_part_is_a_collapse_of_its_output(kind, tmp_path):
    for seed in range(6):
        case = make_case(kind, seed, ruined=True, test_samples=(200, 500)[seed % 2])
        scores = scores_of(case, tmp_path)
        assert [each.name for each in scores.outputs if each.loss > each.limit] == [case.output], (
            seed
        )
        assert scores.collapsed


@pytest.mark.parametrize("kind", KINDS)
def test_a_sound_model_is_no_collapse_on_a_test_set_of_any_size(kind, tmp_path):
    for seed, samples in enumerate((2, 5, 8, 12, 20, 50, 200, 1000)):
        scores = scores_of(make_case(kind, seed, ruined=False, test_samples=samples), tmp_path)
        assert not scores.collapsed, seed
