"""Long sessions of videos, in which clickbait is watched longer and may end the session.

A session's planned length is lognormal, and is independent of what is served.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from slatelab.engine.arrays import Floats, Ints

CLICKBAIT = 0  # Its index among the video types.

_MEDIAN_STEPS, _LENGTH_SIGMA, _MAX_STEPS = 14, 0.9, 150
_EXIT_PROBABILITY = 0.08  # After a clickbait video.
_WATCH_SHAPE = 1.5  # Of the gamma distribution of a video's watch time.


class WatchTimeLog(NamedTuple):
    """One entry per video, in the order of sessions and steps."""

    session: Ints
    step: Ints  # From 0.
    video_type: Ints
    watch_time: Floats


def draw_watch_time_log(shares: Floats, mean_watch_times: Floats, count: int, rng: np.random.Generator) -> WatchTimeLog:
    """`count` sessions from `rng`, whose video types are served with these `shares` and have `mean_watch_times`."""
    lengths = np.minimum(np.ceil(_MEDIAN_STEPS * rng.lognormal(0, _LENGTH_SIGMA, count)), _MAX_STEPS).astype(int)
    session, starts = np.repeat(np.arange(count), lengths), lengths.cumsum() - lengths
    video_type = np.searchsorted(shares.cumsum()[:-1], rng.random(len(session)), "right")
    exits = (video_type == CLICKBAIT) & (rng.random(len(session)) < _EXIT_PROBABILITY)
    earlier_exits = exits.cumsum() - exits
    rows = np.flatnonzero(earlier_exits == earlier_exits[starts][session])
    watch_time = rng.gamma(_WATCH_SHAPE, 1 / _WATCH_SHAPE, len(rows)) * mean_watch_times[video_type[rows]]
    return WatchTimeLog(session[rows], rows - starts[session[rows]], video_type[rows], watch_time)


def compute_watch_time(shares: Floats, mean_watch_times: Floats) -> float:
    """The expected watch time per session in `draw_watch_time_log` with these `shares` and `mean_watch_times`."""
    steps = np.arange(1, _MAX_STEPS)
    survival = (
        ndtr(-np.log(steps / _MEDIAN_STEPS) / _LENGTH_SIGMA) * (1 - _EXIT_PROBABILITY * shares[CLICKBAIT]) ** steps
    )
    return float((1 + survival.sum()) * (shares @ mean_watch_times))
