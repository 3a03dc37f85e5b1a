"""Against other libraries' values, on synthetic logs and on real ones."""

import json
from pathlib import Path

import pandas as pd
import pytest

DATA = Path(__file__).parents[3] / "data" / "ope-reference"
OPEN_BANDIT = Path(__file__).parents[5] / "shared" / "data" / "open-bandit"
EXPECTED = json.loads((DATA / "expected.json").read_text())
needs_open_bandit = pytest.mark.skipif(not OPEN_BANDIT.is_dir(), reason="The Open Bandit sample is not beside the repo")


def get_values(result, names):
    return {name: result.estimate("target", name).value for name in names}


@pytest.mark.parametrize("name", ["bandit_benign", "bandit_heavy", "bandit_continuous"])
@pytest.mark.parametrize(("threshold", "shrink"), [(2, 10), (10, 100)])
def test_one_step_estimators_match_reference_values(evaluate, name, threshold, shrink):
    obp, weights = EXPECTED[name]["obp"], EXPECTED[name]["weights_numpy"]
    expected = {
        "ips": obp["ipw"],
        "snips": obp["snipw"],
        **{same: obp[same] for same in ("dm", "dr", "sndr")},
        "clipped_ips": obp[f"clipped_ipw(lambda={threshold})"],
        "switch_dr": obp[f"switch_dr(lambda={threshold})"],
        "shrunk_dr": obp[f"dros(lambda={shrink})"],
        "ess": weights["ess"],
        "mean_weight": weights["mean"],
        "max_weight": weights["max"],
    }
    result = evaluate(DATA / f"{name}.csv.gz", clip=threshold, switch=threshold, shrink=shrink)
    assert get_values(result, expected) == pytest.approx(expected, rel=1e-10)
    assert result.estimate("target", "ips")[1:] == pytest.approx(
        EXPECTED[name]["vw_estimators"]["gaussian_95"], abs=2e-3
    )


@pytest.mark.parametrize(
    ("dropped_columns", "unavailable"),
    [
        ("^$", ()),
        ("prefix|_slate|target_cond", ()),
        ("conditional|_slate|target_prob|q_hat", ("cascade_dr",)),
        ("conditional|prefix|target_prob", ("rips", "snrips", "cascade_dr")),
        ("conditional|prefix|_slate|target_prob", ("rips", "snrips", "cascade_dr", "sips", "snsips")),
    ],
)
def test_slate_estimators_match_reference_values_for_each_probability_form(evaluate, dropped_columns, unavailable):
    log = pd.read_csv(DATA / "slate.csv.gz").sample(frac=1, random_state=0)
    result = evaluate(log.drop(columns=log.filter(regex=dropped_columns).columns))
    expected = {name: value for name, value in EXPECTED["slate"]["obp"].items() if name not in unavailable}
    assert get_values(result, expected) == pytest.approx(expected, rel=1e-10)
    assert not result.summary["metric"].isin(unavailable).any()


@pytest.mark.parametrize("gamma", [1, 0.9])
def test_sequential_estimators_match_reference_values(evaluate, gamma):
    result = evaluate(pd.read_csv(DATA / "sequential.csv.gz").sample(frac=1, random_state=0), gamma=gamma)
    for name, value in EXPECTED["sequential"]["scope_rl"][f"gamma={gamma}"].items():
        assert result.estimate("target", name).value == pytest.approx(value, rel=1e-8 if "sn" in name else 1e-10)


@needs_open_bandit
def test_open_bandit_interval_covers_the_on_policy_value(evaluate, get_diagnostics):
    result = evaluate(OPEN_BANDIT / "bts_all.csv.gz", target="uniform")
    expected = {"ips": 0.0023596395168460, "snips": 0.0023337138931617, "trusted": 1}
    assert get_values(result, expected) == pytest.approx(expected, rel=1e-10)
    _, low, high = result.estimate("target", "recommended")
    assert low < pd.read_csv(OPEN_BANDIT / "random_all.csv.gz")["click"].mean() < high < 0.02
    assert "decisions.heavy_weights" in get_diagnostics(result)


@needs_open_bandit
def test_open_bandit_log_with_a_dominant_weight_is_untrusted(evaluate):
    result = evaluate(OPEN_BANDIT / "bts_women.csv.gz", target="uniform")
    expected = {"ips": 0.0074375775419232, "snips": 0.0023730461434478, "trusted": 0}
    assert get_values(result, expected) == pytest.approx(expected, rel=1e-10)
    assert result.verdicts == {"target": "unjudged"}
