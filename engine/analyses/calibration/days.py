"""Assigning sessions to days, and users' returns from one day to the next. All times are in days.

A day is an observation only if the log covers both it and the next.
"""

from typing import NamedTuple

import numpy as np

from slatelab.engine.arrays import Bools, Floats, Ints

_MAX_MISSING_SHARE = 0.02  # Of a day's sessions, for the last day to count as complete.


class StartTimeCounts(NamedTuple):
    """An accumulator of the times at which sessions start."""

    by_hour: Ints  # (24,)
    latest: float

    @classmethod
    def from_times(cls, start_times: Floats) -> StartTimeCounts:
        """The counts of `start_times`, which may be empty."""
        hours = (start_times % 1 * 24).astype(int) % 24
        return cls(np.bincount(hours, minlength=24), float(start_times.max(initial=-np.inf)))

    def merge(self, other: StartTimeCounts) -> StartTimeCounts:
        """The counts of the sessions of both this one and `other`."""
        return StartTimeCounts(self.by_hour + other.by_hour, max(self.latest, other.latest))

    def infer_day_boundary(self) -> int:
        """The hour at which days change: 0, or the quietest hour if midnight is busy.

        A log in UTC would otherwise separate an evening in California from its morning, and join it to the next.
        """
        counts = self.by_hour
        window_counts = np.sum([np.roll(counts, shift) for shift in (-1, 0, 1, 2)], axis=0)  # Two hours on each side.
        quietest_hour = int(np.argmin(window_counts))
        is_midnight_busy = min(counts[0], counts[-1]) >= 0.6 * counts.mean()
        is_significant = window_counts[0] - 2 * window_counts[quietest_hour] > 4 * np.sqrt(window_counts[0])
        return quietest_hour if is_midnight_busy and is_significant else 0


class DayCounts(NamedTuple):
    """An accumulator of the days on which sessions start."""

    days: Floats  # Distinct and sorted.
    session_count: int
    late_count: int  # The sessions that start at a later time of day than the log's last one.

    @classmethod
    def from_times(cls, start_times: Floats, boundary_hour: int, latest: float) -> DayCounts:
        """For `start_times` in a log whose days begin at `boundary_hour` and whose last session starts at `latest`."""
        days, time_of_day = np.divmod(start_times - boundary_hour / 24, 1)
        is_late = time_of_day > (latest - boundary_hour / 24) % 1 + 1e-9
        return cls(np.unique(days), len(days), int(is_late.sum()))

    def merge(self, other: DayCounts) -> DayCounts:
        """The counts of the sessions of both this one and `other`."""
        days = np.union1d(self.days, other.days)
        return DayCounts(days, self.session_count + other.session_count, self.late_count + other.late_count)

    def list_complete_days(self) -> Floats:
        """`days` without an incomplete last day, whose late users would appear not to have returned."""
        return self.days[:-1] if self.late_count > _MAX_MISSING_SHARE * self.session_count else self.days


class Calendar(NamedTuple):
    """The days of a whole log."""

    boundary_hour: int
    covered_days: Floats  # Sorted.


class UserDays(NamedTuple):
    """One entry per user and day on which that user had a session."""

    user: Ints
    last_session: Ints  # The index of the day's last session.
    is_observed: Bools  # Whether the log covers the next day.
    returned: Bools  # On the next day.
    inactive_days: Ints  # Before the next session: the inactive days that followed an inactive day.
    reactivated: Bools  # Whether the log shows that inactive period ending.

    @classmethod
    def from_sessions(cls, user: Ints, start_times: Floats, calendar: Calendar) -> UserDays:
        """From each session's `user` and its entry in `start_times`. Those after the days of `calendar` are ignored."""
        boundary_hour, covered_days = calendar
        order, day = np.lexsort((start_times, user)), np.floor(start_times - boundary_hour / 24)
        order = order[day[order] <= covered_days[-1]]
        user, day = user[order], day[order]
        is_last = (np.diff(user, append=-1) != 0) | (np.diff(day, append=np.inf) != 0)
        user, last_session, index = user[is_last], order[is_last], covered_days.searchsorted(day[is_last])
        has_next_day = np.append(np.diff(covered_days) == 1, False)
        transitions_before = np.concatenate([[0], np.cumsum(has_next_day)])
        has_later_session = np.diff(user, append=-1) == 0
        next_index = np.where(has_later_session, np.roll(index, -1), covered_days.size)
        reactivated = has_later_session & (next_index > index + 1) & has_next_day[next_index - 1]
        trials = transitions_before[next_index] - transitions_before[index + 1]
        returned = has_later_session & (next_index == index + 1) & has_next_day[index]
        return cls(user, last_session, has_next_day[index], returned, trials - reactivated, reactivated)
