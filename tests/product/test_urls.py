"""Sources at URLs, through the command line."""

import json

import onnx
import pytest

from tests.operations import runs
from tests.operations.project import whole, write_data
from tests.remote.servers import SECRET
from tinykiln.store.digests import files_under

pytestmark = pytest.mark.usefixtures("prefect_server")


def ran(outcome):
    return {stage["name"] for stage in outcome.json["stages"] if not stage["cached"]}


def test_a_build_from_the_web_is_cached_retried_and_keeps_secrets(
    cli, project, web, prefect_server, store, tmp_path
):
    model = onnx.load("net.onnx")
    onnx.save(model, "far.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    web.put({name: (tmp_path / name).read_bytes() for name in ("far.onnx", "w.bin", "data.npz")})
    places = [f"http://me:{SECRET}@{web.host}/{x}?sig={SECRET}" for x in ("far.onnx", "data.npz")]
    command = ["build", project, "--model", places[0], "--data", places[1], "--json"]
    command += ["--set", "retries.delay_seconds=0"]
    outages = iter([503] * 3)
    web.fault = lambda method, path: next(outages, None) if method == "GET" else None

    first = cli(*command)
    assert first.json["report"]["scores"]["int8_value"] == 1
    assert web.downloads()[-3:] == ["/far.onnx", "/far.onnx", "/w.bin"]
    assert ran(cli(*command)) == set() and web.downloads() == []

    before = whole(tmp_path / "bundle")["sources"]
    write_data(tmp_path / "data.npz", 123)
    web.put({"data.npz": (tmp_path / "data.npz").read_bytes()})
    web.fault = lambda method, path: 403 if "data" in path and method == "GET" else None
    refused = cli(*command, expect=2)
    assert "403" in refused.err and web.downloads() == ["/data.npz"]
    assert whole(tmp_path / "bundle")["sources"] == before

    recorded = runs.flow_runs(prefect_server, "build far")
    said = [first.out, first.err, refused.out, refused.err, json.dumps(recorded)]
    for run in recorded:
        said += [runs.logs(prefect_server, run["id"], "Finished")]
        said += [runs.artifacts(prefect_server, run["id"])]
        said += [runs.post(prefect_server, "task_runs/filter", flow_runs=runs.of_run(run["id"]))]
    said += [path.read_bytes() for x in (tmp_path, store.home) for _, path in files_under(x)]
    assert len(recorded) == 3 and SECRET not in str(said)


def test_a_fault_in_a_fetched_file_names_its_url(cli, web):
    web.put({"days/1.csv": b"a,b,label\n1,2,x\n3,4,y\n5,oops,x\n"})
    refusal = cli("prepare", "--data", web.url("days/"), expect=2).err
    assert f"{web.url('days/1.csv')}, line 4" in refusal


def test_a_failed_upload_is_no_success_and_the_next_run_makes_up_for_it(
    cli, project, bucket, prefect_server, tmp_path
):
    bucket.files.rmdir(bucket.name)
    (tmp_path / "net.onnx").rename(tmp_path / f"{bucket.name}.onnx")
    command = ["build", project, "--model", f"{bucket.name}.onnx"]
    command += ["--set", f"upload={bucket.url('kws')}"]
    assert "the next run uploads it" in cli(*command, expect=2).err
    (run,) = runs.flow_runs(prefect_server, bucket.name)
    assert "report" not in [each["key"] for each in runs.artifacts(prefect_server, run["id"])]
    bucket.files.mkdir(bucket.name)
    cli(*command)
    assert bucket.get("kws/bundle.zip").startswith(b"PK")


def test_init_says_that_it_needs_local_files(cli):
    assert "Download it" in cli("init", "--model", "s3://models/net.onnx", expect=2).err
