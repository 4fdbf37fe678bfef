"""`tinykiln serve`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from tinykiln.base import notices
from tinykiln.base.errors import InputError
from tinykiln.cli import terminal

if TYPE_CHECKING:
    from tinykiln.deployments.plan import Planned

_Port = Annotated[int | None, Parameter(validator=validators.Number(gte=0, lte=65535))]


def serve(*configs: Path, port: _Port = None) -> None:
    """Run configs on their schedules and from the Prefect UI, until Ctrl-C.

    Parameters
    ----------
    configs
        Config files. Every run reads its config and sources anew.
    port
        The loopback port of the Prefect server, which is started unless PREFECT_API_URL names
        one. The default is 4200, and 0 picks a free one.
    """
    if not configs:
        raise InputError("Name a config: tinykiln serve pipeline.yaml. `tinykiln init` writes one.")
    from tinykiln.deployments import serving

    with notices.collecting_warnings() as warnings, suppress(KeyboardInterrupt):
        serving.serve(configs, port, lambda ui, planned: _show_ready(ui, planned, warnings))
    terminal.show("Stopped. The schedules are paused until the next `tinykiln serve`.")


def _show_ready(ui: str, planned: list["Planned"], warnings: list[str]) -> None:
    rows = [(f"{each.flow}/{each.name}", _when(each), each.out) for each in planned]
    terminal.show_table(("Deployment", "Runs", "Writes"), rows)
    terminal.show()
    for warning in warnings:
        terminal.show(f"Warning: {warning}")
    terminal.show(f"Prefect UI: {ui}")
    terminal.show(
        f"Start a run there, or with: PREFECT_API_URL={_api()} prefect deployment run {rows[0][0]}"
    )
    terminal.show("Ctrl-C stops.")
    sys.stdout.flush()


def _api() -> str | None:
    from prefect.settings import get_current_settings

    return get_current_settings().api.url


def _when(planned: "Planned") -> str:
    schedule = planned.pipeline.schedule
    if schedule is None or not planned.scheduled:
        return "on demand"
    when = ["on change"] * schedule.on_change
    if schedule.cron:
        when.append(f"{schedule.cron} ({schedule.timezone})")
    elif schedule.interval_seconds:
        when.append(f"every {schedule.interval_seconds:g} s")
    return ", and ".join(when)
