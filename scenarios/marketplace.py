"""The settings of the marketplace study: today's market, and the change to launch or to test in it."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from slatelab.scenarios.base import SAMPLING_GROUP, Scenario
from slatelab.scenarios.pacing import CONTROLLER_LABELS, DEFAULT_TRAFFIC, MAX_MONEY, ControllerName, PacingScenario
from slatelab.scenarios.settings import Settings, redeclare_setting, setting

AuctionRule = Literal["second", "first", "gsp"]
AUCTION_LABELS = {"second": "Second price", "first": "First price", "gsp": "Generalized second price"}
MAX_CAMPAIGNS = 200
MAX_VALUES = 50_000_000  # Campaigns × auctions in one day, all of which is held in memory.

_GSP_SLOTS = 3
_UNCHANGED_LABEL = "As today"
# Groups of settings.
_TODAY, _CAMPAIGNS, _TRAFFIC, _TUNING = "Today's market", "Campaigns", "Traffic", "Pacer tuning"


class MarketRules(NamedTuple):
    """What the platform sets, either today or after the change."""

    auction: AuctionRule
    reserve: float  # A CPM.
    pacer: str  # A built-in controller's name, or that of a user's.
    bid_multiplier: float


class CampaignRow(Settings):
    """A row of the setting `custom_campaigns`."""

    name: str = setting(..., "Campaign", "What you call it.", min_length=1, max_length=60)
    budget: float = setting(1000.0, "Budget ($)", "The most that it may spend in a day.", low=0.01, high=MAX_MONEY)
    value: float = setting(40.0, "Value ($)", "The most that it will pay for a conversion.", low=1e-6, high=MAX_MONEY)
    conversions: float = setting(
        0.1, "Conversion rate", "Per 1,000 impressions in the top slot, on average.", low=1e-4, high=1000
    )
    reach: float = setting(0.5, "Reach", "The share of all users that it targets.", low=0.001, high=1, share=True)
    audience: float = setting(
        0.0, "Audience start", "Users lie on a circle from 0% to 100%, and it targets its reach from here on.",
        low=0, high=1, share=True,
    )  # fmt: skip


class MarketplaceScenario(Scenario):
    """The marketplace study."""

    study: ClassVar[str] = "marketplace"

    bid_multiplier: float = setting(
        1.1, "Multiply bids by", "Every bid is scaled by this after pacing, as by a model that predicts more "
        "conversions. The default is an example: it is 1 if only another change is named.",
        unit="×", low=0.1, high=10, typical_range=(0.7, 1.5), step=0.05,
    )  # fmt: skip
    reserve: float | None = setting(
        None, "New reserve price", "After the change, no impression in the top slot is sold for less. Empty to keep "
        "today's.", unit="$ CPM", low=0, high=1000, typical_range=(0, 8), step=0.25, labels={None: _UNCHANGED_LABEL},
    )  # fmt: skip
    auction: Literal["current", AuctionRule] = setting(
        "current", "New auction rule", "Winners pay what they cost the others (second price), their own bid (first "
        "price), or the next bid down (generalized second price).",
        labels={"current": _UNCHANGED_LABEL} | AUCTION_LABELS,
    )  # fmt: skip
    pacer: Literal["current", ControllerName] = setting(
        "current", "New pacer", "The controller that paces every campaign after the change.",
        labels={"current": _UNCHANGED_LABEL} | CONTROLLER_LABELS,
    )  # fmt: skip
    bound_share: float = setting(
        0.67, "Budget-bound spend", "The share of today's spend that comes from campaigns that use up their budget.",
        low=0, high=1, typical_range=(0, 1), step=0.01, assumption=True, share=True,
    )  # fmt: skip

    current_auction: AuctionRule = setting(
        "second", "Today's auction rule", "The rule before the change.", group=_TODAY, labels=AUCTION_LABELS
    )
    current_reserve: float = setting(
        0.0, "Today's reserve price", "The reserve before the change.",
        unit="$ CPM", group=_TODAY, low=0, high=1000, typical_range=(0, 8), step=0.25,
    )  # fmt: skip
    current_pacer: ControllerName = setting(
        "adaptive", "Today's pacer", "The controller that paces every campaign before the change.",
        group=_TODAY, labels=CONTROLLER_LABELS,
    )  # fmt: skip
    slots: int = setting(
        1, "Ad slots", f"The ads that one auction places. The default is {_GSP_SLOTS} if generalized second price is "
        "named.", group=_TODAY, low=1, high=10, typical_range=(1, 6),
    )  # fmt: skip
    slot_decay: float = setting(
        0.6, "Worth of the next slot", "Each slot brings this share of the conversions of the slot above it.",
        group=_TODAY, low=0.05, high=1, typical_range=(0.2, 1), step=0.05, share=True,
    )  # fmt: skip
    cpm: float = setting(
        4.0, "Average price", "Today's revenue from 1,000 ad requests, if there were no reserve.",
        unit="$ CPM", group=_TODAY, low=0.01, high=1000, typical_range=(1, 12), step=0.25, assumption=True,
    )  # fmt: skip

    campaigns: int = setting(
        24, "Campaigns", "How many bid against each other, including any of your own.",
        group=_CAMPAIGNS, low=2, high=MAX_CAMPAIGNS, typical_range=(2, MAX_CAMPAIGNS), step=1,
    )  # fmt: skip
    custom_campaigns: tuple[CampaignRow, ...] = setting(
        (), "Your own campaigns", "Each row replaces one of the generated campaigns.",
        group=_CAMPAIGNS, max_length=MAX_CAMPAIGNS,
    )  # fmt: skip
    reach: float = setting(
        0.5, "Average reach", "The share of all users that a generated campaign targets.",
        group=_CAMPAIGNS, low=0.01, high=1, typical_range=(0.1, 1), step=0.05, assumption=True, share=True,
    )  # fmt: skip
    conversions: float = redeclare_setting(PacingScenario, "conversions", 0.1, group=_CAMPAIGNS, assumption=False)
    value_spread: float = redeclare_setting(PacingScenario, "value_spread", 1.0, group=_CAMPAIGNS, low=0.05)
    correlation: float = redeclare_setting(
        PacingScenario, "correlation", 0.5, group=_CAMPAIGNS, low=0, high=0.99,
        label="Campaigns want the same impressions", help="The correlation of two campaigns' log values.",
    )  # fmt: skip
    campaign_seed: int = setting(
        0, "Campaign seed", "Another number generates other campaigns. The random seed changes only the days.",
        group=_CAMPAIGNS, low=0, high=2**32 - 1,
    )  # fmt: skip

    impressions: float = redeclare_setting(
        PacingScenario, "impressions", 20.0, group=_TRAFFIC, assumption=False,
        label="Ad requests", help="On an average day. Each is one auction of every slot.",
    )  # fmt: skip
    traffic: tuple[Annotated[float, Field(ge=0, le=1e12)], ...] = redeclare_setting(
        PacingScenario, "traffic", DEFAULT_TRAFFIC, min_length=24, max_length=24
    )
    traffic_noise: float = redeclare_setting(PacingScenario, "traffic_noise", 0.1)
    forecast_error: float = redeclare_setting(PacingScenario, "forecast_error", 0.05)

    interval: int = redeclare_setting(PacingScenario, "interval", 15, group=_TUNING)
    kp: float = redeclare_setting(PacingScenario, "kp", 8.0, group=_TUNING)
    ki: float = redeclare_setting(PacingScenario, "ki", 30.0, group=_TUNING)
    kd: float = redeclare_setting(PacingScenario, "kd", 0.05, group=_TUNING)

    runs: int = setting(
        16, "Simulated days", "Each is played without the change, with it, and under both tests.",
        group=SAMPLING_GROUP, low=1, high=10**8,
    )  # fmt: skip
    auctions: int = redeclare_setting(PacingScenario, "auctions", 50_000)

    @property
    def control_rules(self) -> MarketRules:
        """Today's rules."""
        return MarketRules(self.current_auction, self.current_reserve, self.current_pacer, 1.0)

    @property
    def treatment_rules(self) -> MarketRules:
        """The rules after the change."""
        return MarketRules(
            self.current_auction if self.auction == "current" else self.auction,
            self.current_reserve if self.reserve is None else self.reserve,
            self.current_pacer if self.pacer == "current" else self.pacer,
            self.bid_multiplier,
        )

    def estimate_seconds(self, runs: int) -> float:
        per_auction = 2e-8 + 2e-8 * self.slots + self.campaigns * (1.5e-9 + 6e-10 * self.slots)
        clearing_count = 1 + self.campaigns * self.interval / 4000  # A step is cleared again as each budget runs out.
        per_day = self.auctions * per_auction * clearing_count + self.campaigns * (5 + 1440 / self.interval) * 2e-6
        return runs * (1e-3 + per_day) + 100_000 * per_auction

    @model_validator(mode="before")
    @classmethod
    def _fill_dependent_defaults(cls, values: Any) -> Any:
        """Make each change usable alone: without the example `bid_multiplier`, and `gsp` with several `slots`."""
        if not isinstance(values, Mapping):
            return values
        sweep = values["sweep"] if isinstance(values.get("sweep"), Mapping) else {}
        defaults: dict[str, float] = {}
        if any(name in values or name in sweep for name in ("reserve", "auction", "pacer")):
            defaults["bid_multiplier"] = 1.0
        for name in ("auction", "current_auction"):
            if values.get(name) == "gsp" or (isinstance(sweep.get(name), list | tuple) and "gsp" in sweep[name]):
                defaults["slots"] = _GSP_SLOTS
        return defaults | dict(values)

    @model_validator(mode="after")
    def _check_market(self) -> Self:
        if not any(self.traffic):
            raise ValueError("Setting 'traffic' needs at least one hour above 0")
        if self.campaigns * self.auctions > MAX_VALUES:
            raise ValueError(f"Settings 'campaigns' × 'auctions' come to more than the limit of {MAX_VALUES:,}")
        names = [row.name for row in self.custom_campaigns]
        if len(names) > self.campaigns:
            raise ValueError(
                f"Setting 'custom_campaigns' has {len(names)} rows, but the setting 'campaigns' is {self.campaigns}"
            )
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"Setting 'custom_campaigns' has two rows named {repeated!r}")
        return self
