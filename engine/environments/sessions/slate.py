"""The slate environment and its catalog. It extends `dynamics` with:

    interest   = appeal × (1 − taste, outside the user's favorite topic) × (1 − boredom × bₜ)
    attraction = interest × mood(p)
    p         ← min(1, p + Σₖ sₖ eₖ),   with sₖ = position k's share of attention, and harm scaled by 1 − tolerance
    bₜ        ← (1 − forgetting) bₜ + forgetting × (topic t's share of attention)

The two-item model is the special case of two items, slates of one, one segment, no boredom and a hard threshold.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from slatelab.engine.arrays import Array, Floats, Ints
from slatelab.engine.environments.sessions.dynamics import (
    CANDIDATE_STREAM,
    CHOICE_MODELS,
    CHURN_THRESHOLD,
    CLICK_STREAM,
    LEAVE_STREAM,
    POSITION_BASED,
    SEGMENT_STREAM,
    START_STREAM,
    UINT32_TO_UNIT,
    apply_effect,
    apply_erosion,
    compute_churn_probability,
    compute_click_probabilities,
    compute_initial_patience,
    compute_leave_probability,
    compute_mood,
)
from slatelab.engine.environments.sessions.protocol import (
    BAIT,
    CLICKS,
    PATIENCE,
    PRESENT,
    STEP_STATISTIC_COUNT,
    VALUE,
    Items,
    Observation,
    RngFactory,
    UserState,
)
from slatelab.engine.jit import compile_helper, compile_kernel
from slatelab.engine.stats.plackett_luce import EMPTY_SLOT
from slatelab.engine.stats.random_bits import draw_raw_integers
from slatelab.scenarios.base import Scenario
from slatelab.scenarios.session import PatienceScenario, SessionScenario
from slatelab.scenarios.slate import SlateScenario

_TWO_ITEM_SETTINGS = {
    "catalog_size": None,
    "slate_size": 1,
    "choice_model": "cascade",
    "segments": [{"name": "All"}],
    "boredom": 0,
    "softness": 0,
    "leave_rate": 0,
    "policies": ["greedy"],
    "runs": 1,
}


class UserModel(NamedTuple):
    """The parameters of user behavior, in a form that kernels accept."""

    choice_model: int
    attention: Floats  # (positions,)
    mood_floor: float
    boredom: float
    forgetting: float
    softness: float
    leave_rate: float
    harm_factor: Floats  # (segments,): 1 − tolerance.
    affinity: Floats  # (segments, topics)


class StepInputs(NamedTuple):
    """One step's candidates and raw 32-bit draws."""

    candidates: Items
    click_draws: Array  # (positions, users)
    leave_draws: Array  # (users,)


