"""The engine: `run` simulates a scenario; `evaluate`, `experiment` and the other analyses read a team's own log."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slatelab.engine.api import (
        advise,
        calibrate,
        evaluate,
        experiment,
        load_policy,
        replay,
        run,
        sample,
        screen,
        sensitivity,
    )
    from slatelab.engine.core.result import Result

__all__ = [
    "Result",
    "advise",
    "calibrate",
    "evaluate",
    "experiment",
    "load_policy",
    "replay",
    "run",
    "sample",
    "screen",
    "sensitivity",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `slatelab --help` and Ray's driver start without pandas and numba.
    if name in __all__:
        return getattr(import_module("slatelab.engine.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
