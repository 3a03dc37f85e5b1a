"""Breaches of the cap on cost per conversion are counted and diagnosed."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.dashboard.charts.view import get_view
from slatelab.engine import replay, run
from slatelab.engine.policies.pacing.controllers import CONTROLLER_NAMES
from slatelab.engine.reporting.reporter import describe_result
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.studies.pacing.grids import run_disturbance_grid
from slatelab.scenarios import load


def get_causes(result, subject):
    """The cause code of each symptom of `subject`."""
    rows = result.tables["causes"].query("subject == @subject")
    return dict(zip(rows["symptom"], rows["cause_code"], strict=True))


def test_breach_is_diagnosed_and_shown_in_tiles():
    result = run(load("pacing", cpa_cap=10, delay=60, controllers="throttle"), workers=0)
    assert result.estimate("throttle", "cpa").value == pytest.approx(21.37, abs=0.05)
    assert result.estimate("throttle", "cap_breach_rate").value == 1
    assert get_causes(result, "throttle") == {"breaks_cap": "delayed_cap_stop", "underspends": "above_cap"}
    assert "cap broken on 100% of days" in str(get_view("pacing").build_tiles(result))


@settings(max_examples=40)
@given(
    seed=st.integers(0, 1000),
    cpa_cap=st.sampled_from([3, 10, 14, 30]),
    delay=st.sampled_from([0, 5, 60]),
    auction=st.sampled_from(["first", "second"]),
)
def test_single_flight_is_a_breach_exactly_if_its_cpa_exceeds_the_cap(seed, cpa_cap, delay, auction):
    overrides = {"seed": seed, "cpa_cap": cpa_cap, "delay": delay, "auction": auction}
    result = run(load("pacing", runs=1, auctions=3000, controllers=CONTROLLER_NAMES, **overrides), workers=0)
    values = result.summary.pivot(index="subject", columns="metric", values="value")
    expected = values.reindex(columns=["cpa"])["cpa"] > cpa_cap * (1 + 1e-6)
    assert values["cap_breach_rate"].astype(bool).equals(expected)
    assert not expected["hindsight"]
    assert delay > 0 or not expected.any()
    assert ("is broken by" in " ".join(result.details)) == expected.any()
    assert all(("breaks_cap" in get_causes(result, name)) == expected[name] for name in CONTROLLER_NAMES)


def test_disturbance_grid_reports_breach_of_best_controller():
    result = describe_result(run_disturbance_grid(load("pacing", cpa_cap=10, runs=8), ExecutionContext()))
    delayed_result = run(load("pacing-late-spend", cpa_cap=10, runs=8), workers=0)
    rate = delayed_result.estimate("adaptive", "cap_breach_rate").value
    rates = result.select_rows("cap_breach_rate").query("subject == 'adaptive'").set_index("preset")["value"]
    assert rates.max() == rates["pacing-late-spend"] == rate > 0
    assert f" {rate:.0%} " in result.headline


def test_replay_detects_breach_caused_by_delay():
    # Auctions at $1 build up slack under the $2 cap. A late cap stop then spends that slack many times over at $10.
    log = pd.DataFrame({"value": 1.0, "price": np.repeat([1.0, 10.0], 1200)})
    immediate, delayed = (
        replay(log, budget=1e5, cpa_cap=2, delay=delay, controllers="asap", workers=0) for delay in (0, 360)
    )
    expensive_count = 1200 // 8  # Each uses $8 of the $1,200 of slack.
    assert immediate.estimate("asap", "spend").value == 1200 + 10 * expensive_count
    assert immediate.estimate("asap", "cap_breach_rate").value == 0
    assert "breaks_cap" not in get_causes(immediate, "asap")
    assert delayed.estimate("asap", "cpa").value > 2
    assert delayed.estimate("asap", "cap_breach_rate").value == 1
    assert get_causes(delayed, "asap")["breaks_cap"] == "delayed_cap_stop"
