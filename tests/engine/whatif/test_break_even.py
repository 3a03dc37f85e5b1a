"""Break-evens against closed-form returns, direct reruns and synthetic gaps."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slatelab.engine import run
from slatelab.engine.reporting.reporter import describe_result
from slatelab.engine.reporting.sweep import round_within
from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.whatif.break_even import find_crossings
from slatelab.engine.whatif.sweep import combine_points
from slatelab.scenarios import load

# Greedy drains a patience of 0.7 by 0.18 × erosion a step. From this erosion on it gets 11 steps, not 12, and its
# return drops below that of Quality first.
EXACT_EROSION = 0.7 / (0.18 * 11)


def load_session(**settings):
    return load(
        "session",
        **{
            "policies": ["greedy", "quality"],
        }
        | settings,
    )


def compute_exact_return(appeal, effect, step_count=24, gamma=0.9):
    patiences = [min(1, 0.7 + effect * step) for step in range(step_count)]
    return sum(gamma**step * appeal * (0.4 + 0.6 * patience) for step, patience in enumerate(patiences) if patience > 0)


@pytest.mark.parametrize("values", [[0, 0.25, 0.5, 1], [0.353, 0.355], [0.3535, 0.36]])
def test_break_even_matches_the_exact_crossing_and_is_quoted_inside_its_range(values):
    below, above = (compute_exact_return(0.85, -0.18 * (EXACT_EROSION + offset)) for offset in (-1e-6, 1e-6))
    assert above < compute_exact_return(0.45, 0.05) < below
    result = run(load_session(sweep={"erosion": values}), workers=0)
    (row,) = result.tables["break_even"].itertuples()
    assert (row.subject, row.rival, row.for_the_lead, row.refined) == ("quality", "greedy", True, True)
    for offset in (-1e-4, 1e-4):
        direct = run(load_session(erosion=row.at + offset), workers=0)
        assert (direct.estimate("quality", "return").value - direct.estimate("greedy", "return").value) * offset > 0
    quoted, low, high = map(float, re.search(r"about (\S+) \(between (\S+) and (\S+)\)", result.details[0]).groups())
    assert low < quoted < high
    assert quoted == pytest.approx(EXACT_EROSION, abs=5e-4)


def test_each_line_of_a_grid_breaks_even_where_direct_runs_change_order():
    scenario = load_session(policies="greedy,quality,lookahead", sweep={"gamma": [0.5, 1], "erosion": [0.6, 1.5]})
    rows = run(scenario, workers=0).tables["break_even"].query("for_the_lead")
    assert set(rows["erosion"]) == {0.6, 1.5}
    for row in rows.itertuples():
        for offset in (-0.003, 0.003):
            direct = run(scenario.without_what_ifs(erosion=row.erosion, gamma=row.at + offset), workers=0)
            lead = direct.estimate(row.subject, "return").value - direct.estimate(row.rival, "return").value
            assert lead * offset > 0


def test_integer_setting_breaks_even_at_the_first_integer_with_the_new_order():
    expected = next(
        count
        for count in range(1, 25)
        if compute_exact_return(0.45, 0.05, count) > compute_exact_return(0.85, -0.144, count)
    )
    result = run(load_session(sweep={"max_steps": [2, 24]}), workers=0)
    assert result.tables["break_even"]["at"].tolist() == [expected]
    assert f"reaches {expected} (between 2 and 24)" in result.details[0]


def test_break_even_at_a_swept_value_is_not_quoted_with_spurious_digits():
    result = run(load_session(sweep={"erosion": [0.35353, 0.9]}), workers=0)
    assert "passes a value just above 0.35353 (between" in result.details[0]


def test_interpolated_break_even_is_quoted_as_a_range():
    scenario = load_session(runs=5000, sweep={"erosion": [0.25, 0.5]})
    results = [run(point, workers=0) for point in scenario.list_sweep_points()]
    headline = describe_result(combine_points(scenario, ["erosion"], scenario.list_sweep_points(), results)).headline
    assert headline.endswith("overtakes Greedy CTR between 0.25 and 0.5.")


@pytest.mark.parametrize(
    ("preset", "settings", "subject"),
    [
        ("session", {"policies": "greedy,quality,trained", "rounds": 3, "runs": 500}, "quality"),
        ("slate", {"policies": "greedy,random,trained", "rounds": 2, "runs": 200}, "trained"),
        ("pacing", {"runs": 3, "auctions": 2000}, "pid"),
    ],
)
def test_omitting_other_subjects_keeps_a_subjects_result(preset, settings, subject):
    scenario = load(preset, **settings)
    full, reduced = (run(one, workers=0) for one in (scenario, scenario.select_subjects({subject})))
    assert len(reduced.summary) < len(full.summary)
    assert reduced.estimate(subject, full.primary_metric) == pytest.approx(full.estimate(subject, full.primary_metric))


def test_insignificant_sign_changes_make_no_break_even():
    gaps = [Estimate(value, value - 1, value + 1) for value in (3, 0.5, -0.5, 0.5, 3, -3)]
    assert list(find_crossings([0, 1, 2, 3, 4, 5], gaps)) == [(4.5, 4, 5, False)]


@given(st.floats(-1e6, 1e6), st.floats(1e-4, 1e6), st.floats(0.001, 0.999))
def test_rounded_break_even_stays_inside_its_range(low, width, fraction):
    value = low + fraction * width
    rounded = round_within(value, low, low + width)
    assert low < rounded < low + width
    assert rounded == pytest.approx(value, rel=0.0051)
