"""The baseline for a page: a slider, and the same charts redrawn from results that are ready."""

import streamlit as st

from slatelab.dashboard.charts.view import get_view
from slatelab.engine import run
from slatelab.scenarios import load


@st.cache_resource
def compute_results(links):
    """A slow scenario gets fewer runs, which leaves its charts the same size."""
    return [run(scenario.create_draft(2) or scenario, workers=0) for scenario in map(load, reversed(links))]


results = compute_results(st.query_params.get_all("link"))
st.set_page_config(layout="wide")
st.title("Bare")
result = results[st.slider("Which", 0, len(results) - 1, len(results) - 1)]
columns = st.columns(2)
for index, card in enumerate(get_view(result.kind).sections[0].build_cards(result)):
    if card.chart is not None:
        columns[index % 2].altair_chart(card.chart, width="stretch")
