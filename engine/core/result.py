"""The Result that every study and analysis returns, and the metadata by which what-ifs rank its subjects."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from html import escape
from typing import Any, cast

import numpy as np
import pandas as pd

from slatelab.engine.arrays import Array
from slatelab.engine.core.diagnostics import Diagnostic, Severity
from slatelab.engine.core.labels import Labels
from slatelab.engine.core.run_record import RunChanges
from slatelab.engine.stats.intervals import UNBOUNDED, UNIT_INTERVAL, Bounds, Estimate
from slatelab.engine.stats.verdict import Verdict
from slatelab.scenarios.settings import Settings

SUMMARY_COLUMNS = ["subject", "metric", "value", "low", "high"]
_NO_FINDINGS = cast(Any, None)
_WARNING_HTML = {"info": "<p><small>{}</small></p>", "warning": "<p>⚠ {}</p>", "untrusted": "<p>⛔ {}</p>"}


@dataclass(frozen=True)
class MetricSpec:
    """The statistical properties of a metric."""

    direction: int = 1  # 1 if higher is better, −1 if lower is, 0 if neither.
    binary: bool = False  # Each run gives 0 or 1, so the mean gets a Wilson interval.
    pass_threshold: float | None = None  # A subject below this fails, and a sweep locates the crossing.
    validity_threshold: float | None = None  # A scenario below this has no reliable answer.
    bounds: Bounds = UNBOUNDED  # Intervals are clipped to this range. `binary` implies the unit interval.

    def get_bounds(self) -> Bounds:
        """The minimum and maximum of the metric."""
        return UNIT_INTERVAL if self.binary else self.bounds

    def clip(self, estimate: Estimate) -> Estimate:
        """Restrict `estimate` to the metric's bounds."""
        return estimate.clip(*self.get_bounds())


@dataclass(frozen=True)
class ResultMetadata:
    """The roles of a result's subjects and metrics."""

    metrics: Mapping[str, MetricSpec] = field(default_factory=dict)
    _: KW_ONLY
    oracle_subjects: tuple[str, ...] = ()  # Baselines that nobody can ship, which never count as the winner.
    excluded_subjects: tuple[str, ...] = ()  # Candidates that the log rules out, as untrusted or worse.
    control_subject: str = ""  # The policy in use today, if the headline is a gain over it.
    preferred_subject: str = ""  # The subject to report, unless another is significantly better.
    value_metric: str = ""  # The money or value that what-ifs lead with, if that is not the primary metric.
    secondary_metrics: tuple[str, ...] = ()  # They rank nobody, but what-ifs report them for the winner.
    constraint_metrics: tuple[str, ...] = ()  # Rates of constraint violation, whose changes a comparison reports.

    def get_spec(self, metric: str) -> MetricSpec:
        """The spec of `metric`. One that is not listed is unbounded and has no direction."""
        return self.metrics.get(metric) or MetricSpec(direction=0)


@dataclass(frozen=True)
class LogDescription:
    """What a report may say about a log. It holds no row and no directory."""

    name: str
    row_count: int
    date_range: tuple[str, ...]  # The first and last date in ISO format. Empty if the log has no time column.
    columns: dict[str, str]  # The column of each role, by the role's label.
    roles: dict[str, str] = field(default_factory=dict)  # The same by the role's name, as `columns=` takes them.


