"""The random streams and user dynamics that the two-item model, the slate environment and calibration share.

A user has a patience p ≤ 1. An item has an appeal a in [0, 1] and an effect e on patience, and is clickbait if e < 0.
At each step the user is shown items and may click. Clicked or not, the items change p, and the user may then leave.

Each inlined formula takes numbers in a kernel, and numbers or arrays in Python.
"""

from typing import Any

import numpy as np

from slatelab.engine.arrays import Floats
from slatelab.engine.jit import compile_helper, compile_kernel

# Each kind of draw has a separate stream, which all policies share (common random numbers).
START_STREAM, CLICK_STREAM, LEAVE_STREAM, CANDIDATE_STREAM, POLICY_STREAM, SEGMENT_STREAM = range(6)
UINT32_TO_UNIT = 2.0**-32  # Scales a raw draw to [0, 1).

CHURN_THRESHOLD = 1e-9  # Patience at or below this is exhausted. It is above 0 so that rounding cannot retain a user.
CHOICE_MODELS = ("logit", "cascade", "position")
LOGIT, CASCADE, POSITION_BASED = range(3)


@compile_helper(inline="always")
def compute_initial_patience(draws: Any, center: Any, spread: float) -> Any:
    """Uniform in `center` ± `spread` and capped at 1, from one raw 32-bit draw per user."""
    return np.minimum(center - spread + draws * (2 * spread * UINT32_TO_UNIT), 1.0)


@compile_helper(inline="always")
def compute_mood(patience: Any, floor: Any) -> Any:
    """`floor` + (1 − `floor`) × max(`patience`, 0). An item shown alone is clicked with probability appeal × mood."""
    return floor + (1 - floor) * np.maximum(patience, 0.0)


@compile_helper(inline="always")
def apply_erosion(effect: Any, erosion: Any) -> Any:
    """`effect` × `erosion` if the effect is negative, else `effect`."""
    return np.minimum(effect, 0.0) * erosion + np.maximum(effect, 0.0)


@compile_helper(inline="always")
def apply_effect(patience: Any, effect: Any) -> Any:
    """min(1, `patience` + `effect`)."""
    return np.minimum(patience + effect, 1.0)


@compile_helper(inline="always")
def compute_churn_probability(patience: Any, softness: float) -> Any:
    """sigmoid(−`patience` / `softness`), per step. At softness 0 it is 1 if patience is exhausted, else 0."""
    if softness == 0:
        return 1.0 * (patience <= CHURN_THRESHOLD)
    return 1 / (1 + np.exp(np.minimum((patience - CHURN_THRESHOLD) / softness, 700.0)))


@compile_helper(inline="always")
def compute_leave_probability(churn_probability: Any, leave_rate: Any) -> Any:
    """The hazard: a user churns with `churn_probability`, and otherwise leaves with probability `leave_rate`."""
    return churn_probability + (1 - churn_probability) * leave_rate


@compile_helper(inline="always")
def compute_return_probability(patience: Any, return_unhappy: Any, return_happy: Any) -> Any:
    """Of a session next day: linear in the final `patience`, from `return_unhappy` at 0 to `return_happy` at 1."""
    return return_unhappy + (return_happy - return_unhappy) * np.maximum(patience, 0.0)


@compile_kernel()
def compute_click_probabilities(choice_model: int, attraction: Floats, attention: Floats) -> Floats:
    """The click probabilities, of shape (positions, users). With one position, all models return the attraction.

    Args:
        choice_model: An index in CHOICE_MODELS. Only POSITION_BASED allows more than one click per slate.
        attraction: (positions, users) xₖ, the click probability of the item at position k if it were shown alone.
        attention: (positions,) dₖ, the weight of position k.
    """
    if choice_model == LOGIT:
        return _apply_logit_model(attraction, attention)
    if choice_model == CASCADE:
        return _apply_cascade_model(attraction, attention)
    return _apply_position_based_model(attraction, attention)


@compile_helper()
def _apply_logit_model(attraction: Floats, attention: Floats) -> Floats:
    """oₖ / (1 + Σ o), with odds oₖ = dₖ xₖ / (1 − xₖ). The 1 is the option of not clicking (McFadden 1974)."""
    slate_size, user_count = attraction.shape
    odds, total = np.empty((slate_size, user_count)), np.ones(user_count)
    for position in range(slate_size):
        for user in range(user_count):
            probability = attraction[position, user]
            odds[position, user] = attention[position] * probability / max(1 - probability, 1e-15)
            total[user] += odds[position, user]
    for position in range(slate_size):
        for user in range(user_count):
            odds[position, user] /= total[user]
    return odds


@compile_helper()
def _apply_cascade_model(attraction: Floats, attention: Floats) -> Floats:
    """dₖ xₖ (1 − x₀) … (1 − xₖ₋₁): the user scans downwards and stops at the first click (Craswell et al. 2008)."""
    probabilities, unclicked = _apply_position_based_model(attraction, attention), np.ones(attraction.shape[1])
    for position in range(attraction.shape[0]):
        for user in range(attraction.shape[1]):
            probabilities[position, user] *= unclicked[user]
            unclicked[user] *= 1 - attraction[position, user]
    return probabilities


@compile_helper()
def _apply_position_based_model(attraction: Floats, attention: Floats) -> Floats:
    """dₖ xₖ, independently at each position."""
    probabilities = np.empty(attraction.shape)
    for position in range(attraction.shape[0]):
        for user in range(attraction.shape[1]):
            probabilities[position, user] = attention[position] * attraction[position, user]
    return probabilities
