"""What a column's name may propose where its values fit two readings. Without a hint, the user is asked."""

from slatelab.engine.data.names import CURRENCIES, normalize_header, normalize_header_stem, split_header
from slatelab.engine.data.roles import CLICK_NAMES

# The outcomes that the manual lists, with 1 if more is customarily better and −1 if less is.
_DIRECTIONS = {
    **dict.fromkeys(("revenue", "dwell", "watch", "purchase"), 1),
    **dict.fromkeys(
        ("cost", "loss", "latency", "hide", "report", "refund", "churn", "unsubscribe", "revenue lost"), -1
    ),
}
_REWARD_NAMES = {*map(normalize_header, CLICK_NAMES), "reward", "conversion", "converted"}
_UNIT_WORDS = {*CURRENCIES, "time", "ms", "seconds", "minutes", "count"}
_INFLECTED_DIRECTIONS = {
    name + ending: direction for name, direction in _DIRECTIONS.items() for ending in ("", "s", "es", "d", "ed")
}


def get_customary_direction(column: str) -> int:
    """1 or −1 if `column` is exactly a listed outcome, apart from a unit, and otherwise 0.

    Any further word could reverse the meaning, as in `watch_later_removed` and `refunds_avoided`.
    """
    return _INFLECTED_DIRECTIONS.get(" ".join(word for word in split_header(column) if word not in _UNIT_WORDS), 0)


def may_be_minimized(column: str) -> bool:
    """Whether any word of `column` is an outcome to keep low. That is a reason to ask, and no more."""
    return any(get_customary_direction(name) < 0 for name in (column, *split_header(column)))


def names_reward(column: str) -> bool:
    """Whether `column` has one of the reward's common names, all of which say that more is better."""
    return normalize_header_stem(column).removesuffix("s") in _REWARD_NAMES


def names_unit(column: str) -> bool:
    """Whether `column` says what it is measured in."""
    return not _UNIT_WORDS.isdisjoint(split_header(column))


def names_probability(column: str) -> bool:
    """Whether `column` is named like a probability of choosing."""
    return any(word.startswith(("prob", "propensity", "pscore")) for word in split_header(column))


def names_action(column: str) -> bool:
    """Whether `column` is named like a chosen action."""
    return not {"action", "item", "arm", "choice"}.isdisjoint(split_header(column))


def names_score(column: str) -> bool:
    """Whether `column` is named like a model's score or predicted rate. In `score_rank` the last such word decides."""
    return _get_ranker_word(column) in ("score", "logit", "pctr", "pcvr") and not names_probability(column)


def names_rank(column: str) -> bool:
    """Whether `column` is named like a rank. In `rank_score` the last such word decides."""
    return _get_ranker_word(column) in ("rank", "position")


def _get_ranker_word(column: str) -> str:
    words = (word.rstrip("0123456789").removesuffix("s") for word in reversed(split_header(column)))
    return next((word for word in words if word in ("score", "logit", "pctr", "pcvr", "rank", "position")), "")
