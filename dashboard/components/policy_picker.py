"""The upload of policy files from a screen, as target policies. The page gets their content, and never a path."""

import streamlit as st

from slatelab.dashboard.components.files import draw_file_uploader
from slatelab.dashboard.components.markdown import escape_markdown
from slatelab.dashboard.components.questions import display_input_errors
from slatelab.dashboard.state.analysis import AnalysisState
from slatelab.dashboard.state.column_uses import TARGET_SETTING
from slatelab.engine.policies.off_policy.files import add_policy
from slatelab.engine.policies.off_policy.scorer import MAX_POLICY_BYTES, load_trained_policy
from slatelab.engine.text import format_count, quote_label
from slatelab.scenarios.errors import quote_value

POLICIES_SETTING = "policies"


def draw_policy_picker(state: AnalysisState) -> None:
    """Draw the popover that adds and removes the saved policies in `state`."""
    policies = state.values[POLICIES_SETTING]
    # A change gives its widgets new keys, so that each file is applied once.
    key = f"{state.key}:policies:{state.revisions[POLICIES_SETTING]}"
    label = format_count(len(policies), "policy file") if policies else "Add a policy file"
    popover = st.popover(label, icon=":material/note_add:", key=key, on_change="rerun")
    if not popover.open:
        return
    with popover, display_input_errors():
        for index, name in enumerate(policies):
            if st.button(escape_markdown(f"Remove {quote_label(name)}"), key=f"{key}:{index}", icon=":material/close:"):
                state.update_values({POLICIES_SETTING: {each: policies[each] for each in policies if each != name}})
                st.rerun()
        label = "A policy file from a screen"
        if file := draw_file_uploader(label, ["json"], key=f"{key}:file", max_upload_size=MAX_POLICY_BYTES // 10**6):
            policy = load_trained_policy(file.getvalue(), f"File {quote_value(file.name)}")
            state.update_values({POLICIES_SETTING: add_policy(policies, policy, state.values[TARGET_SETTING])})
            state.revisions[POLICIES_SETTING] += 1  # Also if it was there already.
            st.rerun()
        st.caption("A screen offers its files under Share. Judge them on a later log than the one they came from.")
