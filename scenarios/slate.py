"""The settings of the slate study: a catalog, ranked slates, user segments and retention across days."""

import math
from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from slatelab.scenarios.session import (
    POLICIES_GROUP,
    USERS_GROUP,
    PatienceScenario,
    declare_policies,
    declare_runs,
)
from slatelab.scenarios.settings import MAIN_GROUP, redeclare_setting, setting
from slatelab.scenarios.slate_tables import DEFAULT_ITEMS, DEFAULT_SEGMENTS, ItemType, Segment

CATALOG_GROUP = "Catalog"
SLATES_GROUP = "Slates"
LEAVING_GROUP = "Leaving and coming back"
MAX_ITEM_TYPES = 50
MAX_SEGMENTS = 8
_SHARE_TOLERANCE = 1e-9


def _declare_fraction(
    default: float, label: str, help: str, group: str, typical_range: tuple[float, float] = (0, 1), **options: Any
) -> Any:
    return setting(default, label, help, low=0, high=1, typical_range=typical_range, step=0.01, group=group, **options)


class SlateScenario(PatienceScenario):
    """Each step draws candidates from a catalog, and a policy ranks a slate of them."""

    study: ClassVar[str] = "slate"
    control_policy: ClassVar[str] = "greedy"  # The policy that the proposal would replace.

    policies: tuple[Literal["greedy", "demote", "lookahead", "quality", "random", "trained"], ...] = declare_policies(
        ("greedy", "demote", "lookahead", "random", "trained"),
        "Greedy is today's policy: it ranks by the chance of a click times its value. Demote is the proposal. "
        "Lookahead also prices patience. Quality first ranks by effect on patience. Trained learns by policy gradient.",
    )
    objective: Literal["session", "lifetime"] = setting(
        "session",
        "Judge by",
        "What decides the headline, and what the trained policy learns to earn.",
        labels={"session": "One session's value", "lifetime": "Lifetime value"},
    )
    demotion: float = _declare_fraction(
        0.3, "Proposal: cut clickbait's score by", "It replaces today's cut.", MAIN_GROUP, share=True
    )
    bait_cap: int | None = setting(
        None,
        "Proposal: most clickbait per slate",
        "If empty, there is no cap. A position that nothing else can fill stays empty.",
        unit="items",
        low=0,
        high=10,
        typical_range=(0, 3),
    )
    demotion_today: float = _declare_fraction(
        0.0, "Today's cut of clickbait's score", "What greedy ranking already does.", POLICIES_GROUP, share=True
    )

    gamma: float = redeclare_setting(PatienceScenario, "gamma", 0.98, group=POLICIES_GROUP)
    patience: float = redeclare_setting(PatienceScenario, "patience", 0.7, group=USERS_GROUP)
    patience_spread: float = redeclare_setting(PatienceScenario, "patience_spread", 0.15)
    segments: tuple[Segment, ...] = setting(
        DEFAULT_SEGMENTS, "Segments", "Kinds of user.", group=USERS_GROUP, min_length=1, max_length=MAX_SEGMENTS
    )
    taste: float = _declare_fraction(
        0.2, "Topic taste", "The appeal that items lose outside a user's favourite topic.", USERS_GROUP, share=True
    )
    boredom: float = _declare_fraction(
        0.3,
        "Boredom",
        "The appeal that a topic loses when nothing else has been shown.",
        USERS_GROUP,
        assumption=True,
        share=True,
    )
    forgetting: float = _declare_fraction(
        0.3, "Boredom's pace", "How far boredom follows the latest slate at each step.", USERS_GROUP, share=True
    )

    items: tuple[ItemType, ...] = setting(
        DEFAULT_ITEMS,
        "Item types",
        "What the catalog is made of.",
        group=CATALOG_GROUP,
        min_length=1,
        max_length=MAX_ITEM_TYPES,
    )
    catalog_size: int | None = setting(
        1000,
        "Catalog size",
        "Items are generated from the types, by their shares. If empty, the catalog is the table itself.",
        unit="items",
        low=1,
        high=100_000,
        group=CATALOG_GROUP,
    )
    variety: float = _declare_fraction(
        0.3, "Variety", "A generated item is within ± this share of its type's numbers.", CATALOG_GROUP, share=True
    )
    candidates: int = setting(
        12,
        "Candidates per step",
        "Drawn at random from the catalog: at least a slateful, and at most all of it.",
        unit="items",
        low=1,
        high=200,
        typical_range=(4, 50),
        group=CATALOG_GROUP,
    )

    slate_size: int = setting(
        3,
        "Slate size",
        "Items shown at each step.",
        unit="items",
        low=1,
        high=10,
        typical_range=(1, 10),
        group=SLATES_GROUP,
    )
    choice_model: Literal["logit", "cascade", "position"] = setting(
        "logit",
        "How users choose",
        "Logit: they weigh all items, and click one or none. Cascade: they read down until they click. Position-based: "
        "they may click several.",
        labels={"logit": "Multinomial logit", "cascade": "Cascade", "position": "Position-based"},
        group=SLATES_GROUP,
    )
    attention: float = _declare_fraction(
        0.7, "Attention kept", "Each position gets this share of the one above's.", SLATES_GROUP, share=True
    )

    softness: float = _declare_fraction(
        0.05,
        "Gradual leaving",
        "At 0, users leave just when patience runs out. Otherwise half leave there, and 27% at this much patience.",
        LEAVING_GROUP,
        (0, 0.3),
        assumption=True,
    )
    leave_rate: float = _declare_fraction(
        0.02,
        "Leaving for other reasons",
        "The chance at each step, whatever the patience.",
        LEAVING_GROUP,
        (0, 0.2),
        assumption=True,
        share=True,
    )
    return_happy: float = _declare_fraction(
        0.92,
        "Return after a good session",
        "The chance of coming back next day, from full patience.",
        LEAVING_GROUP,
        assumption=True,
        share=True,
    )
    return_unhappy: float = _declare_fraction(
        0.8, "Return after a bad session", "The same, from no patience.", LEAVING_GROUP, assumption=True, share=True
    )
    comeback: float = _declare_fraction(
        0.03,
        "Return after a day away",
        "The daily chance that a lapsed user comes back.",
        LEAVING_GROUP,
        (0, 0.5),
        assumption=True,
        share=True,
    )
    days: int = setting(
        30,
        "Lifetime",
        "The days over which value adds up.",
        unit="days",
        low=1,
        high=365,
        typical_range=(7, 90),
        group=LEAVING_GROUP,
    )
    runs: int = declare_runs(20_000)

    @property
    def item_count(self) -> int:
        return self.catalog_size or len(self.items)

    @property
    def candidate_count(self) -> int:
        return min(max(self.candidates, self.slate_size), self.item_count)

    @property
    def has_proposal(self) -> bool:
        return {self.control_policy, "demote"} <= set(self.policies)

    @property
    def seconds_per_user(self) -> float:
        return len(self.policies) * (self._seconds_per_session + 2e-8 * self.days)

    @property
    def _seconds_per_session(self) -> float:
        return 1e-9 * self.max_steps * (30 + self.candidate_count * (4 + self.slate_size))

    def list_topics(self) -> list[str]:
        """The distinct topics of the item types, in order of first appearance."""
        return list(dict.fromkeys(item_type.topic for item_type in self.items))

    def list_catalog_shares(self) -> list[float]:
        """The weight of each item type in the catalog."""
        shares = [item_type.share for item_type in self.items]
        remainder = 1 - math.fsum(filter(None, shares))
        return [remainder / shares.count(None) if share is None else share for share in shares]

    def estimate_seconds(self, runs: int) -> float:
        """The CPU seconds for `runs` users, including training."""
        return runs * self.seconds_per_user + 4 * self.training_session_count * self._seconds_per_session

    def get_plausible_range(self, name: str) -> tuple[float, float]:
        """The range over which to vary the setting `name`, keeping `return_unhappy` at most `return_happy`."""
        ranges = {"return_unhappy": (0, self.return_happy), "return_happy": (self.return_unhappy, 1)}
        return ranges.get(name) or super().get_plausible_range(name)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.slate_size > self.item_count:
            raise ValueError(
                f"Setting 'slate_size' is {self.slate_size}, but the catalog holds only {self.item_count}: "
                "raise the setting 'catalog_size', or add rows to the setting 'items'"
            )
        if len({segment.name for segment in self.segments}) < len(self.segments):
            raise ValueError("Setting 'segments' has two rows of the same name")
        self._check_catalog_shares()
        return self

    def _check_catalog_shares(self) -> None:
        shares = [item_type.share for item_type in self.items]
        total = math.fsum(filter(None, shares))
        if None in shares and total > 1 - _SHARE_TOLERANCE:
            raise ValueError(
                f"The shares in the setting 'items' add up to {100 * total:g}%, which leaves nothing for the types "
                "without one: give every type a share, or lower them"
            )
        if None not in shares and not total:
            raise ValueError("Setting 'items' needs at least one share above 0")
        if self.catalog_size is None and len(set(self.list_catalog_shares())) > 1:
            raise ValueError("The shares in the setting 'items' need a value for the setting 'catalog_size'")
