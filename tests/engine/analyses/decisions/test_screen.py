import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.engine import evaluate, load_policy, screen
from slatelab.engine.datasets.decisions import SCREEN_SAMPLES
from slatelab.scenarios import InputError

OPEN_BANDIT = Path(__file__).parents[5] / "shared/data/open-bandit/random_all.csv.gz"


@pytest.fixture(scope="module")
def shop_log():
    return SCREEN_SAMPLES["A shop"]()[0]


@pytest.fixture(scope="module")
def slate_log():
    return SCREEN_SAMPLES["Slates"]()[0]


def test_screen_gives_a_shortlist_a_plan_and_policy_files(shop_log):
    result = screen(shop_log, candidates=30, shortlist=3, traffic=1000, workers=0)
    candidates = result.tables["candidates"]
    assert candidates["shortlisted"].sum() == len(result.files) == 3 and candidates["low"].is_monotonic_decreasing
    assert len(candidates) == 30 and result.findings.log.cluster_column == "user_id"
    arms, per_arm, days = (result.estimate("plan", metric).value for metric in ("arms", "users_per_arm", "days"))
    assert arms == 4 and days == pytest.approx(arms * per_arm / 1000)


def test_exported_policy_is_the_one_that_was_screened(shop_log):
    result = screen(shop_log, candidates=8, shortlist=1, workers=0)
    policy = load_policy(*result.files.values())
    probabilities = policy.probabilities(shop_log)
    logged = probabilities.to_numpy()[np.arange(len(shop_log)), probabilities.columns.get_indexer(shop_log["item"])]
    again = screen(shop_log.assign(target_propensity=logged), candidates=8, workers=0).tables["candidates"]
    ess = again.set_index("name")["ess"]
    assert ess["target_propensity"] == pytest.approx(ess[policy.name], rel=1e-5)


def test_result_is_independent_of_row_and_column_order(shop_log):
    log = shop_log.drop(columns="user_id").head(6000)
    first, second = (
        screen(each, candidates=4, workers=0) for each in (log, log.sample(frac=1, random_state=0).iloc[:, ::-1])
    )
    pd.testing.assert_frame_equal(first.summary, second.summary, rtol=1e-4)


def test_targets_without_training_get_the_verdicts_of_evaluate(get_diagnostics):
    log, overrides = SCREEN_SAMPLES["Three rankers"]()
    result = screen(log, **overrides, features=(), workers=0)
    assert result.verdicts == {"pushy": "breach", "careful": "better", "cheap": "worse"}
    assert result.findings.holdout_row_count == 40_000 and not result.files
    assert get_diagnostics(result)["screen.guardrail_breach"] == {"subject": "pushy", "columns": ["hides"]}
    evaluated = evaluate(log, target=overrides["target"], features=(), workers=0)
    assert result.estimate("careful", "uplift") == pytest.approx(evaluated.estimate("careful", "uplift"), abs=0.004)
    assert evaluated.verdicts == result.verdicts


def test_sweep_has_the_source_of_its_first_point(shop_log):
    single, swept = (
        screen(shop_log.head(6000), candidates=2, sweep=sweep, workers=0) for sweep in (None, {"seed": [0, 1]})
    )
    assert swept.source == single.source and "Features" in swept.source


def test_wording_snapshot():
    log, overrides = SCREEN_SAMPLES["Three rankers"]()
    result = screen(log, **overrides, features=(), workers=0)
    assert result.headline == ("Test “careful” for at least 2 days: it improves click rate by 26% or more.")
    assert result.details == [
        "Confirming its lower bound, a gain of 26%, takes 1,432 users in each of 2 arms, or 2 days.",
        "Detecting a gain of 5% takes 29,019 users in each of 2 arms, or 43 days.",
    ]
    assert result.warnings == ["“pushy” is set aside: it is worse than the logging policy on the guardrail 'hides'."]
    assert result.source["Guardrails"] == "hides must not rise"


def test_target_that_wins_the_next_step_and_loses_the_session_is_rejected(get_diagnostics):
    log, overrides = SCREEN_SAMPLES["Sessions"]()
    result = screen(log, **overrides | {"candidates": 6}, workers=0)
    assert (
        result.estimate("more_clickbait", "next_step_uplift").low > 0 > result.estimate("more_clickbait", "uplift").high
    )
    assert result.verdicts["more_clickbait"] == "worse" and not result.estimate("more_clickbait", "shortlisted").value
    assert get_diagnostics(result)["screen.myopic_gain"]["subject"] == "more_clickbait"
    # Training on the return, too, steers away from clickbait while the session has far to go.
    first_steps = log[log["step"] == 1]
    assert load_policy(next(iter(result.files.values()))).probabilities(first_steps)["clickbait"].mean() < 0.3


def test_slate_policies_fill_a_slate_and_use_no_item_features(slate_log, get_diagnostics):
    result = screen(slate_log.assign(color=slate_log["item"].str.len()), candidates=6, workers=0)
    assert get_diagnostics(result)["decisions.omitted_features"]["columns"] == ["color"]
    shown = load_policy(next(iter(result.files.values()))).choose(slate_log.head(50), seed=0)
    assert shown.shape == (50, 3) and (shown.nunique(axis=1) == 3).all()
    with pytest.raises(InputError, match="'color', which varies within one 'slate_id'"):
        screen(slate_log.assign(color=slate_log["item"].str.len()), features=["color"], workers=0)


