"""Screening: which of a hundred ideas deserve an A/B test?"""

import streamlit as st

from slatelab.dashboard.components.study_page import draw_study_page
from slatelab.dashboard.state import server

st.sidebar.page_link(
    server.get_page_script("your_data"),
    label="Screen your own log",
    help="This page is a simulation. The same steps run on a log of yours under Your data.",
    icon=":material/upload_file:",
    query_params={"analysis": "screen"},
)
draw_study_page("screening")
