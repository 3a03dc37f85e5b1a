"""One-at-a-time sensitivity analysis: each assumption is lowered and raised in turn, on the same draws."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pandas as pd

from slatelab.engine.core.result import Result
from slatelab.engine.core.runner import Attachments
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.whatif.focus import get_value_metric, list_subjects_in_use
from slatelab.engine.whatif.grid import run_scenarios
from slatelab.engine.whatif.ranking import estimate_gap, find_leaders, select_winner
from slatelab.scenarios.base import Scenario
from slatelab.scenarios.errors import InputError
from slatelab.scenarios.settings import Setting, describe_settings
from slatelab.scenarios.values import round_significant

DEFAULT_SWING = 0.25
_COLUMNS = [
    *("setting", "side", "tried", "metric", "subject"),
    *("value", "change", "winner", "clear", "flips", "includes_zero"),
]


class Variant(NamedTuple):
    """A scenario with one setting moved to the `side` "lower" or "higher"."""

    setting: str
    side: str
    scenario: Scenario


def generate_variants(scenario: Scenario, swing: float = DEFAULT_SWING) -> Iterator[Variant]:
    """Each numeric assumption of `scenario`, moved each way by the fraction `swing` of its value."""
    for name, spec in describe_settings(type(scenario)).items():
        value = getattr(scenario, name)
        if spec.assumption and spec.numeric and value is not None:
            for side, sign in (("lower", -1), ("higher", 1)):
                with suppress(InputError):  # The other settings rule out this side.
                    new_value = _perturb_value(spec, value, sign * swing, scenario.get_plausible_range(name))
                    if new_value != value:
                        yield Variant(name, side, scenario.without_what_ifs(**{name: new_value}))


def estimate_sensitivity_seconds(scenario: Scenario, swing: float = DEFAULT_SWING) -> float:
    """The approximate time that one core takes for all variants of `scenario`."""
    return sum(variant.scenario.total_seconds for variant in generate_variants(scenario, swing))


def run_sensitivity(
    scenario: Scenario, context: ExecutionContext, attachments: Attachments = {}, swing: float = DEFAULT_SWING
) -> Result:
    """Run `scenario` and its variants.

    The Result has the unchanged scenario's summary. Its table `sensitivity` is about the primary metric, and
    `sensitivity_<metric>` about the value metric and each secondary one.
    """
    variants = list(generate_variants(scenario, swing))
    scenarios = [scenario.without_what_ifs(), *(variant.scenario for variant in variants)]
    return run_scenarios(scenarios, context, partial(_combine_variants, variants), attachments)


def get_control_subject(result: Result, subject: str, metric: str) -> str:
    """The subject whose `metric` is subtracted from that of `subject` in the tables, or "" if there is none."""
    control = result.metadata.control_subject
    return control if control != subject and (control, metric) in result.estimates else ""


def includes_zero(result: Result, subject: str, metric: str) -> bool:
    """Whether the interval of `metric` for `subject`, less that of any control subject, includes 0."""
    control = get_control_subject(result, subject, metric)
    estimate = estimate_gap(result, subject, control) if control else result.estimates.get((subject, metric))
    return estimate is not None and estimate.low <= 0 <= estimate.high


def _perturb_value(spec: Setting, value: float, fraction: float, plausible_range: tuple[float, float]) -> float:
    """`value` moved by `fraction` of itself or, if it is 0, of the setting's typical range."""
    scale = abs(value) or (spec.typical_range[1] - spec.typical_range[0] if spec.typical_range else 0)
    new_value = round_significant(value + fraction * scale, 3)
    return spec.clamp_value(min(max(new_value, min(plausible_range[0], value)), max(plausible_range[1], value)))


def _combine_variants(variants: list[Variant], results: list[Result]) -> Result:
    base = results[0]
    tables = {"sensitivity": _tabulate_changes(variants, results, select_winner(base), base.primary_metric)}
    subjects = list_subjects_in_use(base)
    for metric in (get_value_metric(base), *base.metadata.secondary_metrics):
        subject = next((subject for subject in subjects if (subject, metric) in base.estimates), "")
        if subject and metric != base.primary_metric:
            tables[f"sensitivity_{metric}"] = _tabulate_changes(variants, results, subject, metric)
    points = (replace(base, tables={}, files={}),)
    return replace(base, kind="sensitivity", tables=tables, findings=None, diagnostics=[], points=points, files={})


def _tabulate_changes(variants: list[Variant], results: list[Result], subject: str, metric: str) -> pd.DataFrame:
    """One row per variant, sorted by how far its setting moves `metric` for `subject`."""
    base = results[0]
    base_leaders, control = find_leaders(base), get_control_subject(base, subject, metric)

    def get_value(result: Result) -> float:
        value, offset = (result.estimates.get((name, metric), Estimate(math.nan)).value for name in (subject, control))
        return value - offset if control else value

    rows = []
    for (setting, side, scenario), result in zip(variants, results[1:], strict=False):
        leaders, value = find_leaders(result), get_value(result)
        winner = next((leader for leader in base_leaders if leader in leaders), leaders[0] if leaders else subject)
        ranking = (winner, len(leaders) == 1, bool(leaders) and winner not in base_leaders)
        outcome = (value, value - get_value(base), *ranking, includes_zero(result, subject, metric))
        rows.append((setting, side, getattr(scenario, setting), metric, subject, *outcome))
    table = pd.DataFrame(rows, columns=_COLUMNS).dropna(subset="change")
    changes = table["change"].groupby(table["setting"])
    spans = changes.transform("max").clip(lower=0) - changes.transform("min").clip(upper=0)
    return table.loc[spans.sort_values(ascending=False, kind="stable").index].reset_index(drop=True)
