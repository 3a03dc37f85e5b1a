"""The text of comparisons with a baseline."""

from collections.abc import Container
from dataclasses import replace
from itertools import pairwise
from typing import Any

from slatelab.engine.core.labels import Labels
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.reporter import (
    Reporter,
    add_labels,
)
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.whatif.focus import get_value_metric, list_subjects_in_use
from slatelab.engine.whatif.ranking import find_leaders, rank_subjects


def describe_as_comparison(result: Result) -> Result:
    """A described `result` that has a baseline, with the change as its headline and the comparison's view."""
    result = add_labels(replace(result, kind="comparison", findings=None))
    return replace(result, headline=_build_headline(result), details=_build_details(result))


def get_change(row: Any) -> Estimate:
    """The difference in a row of the table `against_baseline`."""
    return Estimate(row.value, row.low, row.high)


def format_subjects(row: Any, labels: Labels) -> str:
    """The subject of a row of `against_baseline`, with the baseline's subject if that differs."""
    replaced = f" in place of {labels.get_label(row.baseline_subject)}" * (row.subject != row.baseline_subject)
    return f"{labels.get_label(row.subject)}{replaced}"


def select_leading_row(result: Result) -> Any:
    """The row of `against_baseline` with the value of the subject in use, or None if no eligible subject has one.

    If the change leaves that subject exactly as it was, the row is that of the best subject that it affects.
    """
    differences = result.tables["against_baseline"]
    rows: dict[Any, Any] = {
        row.subject: row for row in differences[differences["metric"] == get_value_metric(result)].itertuples()
    }
    replacements = [subject for subject, row in rows.items() if subject != row.baseline_subject]
    subjects = [*replacements, *list_subjects_in_use(result.parts["current"])]
    candidates = [rows[subject] for subject in subjects if subject in rows]
    return next((row for row in candidates if row.value != 0), next(iter(candidates), None))


def _build_headline(result: Result) -> str:
    if result.tables["changes"].empty:
        return "Nothing differs from the baseline yet. Change a setting to see what it does."
    row, metric = select_leading_row(result), result.labels.get_format(get_value_metric(result))
    if row is None:
        return f"The two scenarios have no “{metric.label}” to compare."
    if get_change(row).excludes_zero:
        sentence = _describe_change(row, result.labels, None).removesuffix(".")
    else:
        subjects, change = format_subjects(row, result.labels), metric.format_change(get_change(row))
        sentence = f"No change in “{metric.label}” stands out from chance: for {subjects} it is {change}"
    differences = result.tables["against_baseline"].query("subject == @row.subject and low > 0")
    for violation in differences[differences["metric"].isin(result.metadata.constraint_metrics)][:1].to_dict("records"):
        constraint = result.labels.get_format(violation["metric"])
        sentence += f"; “{constraint.label}” rises to {constraint.format_value(violation['current'])}"
    return f"{sentence}."


def _build_details(result: Result) -> list[str]:
    """A change of the winner; and the significant changes in secondary metrics, the primary one and constraints."""
    if result.tables["changes"].empty or (leading_row := select_leading_row(result)) is None:
        return []
    metadata, labels = result.metadata, result.labels
    rows: list[Any] = list(result.tables["against_baseline"].itertuples())
    rows = [row for row in rows if get_change(row).excludes_zero and row.subject not in metadata.oracle_subjects]

    def select_largest(metric: str, subjects: Container[str]) -> list[Any]:
        matches = (row for row in rows if row.metric == metric and row.subject in subjects)
        return sorted(matches, key=lambda row: abs(row.value))[-1:]

    secondary = [row for name in metadata.secondary_metrics for row in select_largest(name, [leading_row.subject])]
    eligible = [metadata.preferred_subject] if metadata.preferred_subject else rank_subjects(result.parts["current"])
    primary = select_largest(result.primary_metric, list(eligible))
    subjects = {leading_row.subject, *(row.subject for row in primary)}
    violations = [row for name in metadata.constraint_metrics for row in select_largest(name, subjects)]
    reported = [leading_row, *(row for row in (*secondary, *primary, *violations) if row.Index != leading_row.Index)]
    sentences = [_describe_change(row, labels, previous_row) for previous_row, row in pairwise(reported)]
    old_leaders, new_leaders = (find_leaders(result.parts[side]) for side in ("baseline", "current"))
    if old_leaders and new_leaders and set(old_leaders).isdisjoint(new_leaders):
        old, new = labels.get_label(old_leaders[0]), labels.get_label(new_leaders[0])
        sentences.append(f"The best choice changes from {old} to {new}.")
    return sentences


def _describe_change(row: Any, labels: Labels, previous_row: Any) -> str:
    """One sentence, which names its subject unless `previous_row` has the same one."""
    metric = labels.get_format(row.metric)
    old, new = metric.format_value(row.baseline), metric.format_value(row.current)
    change = metric.format_change(get_change(row))
    if previous_row is not None and previous_row.subject == row.subject:
        return f"“{metric.label}” goes from {old} to {new}, a change of {change}."
    subjects = format_subjects(row, labels)
    return f"For {subjects}, “{metric.label}” goes from {old} in the baseline to {new}, a change of {change}."


REPORTER = Reporter(
    lambda result: result.labels.merge([result.parts["baseline"].labels]), _build_headline, build_details=_build_details
)
