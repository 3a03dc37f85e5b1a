import math
import tracemalloc

import pandas as pd
import pytest

from slatelab.engine import run
from slatelab.engine.runtime.placement import close_pools
from slatelab.scenarios import InputError, load

STUDIES = ["session", "slate", "choc-kale", "pacing", "marketplace", "ope", "screening"]


@pytest.fixture(scope="module", autouse=True)
def stop_ray_afterwards():
    yield
    close_pools()


@pytest.mark.parametrize("preset", STUDIES)
def test_ray_gives_the_same_bits_as_this_process(preset):
    scenario = load(preset, runs=max(2, load(preset).runs // 4))
    in_process, on_ray = run(scenario, workers=0), run(scenario, workers=2)
    assert (in_process.headline, in_process.warnings, in_process.files) == (
        on_ray.headline,
        on_ray.warnings,
        on_ray.files,
    )
    for name, table in (in_process.tables | {"": in_process.summary}).items():
        pd.testing.assert_frame_equal(on_ray.tables.get(name, on_ray.summary), table, check_exact=True)


def test_the_seed_decides_the_numbers():
    first, again, other = (run(load("session", runs=1000, seed=seed), workers=0).summary for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


def test_intervals_have_95_percent_coverage():
    exact = sum(0.45 * (0.4 + 0.6 * min(1, 0.7 + 0.05 * step)) for step in range(24))
    swept = run(load("session", runs=200, policies=["quality"], sweep={"seed": range(400)}), workers=0)
    clicks = swept.summary[swept.summary["metric"] == "clicks"]
    assert ((clicks["low"] < exact) & (exact < clicks["high"])).mean() == pytest.approx(0.95, abs=0.03)


def test_a_precision_is_reached_at_the_same_run_on_any_workers():
    scenario = load("session", precision=0.001)
    in_process, on_ray = run(scenario, workers=0), run(scenario, workers=2)
    deciding = in_process.summary[in_process.summary["metric"] == in_process.primary_metric]
    widest = ((deciding["high"] - deciding["low"]) / 2 / deciding["value"]).max()
    assert 0.0008 < widest <= 0.001
    assert in_process.runs == on_ray.runs and in_process.summary.equals(on_ray.summary)


def test_precision_respects_its_floor_and_run_limits():
    def run_session(**settings):
        return run(load("session", **settings), workers=0)

    assert run_session(precision=0.5, min_runs=300_000).runs >= 300_000
    assert run_session(precision=1e-5, precision_floor=1, max_runs=10**7).runs < 10**6
    capped = run_session(precision=1e-5, max_runs=5000)
    assert capped.runs == 5000 and capped.diagnostics[-1].code == "sampling.precision_not_reached"


def test_progress_brings_partial_results():
    updates = []
    result = run(load("session", runs=2_000_000), workers=0, progress=updates.append)
    partials = [progress.partial() for progress in updates if progress.partial]
    assert len(partials) > 1 and all(partial.partial for partial in partials) and not result.partial
    assert partials[0].runs < partials[-1].runs == result.runs


def test_one_run_has_undefined_intervals_and_says_so():
    result = run(load("session", runs=1), workers=0)
    assert math.isnan(result.estimate("greedy", "clicks").low)
    assert result.diagnostics[-1].code == "sampling.single_run"


@pytest.mark.parametrize("many", [40_000_000, pytest.param(10**9, marks=pytest.mark.long)])
def test_memory_is_flat_in_runs(many):
    def measure_peak_bytes(runs):
        tracemalloc.start()
        result = run(load("session", runs=runs, policies=["quality"]), workers=0)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert result.estimate("quality", "length").value == 24
        return peak_bytes

    assert measure_peak_bytes(many) <= 1.2 * measure_peak_bytes(10_000_000)


def test_a_setting_passed_to_run_is_not_ignored():
    with pytest.raises(InputError, match="Settings are given to load"):
        run(load("session"), workers=0, erosion=0.5)
