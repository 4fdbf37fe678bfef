"""`tinykiln compare` and `tinykiln history`."""

import json as json_text
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from tinykiln.base.errors import InputError, listing
from tinykiln.cli import summaries, terminal

if TYPE_CHECKING:
    from tinykiln.output.history import Entry

_DIGITS = 12


def compare(
    first: Annotated[Path, Parameter(help="A folder that `build` wrote.")],
    second: Annotated[Path, Parameter(help="Another, such as one from its history.")],
    /,
    *,
    json: terminal.JsonFlag = False,
) -> None:
    """Say what differs between two bundles: sources, settings, scores and resources."""
    from tinykiln.report.differences import differences

    found = differences(first.expanduser(), second.expanduser())
    if json:
        terminal.show_json({"identical": not any(found.values()), **found})
        return
    files = found.pop("files")
    rows = [
        [section, key, *(_shown(section, value) for value in values.values())]
        for section, differing in found.items()
        for key, values in differing.items()
    ]
    if rows:
        terminal.show_table(["", "", str(first), str(second)], rows)
        terminal.show()
    terminal.show(f"Files that differ: {listing(files)}." if files else "Every file is the same.")


def history(
    bundle: Annotated[Path, Parameter(help="The folder that `build` writes.")],
    /,
    *,
    restore: Annotated[str | None, Parameter(help="Put the bundle with this id back.")] = None,
    json: terminal.JsonFlag = False,
) -> None:
    """List the bundles that a folder held before, newest first, or put one back."""
    from tinykiln.output import history as kept
    from tinykiln.output.folder import restore_folder
    from tinykiln.report.differences import read_bundle

    out = bundle.expanduser().resolve()
    if not kept.history_folder(out).exists():
        read_bundle(out)
    if restore is not None:
        restore_folder(out, restore)
    entries = [_described(entry) for entry in kept.earlier(out)]
    if json:
        terminal.show_json({"current": kept.bundle_id(out), "entries": entries})
    elif restore is not None:
        terminal.show(f"{out} is now bundle {kept.bundle_id(out)}. The one it replaced is kept.")
    elif entries:
        columns = {"Id": "id", "Published (UTC)": "published", "Verdict": "verdict"}
        summaries.show_rows([{name: x[key] for name, key in columns.items()} for x in entries])
        terminal.show(f"Each is a folder in {kept.history_folder(out)}.")
    else:
        terminal.show("There is no earlier bundle. `history: 10` in the config keeps ten.")


def _described(entry: "Entry") -> dict[str, Any]:
    from tinykiln.report.differences import read_bundle
    from tinykiln.report.verdict import verdict_line

    published = entry.published.isoformat(timespec="seconds").replace("+00:00", "Z")
    known = {"id": entry.id, "path": str(entry.path), "published": published}
    try:
        report = read_bundle(entry.path)[1]
    except InputError as error:
        return known | {"verdict": str(error), "metric": None, "score": None, "sources": None}
    return known | {
        "verdict": verdict_line(report),
        "metric": report.scores and report.scores.metric,
        "score": report.scores and report.scores.int8_value,
        "sources": report.provenance.sources,
    }


def _shown(section: str, value: Any) -> Any:
    if section == "sources" and value:
        return value[:_DIGITS]
    if isinstance(value, float):
        return f"{value:.6g}"
    return json_text.dumps(value)[:60] if isinstance(value, list | bool) else value
