"""The Plackett-Luce distribution over slates, and the optimizer that trains its scores.

Each candidate i has a score sᵢ and a weight wᵢ = exp(sᵢ). A slate (a₁, …, a_K) is filled from the top, each time in
proportion to the remaining weights (Luce 1959; Plackett 1975):

    P(slate) = Πₖ w(aₖ) / Zₖ,    Zₖ = the total weight of all candidates but a₁ … aₖ₋₁

With K = 1 this is the softmax. `scores` have the shape (rows, candidates), and `slates` are candidate indices of shape
(rows, K).
"""

from dataclasses import dataclass

import numpy as np

from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.jit import compile_kernel
from slatelab.engine.stats.elementary import compute_exp

EMPTY_SLOT = -1  # A position that no candidate fills.
_MIN_LOG_WEIGHT = -600.0  # Keeps every Zₖ above 0, and sums of 1 / Zₖ finite.


def softmax(scores: Floats) -> Floats:
    """Each candidate's probability of coming first, in the shape of `scores`."""
    weights = _compute_weights(scores)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def select_top_slates(scores: Floats, size: int) -> Ints:
    """Slates of the `size` highest `scores`; ties go to the lower index. A score of −∞ leaves an EMPTY_SLOT."""
    slates, scratch = np.empty((size, len(scores)), np.int64), np.empty((2, 2, len(scores)))
    _select_top(np.array(scores.T, dtype=np.float64, order="C"), slates, scratch)
    return slates.T


def sample_slates(scores: Floats, size: int, rng: np.random.Generator) -> Ints:
    """Slates of `size` drawn with `rng`: the top of `scores` plus Gumbel noise (Yellott 1977)."""
    exponentials = rng.standard_exponential(scores.shape[::-1], dtype=np.float32)
    return select_top_slates(scores - np.log(exponentials + np.finfo(np.float32).tiny).T, size)


def compute_position_probabilities(scores: Floats, slates: Ints) -> Floats:
    """w(aₖ) / Zₖ in the shape of `slates`: each item's probability given those above it. The product is P(slate)."""
    weights = _compute_weights(scores)
    shown = np.take_along_axis(weights, slates, axis=1)
    np.put_along_axis(weights, slates, 0, axis=1)
    # Zₖ is added up from the bottom: subtracting from the top would cancel when one weight dwarfs the rest.
    totals = weights.sum(axis=1, keepdims=True) + shown[:, ::-1].cumsum(axis=1)[:, ::-1]
    return np.asarray(shown / totals)


def sample_with_gradient(scores: Floats, size: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Slates of `size` drawn with `rng` from finite `scores`, and the gradient that training needs, in their shape:

    ∂ log P(slate) / ∂sᵢ = [i is shown] − wᵢ Σₖ 1 / Zₖ, over the positions k at which i was still available
    """
    columns = np.ascontiguousarray(scores.T)
    slates, (weights, gradient) = np.zeros((size, len(scores)), np.int64), np.empty((2, *columns.shape))
    _fill_weights(columns, columns.max(axis=0), weights)
    _sample_by_inversion(weights, rng.random(slates.shape), slates, gradient, np.zeros(len(scores)))
    return slates.T, gradient.T


def _compute_weights(scores: Floats) -> Floats:
    return np.asarray(np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), _MIN_LOG_WEIGHT)))


# The kernels have candidates on the first axis, so that their loops over rows are vectorized.


@compile_kernel(allocates=False)
def _select_top(scores: Floats, slates: Ints, scratch: Floats) -> None:
    """Fill `slates`, and overwrite `scores`.

    The best score and candidate so far alternate between the two halves of `scratch`. An update in place would compile
    to masked stores, which are several times slower on AMD's CPUs.
    """
    candidate_count, row_count = scores.shape
    for position in range(len(slates)):
        for row in range(row_count):
            scratch[0, 0, row], scratch[0, 1, row] = -np.inf, EMPTY_SLOT
        for candidate in range(candidate_count):
            before, after = scratch[candidate % 2], scratch[1 - candidate % 2]
            for row in range(row_count):
                score, best_score, best_candidate = scores[candidate, row], before[0, row], before[1, row]
                after[0, row] = score if score > best_score else best_score
                after[1, row] = np.float64(candidate) if score > best_score else best_candidate
        for row in range(row_count):
            slates[position, row] = chosen = int(scratch[candidate_count % 2, 1, row])
            scores[chosen, row] = -np.inf


@compile_kernel(allocates=False, fastmath={"contract", "nnan", "nsz"})
def _fill_weights(scores: Floats, max_scores: Floats, weights: Floats) -> None:
    """`_compute_weights` to about five digits. The eighth power extends the range of single precision."""
    for candidate in range(len(scores)):
        for row in range(max_scores.size):
            log_weight = np.maximum(scores[candidate, row] - max_scores[row], _MIN_LOG_WEIGHT)
            weights[candidate, row] = np.float64(compute_exp(log_weight / 8)) ** 8


@compile_kernel(allocates=False)
def _sample_by_inversion(weights: Floats, uniforms: Floats, slates: Ints, gradient: Floats, inverses: Floats) -> None:
    """Fill `slates` and `gradient`, and overwrite `weights` and `uniforms`. `slates` and `inverses` start at zero."""
    last, row_count = len(weights) - 1, inverses.size
    cumulative = gradient
    for position in range(len(slates)):
        chosen, targets = slates[position], uniforms[position]
        for row in range(row_count):
            cumulative[0, row] = weights[0, row]
        for candidate in range(last):
            previous, current, added = cumulative[candidate], cumulative[candidate + 1], weights[candidate + 1]
            for row in range(row_count):
                current[row] = previous[row] + added[row]
        totals = cumulative[last]
        for row in range(row_count):
            targets[row] *= totals[row]
            inverses[row] += 1 / totals[row]  # Σₖ 1 / Zₖ so far.
        for candidate in range(last):
            for row in range(row_count):
                chosen[row] += cumulative[candidate, row] <= targets[row]
        for row in range(row_count):
            item = np.uint64(chosen[row])
            targets[row] = 1 - weights[item, row] * inverses[row]  # The chosen item's gradient.
            weights[item, row] = 0
    for candidate in range(last + 1):
        for row in range(row_count):
            gradient[candidate, row] = -weights[candidate, row] * inverses[row]
    for position in range(len(slates)):
        for row in range(row_count):
            gradient[np.uint64(slates[position, row]), row] = uniforms[position, row]


@dataclass
class Adam:
    """Gradient ascent by Adam (Kingma and Ba 2015): `weights += adam.compute_update(gradient)`."""

    learning_rate: float
    beta1: float = 0.9
    beta2: float = 0.99
    _step_count: int = 0
    _first_moment: Floats | float = 0.0
    _second_moment: Floats | float = 0.0

    def compute_update(self, gradient: Floats) -> Floats:
        """Update the moments with `gradient`, and return the change to add to the weights."""
        self._step_count += 1
        self._first_moment = self.beta1 * self._first_moment + (1 - self.beta1) * gradient
        self._second_moment = self.beta2 * self._second_moment + (1 - self.beta2) * gradient**2
        mean, square = (
            self._first_moment / (1 - self.beta1**self._step_count),
            self._second_moment / (1 - self.beta2**self._step_count),
        )
        return np.asarray(self.learning_rate * mean / (np.sqrt(square) + 1e-12))