def test_leaking_columns_are_not_trained_on(shop_log, get_diagnostics):
    rng = np.random.default_rng(0)
    leaky = shop_log.assign(
        seconds=shop_log["click"] * rng.exponential(30, len(shop_log)), shelf=shop_log["item"].str.upper()
    )
    result = screen(leaky, candidates=2, workers=0)
    assert sorted(result.findings.features) == ["age", "device", "past_evening_share", "tenure_months"]
    assert sorted(get_diagnostics(result)["decisions.omitted_features"]["columns"]) == ["seconds", "shelf"]


def test_session_length_is_not_used_as_a_feature():
    log = SCREEN_SAMPLES["Sessions"]()[0].head(30_000).drop(columns="more_clickbait")
    result = screen(log.assign(length=log.groupby("session_id")["step"].transform("max")), candidates=1, workers=0)
    assert result.findings.features == ["patience", "step"]


def test_deterministic_logging_leaves_every_candidate_unjudged(shop_log):
    result = screen(shop_log.assign(propensity=1.0), candidates=5, workers=0)
    assert set(result.verdicts.values()) == {"unjudged"} and not result.files
    assert result.findings.log.is_deterministic and np.isnan(result.estimate("plan", "rows_needed").value)


@pytest.mark.parametrize(
    ("change", "overrides", "message"),
    [
        (lambda log: log, {"candidates": 0}, "No candidate was found"),
        (lambda log: log, {"candidates": 101}, "'candidates'"),
        (lambda log: log, {"features": ["click"]}, "not known before the action"),
        (lambda log: log.assign(user_id=1), {}, "nothing can be held out"),
        (lambda log: log.assign(item="books"), {}, "only one action"),
        (lambda log: log.assign(item=np.arange(len(log))), {}, "2,000 actions, and the limit is 1,000"),
        (lambda log: log.drop(columns="propensity"), {}, "'propensity'"),
    ],
)
def test_untrainable_log_raises_with_its_cause(shop_log, change, overrides, message):
    with pytest.raises(InputError, match=message):
        screen(change(shop_log.head(2000)), **overrides, workers=0)


def test_targets_are_screened_when_training_is_impossible(slate_log, get_diagnostics):
    marginal = slate_log.head(3000).rename(columns={"propensity": "propensity_marginal"})
    result = screen(marginal, target="uniform", workers=0)
    assert list(result.verdicts) == ["uniform"]
    assert "screen.training_skipped" in get_diagnostics(result)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    rows=st.sampled_from([4, 7, 600]),
    reward=st.sampled_from(["none", "all", "clicks", "signed", "huge"]),
    min_propensity=st.sampled_from([1e-300, 0.3, 1.0]),
    form=st.sampled_from([(), ("session_id", "step"), ("slate_id", "position")]),
    feature=st.sampled_from([np.nan, 1.0, 1e12]),
)
def test_degenerate_logs_give_finite_estimates(rows, reward, min_propensity, form, feature):
    rng, index = np.random.default_rng(0), np.arange(rows)
    rewards = {"none": 0, "all": 1, "clicks": index % 3 // 2, "signed": rng.normal(size=rows), "huge": 1e12 * index}
    columns = {"action": index % 3, "reward": rewards[reward], "propensity": np.where(index % 5, 1 / 3, min_propensity)}
    log = pd.DataFrame(columns | {"x": feature * (index // 2)} | dict(zip(form, divmod(index, 2), strict=False)))
    result = screen(log, candidates=3, workers=0)
    assert np.isfinite(result.tables["candidates"][["value", "low", "high", "bound"]]).all(axis=None)
    assert "nan" not in " ".join([result.headline, *result.details]).split() and len(result.headline.split()) <= 30


@pytest.mark.skipif(not OPEN_BANDIT.exists(), reason="needs the Open Bandit sample")
def test_open_bandit_sample_has_no_winner_and_reports_required_rows(call_command):
    roles = ["--column", "action=item_id", "--column", "reward=click", "--column", "propensity=propensity_score"]
    output = json.loads(call_command("screen", str(OPEN_BANDIT), *roles, "--format", "json", "--workers", "0").stdout)
    summary = pd.DataFrame(output["summary"]).set_index("metric")["value"]
    assert not summary[["better"]].any() and summary["rows_needed"] > 1_000_000
    assert not any("leaves out" in warning for warning in output["warnings"])


def test_long_sessions_get_some_trusted_candidates(get_diagnostics):
    """Uniform logging over 20 steps, and action 1 is clicked twice as often."""
    rng = np.random.default_rng(0)
    episode, step = np.indices((3000, 20)).reshape(2, -1)
    action = rng.integers(2, size=len(step))
    reward = (rng.random(len(step)) < 0.2 + 0.2 * action) * 1
    log = pd.DataFrame({"episode": episode, "step": step, "action": action, "reward": reward, "propensity": 0.5})
    result = screen(log, candidates=40, workers=0)
    assert "better" in result.verdicts.values()
    assert get_diagnostics(result)["screen.mostly_untrusted"]["untrusted_count"] > 20
