"""The form above a study's answer, with all the settings that describe the user's own feed, campaign or market.

A study that has none shows those settings at the top of its sidebar: they are few, and none is a table.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from slatelab.dashboard.components.markdown import escape_markdown
from slatelab.dashboard.components.settings import was_ever_opened
from slatelab.engine.text import format_count, format_money, format_percent
from slatelab.scenarios import Scenario
from slatelab.scenarios.settings import describe_settings


@dataclass(frozen=True)
class CaseForm:
    title: str
    settings: tuple[str, ...]  # Single values fill a grid. Each list or table then takes a whole row.
    summarize: Callable[[Any], list[str]]  # The scenario's main values, which the closed form shows.


_FEED_FORM = CaseForm(
    "Your feed",
    (
        *("slate_size", "candidates", "catalog_size", "variety", "max_steps", "choice_model", "attention"),
        *("demotion_today", "return_happy", "return_unhappy", "comeback", "days", "items", "segments"),
    ),
    lambda feed: [
        format_count(len(feed.items), "item type"),
        format_count(len(feed.segments), "segment"),
        f"slates of {feed.slate_size}",
        f"up to {format_count(feed.max_steps, 'step')}",
    ],
)
CASE_FORMS = {
    "session": CaseForm(
        "Your feed",
        ("bait_appeal", "quality_appeal", "bait_harm", "recovery", "max_steps"),
        lambda feed: [
            f"clickbait's appeal {format_percent(feed.bait_appeal)}",
            f"quality's {format_percent(feed.quality_appeal)}",
            f"up to {format_count(feed.max_steps, 'step')}",
        ],
    ),
    "slate": _FEED_FORM,
    "calibrated": _FEED_FORM,
    "pacing": CaseForm(
        "Your campaign",
        ("budget", "days", "cpa_cap", "auction", "impressions", "cpm", "conversions", "reserve", "traffic"),
        lambda campaign: [
            f"{format_money(campaign.budget)} over {format_count(campaign.days, 'day')}",
            f"{campaign.impressions:,g} million impressions a day",
            f"{format_money(campaign.cpm)} CPM",
        ],
    ),
    "marketplace": CaseForm(
        "Your market today",
        (
            *("campaigns", "bound_share", "impressions", "cpm", "current_auction", "current_reserve", "current_pacer"),
            *("slots", "custom_campaigns", "traffic"),
        ),
        lambda market: [
            format_count(market.campaigns, "campaign"),
            f"{format_percent(market.bound_share)} of spend budget-bound",
            f"{market.impressions:,g} million requests a day",
            f"{format_money(market.cpm)} CPM",
        ],
    ),
}


def draw_case_summary(scenario: Scenario) -> None:
    """Draw the main values of the form of `scenario`, which the page's style puts on the form's heading.

    They cannot be in the heading itself: an expander whose label changes is closed, and its field loses the focus.
    """
    if form := CASE_FORMS.get(scenario.study):
        st.container(key="case-summary").caption(escape_markdown(" · ".join(form.summarize(scenario))))


def draw_case_form(scenario: Scenario) -> dict[str, DeltaGenerator | None]:
    """Draw the frame of the form of `scenario`. Return the cell of each of its settings; None until it is opened."""
    if (form := CASE_FORMS.get(scenario.study)) is None:
        return {}
    key, specs = f"case-form:{scenario.study}", describe_settings(type(scenario))
    with st.expander(form.title, icon=":material/edit:", key=key, on_change="rerun"):
        if not was_ever_opened(key):
            return dict.fromkeys(form.settings)
        grid = st.container(key="case-grid")
        return {
            name: (st if specs[name].kind in ("table", "numbers") else grid).container(gap="xsmall")
            for name in form.settings
        }
