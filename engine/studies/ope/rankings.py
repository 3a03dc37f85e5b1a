"""Ways to judge a ranker on the log of one that sorts by a score, at several shares of shuffled requests.

The requests are the same in every log, so the target ranker has one true value. Users click by the position-based
model.
"""

import math
from dataclasses import replace

import numpy as np

from slatelab.engine.arrays import Ints
from slatelab.engine.core.result import Result
from slatelab.engine.environments.ranking import Exploration, RankingEnvironment, create_ranking_environment
from slatelab.engine.ope.evaluator import PolicyEvaluation, evaluate_policy
from slatelab.engine.ope.feedback import LoggedFeedback
from slatelab.engine.ope.ranking.comparison import RankerComparison
from slatelab.engine.ope.ranking.fitting import fit_ranking_model
from slatelab.engine.ope.ranking.requests import RankedRequests
from slatelab.engine.ope.ranking.values import Outcome, sum_values
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.intervals import Estimate, compute_t_interval
from slatelab.engine.studies.ope.accuracy import METADATA, RECOMMENDED, AccuracyAccumulator, score_evaluations
from slatelab.engine.studies.ope.episodes import accumulate_logs, summarize_by
from slatelab.scenarios.ope import OpeScenario

SHUFFLED_SHARES = (0.02, 0.1, 0.5)
_ESTIMATORS = (RECOMMENDED, "shuffles", "click_rate", "rips")
# Each log fits its click models six times, and so costs as much as one with many times its rows.
_LOG_SHARE, _ROWS_PER_SLOT = 0.25, 20
_MAX_SLOTS = 100_000
# Each ranker's score is the logit of relevance plus its row × two independent errors. The first is the logging policy.
_SCORE_ERRORS = np.array([[1.0, 0.0], [0.4, 0.4]])


def run_ranking_experiment(scenario: OpeScenario, context: ExecutionContext) -> Result[None]:
    """Each method's accuracy on `scenario`, in clicks per slate, with the shuffled share in a column `exploration`."""
    rng, size = np.random.default_rng(scenario.seed), scenario.slate_size
    logit = rng.normal(-2.3, 1.0, (min(scenario.sequences, _MAX_SLOTS // size), size))
    scores = logit.reshape(-1, 1) + rng.standard_normal((logit.size, 2)) @ _SCORE_ERRORS.T
    environment = create_ranking_environment(logit, scores, size, rng)
    fewer_logs = scenario.without_what_ifs(runs=math.ceil(scenario.runs * _LOG_SHARE))
    by_share = accumulate_logs(_simulate_rankings, environment, fewer_logs, "rankings", _ROWS_PER_SLOT * size, context)
    runs = by_share[SHUFFLED_SHARES[0]].log_count
    return Result("ope-rankings", scenario, summarize_by("exploration", by_share), metadata=METADATA, runs=runs)


def _simulate_rankings(environment: RankingEnvironment, batch: Batch) -> dict[float, AccuracyAccumulator]:
    requests, by_share = environment.requests, {}
    true_value = environment.compute_value(requests.rank_items(requests.scores[:, 0]))
    for share in SHUFFLED_SHARES:
        logs = (
            environment.draw_log(Exploration("epsilon_greedy", share), batch.create_rng(run))
            for run in range(batch.runs)
        )
        by_share[share], _ = score_evaluations([_evaluate_log(log, share) for log, _ in logs], _ESTIMATORS, true_value)
    return by_share


def _evaluate_log(log: RankedRequests, share: float) -> PolicyEvaluation:
    chosen = log.rank_items(log.scores[:, 0])
    evaluation = evaluate_policy(_build_feedback(log, chosen, share), ["rips"])
    click_rates = np.bincount(log.step, log.click) + 0.5
    weighted = log.sum_by_request(log.click[chosen] * click_rates[log.step] / click_rates[log.step[chosen]])
    estimates = {
        "shuffles": _estimate_by_click_model(replace(log, logger_score=None), chosen),
        "click_rate": compute_t_interval(float(weighted.mean()), float(weighted.var()), len(weighted)),
    }
    recommended = _estimate_by_click_model(log, chosen)
    return replace(evaluation, recommended=recommended, estimates=evaluation.estimates | estimates, diagnostics=())


def _estimate_by_click_model(log: RankedRequests, chosen: Ints) -> Estimate:
    model = fit_ranking_model(log)
    sums = sum_values(model, model.encoder.encode_requests(log), [chosen], [Outcome(log.click, (1, 0))])
    comparison = RankerComparison(model, sums)
    return comparison.compute_interval(comparison.linearize_value(0))


def _build_feedback(log: RankedRequests, chosen: Ints, share: float) -> LoggedFeedback:
    """With each item's propensity given those above it, when `share` of the requests are shuffled."""
    assert log.logger_score is not None
    rows, remaining = np.arange(len(log.step)), log.step.max() + 1 - log.step
    is_sorted = rows == log.rank_items(log.logger_score)
    was_sorted = log.sum_above(1.0 - is_sorted) == 0
    by_shuffle = share * np.exp(-log.sum_above(np.log(remaining)))
    propensity = (by_shuffle / remaining + (1 - share) * (was_sorted & is_sorted)) / (
        by_shuffle + (1 - share) * was_sorted
    )
    return LoggedFeedback(log.click, (rows == chosen) / propensity, "slate", step=log.step)
