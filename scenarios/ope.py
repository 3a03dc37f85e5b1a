"""The settings of the study of off-policy estimators on simulated logs."""

from typing import ClassVar, Literal

from slatelab.scenarios.bandit import ENVIRONMENT_GROUP, POLICIES_GROUP, BanditSettings
from slatelab.scenarios.base import SAMPLING_GROUP, Scenario
from slatelab.scenarios.settings import redeclare_setting, setting

EstimatorName = Literal["recommended", "ips", "snips", "dm", "dr", "sndr", "clipped_ips", "switch_dr", "shrunk_dr"]

_ESTIMATOR_LABELS = {
    "recommended": "Recommended",
    "ips": "IPS",
    "snips": "IPS, normalised",
    "dm": "Direct method",
    "dr": "Doubly robust",
    "sndr": "Doubly robust, normalised",
    "clipped_ips": "Clipped IPS",
    "switch_dr": "Switch DR",
    "shrunk_dr": "Shrunk DR",
}
_TUNED_ESTIMATORS = {"clipped_ips", "switch_dr", "shrunk_dr"}

_ESTIMATORS_GROUP = "Estimators and their inputs"
_SEQUENCES_GROUP = "Slates and sessions"

MAX_LOG_SIZE = 10**15  # Counts up to this size are exact in a float64.
MIN_UPLIFT, MAX_UPLIFT = 0.001, 1
FOLDS = 3  # Of the cross-fitted reward model.
_ROW_LIMITS = (100_000, 2_000_000)  # A log is always drawn row by row up to the first size, and never above the second.


class OpeScenario(BanditSettings, Scenario):
    """The off-policy evaluation study."""

    study: ClassVar[str] = "ope"

    log_size: int = redeclare_setting(BanditSettings, "log_size", 10_000, high=MAX_LOG_SIZE)
    uplift: float = setting(
        0.2,
        "Uplift to detect",
        "The smallest gain over today's click rate that a log should detect, as a share of it.",
        low=MIN_UPLIFT,
        high=MAX_UPLIFT,
        typical_range=(0.01, 0.5),
        step=0.01,
        share=True,
    )

    estimators: tuple[EstimatorName, ...] = setting(
        ("recommended", "ips", "snips", "dm", "dr"),
        "Estimators",
        "The ways of judging the new ranker to put to the test. Recommended is the answer that your own log would get.",
        group=_ESTIMATORS_GROUP,
        labels=_ESTIMATOR_LABELS,
        min_length=1,
    )
    reward_model: Literal["fitted", "exact", "wrong"] = setting(
        "fitted",
        "Reward model",
        "What predicts clicks: a model learned from each log, the true probabilities, or those of the wrong items.",
        group=_ESTIMATORS_GROUP,
        labels={"fitted": "Learned from the log", "exact": "Exact", "wrong": "Wrong"},
    )
    propensities: Literal["exact", "wrong"] = setting(
        "exact",
        "Logged propensities",
        "The logged chance of showing each item. Wrong ones record only half of the exploration that took place.",
        group=_ESTIMATORS_GROUP,
        labels={"exact": "Exact", "wrong": "Wrong"},
    )

    new_skill: float = setting(
        0.9,
        "Skill of the new ranker",
        "The same for the ranker to be judged, which never ran.",
        group=POLICIES_GROUP,
        low=0,
        high=1,
        typical_range=(0.3, 1),
        step=0.05,
        assumption=True,
    )
    new_exploration: float = setting(
        0.1,
        "Exploration of the new ranker",
        "The share of visits on which the new ranker would show a random item.",
        group=POLICIES_GROUP,
        low=0,
        high=1,
        typical_range=(0, 1),
        step=0.05,
        share=True,
    )

    contexts: int = setting(
        1000, "Kinds of visitor", "Each visit is drawn from this many kinds.", group=ENVIRONMENT_GROUP, low=1, high=5000
    )
    world: int = setting(
        0,
        "World number",
        "Another number gives other visitors, items and rankers.",
        group=ENVIRONMENT_GROUP,
        low=0,
        high=2**32 - 1,
    )

    slate_size: int = setting(
        6,
        "Largest slate",
        "The Slates tab grows slates up to this size, and the Position bias tab uses it.",
        unit="items",
        group=_SEQUENCES_GROUP,
        low=2,
        high=12,
    )
    slot_items: int = setting(
        4,
        "Items for each slot",
        "How many items compete for one place in a slate.",
        group=_SEQUENCES_GROUP,
        low=2,
        high=50,
    )
    horizon: int = setting(
        6,
        "Session length",
        "The Sessions tab compares two policies over this many steps, and traces the error to three times as many.",
        unit="steps",
        group=_SEQUENCES_GROUP,
        low=1,
        high=12,
    )
    erosion: float = setting(
        1.5,
        "Clickbait erosion",
        "For the Sessions tab: how hard clickbait wears patience down. At 1.5, three in a row drive a user away.",
        unit="×",
        group=_SEQUENCES_GROUP,
        low=0,
        high=10,
        typical_range=(0, 2),
        step=0.05,
    )
    sequences: int = setting(
        4000,
        "Slates or sessions in a log",
        "The size of the logs on the last three tabs.",
        group=_SEQUENCES_GROUP,
        low=10,
        high=100_000,
        typical_range=(500, 20_000),
        log_scale=True,
    )
    sequence_exploration: float = setting(
        0.7,
        "Exploration in those logs",
        "The share of random choices for slates and sessions. Weights multiply along a sequence, so it takes far more.",
        group=_SEQUENCES_GROUP,
        low=0.01,
        high=1,
        typical_range=(0.05, 1),
        step=0.05,
        share=True,
    )

    runs: int = setting(
        200, "Simulated logs", "How many logs each estimator is tried on.", group=SAMPLING_GROUP, low=1, high=10**8
    )

    @property
    def cell_count(self) -> int:
        """The number of distinct rows that a log can have: folds × contexts × actions × rewards."""
        return FOLDS * self.contexts * self.actions * 2

    @property
    def uses_aggregated_logs(self) -> bool:
        """Whether logs are drawn as a count per distinct row, whose cost does not grow with `log_size`."""
        return self.log_size > min(max(2 * self.cell_count, _ROW_LIMITS[0]), _ROW_LIMITS[1])

    def estimate_seconds(self, runs: int) -> float:
        term_count = self.features + 1
        tuning_per_row = 40e-9 * len(_TUNED_ESTIMATORS.intersection(self.estimators))
        model_seconds = self.actions * term_count * (1e-9 * self.contexts + 20e-9 * term_count)
        if self.uses_aggregated_logs:
            sampling_seconds = self.cell_count * (50e-9 + 0.05e-9 * term_count**2)
            return runs * (
                1e-3
                + model_seconds
                + sampling_seconds
                + (120e-9 + tuning_per_row) * min(self.log_size, self.cell_count)
            )
        per_row = 50e-9 + 0.3e-9 * (term_count**2 + self.actions) + tuning_per_row
        return runs * (300e-6 + model_seconds + per_row * self.log_size)
