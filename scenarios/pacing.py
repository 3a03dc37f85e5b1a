"""The settings of the pacing study and of the replay of a user's auction log."""

from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from slatelab.scenarios.base import SAMPLING_GROUP, LogSettings, Scenario
from slatelab.scenarios.settings import MAIN_GROUP, Settings, setting

ControllerName = Literal["asap", "throttle", "fixed", "pid", "adaptive"]
CONTROLLER_LABELS = {
    "asap": "No pacing",
    "throttle": "Throttling",
    "fixed": "Fixed λ",
    "pid": "PID",
    "adaptive": "Adaptive",
}
AuctionType = Literal["second", "first"]
AUCTION_LABELS = {"second": "Second price", "first": "First price"}
MoneyUnit = Literal["each", "cpm", "micros", "cpm_micros", "cents"]
ValueUnit = Literal["each", "percent", "cpm", "micros", "cpm_micros", "cents"]
UNIT_LABELS = {
    "each": "per row",
    "cpm": "per 1,000 rows (CPM)",
    "micros": "in millionths (micros)",
    "cpm_micros": "in millionths, per 1,000 rows",
    "cents": "in hundredths (cents)",
    "percent": "in per cent",
}
# Percent of a day's auctions in each hour from midnight, in one region of Avito's BAT benchmark.
DEFAULT_TRAFFIC = (
    *(2.1, 1.2, 0.7, 0.5, 0.4, 0.6, 1.0, 1.8, 3.1, 4.9, 6.6, 7.2),
    *(7.3, 7.3, 7.1, 7.0, 6.7, 6.3, 5.9, 5.5, 5.1, 4.6, 4.1, 3.2),
)
MAX_AUCTIONS = 20_000_000  # In one flight, all of which is held in memory.
MAX_MONEY = 1e12
MAX_ALLOCATED_CAMPAIGNS = 1000
_MAX_LOG_MONEY = 1e18  # A log may hold prices in any unit.

# Groups of settings.
_BAD_DAYS, _CAMPAIGN, _MARKET, _TRAFFIC, _TUNING = "Bad days", "Campaign", "Market", "Traffic", "Tuning"
_LOG, _RULES = "The log", "Rules"


def _declare_delay(group: str) -> Any:
    return setting(
        0, "Spend is reported late by", "Controllers and the budget stop both see wins and spend this much later.",
        unit="minutes", group=group, low=0, high=360, typical_range=(0, 120), step=5, assumption=True,
    )  # fmt: skip


def _declare_unit(label: str, help: str) -> Any:
    return setting(None, label, help, group=_LOG, labels={None: "from its name and values", **UNIT_LABELS})


class ControllerSettings(Settings):
    """The controllers and their tuning, in a simulated market or on a log."""

    controllers: tuple[ControllerName, ...] = setting(
        ("asap", "fixed", "pid", "adaptive"), "Controllers", "The ways of pacing to compare with hindsight.",
        labels=CONTROLLER_LABELS, min_length=1,
    )  # fmt: skip
    interval: int = setting(
        15, "Control interval", "How often a controller may change its bids.",
        unit="minutes", group=_TUNING, low=1, high=240, typical_range=(5, 60),
    )  # fmt: skip
    kp: float = setting(
        8.0, "PID: proportional gain", "At 8, being 1% of the budget ahead of plan raises λ by 8%.",
        group=_TUNING, low=0, high=1000, typical_range=(0, 40), step=0.5,
    )  # fmt: skip
    ki: float = setting(
        30.0, "PID: integral gain", "How strongly λ answers a gap to the plan that lasts.",
        group=_TUNING, low=0, high=10_000, typical_range=(0, 200), step=5,
    )  # fmt: skip
    kd: float = setting(
        0.05, "PID: derivative gain", "How strongly λ answers the latest interval's rate of spend.",
        group=_TUNING, low=0, high=10, typical_range=(0, 1), step=0.05,
    )  # fmt: skip

    @field_validator("controllers", mode="before")
    @classmethod
    def _remove_hindsight(cls, names: Any) -> Any:
        if isinstance(names, str):
            return names.replace("hindsight", "")
        return [name for name in names if name != "hindsight"] if isinstance(names, list | tuple) else names


