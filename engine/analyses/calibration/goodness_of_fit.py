"""Whether the model describes the log, and whether the log identifies the effects.

A check groups rows by a variable that is known before the outcome, and compares each group's event count O with the
fit's expectation E. Under the model, O − E is a sum of uncorrelated errors with variance V = Σ e (1 − e). A large log
rejects any model, so a check fails only if its misfit is both significant, by Σ (O − E)² / V, and large enough to
matter, by Σ |O − E| / Σ O less its expected value under the model.

Under the model, a user's earlier sessions say nothing about the next. If they do, either harm outlasts a session or
the ranker serves different users differently. Both would bias a what-if, so three checks group by that history.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import chdtrc, xlogy

from slatelab.engine.analyses.calibration.likelihood import Predictions
from slatelab.engine.analyses.calibration.retention import RetentionFit
from slatelab.engine.analyses.calibration.sessions import SessionCounts, Sessions
from slatelab.engine.arrays import Array, Bools, Floats, Ints

type Outcome = Literal["clicks", "leaving", "returning"]
type Grouping = Literal[  # Each comment gives a row's group index.
    "step",  # The step, from 0.
    "item_type",  # BIN_COUNT × item type + the bin of the predicted mood.
    "repetition",  # 2 × item type + whether the previous row had the same type.
    "previous_click",  # 0 at the first step, 1 after no click, 2 after a click.
    "click_surplus",  # 2 + (earlier clicks − their expectation), rounded and clipped to 0…4.
    "leave_probability",  # The bin of the predicted probability.
    "last_item",  # 2 × item type + click.
    "end_patience",  # The bin of the session's final patience.
    "history",  # The result of `classify_histories`. After `contrast_histories`, 1 less.
]
type Checks = dict[tuple[Outcome, Grouping], Check]

BIN_COUNT = 10  # Equal bins from 0 to 1.
FIRST_SESSION, HARSH_HISTORY, TYPICAL_HISTORY, GENTLE_HISTORY = range(4)

_HISTORY_CLASS_COUNT = 4
_TYPICAL_HISTORY_RANGE = 0.5  # In standard deviations under random serving.
_TOLERANCES = {"clicks": 0.02, "leaving": 0.05, "returning": 0.05}
_HISTORY_TOLERANCE = 0.01  # Histories differ far less than a what-if's policies, so a small misfit is a large bias.
_SIGNIFICANCE_LEVEL = 1e-5
_MIN_SERVING_VARIATION = 10  # About the number of rows that differ from their step's usual item type.


class GroupCounts(NamedTuple):
    """Arrays of shape (groups,). Those of disjoint rows add."""

    rows: Floats
    observed: Floats
    expected: Floats
    variance: Floats

    @classmethod
    def from_events(cls, group: Ints, group_count: int, event: Bools, probability: Floats) -> GroupCounts:
        """From each row's `group` index below `group_count`, its `event`, and the event's predicted `probability`."""
        columns = (None, event, probability, probability * (1 - probability))
        return cls._make(np.bincount(group, weights, group_count) for weights in columns)


class Check(NamedTuple):
    """A goodness-of-fit test of one outcome under one grouping."""

    counts: GroupCounts
    tolerance: float  # The largest acceptable misfit.

    def merge(self, other: Check) -> Check:
        """The check on the rows of both this one and `other`."""
        return self._replace(counts=GroupCounts(*np.add(self.counts, other.counts)))

    def compute_misfit(self) -> float:
        """The share of events that the fit assigns to the wrong group, beyond sampling error."""
        _, observed, expected, variance = self.counts
        excess = np.abs(observed - expected).sum() - np.sqrt(2 / math.pi * variance).sum()
        return max(float(excess), 0.0) / max(float(observed.sum()), 1.0)

    def compute_severity(self) -> float:
        """The misfit over the tolerance, so that the check fails above 1. It is 0 if the misfit is not significant."""
        degrees_of_freedom = max(int(np.count_nonzero(self.counts.rows)), 1)
        p_value = chdtrc(degrees_of_freedom, self._compute_chi_square_terms().sum())
        return self.compute_misfit() / self.tolerance if p_value < _SIGNIFICANCE_LEVEL else 0.0

    def find_worst_group(self) -> tuple[int, float, float]:
        """The index of the group with the largest χ² term, and its observed and fitted rates."""
        group = int(self._compute_chi_square_terms().argmax())
        rows, observed, expected, _ = (float(column[group]) for column in self.counts)
        return group, observed / max(rows, 1), expected / max(rows, 1)

    def _compute_chi_square_terms(self) -> Floats:
        # The 2 keeps a single event in a group with an expectation near 0 from failing the check.
        return np.asarray((self.counts.observed - self.counts.expected) ** 2 / (self.counts.variance + 2))


def build_session_checks(sessions: Sessions, predictions: Predictions, type_count: int, history: Ints | None) -> Checks:
    """The checks of clicks and of leaving.

    Args:
        sessions: The observed outcomes.
        predictions: The fit's predictions for them.
        type_count: The number of item types.
        history: (sessions,) from `classify_histories`, or None to omit the checks by history.
    """
    steps, item_type, click = sessions.row_steps, sessions.item_type.astype(np.intp), sessions.click
    has_left = np.zeros(click.size, bool)
    has_left[sessions.offsets[1:] - 1] = True
    at_risk = steps < sessions.max_steps - 1
    is_repeated = (steps > 0) & (item_type == np.roll(item_type, 1))
    surplus = _classify_click_surplus(sessions, predictions.click_probability)

    def check_clicks(group: Array, group_count: int) -> Check:
        counts = GroupCounts.from_events(group, group_count, click, predictions.click_probability)
        return Check(counts, _TOLERANCES["clicks"])

    def check_leaving(group: Array, group_count: int) -> Check:
        probability = predictions.leave_probability[at_risk]
        counts = GroupCounts.from_events(group[at_risk], group_count, has_left[at_risk], probability)
        return Check(counts, _TOLERANCES["leaving"])

    checks: Checks = {
        ("clicks", "step"): check_clicks(steps, sessions.max_steps),
        ("clicks", "item_type"): check_clicks(
            item_type * BIN_COUNT + _to_bin(predictions.mood), type_count * BIN_COUNT
        ),
        ("clicks", "repetition"): check_clicks(2 * item_type + is_repeated, 2 * type_count),
        ("clicks", "previous_click"): check_clicks((steps > 0) * (1 + np.roll(click, 1)), 3),
        ("clicks", "click_surplus"): check_clicks(surplus, 5),
        ("leaving", "step"): check_leaving(steps, sessions.max_steps),
        ("leaving", "leave_probability"): check_leaving(_to_bin(predictions.leave_probability), BIN_COUNT),
        ("leaving", "last_item"): check_leaving(2 * item_type + click, 2 * type_count),
        ("leaving", "click_surplus"): check_leaving(surplus, 5),
    }
    if history is not None:
        row_history = np.repeat(history, sessions.session_lengths)
        checks["clicks", "history"] = check_clicks(row_history, _HISTORY_CLASS_COUNT)
        checks["leaving", "history"] = check_leaving(row_history, _HISTORY_CLASS_COUNT)
    return checks


def build_retention_checks(returned: Bools, end_patience: Floats, fit: RetentionFit, history: Ints) -> Checks:
    """The checks of `fit` against `returned`, for user-days whose last session has `end_patience` and `history`."""
    probability = fit.predict_return(end_patience)

    def check_returning(group: Ints, group_count: int) -> Check:
        return Check(GroupCounts.from_events(group, group_count, returned, probability), _TOLERANCES["returning"])

    return {
        ("returning", "end_patience"): check_returning(_to_bin(end_patience), BIN_COUNT),
        ("returning", "history"): check_returning(history, _HISTORY_CLASS_COUNT),
    }


def classify_histories(sessions: Sessions, start_times: Floats, effects: Floats, impressions: Ints) -> Ints:
    """For each of `sessions`: FIRST_SESSION, or the `*_HISTORY` class of the items that its user was shown before.

    `start_times` orders each user's sessions. For each item type, `effects` holds its effect on patience and
    `impressions` its number of rows in the whole log.
    """
    shares = impressions / impressions.sum()
    centered_effects = effects - shares @ effects
    order = np.lexsort((start_times, sessions.user))
    first_session = sessions.user.searchsorted(sessions.user)

    def sum_earlier_sessions(values: Floats | Ints) -> Floats:
        cumulative = np.cumsum(values[order]) - values[order]
        return np.asarray(cumulative - cumulative[first_session])

    exposure = sum_earlier_sessions(np.add.reduceat(centered_effects[sessions.item_type], sessions.offsets[:-1]))
    row_count = sum_earlier_sessions(sessions.session_lengths)
    # Standardized, so that under random serving the class is unrelated to how many items a user has seen.
    threshold = _TYPICAL_HISTORY_RANGE * np.sqrt(row_count * (shares @ centered_effects**2))
    classes = np.empty(sessions.session_count, np.intp)
    history = TYPICAL_HISTORY - (exposure < -threshold) + (exposure > threshold)
    classes[order] = np.where(row_count > 0, history, FIRST_SESSION)
    return classes


def contrast_histories(checks: Checks) -> Checks:
    """`checks`, with those by history reduced to the contrast between harsh, typical and gentle histories.

    In any product, later sessions belong to more engaged users than first sessions. That does not bias a what-if, so
    first sessions are dropped and the expectations rescaled. A check without later sessions is removed.
    """
    contrasted: Checks = {}
    for (outcome, grouping), check in checks.items():
        if grouping != "history":
            contrasted[outcome, grouping] = check
        elif check.counts.rows[HARSH_HISTORY:].any():
            rows, observed, expected, variance = (column[HARSH_HISTORY:] for column in check.counts)
            scale = observed.sum() / max(float(expected.sum()), 1e-9)
            counts = GroupCounts(rows, observed, scale * expected, scale * variance)
            contrasted[outcome, grouping] = Check(counts, _HISTORY_TOLERANCE)
    return contrasted


def rejects_constant_rates(counts: SessionCounts, log_likelihood: float) -> bool:
    """Whether a fit's `log_likelihood` on sessions with these `counts` is significantly above that without patience.

    That null model has one constant leave rate, and a constant click rate for each item type.
    """
    censored_count = counts.rows[-1].sum()
    events = np.append(counts.clicks, counts.session_count - censored_count).astype(np.float64)
    trials = np.maximum(np.append(counts.impressions, counts.row_count - censored_count), 1).astype(np.float64)
    null_log_likelihood = (xlogy(events, events / trials) + xlogy(trials - events, 1 - events / trials)).sum()
    return bool(chdtrc(counts.clicks.size + 3, 2 * max(log_likelihood - null_log_likelihood, 0)) < 1e-3)


def find_confounded_types(counts: Ints, item_types: list[str]) -> list[str]:
    """The `item_types` whose serving is nearly determined by the step, which confounds their effects.

    `counts` holds the numbers of rows, in the shape (steps, item types).
    """
    variation = (counts * (1 - counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))).sum(axis=0)
    is_confounded = variation < np.minimum(_MIN_SERVING_VARIATION, counts.sum(axis=0) / 4)
    is_confounded |= (variation < _MIN_SERVING_VARIATION).all()
    return [item_types[index] for index in np.flatnonzero(is_confounded)]


def _classify_click_surplus(sessions: Sessions, probability: Floats) -> Ints:
    surplus = np.cumsum(sessions.click - probability) - (sessions.click - probability)
    surplus -= np.repeat(surplus[sessions.offsets[:-1]], sessions.session_lengths)
    return np.asarray(np.clip(np.rint(surplus), -2, 2) + 2, np.intp)


def _to_bin(fraction: Floats) -> Ints:
    return np.clip((fraction * BIN_COUNT).astype(np.intp), 0, BIN_COUNT - 1)
