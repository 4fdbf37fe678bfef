"""Each format is read as its consumer would read it, and replayed on a runtime that is not ours."""

import csv
import json
import re
import subprocess
from dataclasses import replace
from typing import get_args

import h5py
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.loader import load_model_tests

from tests.graphs import run_tflm
from tests.requirements import need_programs
from tests.targets.models import build, classifier, two_in_two_out, vectors_of, with_weights
from tinykiln import golden
from tinykiln.base.errors import InputError
from tinykiln.config.golden import GoldenFormat
from tinykiln.formats.onnx.qdq import write_qdq
from tinykiln.formats.tflite import write_tflite

ODD_NAME = '../*/ "é??/\\\n#error %s\0'
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def write(format_name, folder, graph=None, **settings):
    graph = graph or classifier()
    vectors = vectors_of(graph)
    context = golden.FormatContext("net", tflite=write_tflite(graph), onnx=write_qdq(graph))
    golden.write_format(format_name, vectors, replace(context, **settings), folder)
    return vectors


def replay(model, inputs):
    return [y.tobytes() for y in run_tflm(model, [np.asarray(x)[None] for x in inputs])]


def read_one(path):
    with h5py.File(path) as file:
        assert sorted(file["name"].attrs) == sorted(file["value"])
        return [file["value"][str(index)][()] for index in range(len(file["value"]))]


def compile_and_run(folder, main, *arguments):
    (folder / "main.c").write_text(main)
    command = ["cc", "-std=c99", *STRICT, "main.c", *map(str, arguments), "-o", "main"]
    subprocess.run(command, cwd=folder, check=True)
    return subprocess.check_output(folder / "main")


def test_one(tmp_path):
    write("one", tmp_path, two_in_two_out())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0000", "0001", "0002", "0003"]
    for case in tmp_path.iterdir():
        inputs, expected = read_one(case / "input.h5"), read_one(case / "expected.h5")
        assert [(x.dtype, x.shape) for x in expected] == [("i1", (1, 3)), ("i1", (1, 5))]
        assert replay(two_in_two_out(), inputs) == [y.tobytes() for y in expected]


def test_nnpackage(tmp_path):
    write("nnpackage", tmp_path)
    manifest = json.loads((tmp_path / "metadata/MANIFEST").read_text())
    assert [manifest[f"{part}-version"] for part in ("major", "minor", "patch")] == ["1", "2", "0"]
    assert manifest["model-types"] == ["tflite"]
    model = (tmp_path / manifest["models"][0]).read_bytes()
    for case in (tmp_path / "metadata/tc", tmp_path / "metadata/tc/0003"):
        (expected,) = read_one(case / "expected.h5")
        assert replay(model, read_one(case / "input.h5")) == [expected.tobytes()]


def test_onnx(tmp_path):
    vectors = write("onnx", tmp_path / "cases" / "test_net")
    (case,) = load_model_tests(data_dir=str(tmp_path), kind="cases")
    options = onnxruntime.SessionOptions()
    # Its fused int8 kernels otherwise saturate on x86 processors without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(f"{case.model_dir}/model.onnx", options)
    for index, from_c in enumerate(vectors.source_outputs[0]):
        x, y = (
            onnx.load_tensor(f"{case.model_dir}/test_data_set_{index}/{kind}_0.pb")
            for kind in ("input", "output")
        )
        assert list(x.dims) == [1, 3, 6, 5]
        (found,) = session.run([y.name], {x.name: onnx.numpy_helper.to_array(x)})
        np.testing.assert_allclose(found, onnx.numpy_helper.to_array(y), case.rtol, case.atol)
        # A logit that rounds the other way moves a probability by a few steps of 1/256.
        np.testing.assert_allclose(found[0], from_c, atol=4 / 256)


def test_nxp(tmp_path):
    write("nxp", tmp_path)
    samples = sorted((tmp_path / "test").iterdir())
    assert [path.name for path in samples] == [f"000{index}.bin" for index in range(4)]
    for path in samples:
        nhwc = np.fromfile(path, np.int8).reshape(6, 5, 3)
        nchw = np.fromfile(tmp_path / "calibration" / path.name, np.int8).reshape(3, 6, 5)
        np.testing.assert_array_equal(nchw, nhwc.transpose(2, 0, 1))
        expected = tmp_path / "results" / path.name / "0000.bin"
        assert replay(classifier(), [nhwc]) == [expected.read_bytes()]


@pytest.mark.parametrize(("digits", "names"), [(2, "00 01"), (4, "0000 0001")])
def test_nxp_with_several_inputs(digits, names, tmp_path):
    write("nxp", tmp_path, two_in_two_out(), nxp_digits=digits)
    inputs, results = (sorted((tmp_path / part / "0002").iterdir()) for part in ("test", "results"))
    assert [path.stem for path in inputs] == names.split()
    found = replay(two_in_two_out(), [np.fromfile(path, np.int8) for path in inputs])
    assert found == [path.read_bytes() for path in results]


def test_mlperf(tmp_path):
    write("mlperf", tmp_path)
    rows = list(csv.reader((tmp_path / "y_labels.csv").read_text().splitlines()))
    assert len(rows) == 4
    for name, classes, label in rows:
        (scores,) = replay(classifier(), [np.fromfile(tmp_path / name, np.int8)])
        assert scores == (tmp_path / "expected" / name).read_bytes()
        assert (int(classes), int(label)) == (4, np.frombuffer(scores, np.int8).argmax())


