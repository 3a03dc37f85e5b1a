"""The progress of a calibration, whose optimizer makes too many passes for each to get a share of it."""

from dataclasses import replace

from slatelab.engine.runtime.executor import ExecutionContext, Progress

_READING_SHARE = 0.3


class StageProgress:
    """`context` forwards reports to `parent`. Their fraction is that of the reading, and later that of the stage."""

    def __init__(self, parent: ExecutionContext) -> None:
        self._parent, self._done = parent, 0.0
        self.context = replace(parent, on_progress=self._forward_progress)

    def start_stage(self, done: float) -> None:
        """Report from now on that the fraction `done` of the work after the reading is finished."""
        self._done = max(self._done, _READING_SHARE + (1 - _READING_SHARE) * done)

    def _forward_progress(self, progress: Progress) -> None:
        self._parent.on_progress(replace(progress, done=max(self._done, _READING_SHARE * progress.done)))
