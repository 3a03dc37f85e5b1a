"""Scenarios drawn from the whole allowed range, edges included, keep their invariants and can be shown."""

import math
import re

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st

from slatelab.dashboard.charts.view import get_view
from slatelab.engine import run
from slatelab.scenarios import InputError, Scenario, load, to_link, to_toml
from slatelab.scenarios.serialization import from_document, parse_toml
from slatelab.scenarios.settings import describe_settings

MAX_SECONDS = 0.5


def build_value_strategy(spec):
    if spec.numeric:
        whole = spec.kind == "int"
        low, high = (int(spec.low), int(spec.high)) if whole else (spec.low, spec.high)
        values = st.sampled_from([low, high]) | (st.integers if whole else st.floats)(low, high)
    elif spec.kind == "choices":
        values = st.lists(st.sampled_from(spec.options), min_size=1, unique=True)
    elif spec.kind == "table":
        row = st.fixed_dictionaries(
            {name: build_value_strategy(cell) for name, cell in describe_settings(spec.row).items()}
        )
        values = st.lists(row, min_size=1, max_size=4)
    elif spec.kind == "numbers":
        values = st.lists(st.sampled_from([0, 1e-6, 1, 100]), min_size=24, max_size=24)
    elif spec.kind == "text":
        values = st.text("ab <*'\"\\.é", min_size=1, max_size=6)
    else:
        values = st.sampled_from(spec.options or (False, True))
    return st.none() | values if spec.optional else values


@st.composite
def draw_scenarios(draw, preset):
    """A preset with a few settings redrawn. Changes that are refused, or too slow for a test, are left out."""
    scenario = load(preset, runs=draw(st.sampled_from([1, 2, 7])), seed=draw(st.integers(0, 99)))
    specs = {
        name: spec for name, spec in describe_settings(type(scenario)).items() if name not in Scenario.model_fields
    }
    allowance = max(MAX_SECONDS, 1.5 * scenario.total_seconds)
    for name in draw(st.lists(st.sampled_from(sorted(specs)), min_size=1, max_size=10, unique=True)):
        try:
            changed = scenario.replace(**{name: draw(build_value_strategy(specs[name]))})
        except InputError:
            continue
        scenario = changed if changed.total_seconds <= allowance else scenario
    assume(scenario != load(preset, runs=scenario.runs, seed=scenario.seed))
    return scenario


def check_invariants(scenario):
    assert load(to_link(scenario)) == scenario
    assert from_document(parse_toml(to_toml(scenario).encode())) == scenario
    result = run(scenario, workers=0)
    summary = result.summary
    assert not np.isinf(summary[["value", "low", "high"]]).any(axis=None)
    assert not (summary["low"] > summary["high"]).any()
    view = get_view(result.kind)
    words = " ".join([result.headline, *result.warnings, *(f"{t.value} {t.note}" for t in view.build_tiles(result))])
    assert not re.search(r"\b(nan|inf)\b", words, re.IGNORECASE), words
    assert "undefined" in words or not summary["value"].isna().any()
    for section in view.sections:
        if section.compute is None and section.applies_to(scenario):
            assert all(card.title for card in section.build_cards(result))
    for (subject, metric), estimate in result.estimates.items():
        if metric == "share_of_optimum" and not math.isnan(estimate.value):
            assert estimate.value <= 1 + 1e-6, subject


EXAMPLE_COUNTS = {"session": 25, "slate": 6, "choc-kale": 3, "pacing": 25, "marketplace": 10, "ope": 25, "screening": 5}
CASES = [
    *EXAMPLE_COUNTS.items(),
    *(pytest.param(name, 20 * count, marks=pytest.mark.long) for name, count in EXAMPLE_COUNTS.items()),
]


@pytest.mark.parametrize(("preset", "examples"), CASES)
def test_any_valid_scenario_keeps_the_invariants(preset, examples):
    options = settings(max_examples=examples, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    options(given(draw_scenarios(preset))(check_invariants))()


@pytest.mark.parametrize(
    ("preset", "edge"),
    [
        ("session", {"erosion": 0, "gamma": 0}),
        ("session", {"erosion": 0, "gamma": 1, "runs": 1}),
        ("pacing", {"budget": 0.01, "runs": 2}),
        ("pacing", {"budget": 1e7, "runs": 1}),
        ("marketplace", {"auctions": 1, "runs": 2}),
        ("marketplace", {"campaigns": 2, "reach": 0.01, "runs": 1}),
        ("marketplace", {"current_reserve": 1000, "reserve": 0, "runs": 2}),
        ("ope", {"exploration": 0, "runs": 2}),
        ("ope", {"exploration": 1, "runs": 1}),
        ("screening", {"exploration": 0, "runs": 1}),
    ],
)
def test_boundary_settings_keep_the_invariants(preset, edge):
    check_invariants(load(preset, **edge))


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(draw_scenarios("session"))
def test_no_policy_beats_optimal(scenario):
    scenario = scenario.replace(policies=["greedy", "lookahead", "quality", "optimal"], runs=4000)
    result = run(scenario, workers=0)
    best = result.estimate("optimal", "return")
    for policy in scenario.policies:
        estimate = result.estimate(policy, "return")
        assert estimate.value <= best.value + 2 * (estimate.margin + best.margin) + 2e-3
