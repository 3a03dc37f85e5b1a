"""Messages about the Monte Carlo sample behind any study's result."""

from slatelab.engine.reporting.reporter import Messages
from slatelab.engine.text import format_list, quote_label
from slatelab.scenarios.base import Scenario
from slatelab.scenarios.settings import describe_settings

MESSAGES: Messages = {
    "undefined": lambda labels, undefined_metrics: (
        "Some values are undefined here: "
        f"{', '.join(quote_label(labels.get_format(metric).label) for metric in undefined_metrics)}."
    ),
    "precision_not_reached": lambda labels, precision, runs: (
        f"The precision of ±{100 * precision:g}% was not reached in the most runs, {runs:,}."
    ),
    "single_run": "One run says nothing about chance: its intervals are undefined.",
}


def describe_draft(draft: Scenario, scenario: Scenario) -> str:
    """The line that marks the result of `draft` as a first answer to `scenario`."""
    specs, values = describe_settings(type(scenario)), draft.dump_settings()
    omitted = [
        specs[name].format_value(choice)
        for name, choices in scenario.dump_settings().items()
        if specs[name].kind == "choices"
        for choice in choices
        if choice not in values[name]
    ]
    counts = [
        f"{values[name]:,} of {count:,} {specs[name].label.lower()}"
        for name, count in scenario.dump_settings().items()
        if name == "runs" or (specs[name].kind == "int" and count != values[name])
    ]
    text = f"First answer, from {format_list(reversed(counts), format_item=str)}"
    return f"{text}{f', without {format_list(omitted, format_item=quote_label)}' * bool(omitted)}. Refining it now."
