"""Judging a report against the configured limits."""

from collections.abc import Iterator

from tinykiln.base.errors import InputError
from tinykiln.config.gates import GatesSpec
from tinykiln.report.facts import Gate, Report
from tinykiln.report.tables import scored_on
from tinykiln.scores import MAX_SILENT_DROP

# A drop is a difference of two ratios, so one that equals its limit can exceed it in the last bit.
_ROUNDING = 1e-12
_POINTS = {
    "top-1": "of accuracy against the float model",
    "auc": "of AUC against the float model",
    "rmse": "of R² against the float model",
    "agreement": "of agreement with the float model",
    "sqnr": "of the float outputs' power as noise",
}


def judge(report: Report, spec: GatesSpec) -> Report:
    """The report with its gates and verdict. A gate that nothing measures is bad input."""
    gates = [*_accuracy(report, spec), *_sqnr(report, spec), *_resources(report, spec)]
    return report.model_copy(update={"gates": gates, "passed": all(gate.passed for gate in gates)})


def _accuracy(report: Report, spec: GatesSpec) -> Iterator[Gate]:
    scores, limit = report.scores, spec.max_accuracy_drop
    if scores is None or scores.drop is None:
        if limit is not None:
            raise _unmeasured("max_accuracy_drop", "it needs a float model to compare with")
        return
    change = (
        f"The {report.mode} C {'loses' if scores.drop >= 0 else 'gains'} "
        f"{100 * abs(scores.drop):.2f} points {_POINTS[scores.metric]}"
    )
    if limit is not None:
        yield Gate(
            name="max_accuracy_drop",
            limit=limit,
            measured=scores.drop,
            passed=scores.drop <= limit + _ROUNDING,
            sentence=f"{change}; it may lose {100 * limit:g}.",
        )
    elif report.evaluated_on != "random":
        yield Gate(
            name="no_collapse",
            limit=MAX_SILENT_DROP,
            measured=scores.drop,
            passed=not scores.collapsed,
            sentence=f"{change}. With gates.max_accuracy_drop unset it may lose "
            f"{100 * MAX_SILENT_DROP:g}, or what sampling noise explains on {scored_on(report)}.",
        )


def _sqnr(report: Report, spec: GatesSpec) -> Iterator[Gate]:
    if (limit := spec.min_sqnr_db) is None:
        return
    if report.scores is None or (sqnr := report.scores.sqnr_db) is None:
        raise _unmeasured("min_sqnr_db", "it needs a float model to compare with")
    yield Gate(
        name="min_sqnr_db",
        limit=limit,
        measured=sqnr,
        passed=sqnr >= limit,
        sentence=f"The outputs have an SQNR of {sqnr:.1f} dB; the least allowed is {limit:g}.",
    )


def _resources(report: Report, spec: GatesSpec) -> Iterator[Gate]:
    # Beside a device the host is a reference, and its x86 code size says nothing of the product.
    devices = [target for target in report.targets if target.name != "host"] or report.targets
    for figure, unit in (
        ("ram_bytes", "bytes of RAM"),
        ("flash_bytes", "bytes of flash"),
        ("instructions", "instructions"),
    ):
        name = f"max_{figure}"
        if (limit := getattr(spec, name)) is None:
            continue
        measured = [(target.name, getattr(target, figure)) for target in devices]
        if all(value is None for _, value in measured):
            raise _unmeasured(name, "no target counts instructions, as cortex-m4 would")
        for target, value in measured:
            if value is not None:
                yield Gate(
                    name=name,
                    target=target,
                    limit=limit,
                    measured=value,
                    passed=value <= limit,
                    sentence=f"{target} takes {value:,} {unit}; the limit is {limit:,}.",
                )


def _unmeasured(gate: str, reason: str) -> InputError:
    return InputError(f"Cannot check gates.{gate}: {reason}. Supply that, or remove the gate.")
