"""The points of a sweep: one set of settings for every combination of the swept values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from slatelab.scenarios.errors import InputError, format_unknown_name
from slatelab.scenarios.settings import Setting, Settings, describe_settings
from slatelab.scenarios.values import round_significant

MAX_POINTS = 900
RATIO_FROM_ZERO = 500  # A log-scale range that starts at 0 continues from its maximum divided by this.


def can_sweep(spec: Setting) -> bool:
    """Whether the setting `spec` is a single number or choice."""
    return spec.numeric or spec.kind in ("choice", "bool")


def build_sweep_points[Model: Settings](
    model: type[Model], fixed: Mapping[str, Any], sweep: Mapping[str, Sequence[Any]]
) -> list[Model]:
    """One validated `model` per distinct point of `sweep`, with the other settings from `fixed`.

    The last swept setting varies fastest.
    """
    _validate_sweep(describe_settings(model), sweep)
    try:
        points = [
            model.create({**fixed, **dict(zip(sweep, values, strict=True))}) for values in product(*sweep.values())
        ]
    except InputError as error:
        raise InputError(f"In the sweep: {error}") from None
    distinct = {tuple(getattr(point, name) for name in sweep): point for point in points}
    if any(None in values for values in distinct):
        raise InputError(f"The sweep of {' and '.join(map(repr, sweep))} holds an empty value.")
    return list(distinct.values())


def suggest_values(spec: Setting, current: Any, count: int) -> list[Any]:
    """Default sweep values: every choice of `spec`, or `count` over its typical range, else around `current`."""
    if not spec.numeric:
        return list(spec.options or (False, True))
    low, high = spec.typical_range or sorted(((current or 0) / 2, 2 * current if current else 1))
    if spec.log_scale and low == 0:
        return [0, *suggest_values(replace(spec, typical_range=(high / RATIO_FROM_ZERO, high)), current, count - 1)]
    fractions = [index / (count - 1) for index in range(count)]
    values = [
        low * (high / low) ** fraction if spec.log_scale else low + (high - low) * fraction for fraction in fractions
    ]
    if spec.step and not spec.log_scale and high - low > 2 * count * spec.step:
        values = [round(value / spec.step) * spec.step for value in values]
    digits = 1 if spec.log_scale else 3
    return list(dict.fromkeys(spec.clamp_value(round_significant(value, digits)) for value in values))


def _validate_sweep(specs: Mapping[str, Setting], sweep: Mapping[str, Sequence[Any]]) -> None:
    if len(sweep) > 2:
        raise InputError(f"A sweep takes one or two settings, not {len(sweep)}.")
    for name, values in sweep.items():
        if name not in specs:
            raise InputError(format_unknown_name("setting to sweep", name, specs))
        if not can_sweep(specs[name]):
            raise InputError(f"Setting '{name}' cannot be swept: it is not a single number or choice.")
        if not len(values):
            raise InputError(f"The sweep of '{name}' has no values.")
    if (count := math.prod(map(len, sweep.values()))) > MAX_POINTS:
        raise InputError(f"This sweep has {count:,} points, and the limit is {MAX_POINTS}.")
