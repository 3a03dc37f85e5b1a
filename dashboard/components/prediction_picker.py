"""The choice of the offline estimates that an A/B test is compared with."""

import streamlit as st

from slatelab.dashboard.components.files import draw_file_uploader
from slatelab.dashboard.components.markdown import escape_markdown
from slatelab.dashboard.components.questions import display_input_errors
from slatelab.dashboard.export import SUMMARY_FILE_NAME
from slatelab.dashboard.snapshot import Snapshot
from slatelab.dashboard.state import saved_store
from slatelab.dashboard.state.analysis import AnalysisState
from slatelab.dashboard.state.saved_store import SavedEntry
from slatelab.dashboard.state.visitor import get_visitor
from slatelab.engine.analyses.experiments.predictions import read_predictions
from slatelab.engine.data import Upload
from slatelab.engine.text import format_list, quote_label
from slatelab.scenarios.experiment import Prediction

PREDICTIONS_SETTING = "predictions"
_MAX_SUMMARY_MEGABYTES = 10


def draw_prediction_picker(state: AnalysisState) -> None:
    """Draw the popover that sets or removes the predictions in `state`."""
    subjects = [each["subject"] for each in state.values[PREDICTIONS_SETTING] or ()]
    # A change gives its widgets new keys, so that each choice is applied once.
    key = f"{state.key}:prediction:{state.revisions[PREDICTIONS_SETTING]}"
    label = "Prediction added" if subjects else "Add the prediction"
    popover = st.popover(label, icon=":material/target:", key=key, on_change="rerun")
    if not popover.open:
        return
    predictions: list[Prediction] | None
    with popover, display_input_errors():
        if subjects:
            names = format_list(subjects, max_count=6, format_item=quote_label)
            st.markdown(escape_markdown(f"The test is compared with the offline estimates for {names}."))
            predictions = [] if st.button("Remove the prediction") else None
        else:
            predictions = _draw_sources(key)
        if predictions is not None:
            rows = [each.model_dump(mode="json") for each in predictions]
            state.update_values({PREDICTIONS_SETTING: rows, "candidates": []})
            st.rerun()


def read_saved_predictions(entry: SavedEntry) -> list[Prediction]:
    """The trusted estimates of `entry`, an `evaluate` or `screen` analysis. Without any it raises InputError."""
    summary = Snapshot.parse_document(saved_store.read_snapshot(entry.id)).files[SUMMARY_FILE_NAME]
    record = saved_store.read_record(entry.id)
    return read_predictions(
        Upload(SUMMARY_FILE_NAME, summary.encode()), record.roles.get("reward", "") if record else ""
    )


def _draw_sources(key: str) -> list[Prediction] | None:
    st.caption("See whether the offline estimate that led to this test was right.")
    entries = {each.id: each for each in saved_store.list_entries(get_visitor()) if each.kind in ("evaluate", "screen")}
    entry_id = st.selectbox(
        "From a saved analysis",
        entries,
        index=None,
        format_func=lambda entry_id: f"{entries[entry_id].title} ({entries[entry_id].saved_at:%Y-%m-%d %H:%M})",
        key=f"{key}:saved",
        placeholder="Choose an evaluation or a screening" if entries else "No evaluation or screening is saved",
    )
    label = f"Or upload its {SUMMARY_FILE_NAME}"
    if file := draw_file_uploader(label, ["csv"], key=f"{key}:file", max_upload_size=_MAX_SUMMARY_MEGABYTES):
        return read_predictions(Upload(file.name, file.getvalue()))
    return read_saved_predictions(entries[entry_id]) if entry_id else None
