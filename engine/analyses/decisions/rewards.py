"""Which rows of a decision log have a final reward: codes for unknown outcomes, and rewards that arrive late."""

from dataclasses import dataclass

import numpy as np

from slatelab.engine.analyses.reward_meaning import Sentinel, resolve_sentinel
from slatelab.engine.arrays import Bools, Floats
from slatelab.engine.core.diagnostics import create_note, create_warning
from slatelab.engine.data import ANY_NUMBER, ColumnConstraint, Log
from slatelab.engine.data.constraints import FILL_WITH_ZERO
from slatelab.engine.data.questions import Answer, QuestionList
from slatelab.engine.data.times import to_days
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.evaluate import DecisionLogSettings
from slatelab.scenarios.settings import UNSET
from slatelab.scenarios.values import round_significant

_ARRIVED_SHARE = 0.99  # An inferred window holds this share of the rewards.
_EARLY_SHARE = 0.25  # The delays are measured on this share of the rows, which were followed for longest.
_MIN_EARLY_REWARDS = 20


@dataclass(frozen=True)
class RewardWindow:
    """Times are in days since 1970."""

    last_time: float  # Of the rows whose window had closed when the log was exported.
    days: float
    is_stated: bool  # If so, a later reward does not count.


@dataclass(frozen=True)
class RewardSpec:
    """How to read the reward."""

    column: str
    constraint: ColumnConstraint = ANY_NUMBER
    sentinel: Sentinel | None = None
    window: RewardWindow | None = None

    def read_rewards(self, rows: Log, needed: Bools | None) -> tuple[Floats, Bools | None]:
        """The rewards of `rows`, and a mask of those that are final unless all are. `needed`: see `read_numbers`."""
        reward = rows.read_numbers(self.column, self.constraint, needed, FILL_WITH_ZERO)
        is_final = None
        if self.sentinel:
            is_code = np.isin(reward, self.sentinel[0])
            reward, is_final = np.where(is_code, 0.0, reward), ~is_code if self.sentinel[1] == "drop" else None
        if window := self.window:
            time = read_days(rows, rows.roles["time"])
            is_final = (time <= window.last_time) & (True if is_final is None else is_final)
            if window.is_stated and "reward_time" in rows.roles:
                is_late = to_days(rows.read_valid_times(rows.roles["reward_time"])) - time > window.days
                reward = np.where(is_late, 0.0, reward)
        return reward, is_final


def read_days(rows: Log, column: str) -> Floats:
    """The times in `column` of `rows`, in days since 1970."""
    return to_days(rows.read_times(column))


def resolve_reward(log: Log, settings: DecisionLogSettings, has_dates: bool, questions: QuestionList) -> RewardSpec:
    """The reward of `log` under `settings`. `has_dates` says whether the role 'time' holds dates."""
    constraint, sentinel, window = ANY_NUMBER, None, None
    is_real_reward = settings.sentinel == "ask" and settings.reward_range
    with questions.collect_errors():
        sentinel = resolve_sentinel(log, "keep" if is_real_reward else settings.sentinel, questions)
    if settings.reward_range:
        low, high = settings.reward_range
        problem = f"is outside the setting 'reward_range' ({low:g} to {high:g})"
        limits = [low, high, *(sentinel[0] if sentinel else ())]
        constraint = ColumnConstraint(problem, min(limits), max(limits))
    with questions.collect_errors():
        window = _resolve_window(log, settings, has_dates, questions)
    return RewardSpec(log.roles["reward"], constraint, sentinel, window)


def _resolve_window(
    log: Log, settings: DecisionLogSettings, has_dates: bool, questions: QuestionList
) -> RewardWindow | None:
    """Without a window, an action whose rewards arrive sooner looks better than one whose rewards are still due."""
    column, stated = log.roles.get("reward_time"), settings.reward_window
    if not column and not stated:
        return None
    no_delay = Answer("Every reward had arrived when the log was exported", {"reward_time": UNSET})
    if not has_dates:
        subject = (
            f"Column {quote_value(column)} says when rewards arrived, which" if column else "Setting 'reward_window'"
        )
        text = f"{subject} needs the date of each decision too. Choose its column for the role 'time'."
        questions.add_question(text, *[no_delay] * (not stated))
        return None
    chunks = list(log.map_chunks(lambda rows: _read_arrivals(rows, column)))
    (times, delays), ends = np.concatenate([chunk[0] for chunk in chunks], axis=1), [chunk[1] for chunk in chunks]
    sample, end = log.profile[log.roles["time"]].days, max(ends)
    if not stated and not len(delays):
        return None
    early_end = float(np.nanquantile(sample, _EARLY_SHARE))
    early_delays = delays[times <= early_end]
    days = stated or float(
        np.quantile(early_delays, _ARRIVED_SHARE) if len(early_delays) >= _MIN_EARLY_REWARDS else delays.max()
    )
    span = end - float(np.nanmin(sample))
    if stated and days > span:
        raise InputError(
            f"Setting 'reward_window' is {stated:g} days, and the log covers {span:.3g}: no window has closed."
        )
    if not stated and 2 * days > end - early_end:
        suggested = round_significant(span / 2, 1)
        questions.add_question(
            f"By column {quote_value(column)}, rewards take up to {delays.max():.2g} days, and the log covers only "
            f"{span:.2g}. Many were still due at export, which favors the actions whose rewards come sooner. "
            "Export the log again later, or say how soon a reward must arrive to count.",
            Answer(f"Count the rewards within {suggested:g} days, for example", settings={"reward_window": suggested}),
            no_delay,
        )
        return None
    open_count = sum(
        log.map_chunks(lambda rows: int(np.count_nonzero(read_days(rows, rows.roles["time"]) > end - days)))
    )
    late_count = int(np.count_nonzero((delays > days) & (times <= end - days))) if stated else 0
    if open_count or late_count:
        create = create_warning if late_count else create_note
        log.diagnostics.append(
            create("decisions.reward_window", days=days, open_count=open_count, late_count=late_count)
        )
    return RewardWindow(end - days, days, bool(stated))


def _read_arrivals(rows: Log, column: str | None) -> tuple[Floats, float]:
    """The time and the delay of each reward, with the shape (2, rewards), and the latest time of any kind."""
    time = read_days(rows, rows.roles["time"])
    if not column:
        return np.empty((2, 0)), float(time.max())
    # Rows without a reward may hold a placeholder, such as 0 or 9999-12-31.
    is_rewarded = np.nan_to_num(rows.read_valid_numbers(rows.roles["reward"])) != 0
    arrival = np.where(is_rewarded, to_days(rows.read_valid_times(column)), np.nan)
    # A reward that has only a date can seem to come up to a day early.
    rows.reject_rows(arrival < time - 1, column, f"is earlier than {quote_value(rows.roles['time'])}")
    has_arrived = ~np.isnan(arrival)
    arrivals = np.array([time[has_arrived], np.maximum(arrival - time, 0)[has_arrived]])
    return arrivals, float(np.fmax(arrival, time).max())
