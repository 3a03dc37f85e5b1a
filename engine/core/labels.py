"""The display names and number formats that a Result carries. Only `engine.reporting` and above create them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from slatelab.engine.stats.intervals import Estimate


@dataclass(frozen=True)
class MetricFormat:
    """How a metric is displayed."""

    label: str
    help: str = ""
    format: str = ",.2f"  # Read by Python and by d3-format, so keep to what both support: ",.0f", ".1%", ".3g".
    prefix: str = ""  # For money: its currency, such as "$" or "SEK ".
    generic_label: str = ""  # Replaces a label that holds a setting's value when that value varies.
    scale: float = 1  # Values are displayed times this: 100 for a difference of rates in percentage points.

    def format_value(self, value: float, signed: bool = False) -> str:
        """As in "4.29", or "+4.29" if `signed`. NaN is "undefined"."""
        if math.isnan(value):
            return "undefined"
        digits = f"{abs(value) * self.scale:{self.format}}"
        is_negative = value < 0 and (signed or digits != f"{0.0:{self.format}}")  # An unsigned 0 has no minus sign.
        return f"{'−' if is_negative else '+' if signed else ''}{self.prefix}{digits}"

    def format_interval(self, estimate: Estimate, signed: bool = False) -> str:
        """As in "4.28 to 4.31". Empty if `estimate` has no interval, or its ends round to the same digits."""
        low, high = self.format_value(estimate.low, signed), self.format_value(estimate.high, signed)
        return "" if low == high else f"{low} to {high}"

    def format_estimate(self, estimate: Estimate, signed: bool = False) -> str:
        """As in "4.29 (4.28 to 4.31)"."""
        value, interval = self.format_value(estimate.value, signed), self.format_interval(estimate, signed)
        return f"{value} ({interval})" if interval else value

    def format_change(self, change: Estimate) -> str:
        """As in "+1.2 points (+0.8 to +1.6)": a change in a percentage is given in percentage points."""
        return self.format_estimate(change, signed=True).replace("%", " points", 1).replace("%", "")


RATE_FORMAT = MetricFormat("Click rate", format=".1%")
SHARE_FORMAT = MetricFormat("Share", format=".0%")


@dataclass(frozen=True)
class Labels:
    """The labels of a result's subjects and the formats of its metrics, by identifier."""

    subjects: Mapping[str, str] = field(default_factory=dict)
    metrics: Mapping[str, MetricFormat] = field(default_factory=dict)
    generic_subjects: Mapping[str, str] = field(default_factory=dict)  # For labels that vary between results.

    def get_label(self, subject: str) -> str:
        """The label of `subject`, which defaults to its identifier."""
        return self.subjects.get(subject, subject)

    def get_format(self, metric: str) -> MetricFormat:
        """The format of `metric`, which defaults to four significant digits."""
        return self.metrics.get(metric) or MetricFormat(metric, format=".4g")

    def merge(self, others: Iterable[Labels]) -> Labels:
        """These labels and any that only `others` have. A label on which they disagree takes its generic form."""
        subjects, metrics = dict(self.subjects), dict(self.metrics)
        for other in others:
            subjects, metrics = {**other.subjects, **subjects}, {**other.metrics, **metrics}
            for subject, generic_label in other.generic_subjects.items():
                if other.get_label(subject) != subjects.get(subject):
                    subjects[subject] = generic_label
            for metric, other_format in other.metrics.items():
                if other_format.generic_label and other_format.label != metrics[metric].label:
                    metrics[metric] = replace(metrics[metric], label=other_format.generic_label)
        return replace(self, subjects=subjects, metrics=metrics)
