"""Advised plans, typed back into the study and checked against row-by-row simulation."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest

from slatelab.engine import advise, run
from slatelab.engine.environments.bandit import draw_log
from slatelab.engine.ope.evaluator import evaluate_policies
from slatelab.engine.ope.feedback import LoggedFeedback
from slatelab.engine.studies.ope.logs import build_problem
from slatelab.engine.studies.ope.power import PowerModel, find_threshold
from slatelab.scenarios import load

TOLERANCE = 0.04  # Between the promised and the delivered power.


def get_advice(result, metric):
    return result.estimate("advice", metric).value


def build_alternative_environment(problem):
    """The environment of `problem`, with the click rates of the incumbent's skipped items set to give `uplift`."""
    environment, scenario = problem.environment, problem.scenario
    target_value = scenario.click_rate * (1 + scenario.uplift)
    extreme = np.where(
        environment.get_logging_policy(0).action_probabilities, environment.rewards, target_value > problem.target_value
    )
    fraction = (target_value - problem.target_value) / (
        replace(environment, rewards=extreme).compute_value(problem.target_probabilities) - problem.target_value
    )
    alternative = replace(environment, rewards=environment.rewards + fraction * (extreme - environment.rewards))
    assert alternative.compute_value(problem.target_probabilities) == pytest.approx(target_value)
    return alternative


def simulate_power(scenario, log_count):
    """Brute force: draw logs and evaluate both rankers with the code that evaluates real logs.

    Logs of more than 20,000 rows are drawn as a count per context, item and reward.
    """
    problem, rng, detected_count = build_problem(scenario), np.random.default_rng(1), 0
    environment = build_alternative_environment(problem)
    cell_probabilities = (
        problem.logging_policy.action_probabilities
        * np.array([1 - environment.rewards, environment.rewards])
        / scenario.contexts
    )
    policies = (problem.target_probabilities, environment.get_logging_policy(0).action_probabilities)
    for _ in range(log_count):
        if scenario.log_size <= 20_000:
            (context, action, reward, _), frequency = (
                draw_log(environment, problem.logging_policy, scenario.log_size, rng),
                None,
            )
        else:
            counts = rng.multinomial(scenario.log_size, cell_probabilities.ravel()).reshape(cell_probabilities.shape)
            reward, context, action = counts.nonzero()
            frequency = counts[reward, context, action].astype(float)
        propensity = problem.logged_propensities[context, action]
        candidates = [
            LoggedFeedback(
                reward.astype(float),
                policy[context, action] / propensity,
                weight_bound=policy.max() / propensity.min(),
                frequency=frequency,
            )
            for policy in policies
        ]
        comparison = evaluate_policies(candidates, ())
        detected_count += (
            all(evaluation.trusted for evaluation in comparison.evaluations)
            and comparison.estimate_difference(0, 1).low > 0
        )
    return detected_count / log_count


def draw_scenario(seed):
    rng = np.random.default_rng(seed)
    choices = {
        "actions": [2, 3, 10, 30],
        "click_rate": [0.005, 0.03, 0.3, 0.5],
        "uplift": [0.005, 0.02, 0.1, 0.3],
        "exploration": [0.002, 0.05, 0.3, 1.0],
        "log_size": [5_000, 100_000, 30_000_000],
        "new_exploration": [0.0, 0.1, 0.5],
        "logger_skill": [0.2, 0.5, 0.8],
    }
    settings = {name: rng.choice(values).item() for name, values in choices.items()}
    return load("ope", **settings, contexts=40, world=seed, seed=seed, runs=2)


def list_plans(scenario):
    """The scenarios that result from typing back each number in the adviser's answer."""
    advice = advise(scenario)
    headline = " ".join([advice.headline, *advice.details])
    plans = [{"exploration": rate} for rate in re.findall(r"Explore on (\S+%)", headline)]
    plans += [{"log_size": size} for size in re.findall(r"it takes ([\d,]+) rows", headline)]
    pairs = re.findall(r"at least ([\d,]+) rows, at (\S+%)", headline)
    plans += [{"log_size": size, "exploration": rate} for size, rate in pairs]
    assert len(plans) == 2, headline
    return [scenario.replace(**plan) for plan in plans]


def assert_delivers_target_power(plan):
    result = run(plan, workers=0)
    assert result.findings.conclusion == "sufficient"
    assert 0.8 <= result.estimate("recommended", "detection_rate").value <= 0.8 + TOLERANCE


def test_headline_wording():
    assert advise(load("ope", click_rate=0.9)).headline == (
        "A 20% uplift is impossible here: the new ranker would gain "
        "9.85% even if visitors clicked every item that differs from today's pick."
    )


@pytest.mark.parametrize("settings", [{"actions": 3}, {"uplift": 0.02}, {"uplift": 0.005, "click_rate": 0.03}])
def test_plans_as_printed_in_the_headline_reach_the_target_power(settings):
    for plan in list_plans(load("ope", runs=2, **settings)):
        assert_delivers_target_power(plan)


