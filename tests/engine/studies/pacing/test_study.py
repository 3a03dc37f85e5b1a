"""The pacing study through `run`: its accuracy, its invariants and its diagnostics."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.engine import run
from slatelab.engine.policies.pacing.controllers import CONTROLLER_NAMES
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.studies.pacing.grids import DISTURBANCE_PRESETS, run_budget_grid, run_disturbance_grid
from slatelab.scenarios import InputError, load

TIGHT_MARKET = {"value_spread": 0.6, "price_spread": 0.5, "correlation": 0.7}
RUN_COUNTS = [60, pytest.param(2000, marks=pytest.mark.long)]


def run_pacing(preset="pacing", **overrides):
    return run(load(preset, **overrides), workers=0)


@pytest.mark.parametrize("runs", RUN_COUNTS)
@pytest.mark.parametrize("preset", DISTURBANCE_PRESETS)
def test_adaptive_is_near_optimal_in_every_preset(preset, runs):
    result = run_pacing(preset, runs=runs)
    assert result.estimate("adaptive", "share_of_optimum").low > (0.995 if preset == "pacing" else 0.99)
    assert result.estimate("adaptive", "overspend_rate").value <= 0.01
    assert (result.estimate("asap", "overspend").value > 0) == (preset == "pacing-late-spend")


@pytest.mark.parametrize("runs", RUN_COUNTS)
def test_adaptive_is_near_optimal_with_delay_in_tight_market(runs):
    result = run_pacing("pacing-late-spend", runs=runs, **TIGHT_MARKET)
    assert result.estimate("adaptive", "share_of_optimum").low > 0.99
    assert result.estimate("adaptive", "overspend_rate").value <= 0.01


@pytest.mark.parametrize(
    "overrides", [{"cpa_cap": 10}, {"days": 3, "budget": 30_000}, {"interval": 60}, {"reserve": 2}]
)
def test_adaptive_needs_no_tuning_for_other_campaigns(overrides):
    assert run_pacing(runs=8, **overrides).estimate("adaptive", "share_of_optimum").value > 0.99


def test_extra_budget_matches_run_at_larger_budget():
    baseline, larger = run_pacing(runs=8, extra=5000), run_pacing(runs=8, budget=15_000)
    gain = larger.estimate("adaptive", "value").value - baseline.estimate("adaptive", "value").value
    assert baseline.estimate("adaptive", "extra_value").value == pytest.approx(gain)
    assert baseline.estimate("adaptive", "extra_cpa").value == pytest.approx(5000 / gain, rel=0.01)
    assert baseline.findings.budget_change.gain.value == pytest.approx(gain)
    grid_change = run_budget_grid(baseline.scenario, ExecutionContext()).findings.changes[0]
    assert (grid_change.extra, grid_change.gain.value) == pytest.approx((5000, gain))


def test_disturbance_grid_matches_presets():
    table = run_disturbance_grid(load("pacing-late-spend", runs=4), ExecutionContext()).summary
    shares = table[table["metric"] == "share_of_optimum"].set_index(["preset", "subject"])["value"]
    assert len(shares) == len(DISTURBANCE_PRESETS) * (len(CONTROLLER_NAMES) + 1)
    spike = run_pacing("pacing-spike", runs=4).estimate("pid", "share_of_optimum")
    assert shares["pacing-spike", "pid"] == pytest.approx(spike.value)


def test_first_price_warns_that_hindsight_is_a_bound():
    result = run_pacing(runs=2, auction="first", auctions=20_000)
    assert [diagnostic.code for diagnostic in result.diagnostics] == ["pacing.first_price_bound"]
    assert 0.7 < result.estimate("adaptive", "share_of_optimum").value < 0.8


@pytest.mark.parametrize(
    ("overrides", "subject", "cause_code"),
    [
        ({"delay": 60}, "pid", "delayed_budget_stop"),
        ({"shift": 1.5}, "fixed", "price_rise"),
        ({"cold_start": 4}, "fixed", "high_initial_bids"),
        ({"budget": 1e6}, "adaptive", "surplus_budget"),
        ({"cpa_cap": 8}, "adaptive", "binding_cap"),
    ],
)
def test_cause_is_diagnosed(overrides, subject, cause_code):
    causes = run_pacing(runs=4, **overrides).tables["causes"]
    assert cause_code in set(causes[causes["subject"] == subject]["cause_code"])


@pytest.mark.parametrize(
    ("budget", "codes"), [(10_000, []), (1e6, ["pacing.surplus_budget"]), (100, ["pacing.few_wins"])]
)
def test_budget_that_is_too_large_or_too_small_is_diagnosed(budget, codes):
    result = run_pacing(runs=2, auctions=5000, budget=budget)
    assert [diagnostic.code for diagnostic in result.diagnostics] == codes


def test_custom_controller_runs_on_same_draws():
    result = run(
        load("pacing", runs=3, controllers="fixed,hindsight"),
        workers=0,
        controllers={"mine": lambda observation: observation.start},
    )
    assert result.estimate("mine", "value") == result.estimate("fixed", "value")


@pytest.mark.parametrize(
    "controllers", [{"pid": abs}, {"mine": 3}, {"mine": lambda _: np.nan}, {"mine": lambda _: (1, 2)}]
)
def test_invalid_custom_controller_is_rejected(controllers):
    with pytest.raises(InputError, match="ontroller"):
        run(load("pacing", runs=1, auctions=100), workers=0, controllers=controllers)


BOUNDARY_VALUES = {
    "budget": [0.01, 10_000, 1e12],
    "extra": [0.01, 1e12],
    "auction": ["second", "first"],
    "delay": [0, 1, 360],
    "interval": [2, 7, 240],
    "days": [1, 2],
    "cpa_cap": [None, 1e-6, 10, 1e12],
    "cold_start": [0.01, 100],
    "spike": [0, 10],
    "spike_at": [0, 23],
    "shift": [0.1, 10],
    "impressions": [0.001, 100_000],
    "cpm": [0.01, 1000],
    "conversions": [1e-4, 1000],
    "value_spread": [0, 3],
    "price_spread": [0, 3],
    "correlation": [-1, 1],
    "reserve": [4, 1000],
    "price_swing": [1],
    "price_noise": [0, 0.5],
    "traffic": [[1] + [0] * 23, [0] * 23 + [1e-300], [0, 1e12] * 12, [1e12] + [1e-9] * 23],
    "kp": [0, 1000],
    "ki": [0, 10_000],
    "kd": [0, 10],
}
BOUNDARY_OVERRIDES = st.fixed_dictionaries(
    {"auctions": st.sampled_from([1, 40, 3000]), "runs": st.sampled_from([1, 3])},
    optional={name: st.sampled_from(values) for name, values in BOUNDARY_VALUES.items()},
)


def check_invariants(overrides):
    result = run_pacing(controllers=CONTROLLER_NAMES, **overrides)
    values = result.summary.pivot(index="subject", columns="metric", values="value")
    assert np.isfinite(result.summary["value"]).all()
    assert (values["value"] <= values["value"]["hindsight"]).all()
    assert values["share_of_optimum"].between(0, 1).all()
    assert result.scenario.delay > 0 or (values["budget_used"] <= 1).all()
    assert "nan" not in result.headline


@pytest.mark.filterwarnings("error")
@settings(max_examples=120)
@given(BOUNDARY_OVERRIDES)
def test_invariants_hold_at_boundary_values(overrides):
    check_invariants(overrides)


@pytest.mark.long
@pytest.mark.filterwarnings("error")
@settings(max_examples=3000)
@given(BOUNDARY_OVERRIDES)
def test_invariants_hold_at_many_boundary_values(overrides):
    check_invariants(overrides)
