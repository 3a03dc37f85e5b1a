"""Sessions as the flat arrays that the likelihood's kernels take, and their counts."""

from typing import NamedTuple

import numpy as np

from slatelab.engine.arrays import Bools, Floats, Ints

_SESSIONS_PER_CHUNK = 8192


class Sessions(NamedTuple):
    """Rows sorted by session and step. The sessions of one user are contiguous."""

    item_type: Ints  # (rows,)
    click: Bools  # (rows,)
    offsets: Ints  # (sessions + 1,): session i has the rows from offsets[i] to offsets[i + 1].
    user: Ints  # (sessions,): distinct for every session if the log has no users.
    max_steps: int  # A session of this length is right-censored: whether its user would have left is unknown.

    @property
    def session_count(self) -> int:
        return self.user.size

    @property
    def session_lengths(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def row_steps(self) -> Ints:
        """Each row's step, from 0."""
        return np.arange(self.click.size) - np.repeat(self.offsets[:-1], self.session_lengths)

    def select_sessions(self, mask: Bools) -> Sessions:
        """The sessions at which `mask`, of shape (sessions,), is true."""
        rows, offsets = np.repeat(mask, self.session_lengths), compute_offsets(self.session_lengths[mask])
        return Sessions(self.item_type[rows], self.click[rows], offsets, self.user[mask], self.max_steps)

    def split_into_chunks(self) -> list[Sessions]:
        """One or more consecutive views, which bound the memory of a pass."""
        starts = range(0, max(self.session_count, 1), _SESSIONS_PER_CHUNK)
        return [self._slice_sessions(start, start + _SESSIONS_PER_CHUNK) for start in starts]

    def _slice_sessions(self, start: int, stop: int) -> Sessions:
        offsets = self.offsets[start : stop + 1]
        rows, user = slice(offsets[0], offsets[-1]), self.user[start:stop]
        return Sessions(self.item_type[rows], self.click[rows], offsets - offsets[0], user, self.max_steps)


class SessionCounts(NamedTuple):
    """Those of disjoint sessions add under `merge_accumulators`."""

    rows: Ints  # (max_steps, item types)
    clicks: Floats  # (item types,)

    @classmethod
    def from_sessions(cls, sessions: Sessions, type_count: int) -> SessionCounts:
        """The counts of `sessions`, whose item types are below `type_count`."""
        rows = np.bincount(sessions.row_steps * type_count + sessions.item_type, None, sessions.max_steps * type_count)
        return cls(rows.reshape(-1, type_count), np.bincount(sessions.item_type, sessions.click, type_count))

    @property
    def impressions(self) -> Ints:
        """The number of rows of each item type."""
        return np.asarray(self.rows.sum(axis=0))

    @property
    def row_count(self) -> int:
        return int(self.rows.sum())

    @property
    def session_count(self) -> int:
        return int(self.rows[0].sum())

    @property
    def max_steps(self) -> int:
        return len(self.rows)


def compute_offsets(lengths: Ints) -> Ints:
    """The `offsets` of consecutive sessions with these `lengths`."""
    return np.concatenate([[0], np.cumsum(lengths)])


def list_row_indices(starts: Ints, lengths: Ints) -> Ints:
    """The concatenated ranges of indices that have these `starts` and `lengths`."""
    offsets = compute_offsets(lengths)
    return np.asarray(np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths))


def concatenate_sessions(parts: list[Sessions]) -> Sessions:
    """The sessions of one or more `parts`, in order."""
    item_type, click, lengths, user = map(
        np.concatenate,
        zip(*((part.item_type, part.click, part.session_lengths, part.user) for part in parts), strict=True),
    )
    return Sessions(item_type, click, compute_offsets(lengths), user, parts[0].max_steps)