@pytest.mark.parametrize("seed", range(12))
def test_min_log_size_is_sufficient_and_a_shorter_log_is_not(seed):
    scenario = draw_scenario(seed)
    log_size = PowerModel(build_problem(scenario)).find_min_log_size(scenario.exploration)
    assert_delivers_target_power(scenario.replace(log_size=log_size))
    assert run(scenario.replace(log_size=round(0.95 * log_size)), workers=0).findings.conclusion == "marginal_power"


@pytest.mark.parametrize(
    "settings",
    [
        {"actions": 3, "exploration": 0.3},
        {"uplift": 0.01, "click_rate": 0.03, "contexts": 20},
        {"uplift": 1, "exploration": 0.5},  # The overlap checks, not the interval, limit the power.
    ],
)
def test_least_log_size_delivers_the_target_power_in_brute_force_simulation(settings):
    scenario = load("ope", **settings)
    plan = scenario.replace(log_size=PowerModel(build_problem(scenario)).find_min_log_size(scenario.exploration))
    assert simulate_power(plan, 1000) == pytest.approx(0.8, abs=TOLERANCE)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(24))
def test_every_plan_of_a_seeded_grid_delivers_the_target_power(seed):
    for plan in list_plans(draw_scenario(seed).replace(runs=50)):
        assert_delivers_target_power(plan)
        assert simulate_power(plan, 2000) == pytest.approx(0.8, abs=TOLERANCE)


def test_adviser_states_the_power_of_a_plan_that_skips_the_target():
    scenario = draw_scenario(97).replace(uplift=0.5)
    advice = advise(scenario)
    stated = int(re.search(r"rows. That plan's power is (\d+)%", " ".join(advice.details))[1]) / 100
    assert stated > 0.82
    plan = scenario.replace(log_size=get_advice(advice, "least_log_size"))
    assert simulate_power(plan, 600) == pytest.approx(stated, abs=TOLERANCE)


def test_power_matches_the_normal_approximation_on_a_long_log():
    # With equal click rates, the interval's floor on the variance does not widen it beyond the normal one.
    scenario = load("ope", uplift=0.01, spread=0)
    problem = build_problem(scenario)
    rewards, incumbent = (
        build_alternative_environment(problem).rewards,
        problem.environment.get_logging_policy(0).action_probabilities,
    )
    incumbent_value = scenario.click_rate
    new_value = incumbent_value * (1 + scenario.uplift)
    squares = sum(
        probability
        * (problem.target_probabilities * (reward - new_value) - incumbent * (reward - incumbent_value)) ** 2
        for reward, probability in ((0, 1 - rewards), (1, rewards))
    )
    variance = (squares / problem.logging_policy.action_probabilities).sum() / scenario.contexts
    expected = (1.96 + 0.8416) ** 2 * variance / (new_value - incumbent_value) ** 2
    assert PowerModel(problem).find_min_log_size(scenario.exploration) == pytest.approx(expected, rel=0.03)


def test_page_and_adviser_report_the_same_power_for_a_small_uplift():
    scenario = load("ope", uplift=0.02, runs=2)
    result, advice = run(scenario, workers=0), advise(scenario)
    assert result.estimate("recommended", "detection_rate") == advice.estimate("advice", "detection_rate")
    assert result.findings.conclusion == "low_power"
    assert result.findings.min_log_size == get_advice(advice, "least_log_size")


def test_plans_table_agrees_with_the_summary_and_the_environment():
    scenario = load("ope")
    advice, problem = advise(scenario), build_problem(scenario)
    plan, model = advice.tables["plans"].set_index("exploration").loc[0.2], PowerModel(problem)
    assert plan["cost"] == pytest.approx(1 - problem.logging_value / scenario.click_rate)
    assert plan["rows_needed"] == get_advice(advice, "least_log_size")
    assert model.compute_power(10_000, 0.2, plan["detectable"]) == pytest.approx(0.8, abs=0.01)
    assert model.compute_power(10_000, 0.97 * get_advice(advice, "least_exploration"), 0.2) < 0.8


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"uplift": 0.01, "exploration": 0}, "No rate of exploration can detect a 1% uplift"),
        ({"propensities": "wrong"}, "propensities are wrong"),
        ({"logger_skill": 1, "new_skill": 1, "new_exploration": 0}, "would gain 0% even"),
    ],
)
def test_adviser_explains_why_there_is_no_plan(settings, expected):
    advice = advise(load("ope", **settings))
    assert expected in " ".join([advice.headline, *advice.details])
    assert advice.findings.min_exploration_plan is advice.findings.min_log_size_plan is None
    assert math.isnan(get_advice(advice, "least_exploration")) and math.isnan(get_advice(advice, "least_log_size"))


@pytest.mark.parametrize(("threshold", "expected"), [(0, 0.05), (0.06231, 0.0624), (999.5, 1000), (12_340, 12_345)])
def test_find_threshold_rounds_up_to_three_digits_within_its_bounds(threshold, expected):
    assert find_threshold(lambda value: value >= threshold, 0.05, 12_345) == expected
