"""Second readings of a log that the first, which assumes the least, leaves unable to judge most of its candidates."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from slatelab.engine.analyses.decisions.findings import LogSummary
from slatelab.engine.core.diagnostics import Diagnostic, create_note, create_warning
from slatelab.engine.core.result import Result
from slatelab.engine.data import Log
from slatelab.scenarios.errors import InputError
from slatelab.scenarios.evaluate import DecisionLogSettings


class _Findings(Protocol):
    @property
    def log(self) -> LogSummary: ...


class ClickModelNeededError(InputError):
    """Policies cannot be trained from a ranker's propensities, and scorers through a click model could."""


def analyze_with_fallbacks[Findings: _Findings, Settings: DecisionLogSettings](
    log: Log, settings: Settings, analyze: Callable[[Settings, bool], Result[Findings]]
) -> Result[Findings]:
    """`analyze(settings, allows_timed_sessions)` on `log`, or under a stronger assumption if that judges more.

    Weights multiply along a session and down a slate. Timed sessions then give way to single rows, unless those show
    carry-over or raise another question, and a ranker's propensities give way to a click model.
    """
    by_click_model = settings.model_copy(update={"browsing": "click_model"})
    try:
        result = analyze(settings, True)
    except ClickModelNeededError:
        log.reset_roles()
        return replace(analyze(by_click_model, True), scenario=settings)
    if 2 * _count_unjudged(result) < len(result.verdicts):
        return result
    if "step" in log.inferred_roles and log.roles["step"] == log.roles.get("time"):
        notice = create_warning("decisions.sessions_too_long", column=log.roles["episode"])
        return _try_reading(log, result, lambda: analyze(settings, False), notice)
    if settings.browsing == "auto" and result.findings.log.has_weighted_rankers:
        return _try_reading(log, result, lambda: analyze(by_click_model, True), create_note("rankings.fallback"))
    return result


def _count_unjudged(result: Result) -> int:
    return list(result.verdicts.values()).count("unjudged")


def _try_reading[Findings](
    log: Log, first: Result[Findings], analyze: Callable[[], Result[Findings]], notice: Diagnostic
) -> Result[Findings]:
    """`analyze()` with `notice` if it leaves fewer candidates unjudged than `first`, and otherwise `first`."""
    state = dict(log.roles), list(log.diagnostics)
    log.reset_roles()
    with suppress(InputError):
        second = analyze()
        if _count_unjudged(second) < _count_unjudged(first):
            log.diagnostics[:] = [
                *(each for each in log.diagnostics if each.code != "decisions.sessions_ignored"),
                notice,
            ]
            return replace(second, scenario=first.scenario)
    log.roles, log.diagnostics[:] = state
    return first
