"""The anomaly score in C, on the host and on emulated cores."""

from dataclasses import replace

import numpy as np
import pytest

from tests.graphs import GraphBuilder, chain, with_random_grids
from tests.targets.models import build, weights
from tinykiln import golden, ops, targets
from tinykiln.base.errors import CheckError
from tinykiln.evaluate import AnomalyScore
from tinykiln.ir import Window


def autoencoder(rng):
    """Channels-first in the source, so that the C walks it in another order."""
    graph = chain((4, 5, 3), ops.Conv(Window.square(3, pad=1), weights(rng, 3, 3, 3, 3)))
    ports = {"shape": (3, 4, 5), "order": (1, 2, 0)}
    inputs, outputs = (replace(graph.inputs[0], **ports),), (replace(graph.outputs[0], **ports),)
    return replace(graph, inputs=inputs, outputs=outputs)


def scorer(rng, width=1):
    builder = GraphBuilder()
    total = builder.apply(ops.Add(), builder.input((5,)), builder.input((5,)))
    return builder.finish(builder.apply(ops.Dense(weights(rng, width, 5)), total))


MODELS = {"reconstruction": autoencoder, "score": scorer, "classes": lambda rng: scorer(rng, 2)}


def built(kind, target, folder, quantized=True):
    rng = np.random.default_rng(0)
    graph = MODELS[kind](rng)
    graph = with_random_grids(graph, rng) if quantized else graph
    score = AnomalyScore.of_graph(graph).model_copy(update={"normal_class": 1, "threshold": 0.5})
    assert score.kind == kind
    return graph, score, build(graph, target, folder, anomaly=score)


@pytest.mark.parametrize("target", ["host", "cortex-m0plus", "cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("kind", MODELS)
def test_every_core_gives_the_same_bits(kind, target, tmp_path):
    *_, library = built(kind, target, tmp_path)
    assert not library.vectors.allowed_for(library.vectors.anomaly_scores[0]).any()
    assert {"net_anomaly_score", "net_self_test"} <= set(library.verify().functions)


@pytest.mark.parametrize("kind", MODELS)
def test_a_float_model_is_scored_too(kind, tmp_path):
    *_, library = built(kind, "host", tmp_path, quantized=False)
    assert "net_anomaly_score" in library.verify().functions


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_what_the_model_sees_clipped_scores_above_all_that_it_sees_whole(kind, tmp_path):
    graph, score, library = built(kind, "host", tmp_path)
    rng = np.random.default_rng(1)
    spans = [graph.tensors[port.tensor].grid.span for port in graph.inputs]
    inputs = [
        rng.uniform(*span, (50, *port.shape)).astype(np.float32)
        for span, port in zip(spans, graph.inputs, strict=True)
    ]
    far = 30 * (spans[-1][1] - spans[-1][0])
    inputs[-1].reshape(50, -1)[:5, 2] = far, -far, np.inf, -np.inf, np.nan

    found = targets.Runner(library.folder, "net", library.spec, tmp_path / "run").anomaly_scores(
        inputs
    )

    assert np.isfinite(found).all()
    assert found[:5].min() > found[5:].max()
    np.testing.assert_array_equal(found, score.run(graph, inputs))


def test_a_score_that_is_off_by_one_bit_fails_verification_and_the_self_test(tmp_path):
    *_, library = built("reconstruction", "host", tmp_path)
    right = library.vectors
    wrong = replace(right, anomaly_scores=[np.nextafter(right.anomaly_scores[0], np.inf)])
    with pytest.raises(CheckError, match=r"net_anomaly_score gives .* on vector 0"):
        replace(library, vectors=wrong).verify()
    golden.write_format("c", wrong, golden.FormatContext("net"), library.self_test)
    with pytest.raises(CheckError, match="self-test in golden/c fails"):
        library.verify()
