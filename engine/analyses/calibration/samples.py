"""Nested random samples of a log's sessions, over which the optimizer sums the likelihood."""

from collections.abc import Callable
from functools import reduce

from slatelab.engine.analyses.calibration.session_log import SessionLog, SessionPartition
from slatelab.engine.analyses.calibration.sessions import Sessions, concatenate_sessions
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.stats.accumulators import merge_accumulators

_MAX_LOADED_ROWS = 2**21  # A larger sample is read from the partitions in every pass.


class SessionSample:
    """The sessions of `log` whose rank is below `share`. Passes over a small sample report progress to `context`."""

    def __init__(self, log: SessionLog, share: float, context: ExecutionContext) -> None:
        self._log, self._share, self._context = log, share, context
        self._label = "Fitting to all sessions" if share == 1 else f"Fitting to {100 * share:.2g}% of the sessions"
        self._chunks: list[Sessions] = []
        if share * log.counts.row_count <= _MAX_LOADED_ROWS:
            parts = log.map_partitions(lambda partition: _select_sample(partition, share), "Sampling sessions")
            self._chunks = concatenate_sessions(list(parts)).split_into_chunks()

    def sum_chunks[Total](self, function: Callable[[Sessions], Total]) -> Total:
        """The accumulators that the pure `function` returns for the sample's chunks, merged in order."""
        share = self._share

        def sum_partition(partition: SessionPartition) -> Total:
            return reduce(merge_accumulators, map(function, _select_sample(partition, share).split_into_chunks()))

        def run_function(chunk: Sessions) -> Total:
            self._context.report_progress(0, self._label)
            return function(chunk)

        if self._chunks:
            return reduce(merge_accumulators, map(run_function, self._chunks))
        return self._log.sum_partitions(sum_partition, self._label)


def _select_sample(partition: SessionPartition, share: float) -> Sessions:
    return partition.sessions.select_sessions(partition.ranks < share) if share < 1 else partition.sessions
