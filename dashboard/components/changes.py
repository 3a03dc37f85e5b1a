"""What changed since the run that a result repeats."""

import pandas as pd
import streamlit as st

from slatelab.dashboard.components.markdown import escape_markdown, format_message
from slatelab.dashboard.export import to_html_table
from slatelab.engine.core.run_record import RunChanges
from slatelab.engine.reporting.run_changes import format_changes_title


def draw_changes(changes: RunChanges) -> None:
    """Draw the most important of `changes`, and the others in an expander."""
    with st.container(border=True, gap="xsmall"):
        st.markdown(f":material/history: **{format_changes_title(changes)}.** {escape_markdown(changes.headline)}")
        with st.expander("Both runs side by side", type="compact"):
            st.markdown("  \n".join(map(format_message, changes.details)))
            if changes.table:
                st.html(to_html_table(pd.DataFrame(changes.table)))
                st.caption("“Beyond chance” allows for the number of rows, and takes the two logs to be independent.")
