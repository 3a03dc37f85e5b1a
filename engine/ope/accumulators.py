"""The two passes over a log. Each reduces a block to sums that merge, so memory does not depend on the log's length.

The first pass (`accumulate_value_sums`) gives the point estimates. The second (`accumulate_variance_sums`) gives each
cluster's influence ψ on them: to first order, an estimate's error is Σ ψ, and so its variance is Σ ψ².
"""

import math
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from slatelab.engine.arrays import Floats
from slatelab.engine.ope.differences_in_q import Expansion, sum_expansion_terms
from slatelab.engine.ope.estimators import WEIGHT_TRANSFORMS, Estimator, assign_weight_bins, sum_by_bin, tune_threshold
from slatelab.engine.ope.feedback import EpisodeIndex, EstimatorOptions, WeightedRows, Weighting
from slatelab.engine.ope.sampling import sum_sampling_moments
from slatelab.engine.ope.tails import SIDE_SIGNS, Maximum, TailSample

_MIN_NORMALIZER = 1e-160  # Dividing by less could overflow.
_MIN_RELIABLE_EPISODES, _MAX_SPARSE_EPISODES = 50, 15  # In effective episodes at one step.
_SPARSE_SHARE_FACTOR = 3  # A log that lacks long sessions also understates how many are missing.


@dataclass
class SumAccumulator:
    """Named totals and maxima. Totals by step may differ in length from block to block."""

    totals: dict[Hashable, Any] = field(default_factory=dict)
    maxima: dict[Hashable, float] = field(default_factory=dict)

    def merge(self, other: SumAccumulator) -> None:
        """Add `other` to this accumulator in place."""
        for key, value in other.totals.items():
            self.totals[key] = _add_padded(self.totals[key], value) if key in self.totals else value
        for key, value in other.maxima.items():
            self.maxima[key] = max(self.maxima.get(key, value), value)


def _add_padded(first: Any, second: Any) -> Any:
    if np.shape(first) == np.shape(second):
        return first + second
    length = max(len(first), len(second))
    return np.pad(first, (0, length - len(first))) + np.pad(second, (0, length - len(second)))


def accumulate_value_sums(rows: WeightedRows, estimators: Iterable[Estimator]) -> SumAccumulator:
    """The first pass over the block `rows`: the sums from which `estimators` compute their values."""
    episodes, feedback = rows.episodes, rows.feedback
    returns = episodes.sum_discounted(feedback.reward)
    totals: dict[Hashable, Any] = {
        "episodes": episodes.count,
        "population": episodes.population_size,
        "returns": episodes.sum_values(episodes.weight_episodes(returns)),
        "unsupported": feedback.unsupported_share * episodes.population_size,
    }
    for estimator in estimators:
        weighting, uses_model = estimator.weighting, estimator.uses_model
        if uses_model and "direct" not in totals:
            totals["direct"] = episodes.sum_values(episodes.weight_episodes(rows.direct_values))
        if weighting is None:
            continue
        weight = rows.get_weight(weighting)
        if ("weight", weighting) not in totals:
            totals["weight", weighting] = episodes.sum_by_step(weight)
            totals["ending", weighting] = episodes.sum_by_final_step(weight)
            if feedback.step is not None:
                totals["weight²", weighting] = episodes.sum_by_step(weight, episodes.weight_rows(weight))
                totals["ending²", weighting] = episodes.sum_by_final_step(weight * episodes.weight_rows(weight))
        if weighting == "expansion":
            totals |= sum_expansion_terms(rows)
        elif ("weighted", weighting, uses_model) not in totals:
            totals["weighted", weighting, uses_model] = episodes.sum_by_step(weight, rows.get_outcome(uses_model))
    if feedback.step is not None:
        totals["rows"] = np.bincount(feedback.step, feedback.sample_weight)
    totals |= _sum_binned_terms(rows, {estimator.uses_model for estimator in estimators if estimator.weight_transform})
    shortest = 0 if feedback.step is None else feedback.step[episodes.last].min()
    maxima = {"return": returns.max(), "-return": -returns.min(), "-shortest": -shortest}
    maxima["reward"], maxima["-reward"] = (
        (maxima["return"], maxima["-return"])
        if feedback.step is None
        else (feedback.reward.max(), -feedback.reward.min())
    )
    maxima["sample weight"] = 1 if episodes.sample_weight is None else episodes.sample_weight.max()
    return SumAccumulator(
        totals, {"bound": feedback.weight_bound} | {key: float(value) for key, value in maxima.items()}
    )


