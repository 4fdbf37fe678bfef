"""A team's nights, on real parts: S3, `serve`, a training, an upload and a notification."""

import io
import json
import uuid
import zipfile

import numpy as np

from tests.operations import runs
from tests.operations.processes import TINYKILN, started
from tests.operations.project import CENTRES, write_training_project
from tests.prefect_server import wait_for
from tests.remote.servers import SECRET
from tinykiln.output import history
from tinykiln.store.digests import files_under


def recordings(day, rows, are_labelled_at_random=False):
    rng = np.random.default_rng(day)
    labels = np.arange(rows) % 3
    x = CENTRES[labels] + rng.normal(scale=0.2, size=(rows, 8))
    labels = rng.permutation(labels) if are_labelled_at_random else labels
    lines = [",".join([*(f"f{n}" for n in range(8)), "label"])]
    lines += [",".join(map(str, [*row, label])) for row, label in zip(x, labels, strict=True)]
    return {f"data/day{day}.csv": "\n".join(lines).encode()}


def test_a_good_night_and_a_poisoned_one(bucket, inbox, prefect_server, tmp_path):
    (block, messages), url, name = inbox, prefect_server, f"night{uuid.uuid4().hex[:8]}"
    config = write_training_project(
        tmp_path,
        name=name,
        data=bucket.url("data"),
        split={"by": "hash"},
        preprocess=["standardize"],
        upload=bucket.url("firmware"),
        notify=block,
        schedule={"on_change": True, "settle_seconds": 1},
    ).rename(tmp_path / f"{name}.yaml")

    def night(number, new_data):
        bucket.put(new_data)
        deployment = runs.get(url, f"deployments/name/build/{name}")["id"]
        begun = wait_for(lambda: runs.of_deployment(url, deployment)[number:], "the change")
        return runs.ended(url, begun[0]["id"])

    def events(count):
        def arrived():
            only = {"resource": {"id": [f"tinykiln.bundle.{name}"]}, "order": "ASC"}
            found = runs.post(url, "events/filter", filter=only)["events"]
            return len(found) >= count and found

        return wait_for(arrived, "the events")

    bucket.put(recordings(1, 300))
    with started([*TINYKILN, "serve", config], cwd=tmp_path) as serve:
        serve.wait_for_output("Ctrl-C stops")
        assert night(0, {})["state_name"] == "Completed"
        first = bucket.get("firmware/bundle.zip")

        assert night(1, recordings(2, 300))["state_name"] == "Completed"
        good = bucket.get("firmware/bundle.zip")
        with zipfile.ZipFile(io.BytesIO(good)) as uploaded:
            assert (
                uploaded.read("manifest.json") == (tmp_path / "bundle/manifest.json").read_bytes()
            )
            assert json.loads(uploaded.read("report.json"))["scores"]["int8_value"] == 1
        assert good != first and len(history.earlier(tmp_path / "bundle")) == 1

        poisoned = night(2, recordings(3, 900, are_labelled_at_random=True))
        assert poisoned["state_name"] == "Failed"
        printed = serve.output
    assert bucket.get("firmware/bundle.zip") == good
    (message,) = messages
    assert "no_regression" in message["body"] and "The data has changed" in message["body"]
    assert len((tmp_path / "trainings").read_text().split()) == 3

    kinds = [event["event"].removeprefix("tinykiln.") for event in events(3)]
    assert kinds == ["bundle.published", "bundle.published", "gate.failed"]
    assert events(3)[1]["payload"]["upload"] == bucket.url("firmware/bundle.zip")
    said = [printed, messages, events(3), runs.logs(url, poisoned["id"], "no_regression")]
    said += [path.read_bytes() for _, path in files_under(tmp_path / "bundle")]
    assert SECRET not in str(said) and "Traceback" not in printed
