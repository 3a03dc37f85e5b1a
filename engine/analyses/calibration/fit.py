"""Fitting the session model: a coarse search on a small sample of sessions, refined on growing samples.

Patience is latent. Its zero is where half of the users churn, but only its cap at 1 sets its scale, and few sessions
may reach that. So the initial patience is fixed, unless the log clearly rejects the default value.

A hard threshold is approximated by the smallest softness that the likelihood's quadrature nodes can resolve.
"""

import math
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.calibration.likelihood import (
    APPEALS,
    EFFECTS,
    INITIAL_PATIENCE,
    ITEM_OFFSET,
    LOG_SOFTNESS,
    SPREAD_SQUARED,
    compute_scores,
)
from slatelab.engine.analyses.calibration.optimizer import (
    PROBABILITY_MARGIN,
    ClusterProducts,
    LogLikelihood,
    ParameterBounds,
    compute_covariance,
    maximize_likelihood,
)
from slatelab.engine.analyses.calibration.progress import StageProgress
from slatelab.engine.analyses.calibration.samples import SessionSample
from slatelab.engine.analyses.calibration.session_log import SessionLog, SessionPartition
from slatelab.engine.analyses.calibration.sessions import SessionCounts
from slatelab.engine.arrays import Floats

_DEFAULT_PATIENCE = 0.7
_MIN_LOG_LIKELIHOOD_GAIN = 8.0  # To free the initial patience. The false positive rate is 1 in 16,000.
_MIN_PATIENCE_SHIFT = 0.04  # A smaller difference from the default changes no effect by more than 6%.
_SEARCH_SESSIONS, _SAMPLE_GROWTH = 1500, 12
_MIN_NODES, _MAX_NODES = 16, 128
_SURROGATE_SESSIONS = 100
# In units of the initial patience, as in θ.
_MIN_SPREAD, _MIN_SOFTNESS, _MIN_SEARCH_SOFTNESS = 1e-4, 1e-4, 0.03
_MAX_HARD_SOFTNESS, _SURROGATE_SOFTNESS, _FINE_NODE_SPACING = 0.003, 0.015, 0.005


class SessionFit(NamedTuple):
    """A maximum-likelihood estimate of θ, with the bounds and the quadrature under which it was obtained."""

    theta: Floats
    bounds: ParameterBounds
    node_count: int
    log_likelihood: LogLikelihood

    @property
    def has_hard_threshold(self) -> bool:
        """Whether the softness is as small as the fit can resolve."""
        resolution = max(_MAX_HARD_SOFTNESS, 2 * math.exp(self.bounds.low[LOG_SOFTNESS]))
        return math.exp(self.theta[LOG_SOFTNESS]) < resolution


class _ScoreProducts(NamedTuple):
    clusters: ClusterProducts
    softened_information: Floats  # Of some sessions, at the surrogate of a hard threshold.
    softened_count: int


def fit_sessions(
    log: SessionLog, holdout: float, initial_patience: float | None, progress: StageProgress
) -> tuple[SessionFit, SessionFit]:
    """The fit to the training sessions, and the fit to all.

    Args:
        log: The data. Each sample is a prefix of the order of its ranks.
        holdout: The share at the end of that order which is not used for training.
        initial_patience: The value at which m is fixed. If None, the default is tested against a free m.
        progress: It is advanced from 0 to 0.6.
    """
    shares, session_count, type_count = [1 - holdout], log.counts.session_count, len(log.item_types)
    while shares[0] * session_count > 2 * _SEARCH_SESSIONS:
        shares.insert(0, max(shares[0] / _SAMPLE_GROWTH, _SEARCH_SESSIONS / session_count))
    progress.start_stage(0)
    samples = [SessionSample(log, share, progress.context) for share in shares]
    bounds = _build_bounds(type_count, initial_patience or _DEFAULT_PATIENCE)
    guesses = _build_initial_guesses(
        samples[0].sum_chunks(lambda chunk: SessionCounts.from_sessions(chunk, type_count))
    )
    searches = [_optimize_theta(samples[0], guess, bounds, _MIN_NODES, tolerance=0.1) for guess in guesses]
    fit = max(searches, key=lambda search: search.log_likelihood.value)
    if initial_patience is None:
        progress.start_stage(0.05)
        fit = _test_initial_patience(samples[:3][-1], fit)
    # The first sample is refined twice: the number of nodes that it needs is known only once the threshold is sharp.
    for share, sample in zip([0, *shares], [samples[0], *samples], strict=True):
        progress.start_stage(0.15 + share / 5)
        fit = _refine_fit(sample, fit, tolerance=0.2)
    if fit.bounds.is_free[INITIAL_PATIENCE] and _compute_patience_shift(fit) < _MIN_PATIENCE_SHIFT:
        # Only the coarse fit rejected the default.
        fit = _refine_fit(samples[-1], fit._replace(bounds=bounds), tolerance=0.2)
    progress.start_stage(0.6)
    return fit, _refine_fit(SessionSample(log, 1, progress.context), fit, tolerance=0.05)