def accumulate_extreme_returns(rows: WeightedRows) -> SumAccumulator:
    """The first pass over the block `rows` for all policies: by side, the `Maximum` of the sign × the returns."""
    returns = rows.episodes.sum_discounted(rows.feedback.reward)
    totals: dict[Hashable, Any] = {
        ("extreme", side): Maximum(SIDE_SIGNS[side] * float(extreme), rows.episodes.sum_values(returns == extreme))
        for side, extreme in enumerate((returns.min(), returns.max()))
    }
    return SumAccumulator(totals)


def accumulate_tail_samples(rows: WeightedRows, weights: Floats, extremes: SumAccumulator) -> SumAccumulator:
    """The second pass over the block `rows` for all policies: a `TailSample` for each side without a bound.

    Args:
        rows: One block.
        weights: s × u, of shape (estimates, episodes).
        extremes: The merged results of `accumulate_extreme_returns`.
    """
    sums = SumAccumulator()
    for side, sign in enumerate(SIDE_SIGNS):
        if not extremes.totals["extreme", side].is_bound:
            values = sign * rows.episodes.sum_discounted(rows.feedback.reward)
            minimum = -extremes.totals["extreme", 1 - side].value
            sums.totals["tail sample", side] = TailSample.from_block(values, weights, minimum, rows.episodes.frequency)
    return sums


def _sum_binned_terms(rows: WeightedRows, model_flags: set[bool]) -> dict[Hashable, Floats]:
    if not model_flags:
        return {}
    weight = rows.get_weight("prefix")
    bins = assign_weight_bins(weight)

    def stack_bin_sums(*columns: Floats) -> Floats:
        return np.array([sum_by_bin(bins, rows.episodes.apply_frequency(column)) for column in columns])

    weight = rows.episodes.weight_rows(weight)
    totals: dict[Hashable, Floats] = {"bins": stack_bin_sums(rows.episodes.episode_sizes, weight)}
    for uses_model in model_flags:
        terms = weight * rows.get_outcome(uses_model)
        totals["bins", uses_model] = stack_bin_sums(terms, terms * terms)
    return totals


