"""The settings of RecSim's long-term-satisfaction model (Ie et al. 2019), which serves as an external check."""

from typing import ClassVar, Literal

from slatelab.scenarios.session import (
    MAX_STEPS,
    POLICY_LABELS,
    LearningScenario,
    declare_policies,
    declare_rounds,
    declare_runs,
)
from slatelab.scenarios.settings import setting

CHOC_KALE_LABELS = POLICY_LABELS | {"greedy": "Most clickbait", "quality": "Least clickbait"}


class ChocKaleScenario(LearningScenario):
    """Each step offers ten items, from chocolate (clickbait) to kale, and the user consumes the policy's pick."""

    study: ClassVar[str] = "choc-kale"

    sensitivity: float = setting(
        0.01,
        "Sensitivity",
        "How strongly satisfaction follows what the user has consumed lately.",
        low=0,
        high=10,
        typical_range=(0, 0.2),
        step=0.005,
        assumption=True,
    )
    policies: tuple[Literal["greedy", "quality", "random", "trained"], ...] = declare_policies(
        ("greedy", "quality", "random"),
        "Which of the ten items each one picks. Trained learns by policy gradient.",
        CHOC_KALE_LABELS,
    )
    max_steps: int = setting(
        60,
        "Session length",
        "Nobody leaves early in this model.",
        unit="steps",
        low=1,
        high=MAX_STEPS,
        typical_range=(10, 100),
    )
    rounds: int = declare_rounds(60)
    runs: int = declare_runs(10_000)

    def estimate_seconds(self, runs: int) -> float:
        """The CPU seconds for `runs` users, including training."""
        return 6e-8 * self.max_steps * (runs * len(self.policies) + 6 * self.training_session_count)
