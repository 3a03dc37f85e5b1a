"""The record of a described Result, and the text of what changed since an earlier record."""

from dataclasses import replace
from datetime import date
from typing import cast

from slatelab.engine.core.labels import MetricFormat
from slatelab.engine.core.result import Result
from slatelab.engine.core.run_record import (
    EstimateChange,
    RecordedEstimate,
    RecordedMetric,
    RecordedSetting,
    RecordedWarning,
    RunChanges,
    RunRecord,
)
from slatelab.engine.reporting.decisions import VERDICT_LABELS
from slatelab.engine.stats.verdict import Verdict
from slatelab.engine.text import capitalize_first, format_count, format_list, quote_label
from slatelab.engine.whatif.run_changes import compare_estimates, find_leader, has_moved, list_changed_keys
from slatelab.scenarios.registry import find_analysis_name
from slatelab.scenarios.settings import describe_settings

_MAX_SETTING_CHARACTERS = 60
_MAX_LISTED_ITEMS = 4
_SIGNIFICANCE_LABELS = {True: "Yes", False: "No", None: "Cannot tell"}


def create_run_record(result: Result) -> RunRecord:
    """The record of `result`, a described analysis of a log or a sweep of one, dated today."""
    assert result.log is not None
    values, labels = result.scenario.model_dump(mode="json"), result.labels
    subjects, metrics = (dict.fromkeys(key[index] for key in result.estimates) for index in range(2))
    return RunRecord(
        analysis=find_analysis_name(result.scenario),
        run_date=date.today(),
        headline=result.headline,
        log_name=result.log.name,
        row_count=result.log.row_count,
        date_range=result.log.date_range,
        roles=result.log.roles,
        settings={
            name: RecordedSetting(label=spec.title, value=values[name], text=spec.format_value(values[name]))
            for name, spec in describe_settings(type(result.scenario)).items()
        },
        summary=[
            RecordedEstimate(subject=subject, metric=metric, **estimate._asdict())
            for (subject, metric), estimate in result.estimates.items()
        ],
        subjects={subject: labels.get_label(subject) for subject in subjects},
        metrics={
            name: RecordedMetric.model_validate(labels.get_format(name), from_attributes=True) for name in metrics
        },
        verdicts={subject: verdict for subject, verdict in result.verdicts.items() if subject in subjects},
        leader=find_leader(result),
        warnings=[
            RecordedWarning(code=each.code, is_untrusted=each.severity == "untrusted")
            for each in result.diagnostics
            if each.severity != "info"
        ],
    )


def add_changes(result: Result, previous: RunRecord | None) -> Result:
    """The described `result` with `since_last_run`, if `previous` is a record of the same analysis."""
    if previous is None or previous.analysis != find_analysis_name(result.scenario):
        return result
    return replace(result, since_last_run=describe_changes(previous, create_run_record(result)))


def describe_changes(previous: RunRecord, current: RunRecord) -> RunChanges:
    """What changed from the run `previous` to the run `current`."""
    estimates = compare_estimates(previous, current)
    outcomes = [
        _describe_trust(previous, current),
        _describe_new_leader(previous, current),
        _describe_verdicts(previous, current),
        _describe_subjects(previous, current),
    ]
    outcomes = [*filter(None, outcomes), _describe_estimates(estimates, current)]
    details = [
        *outcomes[1:],
        _describe_inputs(previous, current),
        _describe_warnings(previous, current),
        f"Last time, on {_describe_log(previous)}: {previous.headline}",
    ]
    table = [_format_row(change, previous, current) for change in estimates]
    has_same_leader = current.leader and current.leader == previous.leader and len(current.verdicts) > 1
    headline = (
        f"The best is still {current.subjects[current.leader]}. {outcomes[0]}" if has_same_leader else outcomes[0]
    )
    return RunChanges(previous.run_date, headline, list(filter(None, details)), estimates, table)


def format_changes_title(changes: RunChanges) -> str:
    """The heading of `changes`."""
    return f"What changed since {changes.previous_date.isoformat()}"


def _describe_trust(previous: RunRecord, current: RunRecord) -> str:
    had_fault, has_fault = (any(each.is_untrusted for each in record.warnings) for record in (previous, current))
    if had_fault == has_fault:
        return ""
    return (
        "This run fails a check of trust that the last one passed."
        if has_fault
        else "This run passes the checks of trust, which the last one did not."
    )


