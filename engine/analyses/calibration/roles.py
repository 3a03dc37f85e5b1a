"""The column roles of a session log, and the columns that the values propose where no name does."""

import numpy as np

from slatelab.engine.data import TIME_SPEC, UNIT_SPEC, ColumnSpec, Log
from slatelab.engine.data.profile import ColumnProfile
from slatelab.engine.data.role_search import RoleSearch
from slatelab.engine.data.roles import CLICK_NAMES, SESSION_NAMES, STEP_NAMES, RoleProposal
from slatelab.engine.data.times import MAX_DAY_NUMBER
from slatelab.engine.data.validation.collisions import combine_codes
from slatelab.scenarios.calibrate import CalibrateSettings
from slatelab.scenarios.slate import MAX_ITEM_TYPES

MAX_TIE_SHARE = 0.5  # A time orders sessions only if most of their rows differ in it.
_MIN_USER_COUNT = 30  # In effective values. A column with fewer is a segment.
_MAX_SESSIONS_PER_USER = 100  # On average. Larger groups may be cities or sites, and are asked about.
_MAX_LENGTH_CORRELATION = 0.3  # A number that follows the session's length more closely is a measure of the session.
_MIN_DISTINCT_STEP_SHARE = 0.85  # Copies of rows repeat their steps, and are reported as such.
_MIN_PATTERN_SHARE = 0.95  # The sample cuts a few sessions, and a log may lack a few rows.


def _is_session_id(column: ColumnProfile) -> bool:
    return (
        column.is_complete and column.is_label and column.repeat_count > 0 and column.effective_count >= _MIN_USER_COUNT
    )


def _is_item_type(column: ColumnProfile) -> bool:
    return (
        column.is_label and 1 < column.distinct_count <= MAX_ITEM_TYPES and not column.is_flag and column.times is None
    )


ROLES = (
    ColumnSpec(
        "session_id",
        "Session",
        "The visit that the row belongs to.",
        (*SESSION_NAMES, "sid", "visit", "episode"),
        required=True,
        fits=_is_session_id,
        evidence="An id that several rows share",
    ),
    ColumnSpec(
        "step",
        "Step",
        "The item's place in its session: a number or a time. It is not needed if Time orders the rows.",
        (*STEP_NAMES, "t", "sequence", "order", "position", "feed_position", "rank"),
        fits=lambda column: column.type != "text" and column.is_complete,
        evidence="It orders the rows of each session",
    ),
    ColumnSpec(
        "item_type",
        "Item type",
        "The kind of item that was shown, such as clickbait or long read.",
        ("type", "kind", "category", "content_type", "content_category", "item_category", "item_kind", "action"),
        required=True,
        fits=_is_item_type,
        evidence="A few labels",
    ),
    ColumnSpec(
        "click",
        "Click",
        "1 if the item was clicked, and 0 if not.",
        (*CLICK_NAMES, "reward"),
        required=True,
        fits=lambda column: 1 in column.values and len(column.values) > 1 and set(column.values) <= {-1, 0, 1},
        evidence="It holds 0 and 1",
    ),
    UNIT_SPEC,
    TIME_SPEC,
    ColumnSpec(
        "impression_id",
        "Impression",
        "The id of one row, which shows up rows that a join has copied.",
        ("event_id",),
        fits=lambda column: column.type != "time" and column.effective_count >= len(column.codes) / 3,
    ),
)


def infer_roles(log: Log, settings: CalibrateSettings) -> dict[str, RoleProposal]:
    """By role name, the columns of `log` that its names, its values and `settings` propose."""
    search = RoleSearch(log, ROLES, settings)
    # A session is finer than its user, and its rows are adjacent more often than those of an item.
    search.rank_suggestions("session_id", lambda column: (_measure_change_rate(column) > 0.5, -column.distinct_count))
    if (session := search.get_column("session_id")) is None:
        return search.proposals
    search.rank_suggestions(
        "item_type", lambda column: (column.is_constant_within(session), _orders_sessions(column, session))
    )
    search.rank_suggestions("click", lambda column: (column.is_constant_within(session), -np.nanmean(column.numbers)))
    search.question_misfits(["impression_id"])
    _propose_unit(search, session)
    _propose_time(search, session)
    _propose_step(search, session)
    return search.proposals


def _measure_change_rate(column: ColumnProfile) -> float:
    return float(np.mean(np.diff(column.codes) != 0))


