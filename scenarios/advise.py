"""The settings for planning exploration from a user's log."""

from slatelab.scenarios.evaluate import DecisionLogSettings
from slatelab.scenarios.screening import PolicySelectionSettings
from slatelab.scenarios.settings import redeclare_setting, setting


class AdviseSettings(DecisionLogSettings):
    """The `advise` analysis of a user's log."""

    uplift: float = redeclare_setting(
        PolicySelectionSettings,
        "uplift",
        0.05,
        help="The smallest gain over the logging policy that a future log should show.",
        group="",
    )
    power: float = redeclare_setting(
        PolicySelectionSettings,
        "power",
        0.8,
        help="The chance that the log calls a candidate better, if it is better by that much.",
        group="",
    )
    traffic: int | None = setting(
        None, "Traffic", "If empty, as many as the log has a day.", unit="requests a day", low=1, high=10**12
    )
