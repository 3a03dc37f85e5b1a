"""What a log's outcomes mean, for decision logs and experiments: which way is better, and which values are codes."""

from typing import Literal, Protocol

import numpy as np

from slatelab.engine.analyses.decisions.name_hints import get_customary_direction, may_be_minimized, names_reward
from slatelab.engine.arrays import Floats
from slatelab.engine.core.diagnostics import create_note
from slatelab.engine.data import Log
from slatelab.engine.data.questions import Answer, QuestionList
from slatelab.engine.text import format_count, format_list
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.evaluate import SentinelMeaning

_MAX_CODES, _EXTREME_COUNT = 3, 6
_MIN_FLAG_CODE = 5
_MIN_CODE_RATIO = 10  # A code such as 999 is this many times as large as any other reward.

type Sentinel = tuple[list[float], Literal["zero", "drop"]]  # Codes, and what becomes of their rows.


class DirectionSettings(Protocol):
    """The settings that name the outcomes of which less, or more, is better."""

    @property
    def lower_is_better(self) -> tuple[str, ...] | None: ...

    @property
    def higher_is_better(self) -> tuple[str, ...]: ...


def resolve_direction(log: Log, settings: DirectionSettings, questions: QuestionList) -> int:
    """1 if a higher reward is better in `log` under `settings`, or −1. A doubt is added to `questions`."""
    column, stated = log.roles["reward"], get_stated_directions(log, settings)
    if column not in stated and settings.lower_is_better != () and may_be_minimized(column):
        questions.add_question(
            f"The reward {quote_value(column)} may be something to keep low. Which way is better?",
            Answer("Less is better", settings={"lower_is_better": [column]}),
            Answer("More is better", settings={"higher_is_better": [column]}),
        )
    elif column not in stated and not (names_reward(column) or get_customary_direction(column) > 0):
        log.diagnostics.append(create_note("decisions.reward_direction", column=column))
    return stated.get(column, 1)


def get_stated_directions(log: Log, settings: DirectionSettings) -> dict[str, int]:
    """By column of `log`: 1 if `settings` say that higher is better, and −1 if they say that lower is."""
    lower = dict.fromkeys(map(log.get_column, settings.lower_is_better or ()), -1)
    higher = dict.fromkeys(map(log.get_column, settings.higher_is_better), 1)
    if both := lower.keys() & higher.keys():
        raise InputError(f"Settings 'lower_is_better' and 'higher_is_better' both name {format_list(sorted(both))}.")
    return lower | higher


def resolve_sentinel(log: Log, meaning: SentinelMeaning, questions: QuestionList) -> Sentinel | None:
    """The codes among the rewards of `log`, if `meaning` says what to do with them. "ask" adds to `questions`."""
    column = log.roles["reward"]
    if meaning == "keep":
        return None
    chunks = list(log.map_chunks(lambda rows: _list_extremes(rows.read_valid_numbers(column))))
    if not (codes := _find_codes(_list_extremes(np.concatenate(chunks)))):
        return None
    row_count = sum(log.map_chunks(lambda rows: int(np.count_nonzero(np.isin(rows.read_valid_numbers(column), codes)))))
    code = format_list((f"{each:g}" for each in codes), "or", format_item=str)
    if meaning == "ask":
        questions.add_question(
            f"Column {quote_value(column)} holds {code} in {format_count(row_count, 'row')}, unlike any of its "
            "other values. Logs often mark an unknown outcome that way. What does it mean?",
            Answer("The outcome is unknown: leave those rows out", settings={"sentinel": "drop"}),
            Answer("There was no reward", settings={"sentinel": "zero"}),
            Answer(f"It is a reward of {code}", settings={"sentinel": "keep"}),
        )
        return None
    parameters = {"column": column, "code": code, "row_count": row_count, "is_dropped": meaning == "drop"}
    log.diagnostics.append(create_note("decisions.sentinel", **parameters))
    return codes, meaning


def _list_extremes(values: Floats) -> Floats:
    """The few lowest and highest distinct `values`, in ascending order."""
    is_flag = (values == 0) | (values == 1)
    distinct = np.union1d(values[~is_flag & ~np.isnan(values)], [flag for flag in (0, 1) if (values == flag).any()])
    return (
        distinct
        if len(distinct) <= 2 * _EXTREME_COUNT
        else np.append(distinct[:_EXTREME_COUNT], distinct[-_EXTREME_COUNT:])
    )


def _find_codes(extremes: Floats) -> list[float]:
    """A few negative whole numbers beside 0 and gains, or beside 0 and 1 a few that no count leads up to.

    Among other rewards, a high code must be a 99… far above the rest. Rewards of −1 and 0, or −1 and 1, have none.
    """
    negative, others = extremes[extremes < 0], extremes[extremes >= 0]
    if len(others) < 2:
        return []
    high = others[others > 1]
    if not (others[:2].tolist() == [0, 1] and len(high) <= _MAX_CODES and high.min(initial=np.inf) >= _MIN_FLAG_CODE):
        high = (
            high[-1:]
            if len(high) and _is_all_nines(high[-1]) and high[-1] >= max(99, _MIN_CODE_RATIO * others[-2])
            else high[:0]
        )
    codes = np.append(negative if len(negative) <= _MAX_CODES else [], high)
    return [float(code) for code in codes if code % 1 == 0]


def _is_all_nines(number: float) -> bool:
    return set(f"{number:.15g}") == {"9"}
