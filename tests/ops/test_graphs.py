"""The verifier, the interpreters' bookkeeping and the store's graph file."""

import json
import math
import weakref
import zipfile
from dataclasses import replace
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import numpy as np
import pytest

from tests.graphs import GraphBuilder, chain, random_inputs, run_tflm, with_random_grids
from tinykiln import execute, ops
from tinykiln.base.errors import InputError
from tinykiln.formats.native import load_graph, save_graph
from tinykiln.ir import Grid, Tensor, Window, verify
from tinykiln.ops.weighted import random_weights


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def graph(rng):
    conv = ops.Conv(Window.square(3, pad=1), random_weights(rng, 3, 3, 3, 2))
    layers = conv, ops.MaxPool(Window.square(2, 2)), ops.HardSwish(), ops.Softmax()
    return with_random_grids(chain((4, 6, 2), *layers), rng)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("t1", Tensor((4, 6, 2), Grid(1, 0)), "Conv 'layer0': the output has shape"),
        ("t1", Tensor((4, 6, 3)), "mixes float with int8"),
        ("t1", Tensor((4, 6, 3), Grid(math.nan, 0)), "scale nan"),
        ("t2", Tensor((2, 3, 3), Grid(1, 0)), "MaxPool 'layer1': .* must equal"),
        ("t3", Tensor((2, 3, 3), Grid(1e-9, 0)), "HardSwish 'layer2': the output scale"),
        ("t4", Tensor((2, 3, 3), Grid(1, 0)), "Softmax 'layer3': the output needs"),
        ("t0", Tensor((4, 6, 3), Grid(1, 0)), "the port 't0'"),
    ],
)
def test_verifier_names_what_is_wrong(graph, name, tensor, message):
    with pytest.raises(ValueError, match=message):
        verify(replace(graph, tensors={**graph.tensors, name: tensor}))


def test_verifier_checks_the_order_of_layers(graph):
    with pytest.raises(ValueError, match="read before it is written"):
        verify(replace(graph, nodes=graph.nodes[::-1]))
    with pytest.raises(ValueError, match="nothing writes the output"):
        verify(replace(graph, nodes=graph.nodes[:-1]))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (ops.MaxPool(Window((2, 2), dilation=(2, 2))), "no dilated pooling"),
        (ops.AveragePool(Window.square(2, pad=2)), "wholly in the padding"),
        (ops.MaxPool(Window.square(5)), "does not fit"),
        (ops.Reshape((1, 2, 2, 6, 2)), "more than 4 axes"),
        (ops.Slice((0, 2, 0), (4, 2, 2), (1, 1, 1)), "empty"),
        (ops.Mean((3,), False), "no axis 3"),
    ],
)
def test_what_cannot_run_is_refused_with_a_reason(op, message):
    with pytest.raises(ValueError, match=message):
        op.shape((4, 6, 2))


def test_large_batch_equals_its_samples_run_alone(rng):
    builder = GraphBuilder()
    x = builder.input((100, 100, 20))
    builder.apply(ops.Mean((1,), False), builder.apply(ops.Add(), x, builder.constant([[[1]]])))
    real = builder.finish()
    for graph, run in ((real, execute.run_float), (with_random_grids(real, rng), execute.run_int8)):
        (batch,) = random_inputs(graph, rng, 13)
        alone = np.concatenate([run(graph, [sample[np.newaxis]])[0] for sample in batch])
        np.testing.assert_allclose(run(graph, [batch])[0], alone, atol=1e-6)


def test_trace_frees_values_after_their_last_reader(graph, rng):
    trace = execute.trace_int8(graph, random_inputs(graph, rng))
    first = weakref.ref(next(trace)[1])
    assert first() is not None
    next(trace)
    assert first() is None


def test_batch_of_the_wrong_type_is_refused(graph):
    with pytest.raises(ValueError, match="takes int8 samples"):
        execute.run_int8(graph, [np.zeros((1, 4, 6, 2), dtype=np.float32)])


def test_outputs_may_repeat_or_be_inputs(graph, rng):
    again = replace(graph.outputs[0], name="again"), replace(graph.inputs[0], name="echo")
    graph = replace(graph, outputs=graph.outputs + again)
    inputs = random_inputs(graph, rng)
    outputs = execute.run_int8(graph, inputs)
    np.testing.assert_array_equal(outputs[2], inputs[0])
    for ours, theirs in zip(outputs, run_tflm(graph, inputs), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_newer_or_damaged_graph_file_is_refused(graph, tmp_path):
    path = tmp_path / "graph"
    save_graph(graph, path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="damaged"):
        load_graph(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("graph.json", json.dumps({"format_version": 3}))
    with pytest.raises(InputError, match="format version 3"):
        load_graph(path)


def test_a_graph_that_the_first_release_stored_opens():
    """Never regenerate the file. The outputs are those that the release computed."""
    graph = load_graph(Path(__file__).parent / "stored/graph-v1.zip")
    verify(graph)
    x = (np.arange(40, dtype=np.int8) * 3 - 60).reshape(1, 4, 5, 2)
    assert execute.run_int8(graph, [x])[0].tolist() == [[-27, 127, -85, 76]]


def test_a_stored_graph_with_int16_and_a_state_opens():
    """Never regenerate the file. It gives input + 2 × state + 5 steps; the state starts at 700."""
    graph = load_graph(Path(__file__).parent / "stored/graph-v2.zip")
    outputs, states = execute.step(graph, [np.int8([[5]])], execute.reset(graph, 1))
    assert outputs[0].tolist() == states[0].tolist() == [[100 + 1400 + 5]]


def test_imports_inside_ir_form_no_circle_even_for_types():
    imports = grimp.build_graph("tinykiln", cache_dir=None)
    modules = imports.find_children("tinykiln.ir")
    needs = {name: imports.find_modules_directly_imported_by(name) & modules for name in modules}
    order = list(TopologicalSorter(needs).static_order())
    assert order.index("tinykiln.ir.exchange") < order.index("tinykiln.ir.operator")
