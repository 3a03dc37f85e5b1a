"""The settings of policy selection: train candidates on a log, shortlist a few, and test those in an experiment."""

from typing import Any, ClassVar, Self

from slatelab.scenarios.bandit import ENVIRONMENT_GROUP, BanditSettings
from slatelab.scenarios.base import SAMPLING_GROUP, Scenario
from slatelab.scenarios.evaluate import DecisionLogSettings
from slatelab.scenarios.settings import MAIN_GROUP, Settings, redeclare_setting, setting

MAX_SHORTLIST = 20
MAX_TRAINED_CANDIDATES = 100

_DRAFT_CANDIDATES = 10
_TRAINING_GROUP = "Training"
_EXPERIMENT_GROUP = "The A/B test"


def estimate_candidate_seconds(rows: int, actions: int, terms: int) -> float:
    """The time on one core to train and screen one candidate, for a log of `rows`, `actions` and model `terms`."""
    return 300e-6 + 25e-9 * rows + max(rows, 50_000) * actions * (1.2e-9 + 0.03e-9 * terms)


def _declare_candidates(low: int, help: str) -> Any:
    return setting(
        100,
        "Candidates to train",
        help,
        low=low,
        high=MAX_TRAINED_CANDIDATES,
        typical_range=(low, MAX_TRAINED_CANDIDATES),
    )


class PolicySelectionSettings(Settings):
    """The settings that simulated logs and users' logs share."""

    candidates: int = _declare_candidates(1, "Each learns from the log with its own features, objective and restraint.")
    shortlist: int = setting(
        5,
        "Shortlist",
        "The most candidates that go on to the live test. Those that nearly always choose alike count once.",
        low=1,
        high=MAX_SHORTLIST,
        typical_range=(1, MAX_SHORTLIST),
    )
    holdout: float = setting(
        0.5,
        "Share held out",
        "The part of the log that is kept from training, to screen the candidates on.",
        group=_TRAINING_GROUP,
        low=0.1,
        high=0.9,
        typical_range=(0.1, 0.9),
        step=0.05,
        share=True,
    )
    uplift: float = setting(
        0.05,
        "Uplift to detect",
        "The smallest gain over today's ranker that the test should find.",
        group=_EXPERIMENT_GROUP,
        low=0.001,
        high=1,
        typical_range=(0.01, 0.3),
        step=0.01,
        share=True,
    )
    power: float = setting(
        0.8,
        "Power",
        "The chance that the test finds a candidate better, if it is better by that much.",
        group=_EXPERIMENT_GROUP,
        low=0.5,
        high=0.999,
        typical_range=(0.5, 0.99),
        step=0.01,
        share=True,
    )
    significance: float = setting(
        0.05,
        "Significance",
        "The chance that the test finds any candidate different from today's ranker, if none is.",
        group=_EXPERIMENT_GROUP,
        low=0.0001,
        high=0.3,
        typical_range=(0.01, 0.2),
        step=0.01,
        share=True,
    )


class ScreeningScenario(PolicySelectionSettings, BanditSettings, Scenario):
    """The screening study, on simulated logs."""

    study: ClassVar[str] = "screening"

    exploration: float = redeclare_setting(BanditSettings, "exploration", 0.3)
    log_size: int = redeclare_setting(
        BanditSettings,
        "log_size",
        50_000,
        help="Visits in each log, for training and screening together.",
        low=100,
        high=1_000_000,
        typical_range=(2_000, 200_000),
    )
    click_rate: float = redeclare_setting(BanditSettings, "click_rate", 0.35)

    traffic: int = setting(
        10_000,
        "Traffic for tests",
        "How many new users a day can be put in the test, over all its arms.",
        unit="users a day",
        low=1,
        high=10**10,
        typical_range=(1_000, 1_000_000),
        log_scale=True,
    )

    logger_skill: float = redeclare_setting(
        BanditSettings, "logger_skill", 0.5, group=ENVIRONMENT_GROUP, typical_range=(0.2, 1)
    )
    spread: float = redeclare_setting(BanditSettings, "spread", 1.0, typical_range=(0, 2))
    actions: int = redeclare_setting(BanditSettings, "actions", 10, group=MAIN_GROUP, high=100, typical_range=None)

    runs: int = setting(
        40,
        "Simulated funnels",
        "How often it is all played out, each time with new visitors, items and log.",
        group=SAMPLING_GROUP,
        low=1,
        high=10**7,
    )

    def estimate_seconds(self, runs: int) -> float:
        return runs * (
            2e-3 + (self.candidates + 2) * estimate_candidate_seconds(self.log_size, self.actions, self.features + 1)
        )

    def _omit_slow_subjects(self, seconds: float) -> Self:
        """A shorter list of candidates is the start of a longer one, and is trained on the same logs."""
        is_slow = self.estimate_seconds(self.min_draft_runs) > seconds and self.baseline is None
        return self.replace(candidates=min(self.candidates, _DRAFT_CANDIDATES)) if is_slow else self


class ScreenSettings(DecisionLogSettings, PolicySelectionSettings):
    """The `screen` analysis of a user's log."""

    candidates: int = _declare_candidates(
        0, "Your own candidates join them. At 0 nothing is trained, and yours are screened on every row."
    )
    traffic: int | None = setting(
        None,
        "Traffic for tests",
        "How many new users a day can be put in the test, over all its arms. If empty, as many as the log has a day.",
        unit="users a day",
        group=_EXPERIMENT_GROUP,
        low=1,
        high=10**10,
    )
