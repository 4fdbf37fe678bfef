"""A build in a few sentences: its verdict, what it costs, and what changed since the last."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tinykiln.base.errors import InputError
from tinykiln.report.stored import read_report
from tinykiln.report.tables import decibels, figure

_RESOURCES = {"RAM": "ram_bytes", "flash": "flash_bytes"}


def headline(report: dict[str, Any], last_bundle: Path) -> str:
    """`report` is a report.json. The folder `last_bundle` need not exist."""
    costs = [
        f"{target['name']}: RAM {target['ram_bytes']:,} and flash {target['flash_bytes']:,} bytes."
        for target in report["targets"]
    ]
    change = "There is no earlier bundle to compare with."
    with suppress(InputError, OSError, KeyError, TypeError):
        changes = "; ".join(_changes(read_report(last_bundle), report))
        change = f"Since the last bundle: {changes or 'no change in score, RAM or flash'}."
    return " ".join([report["verdict"], *costs, change])


def _changes(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    (was_metric, was), (metric, score) = _score(old), _score(new)
    if was_metric != metric:
        yield "it was scored in another way"
    elif was != score:
        yield f"the score went from {was} to {score}"
    before = {target["name"]: target for target in old["targets"]}
    for target in new["targets"]:
        name = target["name"]
        if name not in before:
            yield f"{name} is new"
            continue
        for resource, key in _RESOURCES.items():
            if grown := target[key] - before[name][key]:
                yield f"{name} {resource} {grown:+,} bytes"


def _score(report: dict[str, Any]) -> tuple[str | None, str | None]:
    scores = report["scores"]
    if scores is None or (value := scores["int8_value"]) is None:
        return None, None
    metric = scores["metric"]
    return metric, decibels(value) if metric == "sqnr" else figure(metric, value)
