"""The parts of a headline and its details that `evaluate` and `screen` share."""

from slatelab.engine.analyses.decisions.findings import LogSummary
from slatelab.engine.core.diagnostics import Diagnostic
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.decisions import describe_moves, format_window
from slatelab.scenarios.errors import quote_value

# The kind of cause of each reason not to trust an estimate.
_SHORT_CAUSES = {
    "too little of it resembles what the target policy would choose": (
        "no_overlap",
        "low_effective_size",
        "dominant_weight",
        "distant_target",
        "weight_growth",
        "slow_convergence",
    ),
    "the target policy chooses what the log never shows": ("unsupported_actions", "mostly_unobserved"),
    "it has too few independent users": ("few_clusters",),
    "too few rewards decide the estimate": ("few_rewards", "dominant_reward", "few_clicks"),
    "its importance weights do not add up": ("mean_weight",),
    "its propensities are wrong": ("wrong_propensities",),
    "that column looks like a score, and not like a probability": ("predicted_target",),
    "serving was not random": ("adaptive_serving",),
    "it does not separate position bias from relevance": ("unidentified", "few_pairs"),
    "it lacks the requests without a click": ("only_clicked",),
    "a click model cannot describe its reward": ("reward_misfit",),
}


def state_no_answer(verb: str, subjects: str, log: LogSummary, failure: Diagnostic) -> str:
    """The headline of a `log` that cannot `verb` its `subjects`, of which the first has this `failure`."""
    name = failure.code.partition(".")[2]
    causes = ["the logging policy never explored"] * log.is_deterministic
    causes += [cause for cause, names in _SHORT_CAUSES.items() if name in names]
    return f"This log cannot {verb} {subjects}{f': {causes[0]}' if causes else ''}."


def ask_about_outcomes(result: Result) -> str:
    """The end of a headline, if what `result` recommends moves outcomes of unknown direction. Otherwise empty."""
    moves = (each.parameters for each in result.diagnostics if each.code == "decisions.unknown_direction")
    return next((f"also {describe_moves(**each, max_count=2)}: is that acceptable?" for each in moves), "")


def qualify_direction(result: Result) -> str:
    """The end of a headline, if `result` only assumes that more of its reward is better. Otherwise empty."""
    columns = (each.parameters["column"] for each in result.diagnostics if each.code == "decisions.reward_direction")
    return next((f", if more {quote_value(column)} is better" for column in columns), "")


def state_conditions(result: Result) -> list[str]:
    """What the answer in `result` takes for granted, and its user may not."""
    sentences = []
    for diagnostic in result.diagnostics:
        parameters = diagnostic.parameters
        if diagnostic.code == "decisions.reward_window" and parameters["late_count"]:
            sentences.append(f"Only rewards within {format_window(parameters['days'])} count.")
        elif diagnostic.code == "decisions.sessions_too_long":
            sentences.append("This is row by row: the log cannot judge whole sessions.")
    return sentences
