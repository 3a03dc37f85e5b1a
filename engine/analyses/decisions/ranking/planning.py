"""How a ranker should explore: what each way costs, and how many requests it takes to detect an uplift.

The log's own requests are served again in simulation, to users who click as its fitted model says, and the estimator's
variance is measured on that log. Its interval also has a part F, for what no log can check, which more requests do not
shrink. So with the sampling variance S / n, a true uplift u is found with the stated power once

    u = z₀.₉₇₅ √(S / n + F) + z_power √(S / n),

where u is measured on the log scale of `comparison`'s intervals.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.special import exprel, ndtri

from slatelab.engine.analyses.decisions.exploration import ExplorationPlan
from slatelab.engine.analyses.decisions.ranking.assessment import MAX_UNOBSERVED_SHARE
from slatelab.engine.analyses.decisions.ranking.sample import RankingSample
from slatelab.engine.arrays import Floats
from slatelab.engine.environments.ranking import Exploration, RankingEnvironment
from slatelab.engine.ope.evaluator import LOGGING_POLICY
from slatelab.engine.ope.ranking.click_models import ClickModel, ClickModelName
from slatelab.engine.ope.ranking.comparison import RankerComparison
from slatelab.engine.ope.ranking.design import Design, DesignEncoder, NormalScores
from slatelab.engine.ope.ranking.fitting import MIN_PAIR_CLICKS, RankingModel, tabulate_exposures
from slatelab.engine.ope.ranking.moments import Prior, solve_equations
from slatelab.engine.ope.ranking.position_bias import PairFinder
from slatelab.engine.ope.ranking.values import Outcome, sum_values
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.intervals import Z95
from slatelab.scenarios.values import round_significant

ASSUMED_CORRELATION = 0.7  # Of a candidate's scores with the logging policy's, if the log has no candidate.
# If nothing identifies the position bias: its possible shares of the fall in the log click rate, and that without a
# candidate to tell by.
_POSITION_SHARES, _ASSUMED_POSITION_SHARE = (0.5, 0.7, 0.9), 0.7
_SHUFFLED_SHARES, _SWAPPED_SHARES = (0.02, 0.05, 0.1, 0.2), (0.2, 0.5, 1.0)
_TEMPERATURES = (0.5, 1.5, 4.0)  # In median gaps between the scores of shown neighbors.
_MIN_PLANNED_CLICKS = 1000  # With fewer, the estimator is noisier than its variance at the true model says.
_MIN_SLOTS = 50_000  # Of a simulated log.
_MAX_SIZE_RATIO = 2  # The simulation is repeated if the log that it was set up for is off by more than this.
_ITERATION_COUNT, _MAX_BEND = 4, 0.8  # At a bend of 1, no position bias could undo the uplift.
_PRIOR_SCALE = 1e-4  # The prior's share of the information vanishes as a log grows.


def plan_ranking_exploration(
    sample: RankingSample, uplift: float, power: float, seed: int, context: ExecutionContext
) -> list[ExplorationPlan]:
    """The plans for the log of `sample` to detect a relative `uplift` with `power`, for each of its candidates."""
    simulator, plans = _Simulator.from_sample(sample, uplift, power, np.random.default_rng(seed)), []
    explorations = [
        Exploration(),
        *(Exploration("adjacent_swaps", share) for share in _SWAPPED_SHARES),
        *(Exploration("epsilon_greedy", share) for share in _SHUFFLED_SHARES),
        *(
            Exploration("softmax", round_significant(gap * each, 2))
            for gap in _find_gap(sample)
            for each in _TEMPERATURES
        ),
    ]
    guess = float(len(simulator.environment.requests.slot_bounds))
    for index, exploration in enumerate(explorations):
        context.report_progress(index / len(explorations), "Simulating ways to explore")
        cost, count = simulator.simulate_plan(exploration, guess, seed)
        if max(count / guess, guess / count) > _MAX_SIZE_RATIO:
            count = simulator.simulate_plan(exploration, guess := count, seed)[1]
        plans.append(ExplorationPlan(exploration, cost, count))
    return plans


def _find_gap(sample: RankingSample) -> list[float]:
    """The median gap in the logging policy's score, if the log has one whose near ties can be used."""
    requests = sample.blocks[0].design.requests
    if requests.logger_score is None or sample.model.checks["near_ties"].status not in ("used", "absent"):
        return []
    gaps = np.abs(np.diff(requests.logger_score[requests.slots]))[requests.step[requests.slots[1:]] > 0]
    return [float(np.median(gaps[gaps > 0]))] if gaps.any() else []


def _fit_environment(
    design: Design, prior: Prior, name: ClickModelName, log_examination: Floats, share: float
) -> tuple[ClickModel, RankingEnvironment]:
    """The click model `name` with τ fixed at `share` × `log_examination`, and the users whom it describes."""
    prior = replace(prior, mean=np.concatenate([share * log_examination, prior.mean[len(log_examination) :]]))
    model = solve_equations(prior.create_model(name), design, (), prior)
    theta = np.exp(design.position_terms @ model.log_examination)
    return model, RankingEnvironment(design.requests, model.predict_relevance(design), theta, model.satisfaction)


