"""The trainable policy and its file format. It is linear in an item's features, with state-dependent weights:

    score = Σ_f W_f(remaining steps, p) × feature_f / scale_f

W is a table over steps and evenly spaced levels of patience, interpolated linearly. In training, the scores define a
Plackett-Luce distribution over slates. In evaluation, the highest are shown.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from slatelab.engine.arrays import Bools, Floats
from slatelab.engine.core.storage import StoredModel, read_policy
from slatelab.engine.environments.sessions.protocol import Observation
from slatelab.engine.jit import compile_helper, compile_kernel
from slatelab.scenarios.errors import quote_value
from slatelab.scenarios.session import MAX_STEPS

FEATURES = ("value_now", "effect", "clickbait", "interest")  # value_now is interest × value.
PATIENCE_LEVELS = 21
POLICY_FILE_NAME = "trained-policy.json"

_FEATURE_COUNT = len(FEATURES)
_MAX_FILE_BYTES = 2_000_000
_PER_FEATURE = Field(min_length=len(FEATURES), max_length=len(FEATURES))
_LevelWeights = Annotated[list[Annotated[float, Field(ge=-1e12, le=1e12)]], _PER_FEATURE]
_StepWeights = Annotated[list[_LevelWeights], Field(min_length=PATIENCE_LEVELS, max_length=PATIENCE_LEVELS)]

type _Attributes = tuple[Floats, Floats, Floats, Bools]  # Interest, value, effect and clickbait: (candidates, users)


class _StoredPolicy(StoredModel):
    format: Literal["slatelab session policy"]
    version: Literal[1]
    features: tuple[Literal["value_now"], Literal["effect"], Literal["clickbait"], Literal["interest"]]
    scales: Annotated[list[Annotated[float, Field(ge=1e-12)]], _PER_FEATURE]
    weights: Annotated[list[_StepWeights], Field(min_length=1, max_length=MAX_STEPS)]


@dataclass(frozen=True, eq=False)
class LinearScorer:
    """A `Policy` with the weight table W."""

    weights: Floats  # (steps, patience levels, features)
    scales: Floats  # (features,)

    def __call__(self, observation: Observation) -> Floats:
        # Steps are counted from the end, so that a session of another length still ends as it did in training.
        row = max(len(self.weights) - (observation.steps - observation.step), 0)
        table, scores = self.weights[row] / self.scales, np.empty(observation.appeal.T.shape)
        user_weights = np.empty((_FEATURE_COUNT, len(observation.patience)))
        _fill_scores(table, observation.patience, _get_attributes(observation), user_weights, scores)
        return scores.T

    def to_json(self) -> str:
        """The text of a policy file, which `load_scorer` reads."""
        header = {"format": "slatelab session policy", "version": 1, "features": FEATURES}
        parameters = {"scales": self.scales.tolist(), "weights": self.weights.tolist()}
        return _StoredPolicy.model_validate(header | parameters).model_dump_json()


def load_scorer(name: str, source: Any) -> LinearScorer:
    """Read a policy file from `source`: a path, text, bytes or parsed JSON. An InputError refers to it as `name`."""
    subject = f"Policy {quote_value(name)}"
    stored = read_policy(_StoredPolicy, source, _MAX_FILE_BYTES, subject, "a saved session policy")
    return LinearScorer(np.array(stored.weights), np.array(stored.scales))


def sum_features(observation: Observation, coefficients: Floats) -> Floats:
    """The FEATURES in `observation` times `coefficients` (users, candidates), summed to (features, users)."""
    sums = np.zeros((_FEATURE_COUNT, len(coefficients)))
    _add_features(_get_attributes(observation), np.ascontiguousarray(coefficients.T), sums)
    return sums


def extract_features(observation: Observation) -> Floats:
    """The FEATURES of the candidates in `observation`, of shape (features, candidates, users)."""
    return np.array(_compute_features(*_get_attributes(observation)))


def _get_attributes(observation: Observation) -> _Attributes:
    return observation.interest.T, observation.value.T, observation.effect.T, observation.clickbait.T


@compile_helper(inline="always")
def _compute_features(interest: Any, value: Any, effect: Any, clickbait: Any) -> tuple[Any, Any, Any, Any]:
    return interest * value, effect, clickbait * 1.0, interest


@compile_helper(inline="always")
def locate_level(patience: float, level_count: int) -> tuple[int, float]:
    """The index of the level at or below `patience` among `level_count`, and the interpolation weight of the next."""
    position = patience * (level_count - 1)
    lower = min(int(position), level_count - 2)
    return lower, position - lower


@compile_kernel(allocates=False, fastmath={"contract"})
def _fill_scores(table: Floats, patience: Floats, attributes: _Attributes, weights: Floats, scores: Floats) -> None:
    """`weights` (features, users) is scratch space."""
    interest, value, effect, clickbait = attributes
    for user in range(patience.size):
        lower, fraction = locate_level(patience[user], len(table))
        for feature in range(_FEATURE_COUNT):
            weights[feature, user] = (1 - fraction) * table[lower, feature] + fraction * table[lower + 1, feature]
    for item in range(len(scores)):
        for user in range(patience.size):
            features = _compute_features(
                interest[item, user], value[item, user], effect[item, user], clickbait[item, user]
            )
            score = 0.0
            for feature in range(_FEATURE_COUNT):
                score += weights[feature, user] * features[feature]
            scores[item, user] = score


@compile_kernel(allocates=False, fastmath={"contract"})
def _add_features(attributes: _Attributes, coefficients: Floats, sums: Floats) -> None:
    interest, value, effect, clickbait = attributes
    for item in range(len(coefficients)):
        for user in range(coefficients.shape[1]):
            features = _compute_features(
                interest[item, user], value[item, user], effect[item, user], clickbait[item, user]
            )
            coefficient = coefficients[item, user]
            for feature in range(_FEATURE_COUNT):
                sums[feature, user] += coefficient * features[feature]
