"""The contextual bandit that the off-policy and screening studies share: one item is shown, and may be clicked."""

from slatelab.scenarios.settings import Settings, setting

POLICIES_GROUP = "Rankers"
ENVIRONMENT_GROUP = "Visitors and items"


class BanditSettings(Settings):
    """The environment, the logging policy and the size of each log."""

    exploration: float = setting(
        0.2,
        "Exploration",
        "The share of visits on which today's ranker, which writes the log, shows a random item.",
        low=0,
        high=1,
        typical_range=(0, 1),
        step=0.005,
        log_scale=True,
        share=True,
    )
    log_size: int = setting(
        10_000,
        "Log size",
        "Visits in each log.",
        unit="rows",
        low=10,
        high=2_000_000,
        typical_range=(500, 100_000),
        log_scale=True,
    )
    actions: int = setting(10, "Items", "How many items a ranker chooses from.", low=2, high=500, typical_range=(2, 50))
    click_rate: float = setting(
        0.3,
        "Click rate today",
        "How often the picks of today's ranker are clicked, when it does not explore.",
        low=0.001,
        high=0.95,
        typical_range=(0.01, 0.6),
        step=0.01,
        assumption=True,
        share=True,
    )
    logger_skill: float = setting(
        0.5,
        "Skill of today's ranker",
        "The correlation of its scores with what visitors like: 0 is guessing and 1 is perfect.",
        group=POLICIES_GROUP,
        low=0,
        high=1,
        typical_range=(0.2, 0.9),
        step=0.05,
        assumption=True,
    )
    spread: float = setting(
        1.0,
        "How much items differ",
        "The standard deviation of the log-odds of a click. At 0 every item does equally well.",
        group=ENVIRONMENT_GROUP,
        low=0,
        high=4,
        typical_range=(0.25, 2),
        step=0.05,
        assumption=True,
    )
    hidden: float = setting(
        0.25,
        "Taste hidden from the features",
        "The share of visitors' taste that no model learned from the log can see.",
        group=ENVIRONMENT_GROUP,
        low=0,
        high=1,
        typical_range=(0, 0.8),
        step=0.05,
        assumption=True,
        share=True,
    )
    features: int = setting(
        5, "Features", "Numbers that describe each visitor.", group=ENVIRONMENT_GROUP, low=1, high=30
    )
