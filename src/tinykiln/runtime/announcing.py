"""What follows a build's verdict: the upload, and events that Prefect's automations can follow."""

import logging
from pathlib import Path
from typing import Any

from prefect.events import emit_event

from tinykiln.base.errors import TinykilnError
from tinykiln.base.filenames import ARCHIVE_FILE
from tinykiln.config.urls import Url
from tinykiln.output.folder import archive_folder
from tinykiln.output.history import bundle_id
from tinykiln.remote.upload import archive_at, upload
from tinykiln.runtime.publishing import current_job
from tinykiln.runtime.uncached import run_with_retries
from tinykiln.store import current_store

log = logging.getLogger("tinykiln.flows")

PUBLISHED = "tinykiln.bundle.published"
GATE_FAILED = "tinykiln.gate.failed"


def announce_bundle(report: dict[str, Any], replaced: str | None) -> None:
    """`replaced` is the id of the bundle that stood before. If nothing is new, nothing is said."""
    job = current_job.get()
    target = job.pipeline.upload and archive_at(job.pipeline.upload)
    is_new = (name := bundle_id(job.out)) != replaced
    if (_upload(job.out, target) if target else False) or is_new:
        _emit(PUBLISHED, report, id=name, upload=target and str(target))


def announce_failure(report: dict[str, Any], page: Path) -> None:
    failed = [gate for gate in report["gates"] if not gate["passed"]]
    _emit(GATE_FAILED, report, gates=failed, report_page=str(page))


def _upload(out: Path, target: Path | Url) -> bool:
    with current_store().scratch() as work:
        archive_folder(out, work / ARCHIVE_FILE)
        try:
            sent = run_with_retries(
                "upload-bundle", "", lambda: upload(work / ARCHIVE_FILE, target)
            )
        except TinykilnError as error:
            raise type(error)(f"{error} The bundle is in {out}; the next run uploads it.") from None
    log.info("Uploaded %s." if sent else "%s is up to date.", target)
    return sent


def _emit(event: str, report: dict[str, Any], /, **more: Any) -> None:
    name, scores = report["name"], report["scores"] or {}
    emit_event(
        event,
        resource={"prefect.resource.id": f"tinykiln.bundle.{name}", "prefect.resource.name": name},
        payload={
            "verdict": report["verdict"],
            "metric": scores.get("metric"),
            "score": scores.get("int8_value"),
            "out": str(current_job.get().out),
            **more,
        },
    )
