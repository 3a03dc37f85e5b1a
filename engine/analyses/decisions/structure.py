"""Whether the rows of a decision log are single decisions, slates or sessions.

Slates and sessions need a key, which their rows share, and an order. Names may give both. Otherwise a column is an
order if it counts from 0 or 1 and never repeats within a key, although by chance it often would. A slate shows no item
twice and has one time. A session may repeat an item, and its times are close together.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from slatelab.engine.arrays import Ints
from slatelab.engine.data import Log
from slatelab.engine.data.profile import MIN_EVIDENCE, ColumnProfile
from slatelab.engine.data.questions import Answer, Question
from slatelab.engine.data.roles import MAX_SEARCHED_COLUMNS, RoleProposal
from slatelab.scenarios.errors import quote_value
from slatelab.scenarios.settings import UNSET

INDEPENDENT_ROWS = Answer("Judge each row alone", {"episode": UNSET, "step": UNSET, "slate_id": UNSET})
_MIN_KEY_COUNT = 30
_MAX_COLLISION_SHARE = 0.01  # Of those that chance would give. A few repeats are errors, which are reported later.
_MAX_TIED_SHARE = 0.2  # With more equal times within sessions, the time does not order their steps.
_MAX_SESSION_DAYS = 0.25
_MAX_SPAN_SHARE = 0.05  # Of the log's period. Rows that are spread over more belong to a user, and not to a visit.
_MAX_MEAN_STEPS = 200
_KEY_ROLES, _ORDER_ROLES = ("slate_id", "episode", "impression_id", "unit"), ("position", "step")

type _Reading = Literal["slate", "session", "either", "rows"]


@dataclass(frozen=True)
class Structure:
    """What the values add to the roles that names propose."""

    proposals: Mapping[str, RoleProposal] = field(default_factory=dict)
    question: Question | None = None


def create_session_answer(key: str, order: str) -> Answer:
    """The answer that the column `key` identifies sessions, whose steps the column `order` sorts."""
    return Answer(f"{quote_value(key)} identifies sessions", {"episode": key, "step": order})


def find_counter(log: Log, key: str) -> str | None:
    """A spare column of `log` that numbers the rows of each value of the column `key`."""
    columns = (log.profile[column] for column in log.list_spare_columns()[:MAX_SEARCHED_COLUMNS])
    return next(
        (each.name for each in columns if _is_counter(each) and _is_unique_within(each, log.profile[key])), None
    )


def infer_structure(
    log: Log, roles: Mapping[str, str], declined: Sequence[str], spare: Sequence[str], allows_timed_sessions: bool
) -> Structure:
    """Find the slates or sessions of `log`.

    Args:
        roles: The column of each role so far.
        declined: The roles that the user has given to no column.
        spare: The columns without a role.
        allows_timed_sessions: Whether a time may order the rows of a session.
    """
    finder = _StructureFinder(log, roles, declined, spare)
    for key, order in (("slate_id", "position"), ("slate_id", "shown"), ("episode", "step")):
        if {key, order} <= roles.keys() and log.profile[roles[key]].repeat_count:
            return Structure()
    return (
        finder.find_counted_rows()
        or finder.find_shown_flag()
        or (finder.find_timed_sessions() if allows_timed_sessions else None)
        or Structure()
    )


class _StructureFinder:
    def __init__(self, log: Log, roles: Mapping[str, str], declined: Sequence[str], spare: Sequence[str]) -> None:
        self._roles = roles
        self._allows_slates = {"slate_id", "position"}.isdisjoint(declined)
        self._allows_sessions = {"episode", "step"}.isdisjoint(declined)
        self._named = {role: log.profile[column] for role, column in roles.items()}
        self._spare = [log.profile[column] for column in spare]
        self._time = time if (time := self._named.get("time")) and time.times is not None and time.is_complete else None
        keys = [*(self._named[role] for role in _KEY_ROLES if role in roles), *self._spare]
        keys = [key for key in keys if key.is_label and key.is_complete and key.effective_count >= _MIN_KEY_COUNT]
        self._keys = sorted((key for key in keys if key.repeat_count), key=lambda key: key.distinct_count)

    def find_counted_rows(self) -> Structure | None:
        """From a key, and a counter that is unique within it."""
        for key, orders in self._list_counted_keys():
            order, reading = orders[0], self._choose_reading(key, orders[0])
            slate = Answer(f"{quote_value(key.name)} identifies slates", {"slate_id": key.name, "position": order.name})
            session = create_session_answer(key.name, order.name)
            if reading == "either":
                if not self._allows_sessions:
                    return None
                text = (
                    f"Column {quote_value(order.name)} numbers the rows of each {quote_value(key.name)}. If they are "
                    "the positions of a list or the steps of a session, they must be judged together. What are they?"
                )
                return Structure(question=Question(text, [slate] * self._allows_slates + [session, INDEPENDENT_ROWS]))
            if (reading == "slate" and self._allows_slates) or (reading == "session" and self._allows_sessions):
                return self._propose_structure(slate if reading == "slate" else session, orders)
        return None

    def find_shown_flag(self) -> Structure | None:
        """From a flag that marks one row of each request, and the only one with a reward."""
        if not self._allows_slates or "position" in self._roles:
            return None
        is_rewarded = np.nan_to_num(self._named["reward"].numbers) != 0
        flags = [self._named["shown"]] if "shown" in self._roles else [each for each in self._spare if each.is_flag]
        for flag in flags:
            is_shown = flag.numbers == 1
            for key in self._keys if is_shown[is_rewarded].all() else ():
                if 2 * key.distinct_count <= len(is_shown) and np.mean(np.bincount(key.codes, is_shown) == 1) > 0.95:
                    return self._propose_structure(Answer("", {"slate_id": key.name, "shown": flag.name}))
        return None

    def find_timed_sessions(self) -> Structure | None:
        """From a session id and a time. An id under another name could also be a user's, so that is asked."""
        if not self._allows_sessions or not (time := self._time) or "step" in self._roles:
            return None
        if session := self._named.get("episode"):
            is_session = session.is_complete and self._is_visit(session, _MAX_SESSION_DAYS)
            return self._propose_structure(create_session_answer(session.name, time.name)) if is_session else None
        user = self._named.get("unit")
        for key in self._keys:
            is_unnamed_id = key.is_identifier and key in self._spare and key.times is None
            if is_unnamed_id and (not user or user.is_constant_within(key)) and self._is_visit(key):
                text = (
                    f"The rows of each {quote_value(key.name)} follow each other closely in time. If it identifies "
                    "sessions, they must be judged whole, because a choice can win a click and end the session."
                )
                return Structure(
                    question=Question(text, [create_session_answer(key.name, time.name), INDEPENDENT_ROWS])
                )
        return None

    def _list_counted_keys(self) -> Iterator[tuple[ColumnProfile, list[ColumnProfile]]]:
        named = [self._named[role] for role in _ORDER_ROLES if role in self._roles]
        counters = [each for each in (*named, *self._spare) if _is_counter(each)]
        for key in self._keys:
            orders = [each for each in counters if each is not key and _is_unique_within(each, key)]
            # Only the positions of shown items have empty cells. A rank that some other ranker gave has none.
            orders = (
                [each for each in orders if each in named]
                or [each for each in orders if not each.is_complete]
                or orders
            )
            if orders:
                yield key, [orders[0], *(each for each in orders if not each.is_equivalent(orders[0]))]

    def _choose_reading(self, key: ColumnProfile, order: ColumnProfile) -> _Reading:
        action, roles, time = self._named["action"], self._roles, self._time
        if not order.is_complete:
            return "slate"
        if action.is_constant_within(key):  # One random choice for each key, which makes it a cluster.
            return "rows"
        if _is_unique_within(action, key) or (time and time.effective_count > 1000 and time.is_constant_within(key)):
            return "slate"
        if key.name == roles.get("unit") and order.name != roles.get("step"):
            return "rows"
        if key.name == roles.get("episode") or (order.name == roles.get("step") and key.name != roles.get("unit")):
            return "session"
        if time and order.name != roles.get("step"):
            if self._is_visit(key):
                return "session"
            if _compute_typical_span(time, key) > _MAX_SESSION_DAYS:
                return "rows"
        return "either"

    def _is_visit(self, key: ColumnProfile, min_span_days: float = 0) -> bool:
        """Whether the time orders the rows of each `key`, within a short span, and the action is drawn anew."""
        assert self._time
        tied_count = _count_collisions(self._time.codes, key.codes)
        if tied_count >= _MAX_TIED_SHARE * key.repeat_count or len(key.codes) > _MAX_MEAN_STEPS * key.distinct_count:
            return False
        max_span = max(_MAX_SPAN_SHARE * float(np.ptp(self._time.days)), min_span_days)
        return _compute_typical_span(self._time, key) <= max_span and not self._named["action"].is_constant_within(key)

    def _propose_structure(self, answer: Answer, orders: Sequence[ColumnProfile] = ()) -> Structure:
        (key_role, key), (order_role, order) = answer.columns.items()
        order_columns = tuple(each.name for each in orders) or (order,)
        order_reason = f"{'Marks one row' if order_role == 'shown' else 'Orders the rows'} of each {quote_value(key)}"
        proposals = {
            key_role: RoleProposal((key,), f"Groups the rows that {quote_value(order)} tells apart", is_inferred=True),
            order_role: RoleProposal(order_columns, order_reason, len(order_columns) == 1, is_inferred=True),
        }
        return Structure({role: each for role, each in proposals.items() if self._roles.get(role) != each.columns[0]})


