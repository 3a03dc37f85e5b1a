"""Fitting the model in `environments.sessions.retention` to partitions of user-days.

The probability of a session on the next day is linear in the patience at the end of a day's last session, so the
posterior mean of that patience can replace it exactly. Each further inactive day ends with the probability `comeback`.

A partition has the fields of `UserDays`, and of each day's last session its "patience" and whether it "is_holdout".
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.calibration.optimizer import (
    PROBABILITY_MARGIN,
    ClusterProducts,
    LogLikelihood,
    ParameterBounds,
    compute_covariance,
    maximize_likelihood,
)
from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.data.partitions import Partition, PartitionStore
from slatelab.engine.environments.sessions.dynamics import compute_return_probability
from slatelab.engine.stats.accumulators import merge_accumulators

RETENTION_PARAMETERS = ("return_unhappy", "return_happy", "comeback")
MIN_USER_DAYS = 50  # Observations that a parameter needs to be fitted.


class RetentionFit(NamedTuple):
    """In the order of RETENTION_PARAMETERS, without `comeback` if the log is too short to identify it."""

    values: Floats
    covariance: Floats

    def predict_return(self, end_patience: Floats) -> Floats:
        """The probability of a session on the next day, for each entry of `end_patience`."""
        return _predict_return(end_patience, self.values)


def fit_retention(store: PartitionStore, includes_holdout: bool) -> RetentionFit:
    """The maximum-likelihood fit to `store`. Returns after held-out sessions count only if `includes_holdout`."""

    def sum_partitions[Total](function: Callable[[Partition], Total]) -> Total:
        def run_function(days: Partition) -> Total:
            return function(days | {"is_observed": days["is_observed"] & (includes_holdout | ~days["is_holdout"])})

        return reduce(merge_accumulators, store.map_partitions(run_function, "Fitting next-day return"))

    def evaluate_partition(point: Floats, days: Partition) -> LogLikelihood:
        return LogLikelihood.from_scores(*_compute_scores(point, days))

    observed_count, return_count, reactivations, inactive_days = sum_partitions(count_returns).tolist()
    return_rate = return_count / max(observed_count, 1)
    initial = np.array([return_rate, return_rate, reactivations / max(reactivations + inactive_days, 1)])
    bounds = ParameterBounds(np.full(3, PROBABILITY_MARGIN), np.full(3, 1 - PROBABILITY_MARGIN))
    optimum, log_likelihood = maximize_likelihood(
        lambda point: sum_partitions(partial(evaluate_partition, point)), initial, bounds, tolerance=0.001
    )
    clusters = sum_partitions(
        lambda days: ClusterProducts.from_scores([(_compute_scores(optimum, days)[1], days["user"])])
    )
    covariance = compute_covariance(log_likelihood.information, bounds, clusters)
    count = 3 if reactivations + inactive_days >= MIN_USER_DAYS else 2
    return RetentionFit(optimum[:count], covariance[:count, :count])


def count_returns(days: Partition) -> Ints:
    """How many of `days` are observed and how many of those have a return, and the reactivations and inactive days."""
    columns = days["is_observed"], days["is_observed"] & days["returned"], days["reactivated"], days["inactive_days"]
    return np.array([column.sum() for column in columns])


def _compute_scores(point: Floats, days: Partition) -> tuple[float, Floats]:
    patience, returned, is_observed = days["patience"], days["returned"], days["is_observed"]
    probability, comeback = _predict_return(patience, point), point[2]
    likelihood = np.where(returned, probability, 1 - probability)
    d_probability = is_observed * np.where(returned, 1, -1) / likelihood
    d_comeback = days["reactivated"] / comeback - days["inactive_days"] / (1 - comeback)
    inactive_term = days["reactivated"].sum() * np.log(comeback) + days["inactive_days"].sum() * np.log1p(-comeback)
    scores = np.column_stack([d_probability * (1 - patience), d_probability * patience, d_comeback])
    return np.log(likelihood[is_observed]).sum() + inactive_term, scores


def _predict_return(patience: Floats, values: Floats) -> Floats:
    return np.asarray(compute_return_probability(patience, *values[:2]))
