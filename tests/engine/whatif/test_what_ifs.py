from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from slatelab.engine import run, sensitivity
from slatelab.engine.core.diagnostics import create_note, create_warning
from slatelab.engine.reporting.comparison import describe_as_comparison
from slatelab.engine.reporting.reporter import describe_result
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.accumulators import Moments
from slatelab.engine.studies.pacing.study import prepare_model, simulate_batch
from slatelab.engine.whatif.comparison import compute_paired_difference
from slatelab.scenarios import load


def compute_exact_return(base, change, gamma=0.9):
    """Of always serving one item."""
    patience, total = 0.7, 0.0
    for step in range(24):
        total += (patience > 1e-9) * gamma**step * base * (0.4 + 0.6 * patience)
        patience = min(1, patience + change)
    return total


def load_two_policies(**settings):
    return load("session", policies=["greedy", "quality"], runs=100_000, **settings)


def test_each_point_of_a_grid_is_the_run_with_those_settings():
    swept = run(load_two_policies(sweep={"erosion": [0.2, 1], "gamma": [0.5, 0.9]}), workers=0)
    assert list(swept.summary.columns) == ["erosion", "gamma", "subject", "metric", "value", "low", "high"]
    point = swept.summary.query("erosion == 1 and gamma == 0.5").drop(columns=["erosion", "gamma"])
    assert point.reset_index(drop=True).equals(run(load_two_policies(erosion=1, gamma=0.5), workers=0).summary)


def test_points_share_their_draws():
    swept = run(load_two_policies(sweep={"erosion": [0.2, 0.5, 1]}), workers=0).summary
    assert swept.query("subject == 'quality' and metric == 'clicks'")["value"].nunique() == 1


def test_the_paired_difference_is_scipys():
    values = np.random.default_rng(0).normal(size=(2, 30)).cumsum(axis=0)
    moments = Moments.from_values(values)
    change = compute_paired_difference(
        moments.estimate_mean(0), moments.estimate_mean(1), moments.compute_correlation(0, 1)
    )
    assert change[1:] == pytest.approx(stats.ttest_rel(values[1], values[0]).confidence_interval())


def test_a_comparison_is_paired_and_holds_the_exact_change():
    result = run(load_two_policies(erosion=0.8, baseline={"erosion": 0.75}), workers=0)
    changes = result.tables["against_baseline"].set_index(["subject", "metric"])
    greedy = changes.loc["greedy", "return"]
    exact = compute_exact_return(0.85, -0.18 * 0.8) - compute_exact_return(0.85, -0.18 * 0.75)
    margin = (greedy["high"] - greedy["low"]) / 2
    assert abs(greedy["value"] - exact) < 2 * margin < 2 * result.estimate("greedy", "return").margin
    assert changes.loc["quality", "return"][["value", "low", "high"]].tolist() == pytest.approx([0, 0, 0], abs=1e-8)
    assert result.tables["changes"]["setting"].tolist() == ["erosion"]
    assert "Greedy" in describe_as_comparison(result).headline


def test_comparison_pairs_winners_when_one_is_absent_from_the_other_side():
    result = run(load_two_policies(baseline={"policies": ["greedy", "lookahead"]}), workers=0)
    (change,) = result.tables["against_baseline"].query("metric == 'return' and subject == 'quality'").itertuples()
    assert change.baseline_subject == "lookahead"
    together = run(load_two_policies().replace(policies=["quality", "lookahead"]), workers=0).tables["differences"]
    expected = together.query("subject == 'quality'")[["value", "low", "high"]].iloc[0]
    assert (change.value, change.low, change.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("baseline", "current", "expected"),
    [
        ("asap", "adaptive", {"adaptive": "asap"}),
        ("asap", "asap,adaptive", {"asap": "asap", "adaptive": "asap"}),
        ("asap,adaptive", "asap", {"asap": "adaptive"}),
        ("asap,adaptive", "fixed,adaptive", {"fixed": "asap", "adaptive": "adaptive"}),
        ("adaptive", "asap,adaptive", {"adaptive": "adaptive"}),
    ],
)
def test_comparison_matches_the_subjects_in_use(baseline, current, expected):
    scenario = load("pacing", runs=8, auctions=20_000, controllers=current, baseline={"controllers": baseline})
    result = run(scenario, workers=0)
    rows = result.tables["against_baseline"].query("metric == 'share_of_optimum' and subject != 'hindsight'")
    assert dict(zip(rows["subject"], rows["baseline_subject"], strict=True)) == expected
    for row in rows.itertuples():
        before = run(scenario.get_baseline_scenario(), workers=0).estimate(row.baseline_subject, row.metric).value
        assert row.value == pytest.approx(result.estimate(row.subject, row.metric).value - before)
    is_swapped = any(subject != baseline_subject for subject, baseline_subject in expected.items())
    headline = describe_as_comparison(result).headline
    assert ("in place of" in headline, "No change" in headline) == (is_swapped, not is_swapped)


def test_comparison_names_a_new_cap_breach():
    scenario = load("pacing", runs=12, auctions=20_000, controllers="throttle", cpa_cap=10, delay=60)
    headline = describe_as_comparison(run(scenario.replace(baseline={"delay": 0}), workers=0)).headline
    assert headline.endswith("“Cap broken” rises to 100.0%.")


