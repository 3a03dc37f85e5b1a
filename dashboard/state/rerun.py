"""A saved analysis that is being repeated on new data."""

from dataclasses import dataclass

from slatelab.dashboard.export import SETTINGS_FILE_NAME
from slatelab.dashboard.snapshot import Snapshot
from slatelab.dashboard.state import saved_store
from slatelab.dashboard.state.column_uses import Values
from slatelab.engine.analyses.protocol import get_analysis
from slatelab.engine.core.run_record import RunRecord
from slatelab.scenarios.errors import InputError
from slatelab.scenarios.settings_file import parse_settings_file

RERUN_PARAMETER = "rerun"


@dataclass(frozen=True)
class Rerun:
    entry: saved_store.SavedEntry
    record: RunRecord
    pending_values: Values  # Its roles and settings, until a log has all of their columns or the user confirms others.


def load_rerun(entry_id: str) -> Rerun:
    """The rerun of the entry `entry_id`. A missing entry, or a scenario's, raises InputError."""
    entry, record = saved_store.find_entry(entry_id), saved_store.read_record(entry_id)
    if entry is None or record is None:
        raise InputError("Only a saved analysis of a log can be run on new data.")
    text = Snapshot.parse_document(saved_store.read_snapshot(entry_id)).files[SETTINGS_FILE_NAME]
    values = parse_settings_file(text.encode(), record.analysis).values
    return Rerun(entry, record, get_analysis(record.analysis).settings.create(values).model_dump(mode="json"))