def estimate_fit_covariance(fit: SessionFit, log: SessionLog) -> Floats:
    """The covariance of θ for `fit` to `log`, clustered by user."""
    softened = fit.theta.copy()
    softened[LOG_SOFTNESS] = math.log(_SURROGATE_SOFTNESS)

    def sum_products(partition: SessionPartition) -> _ScoreProducts:
        chunks = partition.sessions.split_into_chunks()
        scores = ((compute_scores(fit.theta, chunk, fit.node_count)[1], chunk.user) for chunk in chunks)
        surrogate = (
            compute_scores(softened, chunks[0], fit.node_count)[1] if fit.has_hard_threshold else np.zeros((0, 0))
        )
        return _ScoreProducts(ClusterProducts.from_scores(scores), surrogate.T @ surrogate, len(surrogate))

    clusters, softened_information, softened_count = log.sum_partitions(sum_products, "Estimating standard errors")
    information = fit.log_likelihood.information
    if not fit.has_hard_threshold:
        return compute_covariance(information, fit.bounds, clusters)
    # A hard threshold has no gradient: it only constrains the parameters. The information of a few sessions at a
    # slightly soft threshold is a surrogate for that constraint. The residual softness may bias effects and spread.
    surrogate = softened_information * min(1, _SURROGATE_SESSIONS / softened_count)
    bias, softness = np.zeros(fit.theta.size), math.exp(fit.theta[LOG_SOFTNESS])
    bias[EFFECTS], bias[SPREAD_SQUARED] = softness / 2, softness * math.sqrt(fit.theta[SPREAD_SQUARED])
    bounds = fit.bounds.replace_range(LOG_SOFTNESS, 0, 0)
    clusters = clusters._replace(products=clusters.products + surrogate)
    return compute_covariance(information + surrogate, bounds, clusters) + np.diag(bias**2)


def _test_initial_patience(sample: SessionSample, fit: SessionFit) -> SessionFit:
    """A likelihood-ratio test: the fit with a free m if that is clearly better and differs enough to matter."""
    fixed = _optimize_theta(sample, fit.theta, fit.bounds, fit.node_count, tolerance=0.2)
    free_bounds = fit.bounds.replace_range(INITIAL_PATIENCE, 0.1, 1)
    free = _optimize_theta(sample, fixed.theta, free_bounds, fit.node_count, tolerance=0.5)
    is_significant = free.log_likelihood.value > fixed.log_likelihood.value + _MIN_LOG_LIKELIHOOD_GAIN
    return free if is_significant and _compute_patience_shift(free) > _MIN_PATIENCE_SHIFT else fixed


def _compute_patience_shift(fit: SessionFit) -> float:
    return abs(float(fit.theta[INITIAL_PATIENCE]) - _DEFAULT_PATIENCE)


def _build_bounds(type_count: int, patience: float) -> ParameterBounds:
    margin = PROBABILITY_MARGIN
    low = [patience, _MIN_SPREAD**2, margin, math.log(_MIN_SEARCH_SOFTNESS), margin]
    high = [patience, _compute_max_spread_squared(patience), 1, -math.log(patience), 1 - margin]
    item_low, item_high = [margin, -1 / patience], [1 - margin, 1 / patience]
    return ParameterBounds(np.array(low + item_low * type_count), np.array(high + item_high * type_count))


def _compute_max_spread_squared(patience: float) -> float:
    """In units of the initial `patience`: no session starts below 0, and `patience_spread` is at most 0.5."""
    return min(1, 0.5 / patience) ** 2


def _build_initial_guesses(counts: SessionCounts) -> list[Floats]:
    """Two starting points: sessions end mostly by churn, or mostly at a constant rate."""
    click_rate = (counts.clicks + 0.5) / (counts.impressions + 1)
    hazard = counts.session_count / counts.row_count
    guesses: list[Floats] = []
    for churn_share in (0.8, 0.1):
        theta = np.empty(ITEM_OFFSET + 2 * click_rate.size)
        theta[:ITEM_OFFSET] = _DEFAULT_PATIENCE, 0.15**2, 0.5, math.log(0.2), hazard * (1 - churn_share)
        theta[APPEALS], theta[EFFECTS] = np.minimum(click_rate / 0.75, 0.95), -churn_share * hazard
        guesses.append(theta)
    return guesses


def _refine_fit(sample: SessionSample, fit: SessionFit, tolerance: float) -> SessionFit:
    """Continue from `fit`, with as many nodes as it requires and as low a softness as they can resolve."""
    spread, softness = math.sqrt(fit.theta[SPREAD_SQUARED]), math.exp(fit.theta[LOG_SOFTNESS])
    node_count = _MIN_NODES
    if softness < 2 * spread / _MIN_NODES:
        node_count = min(_MIN_NODES * math.ceil(2 * spread / _FINE_NODE_SPACING / _MIN_NODES), _MAX_NODES)
    min_log_softness = math.log(max(_MIN_SOFTNESS, spread / node_count))
    max_spread_squared = _compute_max_spread_squared(fit.theta[INITIAL_PATIENCE])
    bounds = fit.bounds.replace_range(LOG_SOFTNESS, min_log_softness, fit.bounds.high[LOG_SOFTNESS])
    bounds = bounds.replace_range(SPREAD_SQUARED, _MIN_SPREAD**2, max_spread_squared)
    return _optimize_theta(sample, fit.theta, bounds, node_count, tolerance)


def _optimize_theta(
    sample: SessionSample, initial: Floats, bounds: ParameterBounds, node_count: int, tolerance: float
) -> SessionFit:
    def evaluate_sample(theta: Floats) -> LogLikelihood:
        return sample.sum_chunks(lambda chunk: LogLikelihood.from_scores(*compute_scores(theta, chunk, node_count)))

    theta, log_likelihood = maximize_likelihood(evaluate_sample, initial, bounds, tolerance)
    return SessionFit(theta, bounds, node_count, log_likelihood)
