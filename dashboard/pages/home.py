"""The questions that Slatelab answers, each with a link to where it does, and the latest saved analyses."""

from collections.abc import Iterator
from contextlib import suppress

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from slatelab.dashboard.components.markdown import escape_label, escape_markdown
from slatelab.dashboard.state import saved_store
from slatelab.dashboard.state.analysis_descriptions import ANALYSIS_DESCRIPTIONS
from slatelab.dashboard.state.navigation import finish_navigation
from slatelab.dashboard.state.saved_store import ID_PARAMETER, SAVED_PAGE, SavedEntry
from slatelab.dashboard.state.server import get_page_script
from slatelab.dashboard.state.study import PRESET_PARAMETER
from slatelab.dashboard.state.visitor import get_visitor
from slatelab.scenarios import InputError, list_presets
from slatelab.scenarios.registry import STUDIES

_CARDS_PER_ROW = 3
_SIMULATION_TOPICS = {
    "sessions": "Sessions: clicks now against users later",
    "pacing": "Pacing: spending one campaign's budget",
    "marketplace": "Marketplace: when every campaign reacts",
    "ope": "Off-policy evaluation: trusting a log",
    "screening": "Screening: choosing what to A/B test",
}


def generate_cards(title: str, key: str) -> Iterator[DeltaGenerator]:
    """Draw `title`, and yield the cards of a grid below it for as long as they are asked for."""
    st.subheader(title, anchor=False)
    grid = st.container(key=f"home-{key}")
    while True:
        for column in grid.columns(_CARDS_PER_ROW):
            yield column.container(border=True, height="stretch", gap="xxsmall")


def list_latest_entries() -> list[SavedEntry]:
    """The saved analyses with which their own page starts."""
    with suppress(InputError):  # That page gives the cause.
        visitor = get_visitor()
        entries = [each for each in saved_store.list_entries(visitor) if each.is_listed or visitor.is_operator]
        return [each for each in entries if each.kind != saved_store.STORED_LOG_KIND][: _CARDS_PER_ROW - 1]
    return []


finish_navigation()
st.title("Slatelab", anchor=False)
st.markdown("A what-if lab for recommenders and ad systems. What do you want to find out?")

cards = generate_cards("From your own log", "log")
for (name, description), card in zip(ANALYSIS_DESCRIPTIONS.items(), cards, strict=False):
    card.page_link(get_page_script("your_data"), label=description.question, query_params={"analysis": name})
    card.caption(f"{description.needs}.")

cards = generate_cards("From your saved analyses", "saved")
for entry, card in zip(list_latest_entries(), cards, strict=False):
    card.page_link(get_page_script(SAVED_PAGE), label=escape_label(entry.title), query_params={ID_PARAMETER: entry.id})
    card.caption(escape_markdown(f"{entry.saved_at:%Y-%m-%d}: {entry.headline}"))
with next(cards):
    st.page_link(get_page_script(SAVED_PAGE), label="What did we find last time?")
    st.caption("Open a saved answer, run it on new data, or see how past predictions held.")

cards = generate_cards("In a simulation, with no data", "simulation")
presets = sorted(list_presets().items(), key=lambda item: item[1].order)
for (page, topic), card in zip(_SIMULATION_TOPICS.items(), cards, strict=False):
    card.markdown(f"**{topic}**")
    for name, preset in presets:
        if preset.question and STUDIES[preset.study].page == page:
            label, hint = escape_label(preset.question), escape_markdown(preset.look_at)
            card.page_link(get_page_script(page), label=label, help=hint, query_params={PRESET_PARAMETER: name})