class MarketSettings(Settings):
    """The campaign, the simulated market and its disturbances."""

    budget: float = setting(
        10_000.0, "Budget", "The most that the campaign may spend, over its whole flight.",
        unit="$", low=0.01, high=MAX_MONEY, typical_range=(1_000, 50_000), step=500,
    )  # fmt: skip
    extra: float = setting(
        1_000.0, "What if we add", "The same days are run again with this much more budget, to see what it buys.",
        unit="$", low=0.01, high=MAX_MONEY, typical_range=(500, 20_000), step=500,
    )  # fmt: skip
    auction: AuctionType = setting(
        "second", "Auction", "The winner pays the price to beat (second price) or its own bid (first price).",
        labels=AUCTION_LABELS,
    )  # fmt: skip
    delay: int = _declare_delay(MAIN_GROUP)

    cold_start: float = setting(
        1.0, "First bids are too high by", "The starting λ is divided by this; for Adaptive, its own first guess is.",
        unit="×", group=_BAD_DAYS, low=0.01, high=100, typical_range=(0.25, 8), step=0.25,
    )  # fmt: skip
    spike: float = setting(
        1.0, "Traffic spike", "Traffic is multiplied by this for a while on the first day, and no forecast shows it.",
        unit="×", group=_BAD_DAYS, low=0, high=10, typical_range=(0, 5), step=0.25, assumption=True,
    )  # fmt: skip
    spike_at: int = setting(
        12, "The spike starts at", "Hours from midnight.", unit="h", group=_BAD_DAYS, low=0, high=23
    )
    spike_hours: int = setting(
        2, "The spike lasts", "It ends as it began: at once.", unit="h", group=_BAD_DAYS, low=1, high=6
    )
    shift: float = setting(
        1.0, "Price shift", "Prices are multiplied by this from an hour of the first day on. 1.5 is a rise of 50%.",
        unit="×", group=_BAD_DAYS, low=0.1, high=10, typical_range=(0.5, 2), step=0.05, assumption=True,
    )  # fmt: skip
    shift_at: int = setting(12, "Prices shift at", "Hours from midnight.", unit="h", group=_BAD_DAYS, low=0, high=23)

    days: int = setting(
        1, "Length of the flight", "The days that share the one budget.",
        unit="days", group=_CAMPAIGN, low=1, high=31, typical_range=(1, 14),
    )  # fmt: skip
    cpa_cap: float | None = setting(
        None, "Cap on cost per conversion", "Spend may not pass this times the conversions won. Empty for no cap.",
        unit="$", group=_CAMPAIGN, low=1e-6, high=MAX_MONEY, step=1,
    )  # fmt: skip

    impressions: float = setting(
        20.0, "Impressions on offer", "All that the campaign could buy on an average day.",
        unit="million a day", group=_MARKET, low=0.001, high=100_000, typical_range=(5, 100), step=1, assumption=True,
    )  # fmt: skip
    cpm: float = setting(
        4.0, "Average price to beat", "The mean of the highest rival bid, per 1,000 impressions.",
        unit="$ CPM", group=_MARKET, low=0.01, high=1000, typical_range=(1, 12), step=0.25, assumption=True,
    )  # fmt: skip
    conversions: float = setting(
        0.1, "Average conversions", "What 1,000 impressions bring on average. This is the value that is bid for.",
        unit="per 1,000", group=_MARKET, low=1e-4, high=1000, typical_range=(0.01, 1), step=0.01,
        assumption=True,
    )  # fmt: skip
    value_spread: float = setting(
        1.0, "Spread of values", "How much impressions differ in value: the standard deviation of its logarithm.",
        group=_MARKET, low=0, high=3, typical_range=(0.2, 2), step=0.05, assumption=True,
    )  # fmt: skip
    price_spread: float = setting(
        0.7, "Spread of prices", "How much impressions differ in price: the standard deviation of its logarithm.",
        group=_MARKET, low=0, high=3, typical_range=(0.2, 1.5), step=0.05, assumption=True,
    )  # fmt: skip
    correlation: float = setting(
        0.5, "Rivals want the same impressions", "The correlation of log value and log price. Near 1, few bargains.",
        group=_MARKET, low=-1, high=1, typical_range=(0, 0.95), step=0.05, assumption=True,
    )  # fmt: skip
    reserve: float = setting(
        0.0, "Reserve price", "No impression is sold for less.",
        unit="$ CPM", group=_MARKET, low=0, high=1000, typical_range=(0, 5), step=0.25,
    )  # fmt: skip
    price_swing: float = setting(
        0.0, "Prices move with the hour", "Prices are this much higher at their peak, and lower 12 hours off.",
        group=_MARKET, low=0, high=1, typical_range=(0, 0.5), step=0.05, share=True,
    )  # fmt: skip
    price_peak: int = setting(20, "Prices peak at", "Hours from midnight.", unit="h", group=_MARKET, low=0, high=23)
    price_noise: float = setting(
        0.05, "Day-to-day noise in prices", "A day's prices are typically this far above or below the average.",
        group=_MARKET, low=0, high=0.5, typical_range=(0, 0.3), step=0.01, share=True,
    )  # fmt: skip

    traffic: tuple[Annotated[float, Field(ge=0, le=1e12)], ...] = setting(
        DEFAULT_TRAFFIC, "Traffic by hour",
        "24 numbers from midnight, on any scale, typed or pasted. This is also the controllers' forecast.",
        group=_TRAFFIC, min_length=24, max_length=24,
    )  # fmt: skip
    traffic_noise: float = setting(
        0.1, "Day-to-day noise in traffic", "A day's traffic is typically this far above or below the average.",
        group=_TRAFFIC, low=0, high=0.5, typical_range=(0, 0.3), step=0.01, share=True,
    )  # fmt: skip
    forecast_error: float = setting(
        0.05, "Hourly forecast error", "Each hour's traffic is typically this much further off the forecast.",
        group=_TRAFFIC, low=0, high=0.5, typical_range=(0, 0.5), step=0.01, share=True,
    )  # fmt: skip


