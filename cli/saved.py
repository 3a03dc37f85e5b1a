"""`slatelab saved`: the operator's list of everything that this account's dashboards have saved or stored."""

import typer

from slatelab.cli.terminal import escape_control_characters, print_message
from slatelab.dashboard.state import saved_store
from slatelab.dashboard.state.saved_store import OPERATOR
from slatelab.scenarios.errors import InputError, quote_value


def print_entries() -> None:
    """Print one line of tab-separated fields per entry, newest first."""
    entries = saved_store.list_entries(OPERATOR)
    for entry in entries:
        flags = ("listed" if entry.is_listed else "unlisted", "rows" if entry.log_id else "no rows")
        fields = (entry.id, f"{entry.saved_at:%Y-%m-%d %H:%M}", entry.kind, *flags, entry.title, entry.headline)
        print("\t".join(escape_control_characters(" ".join(field.split())) for field in fields))
    if not entries:
        print_message("Nothing is saved.")


def delete_entry(entry_id: str, is_confirmed: bool) -> None:
    """Delete the entry `entry_id` with its rows. Unless `is_confirmed`, ask first."""
    entry = next((each for each in saved_store.list_entries(OPERATOR) if each.id == entry_id), None)
    if entry is None:
        raise InputError(f"Nothing is saved with the id {quote_value(entry_id)}. 'slatelab saved' lists the ids.")
    if not is_confirmed:
        rows = " and its stored rows" if entry.log_id else ""
        typer.confirm(f"Delete {escape_control_characters(quote_value(entry.title))}{rows} for good?", abort=True)
    saved_store.delete_entry(entry, OPERATOR)