@dataclass(frozen=True, eq=False)
class Result[Findings = Any]:
    """The outcome of a study or an analysis. All its text is plain text, which whatever displays it must escape.

    Computation fills the fields down to `files`. `engine.reporting` fills the rest from those.
    """

    kind: str  # A key of `scenarios.registry.ENTRIES`.
    scenario: Settings
    summary: pd.DataFrame  # SUMMARY_COLUMNS, and in a sweep or grid one more column per varied setting.
    _: KW_ONLY
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # The data of the charts.
    findings: Findings = _NO_FINDINGS  # The further numbers that the headline needs, as a frozen dataclass.
    verdicts: dict[str, Verdict] = field(default_factory=dict)  # By subject, for candidates evaluated on a log.
    diagnostics: list[Diagnostic] = field(default_factory=list)
    metadata: ResultMetadata = field(default_factory=ResultMetadata)
    primary_metric: str = ""  # The metric by which subjects are ranked.
    runs: int = 0  # The number of Monte Carlo runs.
    partial: bool = False  # Whether the job was still running.
    parts: dict[str, Result] = field(default_factory=dict)  # In a comparison: "baseline" and "current".
    points: tuple[Result, ...] = ()  # In a sweep or grid: the result at each point, without its tables and files.
    log: LogDescription | None = None  # For an analysis: the log that it read.
    files: dict[str, str] = field(default_factory=dict)  # Text by file name, such as a trained policy.

    headline: str = ""  # The decision, in one sentence.
    details: list[str] = field(default_factory=list)  # Further sentences, which support or qualify the headline.
    warnings: list[str] = field(default_factory=list)  # The diagnostics as sentences.
    severities: dict[str, Severity] = field(default_factory=dict)  # By entry of `warnings`.
    basis: str = ""  # For a simulation: what its numbers rest on.
    source: dict[str, str] = field(default_factory=dict)  # For a log: its description and how it was read, as text.
    labels: Labels = field(default_factory=Labels)
    since_last_run: RunChanges | None = None  # For an analysis that repeats an earlier one.

    def estimate(self, subject: str, metric: str) -> Estimate:
        """The summary's value and 95% interval for `subject` and `metric`."""
        if (subject, metric) not in self.estimates:
            subjects = ", ".join(map(repr, self.summary["subject"].unique()))
            raise KeyError(f"The summary has no single row for {subject!r} and {metric!r}. Its subjects: {subjects}.")
        return self.estimates[subject, metric]

    def select_rows(self, metric: str) -> pd.DataFrame:
        """The summary's rows for `metric`."""
        return self.summary[self.summary["metric"] == metric]

    def classify_warnings(self) -> dict[str, Severity]:
        """Each of `warnings` with its severity. One that is missing from `severities` is a "warning"."""
        return {warning: self.severities.get(warning, "warning") for warning in self.warnings}

    @cached_property
    def estimates(self) -> dict[tuple[str, str], Estimate]:
        """The summary by (subject, metric). Empty for a sweep or grid, which has such a row at every point."""
        if self.points and len(self.summary.columns) > len(SUMMARY_COLUMNS):
            return {}
        rows = zip(*(self.summary[column].tolist() for column in SUMMARY_COLUMNS), strict=True)
        return {(subject, metric): Estimate(*numbers) for subject, metric, *numbers in rows}

    def __repr__(self) -> str:
        return "\n".join(
            [self.headline, *self.details, *self.warnings, self.summary.to_string(index=False, max_rows=60)]
        )

    def _repr_html_(self) -> str:
        warnings = "".join(
            _WARNING_HTML[severity].format(escape(warning)) for warning, severity in self.classify_warnings().items()
        )
        answer = f"<p><b>{escape(self.headline)}</b> {escape(' '.join(self.details))}</p>"
        return f"{answer}{warnings}{self.summary.to_html(index=False, max_rows=60)}"


def build_summary_frame(rows: Iterable[tuple[str, str, Estimate]]) -> pd.DataFrame:
    """A frame of SUMMARY_COLUMNS from (subject, metric, estimate) rows."""
    records = [(subject, metric, *map(float, estimate)) for subject, metric, estimate in rows]
    return pd.DataFrame(records, columns=SUMMARY_COLUMNS)


def build_subject_frame(subjects: Sequence[str], **columns: Array) -> pd.DataFrame:
    """A long frame with a `subject` column, from `columns` that broadcast to the shape (subjects, points)."""
    names, *arrays = np.broadcast_arrays(np.array(subjects, object)[:, None], *columns.values())
    flat_columns = {name: array.ravel() for name, array in zip(columns, arrays, strict=True)}
    return pd.DataFrame({"subject": names.ravel()} | flat_columns)