class PacingScenario(ControllerSettings, MarketSettings, Scenario):
    """The pacing study."""

    study: ClassVar[str] = "pacing"

    runs: int = setting(
        150, "Simulated days", "How often the day, or the flight of several days, is played.",
        group=SAMPLING_GROUP, low=1, high=10**8,
    )  # fmt: skip
    auctions: int = setting(
        100_000, "Simulated auctions a day", "Each stands for an equal block of the day's impressions.",
        group=SAMPLING_GROUP, low=1, high=5_000_000,
    )  # fmt: skip

    def estimate_seconds(self, runs: int) -> float:
        bidder_count = len(self.controllers) + 1
        is_first_price = self.auction == "first"
        per_auction = 5e-9 + bidder_count * (12e-9 if is_first_price else 4e-9 if self.cpa_cap else 0.4e-9)
        per_step = bidder_count * (5e-6 if is_first_price else 3e-7) + 4e-8 * self.delay / self.interval
        return (runs + 1) * (1e-4 + self.days * (self.auctions * per_auction + 1440 / self.interval * per_step))

    def select_subjects(self, subjects: Collection[str]) -> Self:
        return self.replace(controllers=[name for name in self.controllers if name in subjects] or self.controllers)

    @model_validator(mode="after")
    def _check_market(self) -> Self:
        if not any(self.traffic):
            raise ValueError("Setting 'traffic' needs at least one hour above 0")
        if self.auctions * self.days > MAX_AUCTIONS:
            raise ValueError(f"Settings 'auctions' × 'days' come to more than the limit of {MAX_AUCTIONS:,}")
        return self


