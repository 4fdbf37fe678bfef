"""Closing the runs of processes that were killed, which Prefect does only for deployments.

It speaks to the REST API without Prefect, so that a watchdog is done in a fraction of a second.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from uuid import UUID

import httpx

from tinykiln.store import Store
from tinykiln.store.pruning import remove_abandoned_work

_PREFIX = "run-"
_ORDERS = "TINYKILN_WATCHDOG"
# Reading ends without a line only if we died, for nothing else holds the pipe.
_WATCHDOG = 'read -r _ || exec "$@"'
_OPEN = ["PENDING", "RUNNING", "CANCELLING"]
_CRASH = {
    "state": {"type": "CRASHED", "message": "The process that ran this was killed."},
    "force": True,
}


@dataclass(frozen=True)
class Api:
    url: str
    headers: dict[str, str]

    def client(self) -> httpx.Client:
        # Loading certificates is slow, and plain HTTP uses none.
        verify = not self.url.startswith("http:")
        return httpx.Client(base_url=self.url, headers=self.headers, verify=verify, timeout=30)


@contextmanager
def closed_if_killed(run_id: UUID, store: Store, api: Api) -> Iterator[None]:
    """If this process dies in the block, a watchdog closes its run and removes its work.

    Should the server or the machine die too, the lock's file tells the next `close_abandoned`.
    """
    orders = json.dumps([str(store.home), asdict(api)])
    with (
        store.lock(f"{_PREFIX}{run_id}"),
        subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "sh", sys.executable, "-P", "-m", __name__],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path)), _ORDERS: orders},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as watchdog,
    ):
        try:
            yield
        finally:
            watchdog.communicate(b"\n")


def close_abandoned(store: Store, api: Api) -> None:
    """Mark as Crashed the runs of this store and this server whose process is gone."""
    for path in store.locks.glob(f"{_PREFIX}*"):
        run_id, lock = path.name.removeprefix(_PREFIX), store.lock(path.name)
        with (
            suppress(httpx.HTTPError),  # It may be another server's run.
            api.client() as server,
        ):
            server.get(f"flow_runs/{run_id}").raise_for_status()
            if lock.try_acquire():
                try:
                    _crash(server, run_id)
                finally:
                    lock.release()


def _crash(server: httpx.Client, run_id: str) -> None:
    this, unfinished = {"id": {"any_": [run_id]}}, {"state": {"type": {"any_": _OPEN}}}
    for kind, only in (
        ("task_runs", {"flow_runs": this, "task_runs": unfinished}),
        ("flow_runs", {"flow_runs": this | unfinished}),
    ):
        for run in server.post(f"{kind}/filter", json=only).raise_for_status().json():
            server.post(f"{kind}/{run['id']}/set_state", json=_CRASH)


if __name__ == "__main__":
    home, api = json.loads(os.environ[_ORDERS])
    remove_abandoned_work(Store(Path(home)))
    close_abandoned(Store(Path(home)), Api(**api))