def test_paired_interval_is_not_narrowed_by_clipping():
    scenario = load("pacing", runs=2, auctions=20_000, controllers="fixed", baseline={"controllers": "adaptive"})
    result = run(scenario, workers=0)
    assert result.estimate("fixed", "share_of_optimum").high == 1
    model = prepare_model(scenario.without_what_ifs(controllers="fixed,adaptive"), ExecutionContext())
    shares = simulate_batch(model, Batch(scenario.seed, "runs", 0, 2)).outcomes["share_of_optimum"]
    (change,) = (
        result.tables["against_baseline"].query("subject == 'fixed' and metric == 'share_of_optimum'").itertuples()
    )
    assert (change.low, change.high) == pytest.approx(stats.ttest_rel(shares[0], shares[1]).confidence_interval())


def test_sensitivity_gives_the_exact_swing_and_notices_a_new_winner():
    table = sensitivity(load_two_policies(erosion=0.32), workers=0).tables["sensitivity"]
    erosion = table[table["setting"] == "erosion"].set_index("side")
    assert (
        compute_exact_return(0.85, -0.18 * 0.4)
        < compute_exact_return(0.45, 0.05)
        < compute_exact_return(0.85, -0.18 * 0.32)
    )
    assert erosion.loc["lower", "value"] == pytest.approx(compute_exact_return(0.85, -0.18 * 0.24), abs=0.02)
    lead = sensitivity(load_two_policies(erosion=0.8), workers=0).tables["sensitivity"].set_index(["setting", "side"])
    exact_lead = compute_exact_return(0.45, 0.05) - compute_exact_return(0.85, -0.18)
    assert lead.loc[("erosion", "higher"), "value"] == pytest.approx(exact_lead, abs=0.02)
    assert erosion[["winner", "flips"]].to_numpy().tolist() == [["greedy", False], ["quality", True]]
    assert table.groupby("setting", sort=False)["change"].apply(lambda c: np.ptp([0, *c])).is_monotonic_decreasing


def test_sensitivity_finds_the_guess_that_demoting_rests_on():
    result = sensitivity(load("demote-clickbait", runs=5000), workers=0)
    flips = result.tables["sensitivity"].query("flips")
    assert set(zip(flips["setting"], flips["tried"], strict=True)) >= {
        ("return_unhappy", "92%"),
        ("return_happy", "80%"),
    }
    assert "the winner can change" in result.headline and "The winner changes in" in result.details[0]


def test_sensitivity_names_no_driver_of_a_gain_that_is_noise():
    scenario = load("pacing", controllers="adaptive", budget=50_000, cpa_cap=10, delay=60, runs=8, auctions=5000)
    assert "No assumption moves Adaptive's extra conversions" in sensitivity(scenario, workers=0).details[-1]


def test_pacing_what_ifs_report_conversions():
    pacing = load("pacing", extra=5000, runs=8, auctions=20_000)
    now = run(pacing, workers=0).estimate("adaptive", "extra_value").value
    varied = sensitivity(pacing, workers=0)
    assert varied.headline.startswith("Adaptive's conversions won")
    swings = varied.tables["sensitivity_extra_value"].set_index(["setting", "side"])
    assert swings.loc[("conversions", "lower"), "value"] == pytest.approx(0.75 * now, rel=0.01)
    compared = describe_as_comparison(run(pacing.replace(budget=15_000, baseline={"budget": 10_000}), workers=0))
    assert compared.headline.startswith("For Adaptive, “Conversions won”") and " points" in " ".join(compared.details)


def test_sweep_leads_with_value_and_names_no_estimator_that_misses_the_truth():
    swept = run(load("pacing", runs=8, auctions=20_000, controllers="pid", sweep={"kp": [8, 1000]}), workers=0)
    good, bad = swept.select_rows("value").query("subject == 'pid'")["value"]
    assert swept.headline.startswith(f"For PID, “Conversions won” goes from {good:.1f} to {bad:.1f}")
    assert "PID starts failing" in swept.headline and len(swept.headline.split()) <= 30
    winners = run(load("ope", runs=50, sweep={"exploration": [0.01]}), workers=0).tables["winners"]
    assert "Direct method" not in winners["best"].item()


def test_a_value_over_varying_days_is_not_named_after_one_of_them():
    swept = run(load("demote-clickbait", runs=500, sweep={"days": [3, 90]}), workers=0)
    compared = describe_as_comparison(run(load("demote-clickbait", runs=500, baseline={"days": 3}), workers=0))
    for headline in (swept.headline, compared.headline):
        assert "“Lifetime value”" in headline and "-day value" not in headline


def test_sweep_lists_the_most_severe_warnings_first():
    result = run(load_two_policies(sweep={"erosion": [0.2, 1]}), workers=0)
    notes = [create_note("decisions.weighted_rows", column=f"column {index}") for index in range(6)]
    first, second = result.points
    points = replace(first, diagnostics=notes), replace(second, diagnostics=[create_warning("sampling.single_run")])
    warnings = describe_result(replace(result, points=points)).classify_warnings()
    assert "One run" in next(iter(warnings))
    assert list(warnings.values()) == ["warning", *["info"] * 5]


def test_sweep_leads_with_the_subject_that_the_setting_affects():
    result = run(load("slate", runs=300, policies="greedy,demote,lookahead", sweep={"demotion": [0.1, 0.6]}), workers=0)
    assert result.headline.startswith("For Demote clickbait,") and "the best is Lookahead" in result.details[0]


def test_sweep_names_a_peak_between_its_ends():
    scenario = load("session", policies="lookahead", runs=2000, erosion=0.5, sweep={"foresight": [0, 1, 2, 3, 100]})
    result = run(scenario, workers=0)
    best = result.select_rows("return").set_index("foresight")["value"].idxmax()
    assert 0 < best < 100
    assert f"is highest when “Lookahead's price of patience” is {best:g} click" in result.headline
