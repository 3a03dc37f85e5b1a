"""The settings of a calibration: fitting the session model to a user's log."""

from typing import Literal

from slatelab.scenarios.base import LogSettings, Name
from slatelab.scenarios.session import MAX_STEPS
from slatelab.scenarios.settings import setting
from slatelab.scenarios.slate import MAX_ITEM_TYPES


class CalibrateSettings(LogSettings):
    """What the log alone does not determine, and how sessions are held out."""

    demote: tuple[Name, ...] = setting(
        (),
        "Item types to demote",
        "The types that the fitted scenario's proposal serves less often. If empty, those that wear patience most.",
        max_length=MAX_ITEM_TYPES,
    )
    max_steps: int | None = setting(
        None,
        "Longest session",
        "A session that gets this far was cut off, and does not count as leaving. If empty, the longest in the log.",
        unit="steps",
        low=2,
        high=MAX_STEPS,
    )
    patience: float | None = setting(
        None,
        "Assumed starting patience",
        "Patience is hidden, so this sets its scale. If empty, 0.7 is assumed unless the log clearly says otherwise.",
        low=0.1,
        high=1,
        step=0.05,
    )
    day_starts: int | None = setting(
        None,
        "Days change at",
        "For next-day return, on the log's clock, which is UTC if times carry a zone. If empty, midnight, or the "
        "quietest hour if midnight is busy.",
        unit="hour",
        low=0,
        high=23,
    )
    sentinel: Literal["ask", "zero", "drop"] = setting(
        "ask",
        "A click that looks like a code",
        "What a value such as −1 among clicks of 0 and 1 means.",
        labels={"ask": "Ask", "zero": "Not clicked", "drop": "Never seen: leave the row out"},
        group="Assumptions",
    )
    holdout: float = setting(
        0.25,
        "Share held out",
        "The charts test a fit to the other sessions on these. The final fit uses all.",
        low=0.05,
        high=0.5,
        typical_range=(0.05, 0.5),
        step=0.05,
        share=True,
    )
    seed: int = setting(0, "Random seed", "Picks the sessions to hold out.", low=0, high=2**32 - 1)
