"""What the Prefect server knows of flow runs."""

import logging

import httpx

from tests.prefect_server import wait_for


def post(url, route, **body):
    return request("POST", url, route, body)


def request(method, url, route, body=None):
    def answered():
        response = httpx.request(method, f"{url}/{route}", json=body, timeout=120, trust_env=False)
        return response.status_code != 503 and response  # 503: its database is busy

    response = wait_for(answered, "the server").raise_for_status()
    return response.content and response.json()


def of_run(run_id):
    return {"id": {"any_": [str(run_id)]}}


def task_states(url, run_id, count):
    """Each task run's final state by name, once `count` of them are recorded."""

    def final():
        runs = post(url, "task_runs/filter", flow_runs=of_run(run_id))
        done = [run for run in runs if run["end_time"]]
        return len(done) >= count and {run["name"]: run["state_name"] for run in done}

    return wait_for(final, f"{count} task runs")


def logs(url, run_id, wanted):
    """The run's log records, once one of them holds the text `wanted`."""

    def arrived():
        found = post(url, "logs/filter", logs={"flow_run_id": {"any_": [str(run_id)]}})
        return any(wanted in record["message"] for record in found) and found

    return wait_for(arrived, f"the log line {wanted!r}")


def flow_runs(url, name_part):
    return post(url, "flow_runs/filter", flow_runs={"name": {"like_": name_part}})


def get(url, route):
    return request("GET", url, route)


def of_deployment(url, deployment_id):
    only = of_run(deployment_id)
    return post(url, "flow_runs/filter", deployments=only, sort="EXPECTED_START_TIME_ASC")


def start(url, name, **parameters):
    """Start a deployment's run as the UI's form does, and give its id."""
    deployment = get(url, f"deployments/name/{name}")
    return post(url, f"deployments/{deployment['id']}/create_flow_run", parameters=parameters)["id"]


def ended(url, run_id):
    def final():
        run = get(url, f"flow_runs/{run_id}")
        return run["state_type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and run

    return wait_for(final, "the run's end")


def artifacts(url, run_id):
    return post(url, "artifacts/filter", artifacts={"flow_run_id": of_run(run_id)["id"]})


def heard_counting(url, run_id):
    """The run's artifacts by type, having checked for all that the step `count_aloud` says."""
    said = {
        (each["level"], each["message"])
        for each in logs(url, run_id, "Few cats.")
        if each["task_run_id"]
    }
    assert {(logging.INFO, "Counting 100%."), (logging.WARNING, "Few cats.")} <= said
    by_type = {artifact["type"]: artifact for artifact in artifacts(url, run_id)}
    table = by_type["markdown"]
    assert table["key"] == "class-counts" and "| cat | 3 |" in table["data"]
    assert table["task_run_id"]
    return by_type
