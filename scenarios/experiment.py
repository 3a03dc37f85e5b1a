"""The settings for reading out an A/B test."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import field_validator

from slatelab.scenarios.base import COLUMN_HINT, LogSettings, Name
from slatelab.scenarios.errors import quote_value
from slatelab.scenarios.evaluate import SentinelMeaning, declare_sentinel
from slatelab.scenarios.settings import UNSET, Settings, setting
from slatelab.scenarios.values import parse_list

MAX_ARMS = 21  # Including the control.
MAX_GUARDRAILS = 10
MAX_PREDICTIONS = 1000

_ASSUMPTIONS, _PREDICTION = "Assumptions", "Prediction"
_SHARE_PATTERN = re.compile(r"(\d*\.?\d+(?:e-\d+)?) ?(%?)")


class Prediction(Settings):
    """An offline estimate of one target policy's uplift over the logging policy."""

    subject: Name = setting(..., "Candidate", "Its name in the offline analysis.")
    uplift: float = setting(..., "Uplift", "In the reward's units.")
    low: float = setting(..., "From", "The lower end of its 95% interval.")
    high: float = setting(..., "To", "The upper end of its 95% interval.")
    baseline: float = setting(..., "Logging policy", "The value over which it is an uplift.")
    outcome: Name = setting("", "Reward", "The column that it was estimated on.")


class ExperimentSettings(LogSettings):
    """The `experiment` analysis."""

    control: Name | None = setting(
        None,
        "Control arm",
        "The arm that the others are compared with. If empty, the one with a name such as control or baseline.",
        coerce_numbers_to_str=True,
    )
    split: tuple[Name, ...] = setting(
        (),
        "Planned split",
        "Each arm's share of users, such as control=90%, new=10%. If empty, the arms are equal.",
        max_length=MAX_ARMS,
    )
    guardrails: tuple[Name, ...] | None = setting(
        None,
        "Guardrails",
        "Further outcomes that an arm must not harm. If unset, the columns with a name such as revenue or refunds.",
        max_length=MAX_GUARDRAILS,
        json_schema_extra=COLUMN_HINT,
    )
    uplift: float = setting(
        0.05,
        "Smallest gain worth waiting for",
        "A test with no winner ends once a relative gain of this size is ruled out.",
        low=0.0001,
        high=1,
        typical_range=(0.005, 0.3),
        step=0.005,
        share=True,
    )
    lower_is_better: tuple[Name, ...] | None = setting(
        None,
        "Outcomes to keep low",
        "The reward or guardrails of which less is better.",
        max_length=MAX_GUARDRAILS + 1,
        group=_ASSUMPTIONS,
        json_schema_extra=COLUMN_HINT,
    )
    higher_is_better: tuple[Name, ...] = setting(
        (),
        "Outcomes to keep high",
        "The reward or guardrails of which more is better.",
        max_length=MAX_GUARDRAILS + 1,
        group=_ASSUMPTIONS,
        json_schema_extra=COLUMN_HINT,
    )
    per: Literal["row", "user"] = setting(
        "row",
        "Average the outcomes",
        "Where a user has several rows: per row gives a rate, such as a click rate, and per user gives totals.",
        labels={"row": "Per row", "user": "Per user"},
        group=_ASSUMPTIONS,
    )
    sequential: bool = setting(
        True,
        "Allow for daily checks",
        "Keeps the intervals valid however often you look. Turn it off only if the test's length was fixed beforehand.",
        group=_ASSUMPTIONS,
    )
    drop_crossovers: bool = setting(
        False,
        "Leave out users in several arms",
        "Only if the cause does not depend on the arm, as with shared devices.",
        group=_ASSUMPTIONS,
    )
    sentinel: SentinelMeaning = declare_sentinel()
    prediction: str | None = setting(
        None,
        "Prediction",
        "The output directory of the evaluate or screen run that proposed the arms.",
        group=_PREDICTION,
        json_schema_extra={"fixed": True},
    )
    predictions: tuple[Prediction, ...] = setting(
        (),
        "Offline estimates",
        "Each is shown beside the measured effect of the arm with its name.",
        max_length=MAX_PREDICTIONS,
        group=_PREDICTION,
        json_schema_extra={"fixed": True},
    )
    candidates: tuple[Name, ...] = setting(
        (),
        "Candidate in each arm",
        "For arms that are not named after their offline candidate, such as B=personalised.",
        max_length=MAX_ARMS,
        group=_PREDICTION,
    )

    def list_named_columns(self) -> list[str]:
        return [*self.ignore, *(self.guardrails or ())]

    def list_planned_shares(self) -> list[tuple[str, float]]:
        """(arm, share) for each entry of `split`. The arm is empty if it is not named, and the shares sum to 1."""
        return _parse_split(self.split)

    @field_validator("control", mode="before")
    @classmethod
    def _accept_boolean_arm(cls, value: Any) -> Any:
        return str(value).lower() if isinstance(value, bool) else value

    @field_validator("split", "candidates", mode="before")
    @classmethod
    def _accept_mapping(cls, value: Any) -> Any:
        """Accept {"control": 0.9, "new": 0.1}, [90, 10] and 90/10."""
        if isinstance(value, Mapping):
            return [f"{arm}={entry}" for arm, entry in value.items()]
        if isinstance(value, str) and "=" not in value:
            value = parse_list(re.sub(r"[/:]", ", ", value))
        if isinstance(value, int | float):
            value = [value]
        return list(map(str, value)) if isinstance(value, list | tuple) else value or ()

    @field_validator("split")
    @classmethod
    def _validate_split(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        _parse_split(entries)
        return entries

    @field_validator("candidates")
    @classmethod
    def _validate_candidates(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        if not all("=" in entry for entry in entries):
            raise ValueError("should give ARM=CANDIDATE for each entry")
        return entries

    @field_validator("prediction")
    @classmethod
    def _reject_path(cls, path: str | None) -> None:
        """The command and Python replace it first, so that a link or a settings file cannot make a server read one."""
        if path not in (None, "", UNSET):
            raise ValueError("can be given only to the command or to Python")


def _parse_split(entries: tuple[str, ...]) -> list[tuple[str, float]]:
    arms, matches = [], []
    for entry in entries:
        arm, _, share = (part.strip() for part in entry.rpartition("="))
        if not (match := _SHARE_PATTERN.fullmatch(share)) or not float(match[1]):
            raise ValueError(f"has the share {quote_value(share)}, which should be a number above 0")
        arms.append(arm)
        matches.append(match)
    if len(entries) == 1 or len(set(map(bool, arms))) > 1:
        raise ValueError("should give a share for every arm, as in control=90%, new=10%")
    if len({match[2] for match in matches}) > 1:
        raise ValueError("should have all of its shares as percentages, or none")
    total = sum(float(match[1]) for match in matches)
    return [(arm, float(match[1]) / total) for arm, match in zip(arms, matches, strict=True)]