def _propose_unit(search: RoleSearch, session: ColumnProfile) -> None:
    """An id that groups sessions is the user. Several, or one that could be a segment, are asked about."""
    columns = search.find_columns(lambda column: _groups_sessions(column, session))
    if "unit" in search.proposals:
        search.question_misfit(
            "unit", lambda unit: unit.type != "time" and (unit.effective_count >= _MIN_USER_COUNT or not columns)
        )
        return
    columns.sort(key=lambda column: (not column.is_identifier, -column.distinct_count))
    users = [
        column
        for column in columns
        if column.is_identifier and session.distinct_count <= _MAX_SESSIONS_PER_USER * column.distinct_count
    ]
    # A coarser column, such as the city, is a fact about the user.
    rivals = [column for column in users[1:] if not column.is_constant_within(users[0]) or _is_close(column, users[0])]
    search.propose_role("unit", [users[0], *rivals] if users else columns, can_settle=bool(users))


def _is_close(coarser: ColumnProfile, finer: ColumnProfile) -> bool:
    """Whether `coarser` could be the user, and `finer` that user's devices."""
    return 3 * coarser.distinct_count > finer.distinct_count


def _groups_sessions(column: ColumnProfile, session: ColumnProfile) -> bool:
    is_id = (
        column.is_label and column.effective_count >= _MIN_USER_COUNT and (column.is_identifier or column.times is None)
    )
    if not (is_id and column.distinct_count < session.distinct_count and column.is_constant_within(session)):
        return False
    if column.type == "text":
        return True
    # A number that differs between nearly all sessions, or that follows their lengths, is a time or a measure.
    lengths = np.append(session.counts, 0)[session.codes]
    follows_length = np.ptp(lengths) and abs(np.corrcoef(column.numbers, lengths)[0, 1]) > _MAX_LENGTH_CORRELATION
    return not follows_length and (column.times is None or column.distinct_count < 0.8 * session.distinct_count)


def _propose_time(search: RoleSearch, session: ColumnProfile) -> None:
    """Dates are found by their values. What remains: day numbers, a dated step, and the user's own dates."""
    unit, time, step = map(search.get_column, ("unit", "time", "step"))
    if unit is None:
        search.question_misfit("time", lambda column: column.times is not None or not column.is_identifier)
        return
    search.question_misfit("time", lambda column: column.times is not None or not _orders_sessions(column, session))
    if time and search.proposals["time"].is_inferred and time.is_constant_within(unit):
        del search.proposals["time"]
    if step and step.has_dates and "time" not in search.proposals:
        search.propose_role("time", [step], can_settle=True)
    order = np.argsort(unit.codes, kind="stable")
    is_same_user = np.diff(unit.codes[order]) == 0

    def counts_days(column: ColumnProfile) -> bool:
        if not (column.is_complete and len(column.values) > 2 and column.values[-1] < MAX_DAY_NUMBER):
            return False
        steps = np.diff(column.numbers[order])[is_same_user]
        return bool((steps > 0).any() and (steps >= 0).all() and np.mean(steps == 0) > MAX_TIE_SHARE)

    search.propose_role("time", search.find_columns(counts_days, "time", check_fit=False))


def _propose_step(search: RoleSearch, session: ColumnProfile) -> None:
    """A column that counts each session's rows in the order of the log or of its time is the step."""
    time = search.get_column("time")
    order = np.lexsort((time.days, session.codes) if time else (session.codes,))
    continues = np.diff(session.codes[order]) == 0
    columns = search.find_columns(lambda column: _orders_sessions(column, session), "step")
    if not continues.any():
        return
    counters = [each for each in columns if np.mean(np.diff(each.numbers[order])[continues] == 1) >= _MIN_PATTERN_SHARE]
    has_ordering_time = time is not None and np.mean(np.diff(time.codes[order])[continues] == 0) <= MAX_TIE_SHARE
    if counters:
        search.propose_role("step", [min(counters, key=lambda column: column.distinct_count)], can_settle=True)
    elif not has_ordering_time:
        search.propose_role("step", sorted(columns, key=lambda column: column.distinct_count))
    else:  # A counter that contradicts the time, as among rows with equal times in a shuffled log.
        search.propose_role("step", [column for column in columns if _is_counter(column, session)])


def _orders_sessions(column: ColumnProfile, session: ColumnProfile) -> bool:
    """Whether `column` holds whole numbers or times that hardly ever repeat within a `session`."""
    if not (column.is_integer or column.times is not None):
        return False
    return bool(combine_codes(session.codes, column.codes).max() + 1 >= _MIN_DISTINCT_STEP_SHARE * len(column.codes))


def _is_counter(column: ColumnProfile, session: ColumnProfile) -> bool:
    order = np.lexsort((column.numbers, session.codes))
    strides = np.diff(column.numbers[order])[np.diff(session.codes[order]) == 0]
    return bool(np.mean(strides == 1) >= _MIN_PATTERN_SHARE)
