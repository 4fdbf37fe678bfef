"""Real builds under faults. The bundle stays the old or the new one, and the next run succeeds."""

import json
import shutil
import subprocess

import pytest
from prefect.settings import PREFECT_API_URL, temporary_settings

from tests.operations.processes import TINYKILN, python, started
from tests.operations.project import CENTRES, whole, write_data, write_model, write_project
from tests.operations.toy import computed
from tests.requirements import unavailable
from tinykiln import Pipeline
from tinykiln.base import notices
from tinykiln.flows import build
from tinykiln.store import Source, Store, using_store

pytestmark = pytest.mark.usefixtures("prefect_server")


@pytest.fixture
def config(tmp_path):
    return write_project(tmp_path, out="bundle", retries={"count": 1, "delay_seconds": 0})


def built(config, **overrides):
    return build(Pipeline.load(config, overrides))


def undisturbed(config):
    """The manifest that the config gives in a store and a folder of its own."""
    with using_store(Store(config.parent / "other-home")):
        return whole(built(config, out="undisturbed").out)


@pytest.fixture(scope="module")
def renewed(prefect_url, tmp_path_factory):
    """The undisturbed manifest after `renew`."""
    renew(config := write_project(tmp_path_factory.mktemp("renewed")))
    with temporary_settings({PREFECT_API_URL: prefect_url}):
        return undisturbed(config)


def renew(config):
    write_model(config.with_name("net.onnx"), CENTRES + 0.1)
    write_data(config.with_name("data.npz"), 150)


@pytest.mark.usefixtures("warm_store")
def test_kill_9_in_every_step(config, tmp_path, store, renewed):
    first = built(config)
    renew(config)
    (killed := tmp_path / "killed").mkdir()
    with started(python("tests.operations.crashing", "main", config, killed)) as runs:
        assert runs.finish() == 0
    assert {path.name for path in killed.iterdir()} == {stage.name for stage in first.stages}
    assert whole(first.out) == renewed
    assert list(store.work.iterdir()) == []


def test_two_processes_on_one_store_and_one_folder(config):
    command = [*TINYKILN, "build", config, "--json"]
    with started(command) as one, started([*command, "--set", "name=other"]) as two:
        assert (one.finish(), two.finish()) == (0, 0)
        results = [json.JSONDecoder().raw_decode(run.output)[0] for run in (one, two)]
    quantized = [s for result in results for s in result["stages"] if s["name"] == "quantize-model"]
    assert sorted(stage["cached"] for stage in quantized) == [False, True]
    manifest = whole(config.with_name("bundle"))
    assert f"host/lib{manifest['settings']['name']}.a" in manifest["files"]


def test_every_file_in_the_store_damaged(config, store):
    first = built(config)
    expected = whole(first.out)
    for folder in (store.objects, store.root):
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            content = bytearray(path.read_bytes() or b"\0")
            content[len(content) // 2] ^= 1
            path.write_bytes(content)
        shutil.rmtree(first.out)
        again = built(config)
        assert computed(again) == computed(first)
        assert whole(again.out) == expected
    assert computed(built(config)) == []


def test_a_dataset_that_changes_while_it_is_read(config):
    data, changed = config.with_name("data.npz"), []

    def change(label, done, total):
        if label == "ingest-dataset" and not changed:
            changed.append(write_data(data, 180))

    with notices.reporting_progress(change):
        manifest = whole(built(config).out)
    assert manifest["sources"]["data"] == Source.of(data).digest
    assert manifest == undisturbed(config)


@pytest.mark.parametrize("on_the_disk", ["store", "bundle"])
@pytest.mark.usefixtures("warm_store")
def test_a_full_disk(config, tmp_path, store, on_the_disk, renewed):
    (disk := tmp_path / "disk").mkdir()
    # A mount namespace of its own, so the small file system needs no root and ends with the test.
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mounted += ['mount -t tmpfs -o size=8m tmpfs "$0" && exec "$@"', disk]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        unavailable("this system gives users no mount namespace")
    old = built(config).out
    renew(config)
    if on_the_disk == "bundle":
        built(config, out="cached")
    out, home = (disk / "bundle", store.home) if on_the_disk == "bundle" else (tmp_path / "b", disk)
    write_config = config.read_text().replace("out: bundle", f"out: {out}")
    (changed := config.with_name("full.yaml")).write_text(write_config)
    command = python("tests.operations.full_disk", "main", changed, disk, old, tmp_path / "new")
    with started([*mounted, *command], TINYKILN_HOME=home) as run:
        assert run.finish() == 0
        refusals = [line for line in run.output.splitlines() if line.startswith("refused:")]
        assert "Traceback" not in run.output
    assert len(refusals) >= 3 and all(f'disk is full at "{disk}' in line for line in refusals)
    assert {"tinykiln cache" in line for line in refusals} == {on_the_disk == "store"}
    assert whole(tmp_path / "new") == renewed
