"""The editor of a setting that is a table. Its cells are text, so that they reach the server as typed or pasted."""

from contextlib import suppress
from typing import Any

import pandas as pd
import streamlit as st

from slatelab.dashboard.components.markdown import escape_markdown
from slatelab.scenarios.errors import InputError
from slatelab.scenarios.settings import Setting
from slatelab.scenarios.values import format_typed, mark_percent

_COLUMN_WIDTH_PIXELS = 130
_MAX_ROWS_IN_VIEW = 12


def draw_table_popover(spec: Setting, initial_rows: list[dict[str, Any]] | None, widget: dict[str, Any]) -> Any:
    """As `draw_table_editor`, behind a button: a sidebar is too narrow for a table."""
    with st.popover(widget["label"], icon=":material/table_edit:", width="stretch", key=f"{widget['key']}:open"):
        st.caption(widget["help"])
        return _draw_cells(spec, initial_rows, widget["key"], _COLUMN_WIDTH_PIXELS * len(spec.columns))


def draw_table_editor(spec: Setting, initial_rows: list[dict[str, Any]] | None, widget: dict[str, Any]) -> Any:
    """Return the rows, which need not be valid. `widget` holds the label, key and help."""
    with st.container(gap="xsmall"):
        st.markdown(f":small[{widget['label']}]", help=f"{widget['help']} Select a cell to paste from a spreadsheet.")
        rows = _draw_cells(spec, initial_rows, widget["key"], "stretch")
        for column in spec.columns.values():
            if column.optional:  # Its help says what an empty cell means.
                st.caption(escape_markdown(f"{column.label}: {column.help}"))
    return rows


def _draw_cells(spec: Setting, initial_rows: list[dict[str, Any]] | None, key: str, width: Any) -> Any:
    assert spec.row is not None
    columns, fields = spec.columns, spec.row.model_fields
    cells = [
        [_to_cell(column, row.get(name)) for name, column in columns.items()]
        for row in spec.scale_weights(initial_rows or [])
    ]
    default_cells = {
        name: None if fields[name].is_required() else _to_cell(column, fields[name].default)
        for name, column in columns.items()
    }
    dtypes = {name: bool if column.kind == "bool" else "string" for name, column in columns.items()}
    initial_frame = pd.DataFrame(cells, columns=list(columns)).astype(dtypes)
    edited = st.data_editor(
        initial_frame,
        column_config={name: _configure_column(column, default_cells[name]) for name, column in columns.items()},
        num_rows="dynamic",
        hide_index=True,
        width=width,
        height="content" if len(cells) <= _MAX_ROWS_IN_VIEW else "auto",
        placeholder="",
        key=key,
        alt=spec.label,
    )
    if edited.equals(initial_frame):
        return initial_rows
    # A row that holds nothing but its defaults was just added, or comes from the line break that ends a paste.
    rows = [
        {name: _from_cell(column, record[name]) for name, column in columns.items()}
        for record in edited.to_dict("records")
        if not all(_is_blank(record[name]) or record[name] == default_cells[name] for name in columns)
    ]
    with suppress(InputError):
        rows = [spec.row.create(row).model_dump(mode="json") for row in rows]
    return rows or (None if spec.optional else [])


def _to_cell(spec: Setting, value: Any) -> Any:
    return format_typed(value, spec.share) if spec.numeric and value is not None else value


def _is_blank(cell: Any) -> bool:
    return bool(pd.isna(cell)) or (isinstance(cell, str) and not cell.strip())


def _from_cell(spec: Setting, cell: Any) -> Any:
    """An empty cell is passed on as empty text, so that validation reports it and no default replaces it."""
    if _is_blank(cell):
        return None if spec.optional else False if spec.kind == "bool" else ""
    return mark_percent(cell) if spec.share else cell


def _configure_column(spec: Setting, default_cell: Any) -> Any:
    options: dict[str, Any] = {"help": spec.help, "default": default_cell}
    if spec.kind == "choice":
        return st.column_config.SelectboxColumn(spec.typed_title, options=spec.options, **options)
    if spec.kind == "bool":
        return st.column_config.CheckboxColumn(spec.typed_title, **options)
    return st.column_config.TextColumn(spec.typed_title, alignment="right" if spec.numeric else None, **options)
