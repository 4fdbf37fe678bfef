"""The gates that hold a build against an earlier bundle."""

from collections.abc import Iterator, Sequence

from tinykiln.base.errors import InputError
from tinykiln.config.gates import GatesSpec
from tinykiln.report.facts import Gate, Report
from tinykiln.report.tables import METRICS, percent, scored_on
from tinykiln.scores import MAX_SILENT_DROP, Comparison, Loss

_ACCEPT = "To accept the new level, run once with accept_regression."


def regression_gates(report: Report, spec: GatesSpec) -> Iterator[Gate]:
    if spec.max_regression is not None:
        if report.scores is None or report.scores.accuracy is None:
            raise InputError(
                "Cannot check gates.max_regression: it needs test labels that can score the "
                "model. Supply those, or remove the gate."
            )
        if (baseline := _baseline(report)) and not baseline.is_accepted:
            yield _against_baseline(report, baseline, spec.max_regression)
    for past in report.comparisons:
        if past.is_guarded and not past.is_accepted and past.recorded_metric:
            yield _guard(report, past, max(MAX_SILENT_DROP, spec.max_regression or 0))


def regression_warnings(report: Report, spec: GatesSpec) -> Iterator[str]:
    """What passed, but is worth knowing."""
    for past in report.comparisons:
        losses = [*past.below_recorded, *past.below_today]
        if past.is_accepted and any(loss.exceeds(MAX_SILENT_DROP) for loss in losses):
            yield f"A lower score was accepted: {_scores(report, past, not past.below_recorded)}."
        elif past.is_accepted and past.setbacks:
            yield f"This was accepted: {' '.join(past.setbacks)}"
        elif _has_fallen(past) and not past.is_guarded:
            yield _data_changed(report, past)
    baseline, allowed = _baseline(report), spec.max_regression
    if baseline is None or baseline.is_accepted or allowed is None:
        return
    losses = baseline.below_today or baseline.below_recorded
    is_large = losses and losses[0].measured > max(allowed, MAX_SILENT_DROP)
    if is_large and not any(loss.exceeds(allowed) for loss in losses):
        yield (
            f"The C scores {100 * losses[0].measured:.1f} points below the baseline, but on "
            f"{scored_on(report)} that may be chance. Evaluate it on more."
        )


def _baseline(report: Report) -> Comparison | None:
    return next((past for past in report.comparisons if past.is_baseline), None)


def _against_baseline(report: Report, past: Comparison, allowed: float) -> Gate:
    if not (losses := past.below_today or past.below_recorded):
        way = "Run once with accept_regression" + ", or name another `baseline`" * (
            past.role == "baseline"
        )
        raise InputError(
            f"Cannot check gates.max_regression: bundle {past.id} recorded no {_metric(report)}, "
            f"and its model cannot run on today's test data, as {past.why_unpaired}. {way}."
        )
    gate = _gate("max_regression", report, past, _worst(losses, allowed), allowed)
    return gate if past.is_guarded else _with_setbacks(gate, report, past)


def _guard(report: Report, past: Comparison, allowed: float) -> Gate:
    if not past.below_recorded:
        assert past.recorded_metric is not None
        scores = report.scores
        has = "none" if scores is None or scores.accuracy is None else _metric(report)
        return Gate(
            name="no_regression",
            limit=allowed,
            measured=1,
            passed=allowed >= 1,
            sentence=f"The {past.role} bundle was scored by {METRICS[past.recorded_metric]}, and "
            f"this build has {has}, so all of that score counts as lost. Check the data's "
            f"labels and `task`. {_ACCEPT}",
        )
    loss = _worst(past.below_recorded, allowed)
    if not (loss.exceeds(allowed) or past.may_have_seen):
        loss = _worst([loss, *past.below_today], allowed)
    return _with_setbacks(_gate("no_regression", report, past, loss, allowed), report, past)


def _with_setbacks(gate: Gate, report: Report, past: Comparison) -> Gate:
    """Where the scores let it pass, it is their count that decides."""
    if not (gate.passed and past.setbacks):
        return gate
    sentences = [
        f"The score may hold against {_who(past)}, but the build is worse.",
        *past.setbacks,
    ]
    sentences += [_data_changed(report, past)] if _has_fallen(past) else []
    sentence = " ".join([*sentences, _ACCEPT])
    return Gate(
        name=gate.name, limit=0, measured=len(past.setbacks), passed=False, sentence=sentence
    )


def _worst(losses: Sequence[Loss], allowed: float) -> Loss:
    return max(losses, key=lambda loss: loss.measured - loss.limit(allowed))


def _gate(name: str, report: Report, past: Comparison, loss: Loss, allowed: float) -> Gate:
    is_paired = any(loss is each for each in past.below_today)
    change = f"{'a loss' if loss.measured >= 0 else 'a gain'} of {100 * abs(loss.measured):.2f}"
    limit = f"{100 * allowed:g}"
    column = "" if loss.column is None else f" in the targets' column {loss.column}"
    if loss.noise > allowed:
        limit = f"{100 * loss.noise:.2f}, which sampling noise explains"
    sentences = [
        f"The C scores {_scores(report, past, is_paired)}: {change} points"
        f"{' with outliers capped' * loss.is_capped}{column}; it may lose {limit}."
    ]
    if past.why_unpaired:
        sentences.append(f"That bundle's model was not run again, as {past.why_unpaired}.")
    if loss.exceeds(allowed):
        if _has_fallen(past):
            sentences.append(_data_changed(report, past))
        elif past.today is not None and not is_paired:
            sentences.append(f"That bundle's model scores {_figure(report, past.today)} today.")
        if is_paired and past.may_have_seen:
            sentences.append(
                "That model may have been trained on some of today's test samples; `split.by: "
                "hash` or data.test_path rules that out."
            )
        sentences.append(_ACCEPT)
    return Gate(
        name=name,
        limit=loss.limit(allowed),
        measured=loss.measured,
        passed=not loss.exceeds(allowed),
        sentence=" ".join(sentences),
    )


def _has_fallen(past: Comparison) -> bool:
    return any(loss.exceeds(MAX_SILENT_DROP) for loss in past.own_fall)


def _data_changed(report: Report, past: Comparison) -> str:
    return (
        f"The data has changed: the model of {_who(past)} falls too, from "
        f"{_figure(report, past.recorded)} to {_figure(report, past.today)}. Check the new data "
        "and its labels."
    )


def _scores(report: Report, past: Comparison, is_paired: bool) -> str:
    assert report.scores is not None
    ours = f"{_figure(report, report.scores.accuracy)} on {scored_on(report)}"
    if is_paired:
        return f"{ours}, and {_who(past)} {_figure(report, past.today)} on the same"
    return f"{ours}, and {_who(past)} recorded {_figure(report, past.recorded)}"


def _who(past: Comparison) -> str:
    return f"the {past.role}{' bundle' * (past.role != 'baseline')} ({past.id})"


def _metric(report: Report) -> str:
    assert report.scores is not None
    return METRICS[report.scores.metric]


def _figure(report: Report, value: float | None) -> str | None:
    assert report.scores is not None
    name = {"rmse": "R²", "auc": "AUC"}.get(report.scores.metric)
    return f"{name} {value:.4g}" if name else percent(value)