class PointEstimates:
    """The values of one target policy's `estimators`, and their normalizers, from the first pass's `sums`."""

    def __init__(self, sums: SumAccumulator, estimators: Mapping[str, Estimator], options: EstimatorOptions) -> None:
        self.sums = sums
        self.estimators = estimators
        totals = sums.totals
        self.episode_count = int(totals["episodes"])
        count = self.population_size = float(totals["population"])
        self.mean_sample_weight = count / self.episode_count
        self.logging_value = float(totals["returns"] / count)
        self.direct_value = float(totals.get("direct", 0.0) / count)
        self.return_range = (-sums.maxima["-return"], sums.maxima["return"])
        self.step_shares: dict[Weighting, Floats] = {}
        self._normalizers: dict[Weighting, Floats] = {}
        for weighting in dict.fromkeys(estimator.weighting for estimator in estimators.values() if estimator.weighting):
            active_weight = totals["weight", weighting]
            self.discount = options.gamma ** np.arange(len(active_weight))
            total_weight = _add_ended_episodes(active_weight, totals["ending", weighting])
            # A step counts by the weight of the episodes that reach it, which the missing weight may do.
            importance = self.discount * (np.maximum(active_weight, 0) + np.maximum(count - total_weight, 0))
            self.step_shares[weighting] = importance / importance.sum()
            self._normalizers[weighting] = np.where(total_weight > _MIN_NORMALIZER, total_weight, np.inf)
        self.thresholds = {
            estimator.weight_transform: getattr(options, estimator.weight_transform)
            or tune_threshold(
                estimator.weight_transform,
                *totals["bins"] / self.mean_sample_weight,
                *totals["bins", estimator.uses_model],
            )
            for estimator in estimators.values()
            if estimator.weight_transform
        }
        self.expansion = Expansion(totals, self.discount) if "expansion" in self.step_shares else None
        # Without the weight transforms, whose correction the second pass adds.
        self.values = {name: self._compute_value(estimator) for name, estimator in estimators.items()}

    def compute_step_means(self, estimator: Estimator) -> tuple[Floats, Floats]:
        """Σ_i W y / D_t and D_t of `estimator`, which broadcast to the shape (steps,)."""
        assert estimator.weighting
        count = np.array([self.population_size])
        divisor = self._normalizers[estimator.weighting] if estimator.self_normalized else count
        return self.sums.totals["weighted", estimator.weighting, estimator.uses_model] / divisor, divisor

    def compute_stepwise_ess(self, weighting: Weighting) -> float:
        """1 / Σ_t s_t / m_t for step t's share s_t and effective size m_t, with its missing weight as one episode."""
        totals = self.sums.totals
        if ("weight²", weighting) not in totals:
            return math.inf
        weight = _add_ended_episodes(totals["weight", weighting], totals["ending", weighting])
        squares = _add_ended_episodes(totals["weight²", weighting], totals["ending²", weighting])
        count = self.population_size
        inverse_sizes = (squares + np.maximum(count - weight, 0) ** 2) / np.maximum(weight, count) ** 2
        # An expansion extrapolates to the longer sessions, and allows for that in its margins for bias.
        sparse_share = 0.0 if weighting == "expansion" else self._compute_sparse_share(weighting)
        sparse_penalty = (_SPARSE_SHARE_FACTOR * sparse_share) ** 2
        return float(1 / (self.step_shares[weighting] @ inverse_sizes + sparse_penalty))

    def _compute_sparse_share(self, weighting: Weighting) -> float:
        """The share of the target policy's steps, beyond the logged ones, at which few effective episodes remain.

        The weights can pass every check although the log lacks the long sessions that the target policy would cause.
        """
        active_weight, squares = self.sums.totals["weight", weighting], self.sums.totals["weight²", weighting]
        # From the first step with too few effective episodes, extrapolate by the rate at which episodes end.
        start = int(np.argmax(active_weight**2 < _MIN_RELIABLE_EPISODES * squares))
        if not start or not active_weight[start // 2]:
            return 0.0
        survival_rate = min(active_weight[start] / active_weight[start // 2], 1) ** (1 / (start - start // 2))
        survival = survival_rate ** np.arange(len(active_weight) - start)
        excess_weight = max(active_weight[start] - self.sums.totals["rows"][start], 0) * survival
        is_sparse = active_weight**2 <= _MAX_SPARSE_EPISODES * squares
        sparse_weight = self.discount[start:] @ (excess_weight * is_sparse[start:])
        return float(sparse_weight / (sparse_weight + active_weight @ self.discount))

    def _compute_value(self, estimator: Estimator) -> float:
        if self.expansion and estimator.weighting == "expansion":
            return self.logging_value + self.expansion.uplift
        weighted = self.discount @ self.compute_step_means(estimator)[0] if estimator.weighting else 0.0
        return float(weighted + self.direct_value * estimator.uses_model)


def _add_ended_episodes(active_weight: Floats, ending_weight: Floats) -> Floats:
    """A total by step, with the episodes that ended before each step."""
    return active_weight if len(active_weight) == 1 else active_weight + np.append(0.0, np.cumsum(ending_weight[:-1]))


def compute_influence(rows: WeightedRows, estimates: PointEstimates, name: str) -> Floats:
    """ψ of the estimator `name` in `estimates` for the block `rows`, with the shape (episodes,)."""
    return rows.episodes.weight_episodes(_compute_unweighted_influence(rows, estimates, name))


def _compute_unweighted_influence(rows: WeightedRows, estimates: PointEstimates, name: str) -> Floats:
    estimator, episodes = estimates.estimators[name], rows.episodes
    if estimator.weighting is None:
        return (rows.direct_values - estimates.direct_value) / estimates.population_size
    weight, outcome = rows.get_weight(estimator.weighting), rows.get_outcome(estimator.uses_model)
    psi: Floats
    if estimator.self_normalized:
        means, divisor = estimates.compute_step_means(estimator)
        psi = episodes.sum_discounted(
            weight * (outcome - episodes.broadcast_to_rows(means)) * episodes.broadcast_to_rows(1 / divisor)
        )
        if episodes.step is not None:
            psi -= episodes.sum_after_end(weight, estimates.discount * means / divisor)
        if estimator.uses_model:
            psi += (rows.direct_values - estimates.direct_value) * (1 / estimates.population_size)
        return psi
    if estimator.weight_transform:
        weight = WEIGHT_TRANSFORMS[estimator.weight_transform](weight, estimates.thresholds[estimator.weight_transform])
    psi = episodes.sum_discounted(weight * outcome)
    psi += rows.direct_values - estimates.values[name] if estimator.uses_model else -estimates.values[name]
    psi *= 1 / estimates.population_size
    return psi


def accumulate_variance_sums(
    rows: WeightedRows, estimates: PointEstimates, eligible: Collection[str]
) -> tuple[SumAccumulator, list[tuple[Floats, Floats]]]:
    """The second pass over the block `rows`.

    Args:
        rows: One block.
        estimates: The result of the first pass over the whole log.
        eligible: The estimators that may be recommended, which get the sums for a score interval.

    Returns:
        The sums and, for each of `eligible`, the clusters' ψ and the episodes' s × u, by which estimates are paired.
    """
    episodes, sums, columns = rows.episodes, SumAccumulator(), []
    returns = episodes.sum_discounted(rows.feedback.reward)
    weights: dict[Weighting, Floats] = {}
    for name, estimator in estimates.estimators.items():
        if estimates.expansion and estimator.weighting == "expansion":
            influences = estimates.expansion.compute_influences(rows)
            sums.totals |= estimates.expansion.sum_influence_moments(rows, influences)
            episode_psi = _compute_logging_influence(episodes, returns, estimates)
            episode_psi += estimates.expansion.combine_terms(influences)
        else:
            episode_psi = compute_influence(rows, estimates, name)
        psi = episodes.sum_by_cluster(episode_psi)
        repeated = episodes.apply_frequency(psi)
        sums.totals["moments", name] = np.array([repeated @ psi, repeated @ episodes.cluster_sizes, repeated.sum()])
        if name not in eligible or not (weighting := estimator.weighting):
            continue
        if weighting not in weights:
            weights[weighting] = _compute_episode_weights(rows, estimates, weighting)
            sums.merge(_accumulate_weight_sums(episodes, weighting, weights[weighting], returns))
            return_deviation = returns - estimates.values[name]
            sums.totals["reward tails", weighting] = _sum_tails(episodes, return_deviation, 1)
            if episodes.sample_weight is not None:
                sums.totals["sampling", weighting] = sum_sampling_moments(
                    episodes, weights[weighting], return_deviation
                )
        center = estimates.values[name] - estimates.direct_value * estimator.uses_model
        deviation = episodes.sum_discounted(rows.get_outcome(estimator.uses_model)) - center
        # An episode's final weight reweights its whole return. Other weights have no such product, and
        # those of an expansion can be negative.
        final_weight = np.abs(weights[weighting])
        if weighting in ("prefix", "whole"):
            final_weight = episodes.weight_episodes(rows.get_weight(weighting)[episodes.last])
        squares = (
            episodes.sum_products(episode_psi, episode_psi),
            episodes.sum_products(final_weight * deviation, deviation),
        )
        sums.totals["variances", name] = np.array([*squares, episodes.sum_values(final_weight)])
        sums.totals["tails", name] = _sum_tails(episodes, psi, 2)
        columns.append((psi, weights[weighting]))
    return sums, columns


def accumulate_logging_variance_sums(
    rows: WeightedRows, estimates: PointEstimates
) -> tuple[SumAccumulator, list[tuple[Floats, Floats]]]:
    """`accumulate_variance_sums` for the logging policy's value, which is a plain mean, and the cluster sizes."""
    episodes = rows.episodes
    returns = episodes.sum_discounted(rows.feedback.reward)
    deviation, episode_psi = returns - estimates.logging_value, _compute_logging_influence(episodes, returns, estimates)
    psi, sizes = episodes.sum_by_cluster(episode_psi), episodes.cluster_sizes
    totals: dict[Hashable, Any] = {
        "reward tails": _sum_tails(episodes, deviation, 1),
        "tails": _sum_tails(episodes, psi, 2),
        "clusters": int(episodes.sum_values(sizes > 0)),
        "sizes²": episodes.sum_products(sizes, sizes),
    }
    if episodes.sample_weight is not None:
        totals["unclustered"] = episodes.sum_products(episode_psi, episode_psi)
        totals["sampling"] = sum_sampling_moments(episodes, episodes.sample_weight, deviation)
    return SumAccumulator(totals), [(psi, episodes.episode_sizes)]


def _compute_logging_influence(episodes: EpisodeIndex, returns: Floats, estimates: PointEstimates) -> Floats:
    return episodes.weight_episodes(returns - estimates.logging_value) * (1 / estimates.population_size)


def _compute_episode_weights(rows: WeightedRows, estimates: PointEstimates, weighting: Weighting) -> Floats:
    """s × u, where u is one weight per episode: the mean of W over its steps, weighted by `step_shares`."""
    episodes, weight, shares = rows.episodes, rows.get_weight(weighting), estimates.step_shares[weighting]
    if episodes.step is not None:
        after_end = episodes.sum_after_end(weight, shares)
        weight = episodes.sum_by_episode(weight * episodes.broadcast_to_rows(shares)) + after_end
    return episodes.weight_episodes(weight)


def _accumulate_weight_sums(
    episodes: EpisodeIndex, weighting: Weighting, weight: Floats, returns: Floats
) -> SumAccumulator:
    weighted_returns = np.abs(weight * returns)
    cluster_weights = episodes.sum_by_cluster(weight)
    totals = [
        episodes.sum_values(weight),
        episodes.sum_products(weight, weight),
        episodes.sum_products(cluster_weights, cluster_weights),
        episodes.sum_products(cluster_weights, episodes.cluster_sizes),
        episodes.sum_values(weighted_returns),
        episodes.sum_values(weighted_returns > 0),
    ]
    maxima: dict[Hashable, Any] = {
        ("weight", weighting): weight.max(),
        ("weighted returns", weighting): weighted_returns.max(),
    }
    return SumAccumulator({("weights", weighting): np.array(totals)}, maxima)


def _sum_tails(episodes: EpisodeIndex, values: Floats, power: Literal[1, 2]) -> Floats:
    """Σ |x|^power and Σ |x|^(power + 1), over the values below 0 (first row) and those above.

    With `power` 1 the values are returns, and the sums are weighted by s. With 2 they are influences, which include s.
    """
    sums = np.empty((2, 2))
    side = np.empty_like(values)
    for index, clip in enumerate((np.minimum, np.maximum)):
        clip(values, 0, out=side)
        if power == 1:
            weighted = episodes.weight_episodes(side)
            sums[index] = episodes.sum_values(weighted), episodes.sum_products(weighted, side)
        else:
            sums[index, 0] = episodes.sum_products(side, side)
            sums[index, 1] = episodes.sum_products(np.square(side, out=side), values)
    return np.abs(sums)
