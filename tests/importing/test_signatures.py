"""TFLite signatures: the author's names, and the output that the author declared first."""

from dataclasses import replace

import numpy as np
import pytest

from tests.graphs import GraphBuilder, random_inputs, run_tflm
from tests.requirements import need_module
from tinykiln import execute, ops
from tinykiln.base.notices import collecting_warnings
from tinykiln.config.golden import GoldenSpec
from tinykiln.config.quantization import QuantizationSpec
from tinykiln.formats import read_model
from tinykiln.formats.native import load_graph, save_graph
from tinykiln.formats.tflite import write_tflite
from tinykiln.formats.tflite.flatbuffer import parse, serialize
from tinykiln.golden.recording import record_vectors
from tinykiln.golden.runtimes import open_model
from tinykiln.quantize import quantize


def converted(path, keys):
    """Output i has i + 1 values. `keys` are those of a dict, or the length of a list."""
    need_module("tensorflow")
    import keras
    import tensorflow as tf

    inputs = [keras.Input((3,), name="sound"), keras.Input((4,), name="motion")]
    joined = keras.layers.Concatenate()(inputs)
    count = keys if isinstance(keys, int) else len(keys)
    heads = [keras.layers.Dense(index + 1)(joined) for index in range(count)]
    model = keras.Model(inputs, heads if isinstance(keys, int) else dict(zip(keys, heads)))  # noqa: B905
    path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    return path


@pytest.fixture(scope="module")
def twelve_heads(tmp_path_factory):
    return converted(tmp_path_factory.mktemp("keras") / "model.tflite", 12)


@pytest.mark.slow
def test_ports_have_the_authors_names_in_the_files_order(twelve_heads):
    with collecting_warnings() as warnings:
        graph = read_model(twelve_heads, {"sound": [3], "serving_default_motion:0": [1, 4]})
    assert not warnings
    assert {port.name: port.shape for port in graph.inputs} == {"sound": (3,), "motion": (4,)}
    assert all(port.name == f"output_{port.shape[0] - 1}" for port in graph.outputs)
    file = parse(twelve_heads.read_bytes())
    stored = [file.tensors[index].name for index in (*file.inputs, *file.outputs)]
    assert [port.alias for port in graph.inputs + graph.outputs] == stored
    assert graph.outputs[graph.scored_output].shape == (1,)


@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.slow
def test_the_first_of_a_list_is_scored_wherever_it_is_stored(twelve_heads, tmp_path, signed):
    file = parse(twelve_heads.read_bytes())
    names = dict(reversed(file.named_outputs.items())) if signed else {}
    for turn in (0, 5):
        moved = replace(file, outputs=np.roll(file.outputs, turn).tolist(), named_outputs=names)
        (tmp_path / "model.tflite").write_bytes(serialize(moved))
        graph = read_model(tmp_path / "model.tflite")
        assert graph.outputs[graph.scored_output].shape == (1,)


def test_a_dict_loses_its_order_and_the_choice_is_said(tmp_path):
    path = converted(tmp_path / "model.tflite", ["score", "box", "mask"])
    with collecting_warnings() as warnings:
        graph = read_model(path)
        chosen = read_model(path, None, ["score", "box"])
    (warning,) = warnings
    assert '"box" is scored' in warning
    assert graph.outputs[graph.scored_output].name == "box"
    assert ([port.shape for port in chosen.outputs], chosen.scored_output) == ([(1,), (2,)], 0)


def test_the_scored_output_and_the_names_survive_every_step(tmp_path):
    need_module("ai_edge_litert")
    from ai_edge_litert.interpreter import Interpreter

    rng, builder = np.random.default_rng(0), GraphBuilder()
    first, second = builder.input((4,)), builder.input((4,))
    graph = builder.finish(
        *(builder.apply(ops.Clamp(-1, i), x) for i, x in enumerate((first, second, first)))
    )
    named = tuple(replace(port, name=f"output_{i}") for i, port in enumerate(graph.outputs))
    graph, batch = replace(graph, outputs=named, scored_output=2), random_inputs(graph, rng)
    save_graph(quantize(graph, lambda: iter([batch]), QuantizationSpec()).graph, tmp_path / "graph")
    graph, path = load_graph(tmp_path / "graph"), tmp_path / "model.tflite"
    path.write_bytes(write_tflite(graph))
    with collecting_warnings() as warnings:
        back = read_model(path)
    assert (back.scored_output, warnings) == (2, [])
    assert [port.name for port in back.outputs] == ["output_0", "output_1", "output_2"]

    inputs = random_inputs(graph, rng, 1)
    expected = execute.run_int8(graph, inputs)
    np.testing.assert_array_equal(run_tflm(path.read_bytes(), inputs), expected)
    results = Interpreter(str(path)).get_signature_runner()(t1=inputs[1], t0=inputs[0])
    np.testing.assert_array_equal([results[port.name] for port in graph.outputs], expected)


@pytest.mark.parametrize("authors", [True, False])
def test_the_golden_flow_takes_either_name(twelve_heads, tmp_path, authors):
    graph = read_model(twelve_heads)
    first = graph.outputs[graph.scored_output]
    *names, output = (port.name if authors else port.alias for port in (*graph.inputs, first))
    inputs = random_inputs(graph, np.random.default_rng(0))
    np.savez(tmp_path / "inputs.npz", **dict(zip(names[::-1], inputs[::-1], strict=True)))
    spec, expected = GoldenSpec(inputs=tmp_path / "inputs.npz"), execute.run_float(graph, inputs)
    whole = record_vectors(open_model(twelve_heads, {}), spec, None, 0)
    model = open_model(twelve_heads, {names[0]: graph.inputs[0].shape}, (output,))
    part = record_vectors(model, spec, None, 0)
    for recorded in (whole.outputs[graph.scored_output], *part.outputs):
        np.testing.assert_allclose(recorded[:, 0], expected[graph.scored_output], atol=1e-5)
