"""What one run of an analysis found, in a form that every later release reads, and what changed between two runs.

A record holds no row of the log, and depends on no findings type or settings model.
"""

import os
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import ClassVar

from pydantic import JsonValue

from slatelab.engine.core.storage import DocumentPart, Migration, VersionedDocument
from slatelab.engine.stats.intervals import Estimate
from slatelab.scenarios.errors import InputError

RECORD_FILE_NAME = "run-record.json"


class RecordedMetric(DocumentPart):
    label: str
    format: str  # As in `MetricFormat`, like the next two.
    prefix: str
    scale: float


class RecordedEstimate(DocumentPart):
    subject: str
    metric: str
    value: float
    low: float
    high: float


class RecordedSetting(DocumentPart):
    label: str
    value: JsonValue
    text: str  # `value` as it is displayed.


class RecordedWarning(DocumentPart):
    code: str
    is_untrusted: bool


class RunRecord(VersionedDocument):
    """The outcome and the inputs of one run."""

    description: ClassVar[str] = "run record"
    migrations: ClassVar[tuple[Migration, ...]] = ()

    analysis: str  # A key of `scenarios.registry.ANALYSES`.
    run_date: date
    headline: str
    log_name: str
    row_count: int
    date_range: tuple[str, ...]
    roles: dict[str, str]  # The column of each role.
    settings: dict[str, RecordedSetting]
    summary: list[RecordedEstimate]  # Empty for a sweep.
    subjects: dict[str, str]  # The label of each subject of `summary`.
    metrics: dict[str, RecordedMetric]
    verdicts: dict[str, str]  # By subject of `summary`.
    leader: str  # The best subject with a verdict of gain. Empty if there is none.
    warnings: list[RecordedWarning]

    def index_estimates(self) -> dict[tuple[str, str], Estimate]:
        """The summary by (subject, metric)."""
        return {(row.subject, row.metric): Estimate(row.value, row.low, row.high) for row in self.summary}

    def list_untrusted_subjects(self) -> set[str]:
        """The subjects whose estimates must not be acted on."""
        flagged = {row.subject for row in self.summary if row.metric == "trusted" and not row.value}
        return flagged | {subject for subject, verdict in self.verdicts.items() if verdict == "unjudged"}


def read_adjacent_record(settings_path: str | os.PathLike[str]) -> RunRecord | None:
    """The record in the directory of the settings file at `settings_path`, or None if there is none."""
    path = Path(settings_path).expanduser().with_name(RECORD_FILE_NAME)
    try:
        return RunRecord.parse_document(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, InputError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) else error
        raise InputError(f"Cannot read {path}: {cause} Remove it to run without the comparison.") from None


@dataclass(frozen=True)
class EstimateChange:
    """One metric of one subject in two runs."""

    subject: str
    metric: str
    previous: Estimate
    current: Estimate
    difference: Estimate  # `current` − `previous`, with a 95% interval if both have one.
    is_significant: bool | None  # Corrected for the number of changes. None without an interval, or if untrusted.


@dataclass(frozen=True)
class RunChanges:
    """What changed since an earlier run of the same analysis."""

    previous_date: date
    headline: str  # The most important change, in one sentence.
    details: list[str]
    estimates: list[EstimateChange]
    table: list[dict[str, str]]  # `estimates` as they are displayed, by column title.
