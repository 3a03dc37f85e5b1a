"""Tables as CSV and as HTML, with users' text escaped, and the settings of a result as a file."""

import re
from html import escape
from typing import Any

import pandas as pd

from slatelab.engine.core.result import Result
from slatelab.engine.core.run_record import RECORD_FILE_NAME
from slatelab.engine.reporting.run_changes import create_run_record
from slatelab.scenarios.base import LogSettings, Scenario
from slatelab.scenarios.serialization import to_toml
from slatelab.scenarios.settings_file import format_settings_file

SETTINGS_FILE_NAME = "settings.json"
SUMMARY_FILE_NAME = "summary.csv"
_MAX_UNWRAPPED_CHARACTERS = 32
_FORMULA_PREFIX = re.compile(r"\s*[=+\-@]|[\t\r]")


def to_csv(frame: pd.DataFrame) -> str:
    """`frame` as CSV, in which no text cell or header can run as a spreadsheet formula."""
    text_columns = [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]
    escaped = frame.copy(deep=False)
    for name in text_columns:
        escaped[name] = frame[name].map(_escape_formula)
    return escaped.rename(columns=_escape_formula).to_csv(index=False, lineterminator="\n")


def to_html_table(frame: pd.DataFrame) -> str:
    """`frame` as HTML. The styles of pages and reports let `.prose` cells wrap and `.table` scroll sideways."""
    header = "".join(f"<th>{escape(str(name))}</th>" for name in frame.columns)
    rows = "".join(f"<tr>{''.join(map(_render_cell, row))}</tr>" for row in frame.itertuples(index=False))
    return f'<div class="table"><table><thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table></div>'


def to_settings_file(result: Result) -> str:
    """The text of the `settings.json` that repeats `result`, an analysis of a log or a sweep of one."""
    assert isinstance(result.scenario, LogSettings) and result.log is not None
    swept_names = result.summary.columns[: list(result.summary).index("subject")] if result.kind == "sweep" else ()
    sweep = {name: [*dict.fromkeys(getattr(point.scenario, name) for point in result.points)] for name in swept_names}
    return format_settings_file(result.scenario, result.log.roles, sweep)


def collect_result_files(result: Result) -> dict[str, str]:
    """By name, the text of the summary of `result`, of its own files, and of the files that repeat it."""
    if isinstance(result.scenario, Scenario):
        inputs = {"scenario.toml": to_toml(result.scenario)}
    else:
        record = create_run_record(result).dump_document()
        inputs = {SETTINGS_FILE_NAME: to_settings_file(result), RECORD_FILE_NAME: record}
    return {SUMMARY_FILE_NAME: to_csv(result.summary)} | inputs | result.files


def sanitize_file_name(name: str) -> str:
    """`name` without path separators or other special characters, and at most 120 characters long."""
    return re.sub(r"[^\w.-]+", "-", name).strip(".-")[-120:] or "file"


def _escape_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA_PREFIX.match(value) else value


def _render_cell(value: Any) -> str:
    text = f"{value:,.6g}" if isinstance(value, float) else str(value)
    return f"<td{' class=prose' * (len(text) > _MAX_UNWRAPPED_CHARACTERS)}>{escape(text)}</td>"