def test_mlperf_anomaly_rows_have_a_window_and_a_stride(tmp_path):
    write("mlperf", tmp_path, task="anomaly")
    assert (tmp_path / "y_labels.csv").read_text().startswith("0000.bin,2,0,90,90\n")


def test_npz(tmp_path):
    write("npz", tmp_path, two_in_two_out())
    with np.load(tmp_path / "golden.npz") as file:
        found = run_tflm(two_in_two_out(), [file["input_0"], file["input_1"]])
        for index, y in enumerate(found):
            np.testing.assert_array_equal(y, file[f"output_{index}"][:, 0])


TI_FIRMWARE = """
#include <stdio.h>
#include "user_input_config.h"
#include "test_vector.c"
#if defined(OUTPUT_INT) && defined(SKIP_NORMALIZE) && FE_NUM_FRAME_CONCAT == 1
typedef int8_t output_t;
#else
typedef float output_t;
#endif
extern float raw_input_test[FE_VARIABLES * FE_FRAME_SIZE];
extern float model_test_input[FE_STACKING_CHANNELS * FE_STACKING_FRAME_WIDTH * FE_HL];
extern output_t golden_output[FE_NN_OUT_SIZE];
int main(void)
{
    fwrite(model_test_input, sizeof model_test_input, 1, stdout);
    return !fwrite(golden_output, sizeof golden_output, 1, stdout);
}
"""


@pytest.mark.parametrize("quantized_ends", [True, False])
def test_ti(quantized_ends, tmp_path):
    flags = dict.fromkeys(("skip_normalize", "output_int"), quantized_ends)
    write("ti", tmp_path, ti_flags=flags)
    printed = compile_and_run(tmp_path, TI_FIRMWARE)
    graph = classifier()
    outputs = run_tflm(graph, graph.encode_inputs([np.frombuffer(printed[:360], np.float32)]))
    expected = outputs if quantized_ends else graph.decode_outputs(outputs)
    assert printed[360:] == expected[0].tobytes()
    assert re.findall(r"// SET (\d)", (tmp_path / "test_vector.c").read_text()) == list("0123")


C_FIRMWARE = """
#include <stdio.h>
#include "net.h"
#include "net_self_test.h"
static __attribute__((aligned(16))) char arena[NET_ARENA_BYTES];
int main(void)
{
    net_self_test_failure failure;
    if (net_self_test(arena, &failure) != net_self_test(arena, NULL))
        return 1;
    if (net_self_test(arena, NULL))
        printf("%d %s", failure.layer, failure.layer_name);
    return 0;
}
"""


def oddly_named():
    graph = classifier()
    return replace(
        graph,
        nodes=tuple(replace(node, name=ODD_NAME) for node in graph.nodes),
        inputs=(replace(graph.inputs[0], name=ODD_NAME),),
    )


def test_the_c_self_test_names_the_first_differing_layer_whatever_its_name(tmp_path):
    right = build(oddly_named(), "host", tmp_path / "right")
    wrong = build(with_weights(classifier(), 3, bias=np.full(4, 9999, np.int32)), "host", tmp_path)
    files = [*right.self_test.glob("*.c"), "-I", right.self_test, "-I", right.folder]
    assert compile_and_run(tmp_path, C_FIRMWARE, *files, right.folder / "libnet.a") == b""
    printed = compile_and_run(tmp_path, C_FIRMWARE, *files, wrong.folder / "libnet.a")
    assert printed.decode() == "3 " + ODD_NAME.rstrip("\0")


def test_the_c_headers_suit_cpp(tmp_path):
    need_programs("c++")
    write("c", tmp_path)
    headers = sorted(tmp_path.glob("*.h"))
    assert len(headers) == 3
    includes = [word for header in headers for word in ("-include", header)]
    subprocess.run(["c++", *STRICT, *includes, "-fsyntax-only", "-xc++", "/dev/null"], check=True)


@pytest.mark.parametrize("format_name", get_args(GoldenFormat))
def test_odd_names_reach_no_file_name_and_the_bytes_repeat(format_name, tmp_path):
    def files(name, graph):
        folder = tmp_path / name / "inner"
        write(format_name, folder, graph)
        found = (path for path in (tmp_path / name).rglob("*") if path.is_file())
        return {path.relative_to(folder): path.read_bytes() for path in found}

    odd = files("odd", oddly_named())
    assert odd == files("again", oddly_named())
    assert set(odd) == set(files("plain", classifier()))


def test_formats_that_cannot_hold_the_model_say_so(tmp_path):
    with pytest.raises(InputError, match="one input and one output"):
        write("ti", tmp_path, two_in_two_out())
    with pytest.raises(InputError, match='"nnpackage" includes the model as TFLite'):
        write("nnpackage", tmp_path, tflite=None)


def test_a_float_model_has_the_formats_that_include_it(tmp_path):
    graph = classifier(quantized=False)
    vectors = write("nnpackage", tmp_path, graph)
    inputs, (expected,) = (
        read_one(tmp_path / f"metadata/tc/{n}.h5") for n in ("input", "expected")
    )
    (found,) = run_tflm((tmp_path / "net.tflite").read_bytes(), inputs)
    np.testing.assert_allclose(found, expected, atol=vectors.allowed_error(expected))
    write("onnx", tmp_path, graph)
    recorded = onnx.numpy_helper.to_array(
        onnx.load_tensor(tmp_path / "test_data_set_0/output_0.pb")
    )
    np.testing.assert_allclose(recorded, expected, atol=vectors.allowed_error(expected))
