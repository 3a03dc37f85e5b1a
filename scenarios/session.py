"""The two-item session model, and the settings that it shares with the other session models."""

from collections.abc import Collection
from typing import Any, ClassVar, Literal, Self

from slatelab.scenarios.base import SAMPLING_GROUP, Scenario
from slatelab.scenarios.settings import setting

USERS_GROUP = "Users"
ITEMS_GROUP = "Items"
POLICIES_GROUP = "Policies"
TRAINING_GROUP = "Training"
MAX_STEPS = 200
SESSIONS_PER_ROUND = 1024  # In training.

POLICY_LABELS = {
    "greedy": "Greedy CTR",
    "logged": "As logged",
    "demote": "Demote clickbait",
    "lookahead": "Lookahead",
    "quality": "Quality first",
    "random": "Random",
    "optimal": "Optimal",
    "trained": "Trained",
}


def declare_policies(default: tuple[str, ...], help: str, labels: dict[str, str] = POLICY_LABELS) -> Any:
    """The field `policies`, with this `default`, `help` text and `labels` by policy name."""
    return setting(default, "Policies to compare", help, labels=labels, min_length=1)


def declare_runs(default: int) -> Any:
    """The field `runs`, with `default` simulated users."""
    help = "Every policy meets the same users, with the same luck. More users give narrower intervals."
    return setting(default, "Simulated users", help, low=1, high=10**10, group=SAMPLING_GROUP)


def declare_rounds(default: int) -> Any:
    """The field `rounds`, with `default` training rounds."""
    help = f"For the trained policy. Each round plays {SESSIONS_PER_ROUND:,} sessions and takes one gradient step."
    return setting(
        default, "Training rounds", help, low=1, high=10_000, typical_range=(20, 600), step=10, group=TRAINING_GROUP
    )


class LearningScenario(Scenario):
    """The settings of every session model: its policies, and how one is trained."""

    min_draft_runs: ClassVar[int] = 1000

    policies: tuple[str, ...]
    reads_patience: bool = setting(
        True,
        "Policies may read patience",
        "A real product cannot see patience. If off, policies get only a guess from what the user was shown.",
        group=POLICIES_GROUP,
    )
    rounds: int = declare_rounds(100)
    learning_rate: float = setting(
        0.5,
        "Learning rate",
        "How far each round of training moves the policy. Higher is quicker, and may settle on a worse policy.",
        low=0.001,
        high=10,
        typical_range=(0.05, 2),
        log_scale=True,
        group=TRAINING_GROUP,
    )

    @property
    def training_session_count(self) -> int:
        return self.rounds * SESSIONS_PER_ROUND if "trained" in self.policies else 0

    def select_subjects(self, subjects: Collection[str]) -> Self:
        """A copy with only the policies in `subjects`, or with all if none is among them."""
        return self.replace(policies=[name for name in self.policies if name in subjects] or self.policies)

    def _omit_slow_subjects(self, seconds: float) -> Self:
        """A policy that trained for less time would understate training, so a first answer has none."""
        untrained = [name for name in self.policies if name != "trained"]
        is_shared = "policies" not in (self.baseline or {})
        return self.select_subjects(untrained) if is_shared and self.estimate_seconds(0) > seconds else self


class PatienceScenario(LearningScenario):
    """The settings that the two-item and slate models share, for users whose patience clickbait reduces."""

    erosion: float = setting(
        0.8,
        "Clickbait erosion",
        "How hard clickbait wears patience down. 0 is harmless; 2 is twice the harm listed for the item.",
        unit="×",
        low=0,
        high=10,
        typical_range=(0, 2),
        step=0.05,
        assumption=True,
    )
    gamma: float = setting(
        0.9,
        "Weight of the future (γ)",
        "What a click one step later is worth, against a click now. At 1, all steps count alike.",
        low=0,
        high=1,
        typical_range=(0.5, 1),
        step=0.01,
    )
    patience: float = setting(
        0.7,
        "Starting patience",
        "From 0 (about to leave) to 1 (fully engaged). Patient users click more.",
        low=0,
        high=1,
        typical_range=(0.1, 1),
        step=0.05,
        assumption=True,
    )
    patience_spread: float = setting(
        0.0,
        "Spread of starting patience",
        "Sessions start anywhere within this much of it. Above 1 counts as 1; at 0 or below, the user leaves at once.",
        unit="±",
        low=0,
        high=0.5,
        typical_range=(0, 0.3),
        step=0.05,
        group=USERS_GROUP,
    )
    max_steps: int = setting(
        24,
        "Longest session",
        "A session ends here if the user has not left.",
        unit="steps",
        low=1,
        high=MAX_STEPS,
        typical_range=(4, 60),
        assumption=True,
        group=USERS_GROUP,
    )
    mood_floor: float = setting(
        0.4,
        "Clicking left at no patience",
        "A user with no patience clicks this share as often as one with full patience.",
        low=0,
        high=1,
        typical_range=(0, 1),
        step=0.05,
        assumption=True,
        group=USERS_GROUP,
        share=True,
    )
    foresight: float = setting(
        1.5,
        "Lookahead's price of patience",
        "The lookahead rule counts a full unit of patience as this many clicks.",
        unit="clicks",
        low=0,
        high=100,
        typical_range=(0, 6),
        step=0.1,
        group=POLICIES_GROUP,
    )


def _declare_item_parameter(
    default: float, label: str, help: str, typical_range: tuple[float, float], share: bool = True
) -> Any:
    return setting(
        default,
        label,
        help,
        low=0,
        high=1,
        typical_range=typical_range,
        step=0.01,
        assumption=True,
        group=ITEMS_GROUP,
        share=share,
    )


class SessionScenario(PatienceScenario):
    """Each step shows one item: clickbait or quality."""

    study: ClassVar[str] = "session"

    policies: tuple[Literal["greedy", "lookahead", "quality", "optimal", "trained"], ...] = declare_policies(
        ("greedy", "lookahead", "quality", "optimal"),
        "Greedy serves the likeliest click. Lookahead also prices the next step's patience. Quality first never "
        "serves clickbait. Optimal is the best possible. Trained learns by policy gradient.",
    )
    bait_appeal: float = _declare_item_parameter(
        0.85, "Clickbait's appeal", "Its chance of a click at full patience.", (0.5, 1)
    )
    quality_appeal: float = _declare_item_parameter(
        0.45, "Quality's appeal", "Its chance of a click at full patience.", (0.1, 0.8)
    )
    bait_harm: float = setting(
        0.18,
        "Clickbait's harm",
        "The patience that one clickbait item costs at an erosion of 1, clicked or not.",
        low=0,
        high=1,
        typical_range=(0, 0.5),
        step=0.01,
        group=ITEMS_GROUP,
    )
    recovery: float = _declare_item_parameter(
        0.05, "Quality's repair", "The patience that one quality item gives back.", (0, 0.2), share=False
    )
    runs: int = declare_runs(200_000)

    def estimate_seconds(self, runs: int) -> float:
        """The CPU seconds for `runs` users, including training."""
        non_threshold_count = ("trained" in self.policies) + ("lookahead" in self.policies and not self.reads_patience)
        seconds_per_step = 5e-10 * (1 + len(self.policies)) + 7e-8 * non_threshold_count
        return self.max_steps * (1e-4 + runs * seconds_per_step + 3e-7 * self.training_session_count)