def _find_position_share(fit_share: Callable[[float], tuple[ClickModel, RankingEnvironment]], uplift: float) -> float:
    """The share of the fall in the click rate that is due to position, if the best candidate truly gains `uplift`."""

    def compute_uplift(share: float) -> float:
        environment = fit_share(share)[1]
        requests = environment.requests
        best = max(environment.compute_value(requests.rank_items(scores)) for scores in requests.scores.T)
        return best / environment.compute_value(requests.slots) - 1

    uplifts = np.maximum.accumulate([compute_uplift(share) for share in _POSITION_SHARES])
    return float(np.interp(uplift, uplifts, _POSITION_SHARES))


@dataclass(frozen=True, eq=False)
class _Simulator:
    environment: RankingEnvironment
    model: RankingModel  # Its click model is that of the simulated users.
    uplift: float
    power: float

    @classmethod
    def from_sample(cls, sample: RankingSample, uplift: float, power: float, rng: np.random.Generator) -> Self:
        """Without a usable score, the logged order stands in for it."""
        requests, fitted = sample.blocks[0].design.requests, sample.model
        if not _find_gap(sample):
            lengths = np.diff(requests.slot_bounds)[requests.request]
            requests = replace(requests, logger_score=-np.minimum(requests.step, lengths).astype(float))
        assert requests.logger_score is not None
        if not (has_candidates := bool(requests.scores.shape[1])):
            shared = NormalScores.fit(requests.logger_score).transform_scores(requests.logger_score)
            scores = rng.normal(ASSUMED_CORRELATION * shared, math.sqrt(1 - ASSUMED_CORRELATION**2))
            requests = replace(requests, scores=scores[:, None])
        encoder = replace(fitted.encoder, score_maps=DesignEncoder.fit(requests).score_maps)
        design = encoder.encode_requests(requests)
        prior, log_examination = Prior.from_design(design), fitted.click_model.log_examination
        if not fitted.pair_finder.sources:
            log_examination = 2 * prior.mean[: prior.position_term_count]  # The whole fall in the click rate.
            fit_share = partial(_fit_environment, design, prior, fitted.click_model.name, log_examination)
            log_examination *= _find_position_share(fit_share, uplift) if has_candidates else _ASSUMED_POSITION_SHARE
        click_model, environment = _fit_environment(design, prior, fitted.click_model.name, log_examination, 1)
        prior = replace(
            prior, precision=_PRIOR_SCALE * prior.precision, score_covariance=_PRIOR_SCALE**2 * prior.score_covariance
        )
        return cls(environment, replace(fitted, encoder=encoder, click_model=click_model, prior=prior), uplift, power)

    def simulate_plan(self, exploration: Exploration, request_count: float, seed: int) -> tuple[float, float]:
        """The cost and the requests needed, with the pairs that a log of about `request_count` requests would use."""
        environment, uses_repeats = self.environment, "repeats" in self.model.pair_finder.sources
        if uses_repeats:  # They are rarer in a shorter log.
            slot_count = request_count * np.diff(environment.requests.slot_bounds).mean()
            environment = environment.select_first(max(int(slot_count), _MIN_SLOTS))
        sorted_value = environment.draw_log(Exploration(), np.random.default_rng(seed))[1]
        log, value = environment.draw_log(exploration, np.random.default_rng(seed))
        design, size = self.model.encoder.encode_requests(log), len(log.slot_bounds) - 1
        finder = PairFinder.fit(design, value * request_count)
        finder = finder.select_sources(each for each in finder.sources if uses_repeats or each != "repeats")
        pairs = finder.find_pairs(design).values()
        if not (pair_clicks := sum(float(log.click[each.first].sum()) for each in pairs)):
            return 1 - value / sorted_value, math.nan
        exposures = tabulate_exposures(self.model.click_model, design, finder)
        model = replace(self.model, pair_finder=finder, exposures=exposures)
        sums = sum_values(model, design, map(log.rank_items, log.scores.T), [Outcome(log.click, (1, 0))])
        comparison = RankerComparison(model, sums)
        floors = _MIN_PLANNED_CLICKS / log.click.sum(), 2 * MIN_PAIR_CLICKS / pair_clicks
        factors = [self._compute_size_factor(comparison, index, value) for index in range(log.scores.shape[1])]
        return 1 - value / sorted_value, size * float(np.max([*floors, *factors]))

    def _compute_size_factor(self, comparison: RankerComparison, index: int, value: float) -> float:
        """n over the simulated log's size, from the module's equation, which is quadratic in √(S / n)."""
        difference, effect = comparison.linearize_difference(index, LOGGING_POLICY), self.uplift * value
        variance, z_power = comparison.compute_variance(difference), float(ndtri(self.power))
        if effect**2 <= Z95**2 * variance.assumed or difference.unobserved > MAX_UNOBSERVED_SHARE * value:
            return math.nan
        if not (simulated := variance.sampling + variance.prior):
            return 0.0
        curvature, needed = comparison.compute_curvature(difference) / simulated**2, simulated
        for _ in range(_ITERATION_COUNT):
            bend = min(effect * max(curvature, 0) * (needed / (needed + variance.assumed)) ** 2, _MAX_BEND)
            distance = effect / float(exprel(math.log1p(-bend)))
            slack = distance**2 - Z95**2 * variance.assumed
            needed = (
                slack / (distance * z_power + math.sqrt((distance * z_power) ** 2 + (Z95**2 - z_power**2) * slack))
            ) ** 2
        return simulated / needed
