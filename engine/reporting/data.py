"""Messages about what the reader decided while it parsed a log."""

from collections.abc import Callable, Sequence

from slatelab.engine.core.labels import Labels
from slatelab.engine.reporting.reporter import Messages
from slatelab.engine.text import format_count, format_list, format_percent
from slatelab.scenarios.errors import quote_value

_SKIP_REASONS = {
    "title": "above the header",
    "repeated_header": "repeating the header",
    "subtotal": "holding totals",
    "footer": "holding totals or remarks",
}
_GAP_CONSEQUENCES = {"estimates": "the estimates are biased", "patience": "the effects on patience are overstated"}


def _add_file_prefix(describe: Callable[..., str]) -> Callable[..., str]:
    """`describe` with the parameter `file_name`, which a diagnostic has if the log has several files or tables."""
    return lambda labels, file_name="", **parameters: (
        f"{file_name}: " * bool(file_name) + describe(labels, **parameters)
    )


def _describe_dsjson(labels: Labels, is_sampled: bool, inactive_count: int, observation_count: int) -> str:
    skipped = {"event": (inactive_count, "marked _skipLearn"), "line": (observation_count, "with only a reward")}
    left_out = " and ".join(f"{format_count(count, noun)} {what}" for noun, (count, what) in skipped.items() if count)
    weight = ", and the weight is 1 / (1 − pdrop)" * is_sampled
    return f"Read as DSJSON: the reward is minus the cost{weight}." + (left_out and f" Left out {left_out}.")


def _describe_skipped_rows(labels: Labels, reason: str, row_count: int, first_rows: Sequence[int]) -> str:
    rows = f"row{'s' * (row_count > 1)} {', '.join(map(str, first_rows))}{', …' * (row_count > len(first_rows))}"
    return f"Set aside {format_count(row_count, 'row')} {_SKIP_REASONS[reason]}: {rows}."


def _format_share(count: int, total: int) -> str:
    """Rounding never makes it 100%."""
    return format_percent(min(count / total, 0.999) if count < total else 1)


# The messages of diagnostics that arise in one file or table.
_SOURCE_MESSAGES: dict[str, Callable[..., str]] = {
    "skipped_rows": _describe_skipped_rows,
    "largest_sheet": lambda labels, sheet, other_sheets: (
        f"Read the largest sheet, {quote_value(sheet)}, and not {format_list(other_sheets, 'or')}."
    ),
    "hidden_sheets": lambda labels, sheet, hidden_sheets: (
        f"Read the sheet {quote_value(sheet)}, and not the hidden {format_list(hidden_sheets, 'or')}."
    ),
    "no_header": lambda labels, column_count: f"There is no header, so the columns are named 1 to {column_count:,}.",
    "dsjson": _describe_dsjson,
    "stale_files": lambda labels, file_count: (
        f"Skipped {format_count(file_count, 'file')} that the table has removed or never committed."
    ),
    "pruned_files": lambda labels, file_count, total_count: (
        f"Skipped {file_count:,} of {format_count(total_count, 'file')}, in partitions outside the chosen dates."
    ),
    "partial_columns": lambda labels, columns, example: (
        f"Not every file has {format_list(columns)}: the cells count as empty where one is absent, as in {example}."
    ),
    "join_matches": lambda labels, table_name, row_count, matched_count: (
        f"The join with {quote_value(table_name)} matched {matched_count:,} of {format_count(row_count, 'row')} "
        f"({_format_share(matched_count, row_count)})."
    ),
    "join_multiplies": lambda labels, table_name, row_count, extra_count: (
        f"The join with {quote_value(table_name)} multiplies rows: it added "
        f"{format_count(extra_count, 'duplicate row')} to {row_count:,}, making {row_count + extra_count:,}, because "
        "some rows have several matches. Those count several times, which biases the estimates. Keep one match for "
        "each row."
    ),
    "merged_labels": lambda labels, column, spellings: (
        f"In column {quote_value(column)}, labels that differ only in letter case or a full stop, such as "
        f"{' and '.join(map(quote_value, spellings))}, count as one."
    ),
}

MESSAGES: Messages = {
    **{name: _add_file_prefix(describe) for name, describe in _SOURCE_MESSAGES.items()},
    "date_order": lambda labels, column, first_field, date_range: (
        f"Column {quote_value(column)} could have the day or the month first. It was read {first_field} first: "
        f"{' to '.join(date_range)}."
    ),
    "date_column": lambda labels, time_column, date_column: (
        f"The times of day in {quote_value(time_column)} were dated by column {quote_value(date_column)}."
    ),
    "inferred_role": lambda labels, role, label, column: (
        f"By its values, column {quote_value(column)} was given the role {label}. If that is wrong, choose another "
        f"column or none (--column {role}=none)."
    ),
    "step_gaps": lambda labels, column, gap_count, affected: (
        f"Column {quote_value(column)} skips steps in {format_count(gap_count, 'place')}. If rows are missing there, "
        f"{_GAP_CONSEQUENCES[affected]}."
    ),
}
