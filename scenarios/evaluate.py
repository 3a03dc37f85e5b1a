"""The settings for reading a user's log of decisions and evaluating target policies on it."""

from datetime import date
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from slatelab.scenarios.base import COLUMN_HINT, LogSettings, Name
from slatelab.scenarios.settings import setting

SentinelMeaning = Literal["ask", "keep", "zero", "drop"]

UNIFORM = "uniform"
MAX_CANDIDATES = 20
MAX_FEATURES = 200

# Groups of settings.
_DATES, _MODELS, _SEQUENCES = "Dates", "Models", "Slates and sessions"
_ASSUMPTIONS, _WEIGHT_TRANSFORMS, _DEMOTION = "Assumptions", "Other estimators", "Demoting a type"

_TUNING_HELP = "If empty, it is tuned on the log."


def declare_sentinel() -> Any:
    """The setting that says what a code among a log's rewards means."""
    return setting(
        "ask",
        "A reward that looks like a code",
        "What a value such as −1 among rewards of 0 and 1 means.",
        labels={"ask": "Ask", "keep": "A real reward", "zero": "No reward", "drop": "Unknown: leave the row out"},
        group=_ASSUMPTIONS,
    )


def _declare_threshold(label: str, help: str) -> Any:
    return setting(None, label, f"{help} {_TUNING_HELP}", low=1e-6, high=1e12, group=_WEIGHT_TRANSFORMS)


def _declare_date(label: str, help: str) -> Any:
    return setting(None, label, help, group=_DATES, json_schema_extra={"date": True})


