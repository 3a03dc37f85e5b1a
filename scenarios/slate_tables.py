"""The rows of the slate study's tables, item types and segments, and their defaults."""

from typing import Any

from slatelab.scenarios.settings import Settings, setting


class ItemType(Settings):
    """A row of the setting `items`."""

    name: str = setting(..., "Item type", "What you call it.", min_length=1, max_length=60)
    appeal: float = setting(
        0.3, "Click appeal", "Its chance of a click, shown alone at full patience.", low=0, high=1, share=True
    )
    effect: float = setting(
        0.0, "Effect on patience", "What showing it does to patience. Below 0, it is clickbait.", low=-1, high=1
    )
    value: float = setting(1.0, "Value of a click", "In any unit, the same for all.", low=0, high=1e6)
    topic: str = setting("", "Topic", "Repeating a topic bores.", max_length=60)
    # It is written only if it is set, so that other scenarios stay readable by every release of format version 1.
    share: float | None = setting(
        None,
        "Share of the catalog",
        "Types without one split the rest equally. If all have one, shares are scaled to add up to 100%.",
        low=0,
        high=1e9,
        share=True,
        exclude_if=lambda share: share is None,
    )

    @property
    def is_clickbait(self) -> bool:
        return self.effect < 0


class Segment(Settings):
    """A row of the setting `segments`."""

    name: str = setting(..., "Segment", "What you call it.", min_length=1, max_length=60)
    share: float = setting(
        1.0, "Share of users", "Shares are scaled to add up to 100%.", low=0.001, high=1e9, share=True
    )
    patience: float = setting(0.0, "Extra patience", "Added to the starting patience.", low=-1, high=1)
    tolerance: float = setting(
        0.0, "Tolerance", "The share of clickbait's harm that they shrug off.", low=0, high=1, share=True
    )
    topic: str = setting("", "Favourite topic", "If empty, they like all topics alike.", max_length=60)


def _build_rows(model: type[Settings], *rows: tuple[Any, ...]) -> tuple[dict[str, Any], ...]:
    return tuple(dict(zip(model.model_fields, values, strict=False)) for values in rows)


DEFAULT_ITEMS = _build_rows(
    ItemType,
    ("Outrage", 0.42, -0.07, 1.0, "News"),
    ("Gossip", 0.36, -0.05, 1.0, "Fun"),
    ("Miracle cure", 0.34, -0.08, 1.0, "Life"),
    ("Headlines", 0.26, 0.0, 1.0, "News"),
    ("Explainer", 0.16, 0.05, 1.2, "News"),
    ("Sketch", 0.24, 0.01, 1.0, "Fun"),
    ("Long read", 0.12, 0.06, 1.4, "Fun"),
    ("How-to", 0.21, 0.03, 1.0, "Life"),
)
DEFAULT_SEGMENTS = _build_rows(
    Segment,
    ("Casual", 0.5, 0.0, 0.3, "Fun"),
    ("Loyal", 0.3, 0.15, 0.1, "News"),
    ("New", 0.2, -0.2, 0.0, "Life"),
)
