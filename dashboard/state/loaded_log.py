"""The log of a browser tab: an upload, a stored log or a generated sample."""

import secrets
import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache
from queue import SimpleQueue
from typing import Any

import pandas as pd

from slatelab.dashboard.export import sanitize_file_name, to_csv
from slatelab.dashboard.state.column_uses import Proposals, Values, list_column_settings
from slatelab.dashboard.state.join_draft import JoinDraft
from slatelab.engine.analyses.protocol import get_analysis
from slatelab.engine.core.diagnostics import Diagnostic
from slatelab.engine.data import Source, Upload, open_log
from slatelab.scenarios.base import LogSettings
from slatelab.scenarios.errors import InputError

PREVIEW_ROWS = 50
TEMPLATE_ROWS = 30
_SAMPLE_CELLS = 500_000  # Of all columns: the first rows in which to look for distinct values.
_MAX_SAMPLE_ROWS, _SAMPLE_VALUE_COUNT = 2000, 3
_MAX_CACHED_PROPOSALS = 8

# The result keys of each freed upload. A finalizer may run while any lock is held, so it only fills this queue.
released_result_keys: SimpleQueue[set[Hashable]] = SimpleQueue()


@dataclass
class LoadedLog:
    """A parsed log, and what the page shows of it."""

    source: Source  # An Upload, or a JoinedSource of several.
    name: str
    row_count: int
    column_names: list[str]
    preview: pd.DataFrame
    sample_values: dict[str, list[str]]  # The first few distinct values of each column.
    diagnostics: list[Diagnostic]
    cache_token: str  # Identifies the log in cache keys. An upload's is random, so no other tab shares its results.
    sample_name: str = ""
    stored_id: str = ""
    join_draft: JoinDraft | None = None  # While the form is open.
    result_keys: set[Hashable] = field(default_factory=set)  # The keys of its results, to evict when it is deleted.
    _proposals: dict[tuple[str, str], Proposals] = field(default_factory=dict)  # By analysis and settings.

    def __post_init__(self) -> None:
        self._release_results = weakref.finalize(
            self, released_result_keys.put, set() if self.has_link else self.result_keys
        )

    @property
    def has_link(self) -> bool:
        """Whether a link can open it again."""
        return bool(self.sample_name or self.stored_id)

    def release_data(self) -> None:
        """Free the rows and the results now: Streamlit keeps the callbacks of old widgets, and they refer to this."""
        self.source, self.preview, self.sample_values, self.join_draft = Upload("", b""), pd.DataFrame(), {}, None
        self._release_results()

    def propose_roles(self, analysis: str, values: Values) -> Proposals:
        """The proposals of `analysis` under the settings `values`. A column that the log lacks raises InputError."""
        spec = get_analysis(analysis)
        settings = _create_settings(spec.settings, values)
        key = analysis, settings.model_dump_json()
        if key not in self._proposals:
            if len(self._proposals) >= _MAX_CACHED_PROPOSALS:
                del self._proposals[next(iter(self._proposals))]
            with open_log(self.source) as log:
                self._proposals[key] = spec.propose_roles(log, settings)
        return self._proposals[key]


def load_log(source: Source, *, stored_id: str = "", sample_name: str = "") -> LoadedLog:
    """Parse `source`. It is a stored log if it has a `stored_id`, and a sample if it has a `sample_name`."""
    with open_log(source) as log:
        rows = log.read_preview(max(PREVIEW_ROWS, min(_MAX_SAMPLE_ROWS, _SAMPLE_CELLS // len(log.columns))))
        return LoadedLog(
            source=source,
            name=log.name,
            row_count=log.row_count,
            column_names=list(log.columns),
            preview=rows.head(PREVIEW_ROWS).copy(),
            sample_values={name: _list_distinct_values(rows[name]) for name in log.columns},
            diagnostics=log.diagnostics,
            cache_token=stored_id or sample_name or secrets.token_hex(16),
            sample_name=sample_name,
            stored_id=stored_id,
        )


@cache
def get_sample_upload(analysis: str, name: str) -> tuple[Upload, dict[str, Any]]:
    """The sample `name` of `analysis` as a CSV file, and the settings that suit it."""
    frame, settings = get_analysis(analysis).generate_sample(name)
    return Upload(f"sample-{sanitize_file_name(name.lower())}.csv", to_csv(frame).encode()), settings


def get_template(analysis: str, name: str) -> bytes:
    """The header and first rows of the sample `name` of `analysis`."""
    return b"\n".join([*get_sample_upload(analysis, name)[0].data.split(b"\n", TEMPLATE_ROWS + 1)[:-1], b""])


def _create_settings(model: type[LogSettings], values: Values) -> LogSettings:
    """`values` as a `model`. While one is invalid, those that name columns still give the table its proposals."""
    try:
        return model.create(values)
    except InputError:
        return model.create(
            {name: values[name] for name in ("columns", *list_column_settings(model)) if name in values}
        )


def _list_distinct_values(cells: pd.Series) -> list[str]:
    return [cell for cell in cells.unique() if isinstance(cell, str) and cell][:_SAMPLE_VALUE_COUNT]