@dataclass(frozen=True)
class SlateEnvironment:
    """An `Environment` in which a policy ranks candidates that are sampled from a catalog."""

    scenario: SlateScenario
    catalog: Items
    user_model: UserModel

    @classmethod
    def from_scenario(cls, scenario: SlateScenario) -> SlateEnvironment:
        """The environment that `scenario` describes."""
        segments = scenario.segments
        is_disliked = [[segment.topic not in ("", topic) for topic in scenario.list_topics()] for segment in segments]
        user_model = UserModel(
            CHOICE_MODELS.index(scenario.choice_model),
            scenario.attention ** np.arange(scenario.slate_size),
            scenario.mood_floor,
            scenario.boredom,
            scenario.forgetting,
            scenario.softness,
            scenario.leave_rate,
            np.array([1 - segment.tolerance for segment in segments]),
            1 - scenario.taste * np.array(is_disliked),
        )
        return cls(scenario, _generate_catalog(scenario), user_model)

    @classmethod
    def from_two_item_scenario(cls, scenario: SessionScenario) -> SlateEnvironment:
        """The two-item model of `scenario`, for policies that are not thresholds on patience."""
        quality = {"name": "Quality", "appeal": scenario.quality_appeal, "effect": scenario.recovery}
        bait = {"name": "Clickbait", "appeal": scenario.bait_appeal, "effect": -scenario.bait_harm}
        shared_names = PatienceScenario.model_fields.keys() - Scenario.model_fields
        settings = {name: getattr(scenario, name) for name in shared_names} | _TWO_ITEM_SETTINGS
        environment = cls.from_scenario(SlateScenario.create(settings | {"items": [quality, bait]}))
        # The second item is clickbait even if its harm is 0.
        return replace(environment, catalog=environment.catalog._replace(clickbait=np.array([False, True])))

    @property
    def max_steps(self) -> int:
        return self.scenario.max_steps

    @property
    def slate_size(self) -> int:
        return self.scenario.slate_size

    @property
    def gamma(self) -> float:
        return self.scenario.gamma

    def reveal_patience(self) -> SlateEnvironment:
        """A copy with `reads_patience` set."""
        return replace(self, scenario=self.scenario.model_copy(update={"reads_patience": True}))

    def sample_users(self, create_rng: RngFactory, user_count: int) -> UserState:
        """Draw a segment and an initial patience for each of `user_count` users."""
        scenario = self.scenario
        shares = np.cumsum([segment.share for segment in scenario.segments])
        segments = (shares[:-1] / shares[-1]).searchsorted(create_rng(SEGMENT_STREAM).random(user_count), "right")
        center = np.array([scenario.patience + segment.patience for segment in scenario.segments])[segments]
        draws = draw_raw_integers(create_rng(START_STREAM), 1, user_count)[0]
        return self.create_users(segments, compute_initial_patience(draws, center, scenario.patience_spread))

    def create_users(self, segment: Ints, patience: Floats) -> UserState:
        """Users who start with this `segment` index and `patience`, each of shape (users,)."""
        boredom = np.zeros((self.user_model.affinity.shape[1], patience.size))
        return UserState.create_initial(segment, patience, self.scenario.patience, patience > CHURN_THRESHOLD, boredom)

    def sample_step_inputs(self, create_rng: RngFactory, user_count: int) -> Iterator[StepInputs]:
        """Each step's inputs for `user_count` users. If the whole catalog is offered, it is sampled only once."""
        candidate_rng, click_rng, leave_rng = map(create_rng, (CANDIDATE_STREAM, CLICK_STREAM, LEAVE_STREAM))
        candidate_count, item_count = self.scenario.candidate_count, self.scenario.item_count
        for step in range(self.max_steps):
            if step == 0 or candidate_count < item_count:
                draws = draw_raw_integers(candidate_rng, candidate_count, user_count)
                candidates = self.catalog.select_items(sample_distinct_indices(draws, item_count))
            click_draws = draw_raw_integers(click_rng, self.slate_size, user_count)
            yield StepInputs(candidates, click_draws, draw_raw_integers(leave_rng, 1, user_count)[0])

    def build_observation(
        self, users: UserState, inputs: StepInputs, step: int, rng: np.random.Generator
    ) -> Observation:
        """See `Environment.build_observation`."""
        items = inputs.candidates
        interest = _compute_interest(self.user_model, items.appeal, items.topic, users.segment, users.latent)
        fields = items.to_observation_fields(interest) | users.to_observation_fields(self.scenario.reads_patience)
        return Observation(step, self.max_steps, self.slate_size, rng, **fields)

    def apply_slates(
        self, users: UserState, inputs: StepInputs, observation: Observation, slates: Ints
    ) -> tuple[Floats, Floats]:
        """See `Environment.apply_slates`."""
        return _apply_slates(self.user_model, users, inputs, observation.interest.T, slates.T)


def apportion_item_types(shares: list[float], item_count: int) -> Ints:
    """The type of each of `item_count` items, by the Sainte-Laguë method. Equal `shares` take turns in order."""
    weights = np.array(shares) / max(shares)
    # Twice a type's quota bounds its number of items, so later quotients are not needed.
    counts = np.ceil(2 * item_count * weights / weights.sum()).astype(np.int64)
    types = np.repeat(np.arange(len(weights)), counts)
    ranks = np.concatenate([np.arange(count) for count in counts])
    return types[np.argsort((ranks + 0.5) / weights[types], kind="stable")[:item_count]]


def _generate_catalog(scenario: SlateScenario) -> Items:
    """The catalog is part of the environment, so the seed is fixed."""
    item, topics, item_types = np.arange(scenario.item_count), scenario.list_topics(), scenario.items
    type_index = apportion_item_types(scenario.list_catalog_shares(), scenario.item_count)
    attributes = np.array([(row.appeal, row.effect, row.value) for row in item_types])[type_index]
    if scenario.catalog_size is not None:
        attributes *= 1 + scenario.variety * np.random.default_rng(0).uniform(-1, 1, attributes.shape)
    appeal, effect, value = attributes.T.copy()
    topic = np.array([topics.index(row.topic) for row in item_types], np.uint8)[type_index]
    clickbait = np.array([row.is_clickbait for row in item_types])[type_index]
    return Items(item, np.minimum(appeal, 1), apply_erosion(effect, scenario.erosion), value, topic, clickbait)


@compile_kernel()
def sample_distinct_indices(draws: Array, item_count: int) -> Ints:
    """Per column of raw `draws` (candidates, users), a uniform sample without replacement from range(`item_count`).

    This is Floyd's algorithm (Bentley and Floyd 1987).
    """
    candidate_count, user_count = draws.shape
    indices, is_duplicate = np.empty((candidate_count, user_count), np.int32), np.empty(user_count, np.int32)
    for row in range(candidate_count):
        max_index, current = item_count - candidate_count + row, indices[row]
        for user in range(user_count):
            current[user], is_duplicate[user] = (np.int64(draws[row, user]) * (max_index + 1)) >> 32, 0
        for earlier_row in range(row):
            earlier = indices[earlier_row]
            for user in range(user_count):
                is_duplicate[user] |= earlier[user] == current[user]
        for user in range(user_count):
            current[user] = max_index if is_duplicate[user] else current[user]
    return indices


