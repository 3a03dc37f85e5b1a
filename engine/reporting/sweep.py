"""The text of sweeps."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import pandas as pd

from slatelab.engine.core.diagnostics import Severity
from slatelab.engine.core.labels import MetricFormat
from slatelab.engine.core.result import SUMMARY_COLUMNS, Result
from slatelab.engine.reporting.reporter import (
    Reporter,
    build_point_source,
    format_diagnostics,
    merge_point_labels,
)
from slatelab.engine.text import format_count, format_list, format_percent
from slatelab.engine.whatif.focus import get_value_metric, list_subjects_in_use
from slatelab.engine.whatif.ranking import rank_subjects
from slatelab.engine.whatif.sweep import SweepFindings
from slatelab.scenarios.settings import Setting, describe_settings
from slatelab.scenarios.values import round_significant

_MAX_WARNINGS = 5
_SEVERITY_RANKS = {"untrusted": 0, "warning": 1, "info": 2}
_MAX_WINNER_RANGES = 4
_MIN_DIGITS = 3
_TIE_LABEL = "too close to call"
_END_TOLERANCE = 1e-3  # As a share of the distance between the swept values around a break-even.


def get_swept_settings(result: Result) -> dict[str, Setting]:
    """The settings for which the summary of the sweep `result` has columns, by name."""
    specs = describe_settings(type(result.scenario))
    return {name: specs[name] for name in result.summary.columns[: -len(SUMMARY_COLUMNS)]}


def describe_break_even(break_even: Any, result: Result, spec: Setting) -> str:
    """A row of the table `break_even`, along the setting `spec`. Of an interpolated value, only the range is quoted."""
    get_label, format_setting = result.labels.get_label, spec.format_value
    low, high, at = break_even.low, break_even.high, break_even.at
    position = _format_position(at, low, high, spec)
    if break_even.subject and break_even.rival:
        bracket = f"between {format_setting(low)} and {format_setting(high)}"
        if not break_even.refined:
            location = f"when “{spec.label}” is {bracket}"
        elif spec.kind == "int" and at < 10**_MIN_DIGITS:
            location = f"as “{spec.label}” reaches {format_setting(at)} ({bracket})"
        else:
            location = f"as “{spec.label}” passes {position} ({bracket})"
        return f"{get_label(break_even.subject)} overtakes {get_label(break_even.rival)} {location}"
    metric = result.labels.get_format(break_even.metric)
    threshold = metric.format_value(result.metadata.get_spec(break_even.metric).pass_threshold or 0)
    failing, passing = (low, high) if break_even.subject else (high, low)
    return (
        f"{get_label(break_even.subject or break_even.rival)} fails, with “{metric.label}” under {threshold}, "
        f"when “{spec.label}” is {format_setting(failing)}, and passes at {format_setting(passing)}"
    ) + f" (it crosses at {position})" * bool(break_even.refined and low < at < high)


def _format_position(at: float, low: float, high: float, spec: Setting) -> str:
    """As in "about 0.354". At a discontinuity on `low` or `high`, the digits of `at` would only show the tolerance."""
    for end, side in ((low, "above"), (high, "below")):
        if abs(at - end) < _END_TOLERANCE * (high - low):
            return f"a value just {side} {spec.format_value(end)}"
    return f"about {spec.format_value(round_within(at, low, high))}"


def round_within(value: float, low: float, high: float) -> float:
    """`value` to the fewest significant digits, at least three, that leave it strictly between `low` and `high`."""
    candidates = (round_significant(value, digits) for digits in range(_MIN_DIGITS, 16))
    return next((candidate for candidate in candidates if low < candidate < high), value)


def _build_sweep_tables(result: Result[SweepFindings]) -> dict[str, pd.DataFrame]:
    def format_leaders(point: Result, leaders: list[str]) -> str:
        in_order = [subject for subject in point.summary["subject"].unique() if subject in leaders]
        labels = " or ".join(map(point.labels.get_label, in_order))
        return _TIE_LABEL if len(leaders) > 2 else labels or "nobody"

    best = list(map(format_leaders, result.points, result.findings.leaders, strict=True))
    return {"winners": result.tables["winners"].assign(best=best)}


class ValueTrace(NamedTuple):
    """The value metric of a sweep for the subject in use."""

    owner: str  # The label of that subject, or "the best choice" if it changes along the sweep.
    metric: MetricFormat
    rows: pd.DataFrame  # Of the summary: one per point, in ascending order of a single numeric setting.


def trace_value(result: Result) -> ValueTrace | None:
    """What the sweep `result` leads with. None if no subject is eligible, or none has a value."""
    (name, spec), *other_specs = (specs := get_swept_settings(result)).items()
    metric = result.labels.get_format(metric_name := get_value_metric(result))
    rows = result.select_rows(metric_name).dropna(subset="value")
    rows = rows.sort_values(name, kind="stable") if spec.numeric and not other_specs else rows
    subjects = _sort_subjects_by_use(result)
    is_always_leader = bool(subjects) and all(subjects[0] in leaders for leaders in result.findings.leaders)
    if subjects and not is_always_leader and subjects[0] != result.metadata.preferred_subject:
        best_rows = rows.merge(result.tables["winners"][[*specs, "subject"]])
        if best_rows["subject"].nunique() > 1:
            return ValueTrace("the best choice", metric, best_rows)
    traces = [
        ValueTrace(result.labels.get_label(subject), metric, own_rows)
        for subject in subjects
        if len(own_rows := rows[rows["subject"] == subject])
    ]
    # A setting may concern one subject alone, such as the cut of a proposal.
    return next((trace for trace in traces if trace.rows["value"].nunique() > 1), next(iter(traces), None))


def _sort_subjects_by_use(result: Result) -> list[str]:
    """The eligible subjects: the preferred one, and then by the number of points at which they lead."""
    subjects = dict.fromkeys(subject for point in result.points for subject in list_subjects_in_use(point))
    lead_counts = Counter(subject for leaders in result.findings.leaders for subject in leaders)
    return sorted(subjects, key=lambda subject: (subject != result.metadata.preferred_subject, -lead_counts[subject]))


def describe_location(result: Result, values: Any) -> str:
    """As in "“Budget” is 5,000", for the swept settings of `result` with their `values` by name."""
    specs = get_swept_settings(result)
    return " and ".join(f"“{spec.label}” is {spec.format_quantity(values[name])}" for name, spec in specs.items())


def _select_break_evens(result: Result) -> list[Any]:
    """Of a sweep of one setting: the first change of the lead, and the last crossing of a threshold."""
    break_evens = result.tables["break_even"].sort_values("at")
    failures = break_evens[(break_evens["subject"] == "") | (break_evens["rival"] == "")]
    lead_changes = break_evens[break_evens["for_the_lead"].astype(bool)]
    return [*lead_changes[:1].itertuples(), *failures[-1:].itertuples()] * (len(get_swept_settings(result)) == 1)


def _is_invalid_everywhere(result: Result) -> bool:
    return any(len(points) == len(result.points) for *_, points in _find_invalid_points(result))


def _build_headline(result: Result) -> str:
    if _is_invalid_everywhere(result):
        return f"{next(_describe_invalid(result))}."
    if (trace := trace_value(result)) is None:
        return f"{_describe_winners(result)}."
    spec = next(iter(get_swept_settings(result).values()))
    clauses = [_summarize_break_even(break_even, result, spec) for break_even in _select_break_evens(result)[:1]]
    return f"For {trace.owner}, “{trace.metric.label}” {'; '.join([_describe_trace(result, trace), *clauses])}."


def _describe_trace(result: Result, trace: ValueTrace) -> str:
    (name, spec), *other_specs = get_swept_settings(result).items()
    rows, format_value = trace.rows, trace.metric.format_value
    direction = result.metadata.get_spec(get_value_metric(result)).direction or 1
    first, last, best = rows.iloc[0], rows.iloc[-1], rows.iloc[int((direction * rows["value"]).argmax())]
    low, high = format_value(rows["value"].min()), format_value(rows["value"].max())
    if low == high:
        return f"stays at {low} in {format_count(len(rows), 'case')}"
    is_peak = all(best["low"] > end["high"] or best["high"] < end["low"] for end in (first, last))
    if other_specs or not spec.numeric or is_peak:
        extreme = "highest" if direction > 0 else "lowest"
        return f"ranges from {low} to {high}, and is {extreme} when {describe_location(result, best)}"
    start = (spec.format_value if spec.unit[:1].isalpha() else spec.format_quantity)(first[name])
    return (
        f"goes from {format_value(first['value'])} to {format_value(last['value'])} as “{spec.label}” goes from "
        f"{start} to {spec.format_quantity(last[name])}"
    )


def _summarize_break_even(break_even: Any, result: Result, spec: Setting) -> str:
    """`describe_break_even` in a few words, for a sentence that already names the setting."""
    get_label, low, high = result.labels.get_label, break_even.low, break_even.high
    if break_even.refined and spec.kind == "int":
        location = f"at about {spec.format_value(round_significant(break_even.at, _MIN_DIGITS))}"
    elif break_even.refined:
        location = f"at {_format_position(break_even.at, low, high, spec)}"
    else:
        location = f"between {spec.format_value(low)} and {spec.format_value(high)}"
    if break_even.subject and break_even.rival:
        return f"{get_label(break_even.subject)} overtakes {get_label(break_even.rival)} {location}"
    verb = "stops" if break_even.subject else "starts"
    return f"{get_label(break_even.subject or break_even.rival)} {verb} failing {location}"


def _build_details(result: Result) -> list[str]:
    if _is_invalid_everywhere(result):
        return []
    spec = next(iter(get_swept_settings(result).values()))
    sentences = [*_describe_invalid(result)]
    sentences += [describe_break_even(break_even, result, spec) for break_even in _select_break_evens(result)]
    if trace_value(result) and any(len(rank_subjects(point)) > 1 for point in result.points):
        sentences.append(_describe_winners(result))
    return [f"{sentence}." for sentence in sentences]


def _describe_winners(result: Result) -> str:
    """The winners by ranges of one setting or, if those are many, by their number of points."""
    (name, spec), *other_specs = get_swept_settings(result).items()
    winners = result.tables["winners"].sort_values(name) if spec.numeric else result.tables["winners"]
    labels, case_count = winners["best"], format_count(len(winners), "case")
    if not winners["subject"].any():
        return f"The charts show {case_count}" + ", and none has a winner" * bool(result.primary_metric)
    opening = f"On “{result.labels.get_format(result.primary_metric).label}”"
    if set(labels) == {_TIE_LABEL}:
        return f"{opening}, the leaders are {_TIE_LABEL} at every value tried"
    if labels.nunique() == 1:
        return f"{opening}, the best is {labels.iloc[0]} at every value tried"
    ranges = [
        f"{label} {_format_range(spec, [value for _, value in pairs])}"
        for label, pairs in groupby(zip(labels, winners[name], strict=True), itemgetter(0))
    ]
    if other_specs or len(ranges) > _MAX_WINNER_RANGES:
        counts = (f"{label} in {count} of {case_count}" for label, count in labels.value_counts().items())
        return f"{opening}, the best is: {'; '.join(counts)}"
    return f"{opening}, the best by “{spec.title}” is: {'; '.join(ranges)}"


def _format_range(spec: Setting, values: list[Any]) -> str:
    if spec.numeric and len(values) > 1:
        return f"from {spec.format_value(values[0])} to {spec.format_value(values[-1])}"
    return f"at {spec.format_value(values)}"


def _find_invalid_points(result: Result) -> Iterator[tuple[str, float, pd.DataFrame]]:
    """Each metric that falls below its validity threshold, that threshold, and the swept values at which it does."""
    for metric, spec in result.metadata.metrics.items():
        if spec.validity_threshold is not None:
            rows = result.select_rows(metric)
            if len(rows := rows[rows["value"] < spec.validity_threshold]):
                yield metric, spec.validity_threshold, rows[[*get_swept_settings(result)]].drop_duplicates()


def _describe_invalid(result: Result) -> Iterator[str]:
    (name, spec), *other_specs = get_swept_settings(result).items()
    for metric, threshold, points in _find_invalid_points(result):
        values = format_list(map(spec.format_value, points[name].tolist()), "or", format_item=str)
        location = f"in {format_count(len(points), 'case')}" if other_specs else f"where “{spec.label}” is {values}"
        label = result.labels.get_format(metric).label
        yield f"No answer can be relied on {location}: “{label}” is under {format_percent(threshold)}"


def _build_sweep_warnings(result: Result) -> dict[str, Severity]:
    """Each point's warnings, once each and by severity. One that holds only at some points names the first of them."""
    points_by_warning: dict[tuple[str, Severity], list[Result]] = {}
    for point in result.points:
        for warning in format_diagnostics(point).items():
            points_by_warning.setdefault(warning, []).append(point)
    warnings: list[tuple[str, Severity]] = []
    for text, severity in sorted(points_by_warning, key=lambda warning: _SEVERITY_RANKS[warning[1]]):
        first, *others = points_by_warning[text, severity]
        location = describe_location(result, dict(first.scenario))
        location += f", and at {format_count(len(others), 'more point')}" if others else ""
        warnings.append((text if 1 + len(others) == len(result.points) > 1 else f"Where {location}: {text}", severity))
    if hidden := warnings[_MAX_WARNINGS:]:
        text = f"{format_count(len(hidden), 'more warning')}: run a point alone to see its own."
        warnings[_MAX_WARNINGS:] = [(text, hidden[0][1])]
    return dict(warnings)


REPORTER = Reporter(
    merge_point_labels, _build_headline, _build_sweep_tables, _build_sweep_warnings, build_point_source, _build_details
)