def _is_counter(column: ColumnProfile) -> bool:
    """Whether `column` holds whole numbers from 0 or 1, of which the first is about as frequent as any."""
    if not column.is_integer or column.distinct_count < 2 or column.values[0] not in (0, 1):
        return False
    return bool(np.count_nonzero(column.numbers == column.values[0]) >= 0.8 * column.counts.max())


def _count_collisions(codes: Ints, key_codes: Ints) -> int:
    """The number of rows with a code that an earlier row of the same key has."""
    pairs = (key_codes.astype(np.int64) * (codes.max() + 1) + codes)[codes >= 0]
    return len(pairs) - len(pd.unique(pairs))


def _is_unique_within(column: ColumnProfile, key: ColumnProfile) -> bool:
    """Whether `column` has hardly any of the repeats within one `key` that its values would have in a random order."""
    if key.distinct_count < (1 - _MAX_COLLISION_SHARE) * column.counts.max():
        return False
    codes = column.codes[column.codes >= 0]
    key_codes = key.codes[column.codes >= 0]
    # Sorted first, so that the order of the log's rows does not matter.
    expected = _count_collisions(np.random.default_rng(0).permutation(np.sort(codes)), np.sort(key_codes))
    return expected >= 3 * MIN_EVIDENCE and _count_collisions(codes, key_codes) <= _MAX_COLLISION_SHARE * expected


def _compute_typical_span(time: ColumnProfile, key: ColumnProfile) -> float:
    """The median number of days from the first to the last row of a `key` that has several."""
    days = pd.Series(time.days).groupby(key.codes)
    return float((days.max() - days.min())[key.counts > 1].median())
