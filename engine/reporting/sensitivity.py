"""The text of sensitivity analyses."""

from dataclasses import replace

import pandas as pd

from slatelab.engine.core.labels import MetricFormat
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.reporter import (
    Reporter,
    merge_point_labels,
)
from slatelab.engine.whatif.focus import get_value_metric
from slatelab.engine.whatif.ranking import rank_subjects
from slatelab.engine.whatif.sensitivity import get_control_subject, includes_zero
from slatelab.scenarios.settings import describe_settings


def get_sensitivity_format(result: Result, subject: str, metric: str) -> MetricFormat:
    """The format of what a tornado chart shows: the lead of `subject` over the control if any, else its own value."""
    metric_format, label = result.labels.get_format(metric), result.labels.get_label(subject)
    control = get_control_subject(result, subject, metric)
    owner = f"{label}'s lead over {result.labels.get_label(control)} in" if control else f"{label}'s"
    return replace(metric_format, label=f"{owner} {metric_format.label[:1].lower()}{metric_format.label[1:]}")


def _build_sensitivity_tables(result: Result) -> dict[str, pd.DataFrame]:
    """The tables with each setting's `label`, and with `tried` as the setting displays it."""
    specs, tables = describe_settings(type(result.scenario)), {}
    for name, table in result.tables.items():
        values = zip(table["setting"], table["tried"], strict=True)
        tried = [specs[key].format_value(int(value) if specs[key].kind == "int" else value) for key, value in values]
        tables[name] = table.assign(tried=tried)
        tables[name].insert(1, "label", [specs[key].title for key in table["setting"]])
    return tables


def list_sensitivity_tables(result: Result) -> list[pd.DataFrame]:
    """The tables to show, if they have rows: that of the value metric, and then those of the secondary metrics."""
    names = [f"sensitivity_{metric}" for metric in (get_value_metric(result), *result.metadata.secondary_metrics)]
    tables = [result.tables.get(names[0], result.tables["sensitivity"]), *map(result.tables.get, names[1:])]
    return [table for table in tables if table is not None and len(table)]


def _build_headline(result: Result) -> str:
    if not (tables := list_sensitivity_tables(result)):
        return "There is no winner here whose result could be varied."
    sentence = _describe_largest_effect(result, tables[0])
    return f"{sentence.removesuffix('.')}; the winner can change." if tables[0]["flips"].any() else sentence


def _build_details(result: Result) -> list[str]:
    primary = result.tables["sensitivity"]
    flips = primary[primary["flips"].astype(bool)]
    has_rivals = len(primary) > 0 and len(rank_subjects(result)) > 1
    conclusion = "None of these changes, on its own, clearly changes the winner." * has_rivals
    if len(flips):
        first = flips.iloc[0]
        conclusion = (
            f"The winner changes in {len(flips)} of {len(primary)} cases{', for one' * (len(flips) > 1)}: to "
            f"{result.labels.get_label(first['winner'])} when “{first['label']}” is {first['tried']}."
        )
    return [conclusion, *(_describe_largest_effect(result, table) for table in list_sensitivity_tables(result)[1:])]


def _describe_largest_effect(result: Result, table: pd.DataFrame) -> str:
    top = table.iloc[0]
    metric = get_sensitivity_format(result, top["subject"], top["metric"])
    base_value, sides = metric.format_value(top["value"] - top["change"]), table[table["setting"] == top["setting"]]
    if all(metric.format_value(value) == base_value for value in sides["value"]):
        return f"No assumption moves {metric.label} from {base_value}."
    if sides["includes_zero"].all() and includes_zero(result, top["subject"], top["metric"]):
        return f"No assumption moves {metric.label} clearly away from 0."
    values = (f"{metric.format_value(value)} at {tried}" for value, tried in sides[["value", "tried"]].to_numpy())
    return f"{metric.label}, now {base_value}, depends most on “{top['label']}”: it is {' and '.join(values)}."


REPORTER = Reporter(merge_point_labels, _build_headline, _build_sensitivity_tables, build_details=_build_details)
