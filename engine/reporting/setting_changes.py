"""The differences between two sets of settings, as displayed: by setting, and in a table by cell."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from slatelab.scenarios.settings import Setting, Settings, describe_settings

type _Change = tuple[str, str, str]  # The label, the old value and the new one.
type _Rows = dict[tuple[str, int], dict[str, str]]  # By first cell, and the number of earlier rows that have it too.


def tabulate_setting_changes(baseline: Settings, current: Settings) -> pd.DataFrame:
    """A row of `setting`, `label`, `baseline` and `current` for each value in which the two differ."""
    old, new = baseline.model_dump(mode="json"), current.model_dump(mode="json")
    rows = [
        (name, *change)
        for name, spec in describe_settings(type(current)).items()
        if old[name] != new[name]
        for change in _list_changes(spec, old[name], new[name])
    ]
    return pd.DataFrame(rows, columns=["setting", "label", "baseline", "current"])


def _list_changes(spec: Setting, old: Any, new: Any) -> list[_Change]:
    if spec.kind == "table":
        changes = list(_compare_rows(spec.label, _index_rows(spec, old or ()), _index_rows(spec, new or ())))
        return changes or [(spec.label, "", "the same rows, in another order or scale")]
    if spec.kind == "numbers" and old and new and len(old) == len(new):
        return [
            (f"{spec.title}: entry {number}", spec.format_value(old_entry), spec.format_value(entry))
            for number, (old_entry, entry) in enumerate(zip(old, new, strict=True), 1)
            if old_entry != entry
        ]
    return [(spec.title, spec.format_value(old), spec.format_value(new))]


def _index_rows(spec: Setting, rows: Sequence[Mapping[str, Any]]) -> _Rows:
    indexed: _Rows = {}
    counts: Counter[str] = Counter()
    for row in spec.format_rows(rows):
        name = next(iter(row.values()))
        indexed[name, counts[name]] = row
        counts[name] += 1
    return indexed


def _compare_rows(table_label: str, old: _Rows, new: _Rows) -> Iterator[_Change]:
    """Rows are matched by their first cell. Two unmatched rows at the same index count as one that was renamed."""
    renamed = {key: old_key for old_key, key in zip(old, new, strict=False) if old_key not in new and key not in old}
    for key, row in new.items():
        if (old_row := old.get(renamed.get(key, key))) is None:
            yield f"{table_label}: {key[0]}", "no such row", _format_row(row)
            continue
        for column, cell in row.items():
            if cell != old_row[column]:
                yield f"{table_label}: {key[0]}, {column}", old_row[column], cell
    for key, row in old.items():
        if key not in new and key not in renamed.values():
            yield f"{table_label}: {key[0]}", _format_row(row), "removed"


def _format_row(row: Mapping[str, str]) -> str:
    return "; ".join(f"{column} {cell}" for column, cell in list(row.items())[1:] if cell)
