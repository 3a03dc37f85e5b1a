"""The sessions page: the two-item model, the slate world and RecSim's model."""

import streamlit as st

from slatelab.dashboard.charts import session_training, session_trajectory
from slatelab.dashboard.components.result import draw_cards
from slatelab.dashboard.components.study_page import draw_study_page
from slatelab.dashboard.state.study import PageState, get_active_state
from slatelab.engine.core.result import Result
from slatelab.engine.policies.sessions.linear import POLICY_FILE_NAME
from slatelab.scenarios.calibrated import CalibratedScenario


@st.fragment
def draw_trajectory_tab(result: Result) -> None:
    """Draw one simulated user's sessions in `result`, with a button for the next user."""
    users = session_trajectory.list_trajectory_users(result)
    with st.container(horizontal=True, vertical_alignment="center"):
        if st.button("Another user", icon=":material/person_search:", disabled=len(users) == 1):
            st.session_state["trajectory_index"] = st.session_state.get("trajectory_index", 0) + 1
        user = users[st.session_state.get("trajectory_index", 0) % len(users)]
        st.caption(f"User {user} of the first {len(users)}. Every policy serves this same user, with the same luck.")
    draw_cards(session_trajectory.build_trajectory_cards(result, user))


def draw_training_tab(result: Result) -> None:
    """Draw the training curves in `result`, and offer the trained policy."""
    draw_cards(session_training.build_training_cards(result))
    st.download_button(
        "Download the trained policy",
        result.files[POLICY_FILE_NAME],
        POLICY_FILE_NAME,
        "application/json",
        help="Plain data. Load it under “Add a saved policy” to try it with other settings.",
        on_click="ignore",
        icon=":material/download:",
    )
    with st.expander("Why training needs a baseline"):
        draw_cards([session_training.build_gradient_variance_card(result)])


def draw_demotion_picker(state: PageState) -> None:
    """Draw the picker of a fitted scenario's demoted types, which edits the table of item types in `state`."""
    if not isinstance(scenario := state.scenario, CalibratedScenario):
        return

    def mark_selected_types() -> None:
        rows, selected = state.current.settings["items"], st.session_state[key]
        state.current.settings["items"] = [row | {"demoted": row["name"] in selected} for row in rows]
        state.recreate_widgets()

    names = list(dict.fromkeys(item_type.name for item_type in scenario.items))
    key = f"{state.key}:demote:{scenario.demoted_types}"  # An edit of the table resets the picker.
    st.multiselect(
        "Item types to demote", names, scenario.demoted_types, key=key, on_change=mark_selected_types, select_all=False
    )


picker_area = st.sidebar.container()
draw_study_page(
    "session",
    models={"session": "Two items", "slate": "Full feed", "calibrated": "Fitted", "choc-kale": "RecSim"},
    tab_renderers={
        session_trajectory.TRAJECTORY_SECTION.title: draw_trajectory_tab,
        session_training.TRAINING_SECTION.title: draw_training_tab,
    },
    accepts_policy=True,
)
if active_state := get_active_state("sessions"):
    with picker_area:
        draw_demotion_picker(active_state)
