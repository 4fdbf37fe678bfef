import json
from pathlib import Path

import pytest

from tinykiln import InputError, Pipeline

CLEAN = """\
model: modèle final.onnx
data:
  path: train.npz
preprocess:
  - {step: scale, divisor: 255}
  - {step: zca, regularization: 0.001}
targets: [host, cortex-m4]
"""


@pytest.fixture
def load(tmp_path):
    def load(text, overrides=()):
        path = tmp_path / "p.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return Pipeline.load(path, overrides)

    return load


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("cortex-m4", "Cortex-M4"),
        CLEAN.replace("zca", "ZCA"),
        CLEAN.replace("data:\n  path:", "data:"),
        CLEAN + "gates:\n  # max_ram_bytes: 1\n",
        "---\nversion: 1\n" + CLEAN,
    ],
    ids=range(10),
)
def test_configs_as_people_type_them_equal_the_clean_one(load, typed):
    assert load(typed) == load(CLEAN)


def test_paths_start_at_the_file_or_at_home(load, tmp_path):
    pipeline = load("model: ../m.onnx\ndata: ~/my data/é.npz\nout: 2026")
    assert pipeline.model == tmp_path / "../m.onnx"
    assert pipeline.data.path == Path.home() / "my data/é.npz"
    assert pipeline.out == tmp_path / "2026"


def test_words_that_yaml_1_1_would_change_stay_text(load):
    pipeline = load("data: {path: d.csv, classes: [no, yes, on, 010, NA, 12:30, 2026-01-01]}")
    assert pipeline.data.classes == ("no", "yes", "on", "010", "NA", "12:30", "2026-01-01")


def test_a_datasets_encoding_is_not_the_configs_own(load):
    assert load("data: {path: ÄÖÜ.csv, encoding: cp1252}").data.path.name == "ÄÖÜ.csv"


def test_anchors_and_merges_work(load):
    text = "targets:\n- &a {name: cortex-m4, optimize: size}\n- {<<: *a, name: cortex-m7}"
    assert [(t.name, t.optimize) for t in load(text).targets] == [
        ("cortex-m4", "size"),
        ("cortex-m7", "size"),
    ]


def test_an_override_changes_one_place_of_an_alias(load):
    text = "preprocess: [&a {step: scale, divisor: 2}, *a]"
    assert [step.divisor for step in load(text, ["preprocess.1.divisor=3"]).preprocess] == [2, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nmodle: m.onnx", r'line 2: modle: unknown key. Did you mean "model"\?'),
        ("calibration:\n  sample: 3", r'line 2: calibration.sample: .*"samples"'),
        ("preprocess:\n- step: scale\n  divisor: 2\n  divsor: 2", r'line 4: .*"divisor"'),
        ("seed: 1\nname: a\nseed: 2", 'line 3: the key "seed" is already set on line 1'),
        ("<<: {name: a}\nseed: 1\nseed: 2", 'line 3: the key "seed" is already set'),
        ("<<: {seed: 1}\nseed: many", "line 2: seed"),
        ("\ntargets: [cortex-m5]", r"line 2: targets.0: unknown target"),
        ("preprocess: [{step: whiten}]", r'"whiten" is not known.*zca'),
        ("calibration: {samples: many}", "calibration.samples: should be a valid integer"),
        ("data:\n\tpath: a", "line 2: .*Indent with spaces"),
        ("name:\xa0a\nseed: 1", "no-break spaces"),
        ("name: my-model", "cannot prefix C names"),
        ("name: string", "would clash"),
        ("targets: [host, Host]", "listed twice"),
        ("transform: t.h5\npreprocess: [{step: standardize}]", "both set"),
        ("version: 2\nnew_key: 1", "Upgrade tinykiln"),
        ("- a\n- b", "should hold keys with values"),
        (b"\x08\x07\x12\0\xff", "not a YAML text file"),
    ],
)
def test_errors_name_the_line_and_the_way_forward(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


ALIAS_BOMB = "a0: &a0 [x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 8)}]\n" for n in range(1, 14)
)


@pytest.mark.parametrize(
    "text",
    [ALIAS_BOMB, "a: &a [*a]", "a: &a {<<: *a}", "a: " + "[" * 5000, "#" * 2_000_000],
    ids=["aliases", "cycle", "merge cycle", "depth", "bytes"],
)
def test_input_past_the_limits_is_refused(load, text):
    with pytest.raises(InputError, match=r"more than|larger than"):
        load(text)


def test_overrides_reach_any_key(load, tmp_path):
    pipeline = load(
        CLEAN.replace("data:\n  path:", "data:"),
        ["preprocess.0.divisor=16", "data.test_path=test.npz", "gates.min_sqnr_db=2e1"],
    )
    assert pipeline.preprocess[0].divisor == 16
    assert (pipeline.data.path.name, pipeline.data.test_path) == (
        "train.npz",
        tmp_path / "test.npz",
    )
    assert pipeline.gates.min_sqnr_db == 20


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("calibration.smples=3", 'override of calibration.smples.*"samples"'),
        ("targets.5.name=host", "a list of 2"),
        ("seed", "Write it as"),
    ],
)
def test_bad_overrides_are_named(load, override, message):
    with pytest.raises(InputError, match=message):
        load(CLEAN, [override])


def test_a_pipeline_survives_json_and_its_settings_hold_no_path(load, tmp_path):
    pipeline = load(CLEAN + "out: here\n")
    assert Pipeline.model_validate_json(pipeline.model_dump_json()) == pipeline
    assert str(tmp_path) not in json.dumps(pipeline.settings())