@compile_kernel()
def _compute_interest(model: UserModel, appeal: Floats, topics: Ints, segment: Ints, boredom: Floats) -> Floats:
    topic_factors, interest = np.empty(boredom.shape), np.empty(appeal.shape)
    for topic in range(len(boredom)):
        for user in range(segment.size):
            affinity = model.affinity[np.uint64(segment[user]), topic]
            topic_factors[topic, user] = affinity * (1 - model.boredom * boredom[topic, user])
    for candidate in range(len(appeal)):
        for user in range(segment.size):
            interest[candidate, user] = appeal[candidate, user] * topic_factors[topics[candidate, user], user]
    return interest


@compile_kernel()
def _apply_slates(
    model: UserModel, users: UserState, inputs: StepInputs, interest: Floats, slates: Ints
) -> tuple[Floats, Floats]:
    """Absent users take the step with an empty slate, because a branch on presence would often be mispredicted."""
    slate_size, user_count = slates.shape
    items, present, patience, boredom = inputs.candidates, users.present, users.patience, users.latent
    statistics = np.zeros((STEP_STATISTIC_COUNT, user_count))
    attraction, value = np.empty((slate_size, user_count)), np.empty((slate_size, user_count))
    true_effect, nominal_effect = np.zeros(user_count), np.zeros(user_count)  # With and without the user's tolerance.
    effect, harm_factor, bait_share = np.empty(user_count), np.empty(user_count), statistics[BAIT]
    for topic in range(len(boredom)):
        for user in range(user_count):
            boredom[topic, user] *= 1 - model.forgetting
    for user in range(user_count):
        harm_factor[user] = model.harm_factor[np.uint64(users.segment[user])]
    for position in range(slate_size):
        share, slots = model.attention[position] / model.attention.sum(), slates[position]
        position_attraction, position_value = attraction[position], value[position]
        for user in range(user_count):  # Only this loop gathers, so that the others are vectorized.
            is_filled = slots[user] != EMPTY_SLOT
            item, weight = np.uint64(slots[user] * is_filled), np.float64(present[user] & is_filled)
            position_attraction[user], position_value[user] = weight * interest[item, user], items.value[item, user]
            effect[user] = weight * items.effect[item, user]
            bait_share[user] += weight * items.clickbait[item, user]
            boredom[np.uint64(items.topic[item, user]), user] += weight * (share * model.forgetting)
        for user in range(user_count):
            position_attraction[user] *= compute_mood(patience[user], model.mood_floor)
            nominal_effect[user] += share * effect[user]
            true_effect[user] += share * apply_erosion(effect[user], harm_factor[user])
    expected_value = _sample_clicks(model, attraction, value, inputs.click_draws, statistics)
    for user in range(user_count):
        bait_share[user] /= slate_size
        users.clicks[user] += statistics[CLICKS, user]
        users.clickbait_seen[user] += bait_share[user]
    for user in range(user_count):
        estimate = apply_effect(users.estimated_patience[user], nominal_effect[user])
        users.estimated_patience[user] = np.maximum(estimate, 0.0)
        patience[user] = apply_effect(patience[user], true_effect[user])
    for user in range(user_count):
        is_present, draw = present[user], inputs.leave_draws[user] * UINT32_TO_UNIT
        statistics[PRESENT, user], statistics[PATIENCE, user] = is_present, is_present * np.maximum(patience[user], 0.0)
        churn_probability = compute_churn_probability(patience[user], model.softness)
        users.churned[user] |= is_present & (draw < churn_probability)
        present[user] = is_present & (draw >= compute_leave_probability(churn_probability, model.leave_rate))
    return statistics, expected_value


@compile_helper()
def _sample_clicks(model: UserModel, attraction: Floats, value: Floats, draws: Array, statistics: Floats) -> Floats:
    """Add the clicks and their value to `statistics`, and return each user's expected value."""
    slate_size, user_count = attraction.shape
    probabilities = compute_click_probabilities(model.choice_model, attraction, model.attention)
    # Mutually exclusive clicks are sampled from their cumulative distribution, with one draw per user.
    is_exclusive = model.choice_model != POSITION_BASED
    expected_value, cumulative = np.zeros(user_count), np.zeros(user_count)
    for position in range(slate_size):
        position_draws = draws[0 if is_exclusive else position]
        for user in range(user_count):
            draw, probability = position_draws[user] * UINT32_TO_UNIT, probabilities[position, user]
            clicked = (cumulative[user] <= draw) & (draw < cumulative[user] + probability)
            statistics[CLICKS, user] += clicked
            statistics[VALUE, user] += clicked * value[position, user]
            expected_value[user] += probability * value[position, user]
            cumulative[user] += probability * is_exclusive
    return expected_value
