"""The text of the off-policy study's experiment on rankers."""

from slatelab.engine.core.labels import Labels
from slatelab.engine.core.result import Result
from slatelab.engine.reporting.ope import SLATE_REPORTER
from slatelab.engine.reporting.reporter import Reporter
from slatelab.engine.studies.ope.accuracy import RECOMMENDED
from slatelab.engine.studies.ope.rankings import SHUFFLED_SHARES
from slatelab.engine.text import format_percent

_SUBJECTS = {
    RECOMMENDED: "Near ties and shuffles",
    "shuffles": "Shuffles alone",
    "click_rate": "Click rate as bias",
}


def _build_labels(result: Result) -> Labels:
    labels = SLATE_REPORTER.build_labels(result)
    return Labels({**labels.subjects, **_SUBJECTS}, labels.metrics)


def _build_headline(result: Result) -> str:
    rows = result.select_rows("rmse")
    errors = rows[rows["exploration"] == SHUFFLED_SHARES[0]].set_index("subject")["value"]
    return (
        f"With {format_percent(SHUFFLED_SHARES[0])} of requests shuffled, a click model that uses near ties is off by "
        f"about {errors[RECOMMENDED]:.2g} clicks a slate, against {errors['shuffles']:.2g} from the shuffles alone "
        f"and {errors['rips']:.2g} for top-down IPS."
    )


REPORTER = Reporter(_build_labels, _build_headline)
