"""Checks that a test's users were assigned at random, and that none of them were lost."""

import numpy as np
from scipy import stats
from scipy.special import ndtri

from slatelab.engine.analyses.experiments.effects import Metric, estimate_effect
from slatelab.engine.analyses.experiments.moments import COVARIATE, USERS, UserMoments
from slatelab.engine.analyses.experiments.schema import ExperimentSchema
from slatelab.engine.arrays import Floats
from slatelab.engine.core.diagnostics import Diagnostic

MAX_MISMATCH_P_VALUE = 0.001
_MIN_COHORT_USERS = 5  # Expected in the smallest arm. The χ² test needs that many.


def compute_srm_p_value(moments: UserMoments, schema: ExperimentSchema) -> float:
    """Pearson's χ² test of the arms' users against the planned split, for a sample ratio mismatch."""
    counts = moments.user_counts
    return float(stats.chisquare(counts, counts.sum() * np.array(schema.planned_shares)).pvalue)


def diagnose_sample_ratio(moments: UserMoments, schema: ExperimentSchema, p_value: float) -> list[Diagnostic]:
    """The mismatch, if `p_value` shows one, as the users that the shortest arm lacks against the fullest."""
    if p_value >= MAX_MISMATCH_P_VALUE:
        return []
    counts, shares = moments.user_counts, np.array(schema.planned_shares)
    shortest, fullest = (counts / shares).argmin(), (counts / shares).argmax()
    parameters = {
        "arm": schema.arms[shortest],
        "missing_count": round(counts[fullest] * shares[shortest] / shares[fullest] - counts[shortest]),
        "share": float(counts[shortest] / counts.sum()),
        "planned_share": float(shares[shortest]),
        "p_value": p_value,
    }
    return [Diagnostic("experiment.sample_ratio", "untrusted", parameters)]


def diagnose_split_change(moments: UserMoments, schema: ExperimentSchema, metric: Metric) -> list[Diagnostic]:
    """Whether the split changed during the test, as in a ramp-up. Arms then hold users from different days.

    That is untrusted if comparing the arms within each day's new users would move an effect by a standard error.
    """
    counts = moments.cohort_totals[:, :, USERS]
    counts = counts[:, counts.sum(axis=0) * min(schema.planned_shares) >= _MIN_COHORT_USERS]
    if counts.shape[1] < 2 or not counts.sum(axis=1).all():
        return []
    if stats.chi2_contingency(counts).pvalue >= MAX_MISMATCH_P_VALUE:
        return []
    control, products, metric = schema.control, moments.products[:, -1], metric._replace(covariate=None)
    is_biased = False
    for arm in set(range(len(schema.arms))) - {control}:
        effect = estimate_effect(products[control], products[arm], metric, critical_value=1).absolute
        within_cohorts = _compare_within_cohorts(moments.cohort_totals[[control, arm]], metric)
        is_biased |= not abs(within_cohorts - effect.value) <= effect.margin
    return [Diagnostic("experiment.split_changed", "untrusted" if is_biased else "warning")]


def _compare_within_cohorts(totals: Floats, metric: Metric) -> float:
    """The Mantel-Haenszel mean of the cohorts' differences, from `totals` of the shape (2, looks, v)."""
    totals = totals[:, (totals[:, :, metric.denominator] > 0).all(axis=0)]
    sizes = totals[:, :, metric.denominator]
    control, arm = totals[:, :, metric.numerator] / sizes
    return float(np.average(arm - control, weights=1 / (1 / sizes).sum(axis=0))) if sizes.size else np.nan


def is_covariate_balanced(moments: UserMoments, control: int) -> bool:
    """Whether the covariate's mean is that of the arm `control` in every arm, as it is if it precedes the test."""
    products = moments.products[:, -1]
    critical_value = -float(ndtri(MAX_MISMATCH_P_VALUE / 2 / (len(products) - 1)))
    effects = (estimate_effect(products[control], arm, Metric(COVARIATE), critical_value).absolute for arm in products)
    return not any(effect.excludes_zero or (np.isnan(effect.low) and abs(effect.value) > 1e-9) for effect in effects)