def _describe_new_leader(previous: RunRecord, current: RunRecord) -> str:
    if not (previous.leader and current.leader) or previous.leader == current.leader:
        return ""
    return f"The best is now {current.subjects[current.leader]}, in place of {previous.subjects[previous.leader]}."


def _describe_verdicts(previous: RunRecord, current: RunRecord) -> str:
    def describe_verdict(subject: str) -> str:
        old, new = (
            quote_label(VERDICT_LABELS.get(cast(Verdict, verdict), verdict))
            for verdict in (previous.verdicts[subject], current.verdicts[subject])
        )
        return f"{current.subjects[subject]} went from {old} to {new}"

    changed = list_changed_keys(previous.verdicts, current.verdicts)
    article = "A" if len(current.verdicts) > 1 else "The"
    return f"{article} verdict changed: {_join_items(list(map(describe_verdict, changed)))}." if changed else ""


def _describe_subjects(previous: RunRecord, current: RunRecord) -> str:
    clauses = [
        f"{prefix}: {_join_items(labels)}."
        for prefix, record, other in (("New in this run", current, previous), ("No longer in it", previous, current))
        if (labels := [label for subject, label in record.subjects.items() if subject not in other.subjects])
    ]
    return " ".join(clauses) if previous.summary and current.summary else ""


def _describe_estimates(estimates: list[EstimateChange], current: RunRecord) -> str:
    if not estimates:
        return "The two runs have no estimate in common."
    significant = [change for change in estimates if change.is_significant]
    moved = [change for change in estimates if has_moved(change)]
    if significant:
        others = f", and so did {format_count(len(significant) - 1, 'other estimate')}" * (len(significant) > 1)
        return f"{_describe_estimate(significant[0], current)}, which is more than chance explains{others}."
    if not moved:
        return "No estimate changed."
    if any(change.is_significant is not None for change in moved):
        return "No estimate changed by more than chance explains."
    return f"{_describe_estimate(moved[0], current)}. There is no reliable interval to tell that from chance."


def _describe_estimate(change: EstimateChange, current: RunRecord) -> str:
    metric = _get_format(current, change.metric)
    old, new = (metric.format_value(estimate.value) for estimate in (change.previous, change.current))
    return f"For {current.subjects[change.subject]}, {quote_label(metric.label)} changed from {old} to {new}"


def _describe_inputs(previous: RunRecord, current: RunRecord) -> str:
    """The roles and settings that differ. A setting that only one release has is not a change."""
    roles = [
        (capitalize_first(role.replace("_", " ")), previous.roles.get(role, "none"), current.roles.get(role, "none"))
        for role in previous.roles | current.roles
    ]
    old_values, new_values = ({name: each.value for name, each in run.settings.items()} for run in (previous, current))
    settings = [
        (current.settings[name].label, previous.settings[name].text, current.settings[name].text)
        for name in list_changed_keys(old_values, new_values)
    ]
    changes = [
        f"{label} from {old or 'none'} to {new or 'none'}" if len(old + new) <= _MAX_SETTING_CHARACTERS else label
        for label, old, new in roles + settings
        if old != new
    ]
    return f"The roles or settings differ too: {'; '.join(changes)}." if changes else ""


def _describe_warnings(previous: RunRecord, current: RunRecord) -> str:
    count = len({each.code for each in current.warnings} - {each.code for each in previous.warnings})
    return f"This run has {format_count(count, 'new kind')} of warning." if count else ""


def _describe_log(record: RunRecord) -> str:
    extent = [format_count(record.row_count, "row"), " to ".join(dict.fromkeys(record.date_range))]
    return f"{record.log_name} ({', '.join(filter(None, extent))})"


def _format_row(change: EstimateChange, previous: RunRecord, current: RunRecord) -> dict[str, str]:
    metric = _get_format(current, change.metric)
    return {
        "For": current.subjects[change.subject],
        "Metric": capitalize_first(metric.label),
        "Last time": _get_format(previous, change.metric).format_value(change.previous.value),
        "Now": metric.format_value(change.current.value),
        "Change (95% interval)": metric.format_change(change.difference),
        "Beyond chance": _SIGNIFICANCE_LABELS[change.is_significant],
    }


def _get_format(record: RunRecord, metric: str) -> MetricFormat:
    return MetricFormat(**record.metrics[metric].model_dump())


def _join_items(items: list[str]) -> str:
    return format_list(items, max_count=_MAX_LISTED_ITEMS, format_item=str)