class SpendLimit(Settings):
    """Bounds on one campaign's total spend, when a budget is split across campaigns."""

    campaign: str = setting(
        ..., "Campaign", "A value of the campaign column.", min_length=1, max_length=200, coerce_numbers_to_str=True
    )
    min_spend: float | None = setting(
        None, "Minimum", "Over the whole log, with what it spends today.", low=0, high=_MAX_LOG_MONEY
    )
    max_spend: float | None = setting(
        None, "Maximum", "Over the whole log, with what it spends today.", low=0, high=_MAX_LOG_MONEY
    )

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.min_spend is not None and self.max_spend is not None and self.min_spend > self.max_spend:
            raise ValueError(f"the minimum ({self.min_spend:g}) is above the maximum ({self.max_spend:g})")
        return self


class BudgetSettings(LogSettings):
    """The budgets of a replay, its auction rule, and the unit of the log's prices."""

    budget: float | None = setting(
        None, "Budget", "For the whole log, in its currency. If empty: what your bidder spent, or else an "
        "eighth of what all the auctions cost.", low=1e-9, high=_MAX_LOG_MONEY, step=100,
    )  # fmt: skip
    extra: float | None = setting(
        None, "What if we add", "In the same currency. If empty, about a tenth of the budget.",
        low=1e-9, high=_MAX_LOG_MONEY, step=100,
    )  # fmt: skip
    spend_limits: tuple[SpendLimit, ...] = setting(
        (), "Limits per campaign", "The least and the most that a campaign may spend in total, when the budget of your "
        "own log is split across campaigns.", max_length=MAX_ALLOCATED_CAMPAIGNS,
    )  # fmt: skip
    auction: AuctionType | None = setting(
        None, "Auction", "The winner pays the price to beat (second price) or its own bid (first price). If not set, "
        "the payments show it. A column of auction types takes precedence.",
        labels={None: "As the log shows", **AUCTION_LABELS},
    )  # fmt: skip

    cpm: bool | None = setting(
        None, "Prices are per 1,000 impressions", "If so, prices and bids are divided by 1,000, and budgets are in "
        "money. If not set, the names and the values of their columns decide.",
        labels={None: "As the log shows", False: "No: per row", True: "Yes: CPM"},
    )  # fmt: skip


class ReplaySettings(ControllerSettings, BudgetSettings):
    """The replay of a log."""

    campaign: str | None = setting(
        None, "Only this campaign", "A value of the campaign column. If empty, all campaigns share the budget.",
        group=_LOG, max_length=200,
    )  # fmt: skip
    price_unit: MoneyUnit | None = _declare_unit("Unit of the price", "Budgets and results are in plain money.")
    bid_unit: MoneyUnit | None = _declare_unit("Unit of the bid", "If not set, the wins show it from the price's.")
    value_unit: ValueUnit | None = _declare_unit("Unit of the value", "A probability such as 0.012 is per row.")
    currency: str | None = setting(
        None, "Currency", "A symbol or a code for the results, such as € or SEK. If empty, what the log shows.",
        group=_LOG, max_length=10,
    )  # fmt: skip
    value_name: str | None = setting(
        None, "The value counts", "A plural for the results, such as clicks or installs. If empty, what the log shows.",
        group=_LOG, max_length=30,
    )  # fmt: skip
    cpa_cap: float | None = setting(
        None, "Cap on cost per unit of value", "Spend may not pass this times the value won. Empty for no cap.",
        group=_RULES, low=1e-6, high=MAX_MONEY, step=1,
    )  # fmt: skip
    delay: int = _declare_delay(_RULES)
    forecast: Literal["usual", "past"] = setting(
        "usual", "Traffic forecast for the first day", "Later days are forecast from earlier ones. For the first, its "
        "own hourly number of auctions, smoothed, can stand in; with none, controllers expect even traffic.",
        group=_RULES, labels={"usual": "Its own shape, smoothed", "past": "None"},
    )  # fmt: skip