class DecisionLogSettings(LogSettings):
    """How to read a log of decisions, and which target policies it holds."""

    target: tuple[Name, ...] = setting(
        (),
        "Candidates",
        "The target policies: columns with one's probability of the logged action, its chosen action, or (with one "
        "row per request and item) a ranker's score; or uniform. A policy file that a screen wrote can be one too. If "
        "empty, the columns named target.",
        max_length=MAX_CANDIDATES,
        json_schema_extra={"column": [UNIFORM]},
    )
    # Further target policies, by name: the content of policy files that `screen` wrote.
    policies: dict[Name, dict[str, Any]] = Field(default_factory=dict, max_length=MAX_CANDIDATES)
    demote: tuple[Name, ...] = setting(
        (),
        "Item types to demote",
        "A candidate that needs no column: the logging policy, serving these actions or item types less often.",
        max_length=100,
    )
    cut: float = setting(
        0.5,
        "Cut",
        "How much less often the demoted types are served. At 50%, a share of 20% becomes 10%.",
        low=0.001,
        high=1,
        typical_range=(0.05, 1),
        step=0.05,
        share=True,
    )
    guardrails: tuple[Name, ...] | None = setting(
        None,
        "Guardrails",
        "Further outcomes to evaluate beside the reward. If unset, the spare numeric columns that a candidate moves.",
        max_length=10,
        json_schema_extra=COLUMN_HINT,
    )
    item_type: Name | None = setting(
        None,
        "Item type column",
        "The column that holds the types to demote. If empty, the action or a column of words that it determines.",
        group=_DEMOTION,
        json_schema_extra=COLUMN_HINT,
    )
    type_propensity: Name | None = setting(
        None,
        "Type's probability",
        "A column with the logging policy's total probability of the demoted types, on every row. It is needed only if "
        "the propensities do not give that.",
        group=_DEMOTION,
        json_schema_extra=COLUMN_HINT,
    )
    date_from: str | None = _declare_date("First day", "Leave out the rows before this day.")
    date_to: str | None = _declare_date("Last day", "Leave out the rows after this day.")

    features: tuple[Name, ...] | None = setting(
        None,
        "Context features",
        "Columns that were known before the action was chosen. Only these feed the recommended estimate. If unset, "
        "training uses the spare columns that pass the leakage checks.",
        max_length=MAX_FEATURES,
        group=_MODELS,
        json_schema_extra=COLUMN_HINT,
    )
    estimate_propensities: bool = setting(
        False,
        "Estimate the logging policy's probabilities",
        "For a log without them. The answer then rests on the features holding all that the logging policy knew or, to "
        "demote a type in sessions, on random serving.",
        group=_MODELS,
    )
    seed: int = setting(0, "Random seed", "Splits the log for cross-fitting.", low=0, high=2**32 - 1, group=_MODELS)

    reward_range: tuple[Annotated[float, Field(ge=-1e100, le=1e100)], ...] | None = setting(
        None,
        "Reward range",
        "The least and the most that one row can earn, such as 0, 500. If empty, the range seen in the log.",
        group=_ASSUMPTIONS,
    )
    lower_is_better: tuple[Name, ...] | None = setting(
        None,
        "Outcomes to keep low",
        "The reward or guardrails of which less is better, or a ranker whose lowest number comes first.",
        max_length=MAX_CANDIDATES,
        group=_ASSUMPTIONS,
        json_schema_extra=COLUMN_HINT,
    )
    higher_is_better: tuple[Name, ...] = setting(
        (),
        "Outcomes to keep high",
        "The reward or guardrails of which more is better, or a ranker whose highest number comes first.",
        max_length=MAX_CANDIDATES,
        group=_ASSUMPTIONS,
        json_schema_extra=COLUMN_HINT,
    )
    reward_window: float | None = setting(
        None,
        "Reward window",
        "With a reward time: a reward counts if it arrives this soon, and rows whose window was still open at export "
        "are left out. If empty, the log must be long enough to show nearly all rewards arriving.",
        unit="days",
        low=1e-6,
        high=10_000,
        group=_DATES,
    )
    sentinel: SentinelMeaning = declare_sentinel()
    actions: int | None = setting(
        None,
        "Number of actions",
        "How many actions uniform chooses among. If empty, all that the log names.",
        low=1,
        high=10**6,
        group=_ASSUMPTIONS,
    )

    gamma: float = setting(
        1.0, "Discount", "For sessions: each step counts this much of the one before.", low=0, high=1, group=_SEQUENCES
    )
    browsing: Literal["auto", "any", "top_down", "independent", "click_model"] = setting(
        "auto",
        "How people browse a slate",
        "The more you assume, the less data it takes. Automatic assumes nothing if the log can answer that way, and "
        "otherwise tries top down, and then a click model.",
        labels={
            "auto": "Automatic",
            "any": "Assume nothing",
            "top_down": "Top down: items below do not matter",
            "independent": "Other items do not matter",
            "click_model": "As a click model says",
        },
        group=_SEQUENCES,
    )
    click_model: Literal["auto", "pbm", "cascade"] = setting(
        "auto",
        "Click model",
        "For a ranker's log without propensities: how position and the items above affect a click. Automatic takes "
        "the model that fits held-out requests better.",
        labels={"auto": "Automatic", "pbm": "Position-based", "cascade": "Cascade"},
        group=_SEQUENCES,
    )
    temperature: float = setting(
        0.0,
        "Ranker temperature",
        "At 0 a ranker sorts by its score. Above 0 it draws each next item with odds exp(score / temperature).",
        low=0,
        high=1e6,
        group=_SEQUENCES,
    )
    logger_temperature: float | None = setting(
        None,
        "Logging temperature",
        "The same for the logging policy, if the log has its scores in place of its probabilities. If empty, it "
        "sorted.",
        low=0,
        high=1e6,
        group=_SEQUENCES,
    )

    @property
    def names_targets(self) -> bool:
        """Whether these settings give the target policies, so that no role of the log does."""
        return bool(self.target or self.policies or self.demote)

    def list_named_columns(self) -> list[str]:
        """Features, item types and columns with a direction are left out, because they may have a role as well."""
        return [*self.ignore, *self.target, *(self.guardrails or ()), *filter(None, [self.type_propensity])]

    @field_validator("reward_range")
    @classmethod
    def _validate_range(cls, bounds: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if bounds and (len(bounds) != 2 or bounds[0] >= bounds[1]):
            raise ValueError("should be two numbers, the lower first")
        return bounds or None

    @field_validator("date_from", "date_to", mode="before")
    @classmethod
    def _parse_iso_date(cls, value: Any, info: ValidationInfo) -> str | None:
        if value in (None, "", "none"):
            return None
        try:
            text = date.fromisoformat(str(value).removesuffix(" 00:00:00")).isoformat()
        except ValueError:
            raise ValueError("should be a day, such as 2026-03-31") from None
        if text < (info.data.get("date_from") or ""):
            raise ValueError("should not be before the setting 'date_from'")
        return text


class EvaluateSettings(DecisionLogSettings):
    """The `evaluate` analysis."""

    segment: Name | None = setting(
        None, "Break down by", "A column, such as country, to give the uplift by.", json_schema_extra=COLUMN_HINT
    )
    clip: float | None = _declare_threshold("Clip weights at", "For clipped IPS.")
    switch: float | None = _declare_threshold("Switch to the model above", "For switch DR.")
    shrink: float | None = _declare_threshold("Shrink weights by", "For shrunk DR: the smaller, the more.")
