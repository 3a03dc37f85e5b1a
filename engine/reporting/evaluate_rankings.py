"""The text of `evaluate` on a ranking log: that of any evaluation, with its click model and its unobserved items."""

from dataclasses import replace

from slatelab.engine.analyses.decisions.evaluation import EvaluateFindings
from slatelab.engine.core.labels import Labels, MetricFormat
from slatelab.engine.core.result import Result
from slatelab.engine.reporting import evaluate
from slatelab.engine.reporting.rankings import MODEL_LABELS, describe_click_model

_MIN_STATED_SHARE = 0.005
_METRICS = {
    "relative_uplift": MetricFormat("Relative uplift", "The uplift as a share of the logging policy's value.", ".1%"),
    "unobserved_share": MetricFormat(
        "Unobserved share", "The share of the candidate's value on items that the logging policy does not show.", ".0%"
    ),
    "unobserved_break_even": MetricFormat(
        "Break-even error", "How much worse than predicted those items would have to be for the gain to vanish.", ".0%"
    ),
}


def describe_break_even(result: Result, subject: str) -> str:
    """How wrong the model would have to be about unobserved items to undo the gain of `subject`, if it has one."""
    if not (break_even := result.estimates.get((subject, "unobserved_break_even"))):
        return ""
    if break_even.value >= 1:
        return "the gain holds even if they earn nothing"
    return f"the gain vanishes if they do {break_even.value:.0%} worse than predicted"


def _build_labels(result: Result[EvaluateFindings]) -> Labels:
    labels = evaluate.REPORTER.build_labels(result)
    return replace(labels, metrics={**labels.metrics, **_METRICS})


def _build_details(result: Result[EvaluateFindings]) -> list[str]:
    (best, verdict), model = next(iter(result.verdicts.items())), result.findings.click_model
    assert model
    if verdict == "unjudged":
        return []
    sentences = [*evaluate.REPORTER.build_details(result), f"This rests on the {MODEL_LABELS[model.name]} click model."]
    share, break_even = result.estimate(best, "unobserved_share").value, describe_break_even(result, best)
    if share >= _MIN_STATED_SHARE and break_even:
        sentences.append(f"Items that the logging policy does not show bring {share:.0%} of its value; {break_even}.")
    return sentences


def _build_source(result: Result[EvaluateFindings]) -> dict[str, str]:
    assert result.findings.click_model
    entries = evaluate.REPORTER.build_source(result)
    kept = {name: entries[name] for name in ("Read as", "Estimator", "Better is", "Clustered by") if name in entries}
    return kept | describe_click_model(result.findings.click_model)


REPORTER = replace(
    evaluate.REPORTER, build_labels=_build_labels, build_details=_build_details, build_source=_build_source
)
