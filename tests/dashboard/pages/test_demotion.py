"""Choosing the item types to demote in a browser: on a log, after a poor fit, and in a fitted scenario."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from slatelab.engine.datasets.sessions import create_feed_scenario, generate_session_log
from slatelab.scenarios import load, to_link

pytestmark = pytest.mark.browser


def add_type(page, name):
    page.get_by_role("combobox", name="Item types to demote").click()
    page.get_by_role("option", name=name, exact=True).click()
    page.keyboard.press("Escape")


@pytest.mark.long
def test_poor_fit_leads_to_the_direct_estimate_in_one_click(dashboard, open_page, wait_for_page):
    log = generate_session_log(create_feed_scenario(boredom=0.6, forgetting=0.7), user_count=3000, day_count=1)
    content = log.drop(columns=["user_id", "date"]).to_csv(index=False).encode()
    page = open_page(f"{dashboard.url}/your_data?analysis=calibrate")
    page.locator("input[type=file]").set_input_files({"name": "log.csv", "mimeType": "text/csv", "buffer": content})
    page.get_by_role("button", name="Confirm and get the answer").click()
    page.get_by_role("button", name="Estimate the effect of demoting “Clickbait”").click()
    expect(page.locator("h4").first).to_contain_text("if serving was random: a 50% cut changes clicks per session")
    wait_for_page(page).get_by_role("slider", name="Cut").press("ArrowLeft")
    expect(page.locator("h4").first).to_contain_text("a 45% cut")
    add_type(wait_for_page(page), "News")
    expect(page.locator("h4").first).to_contain_text("Clickbait and News")


def test_fitted_scenario_demotes_the_picked_types(dashboard, open_page):
    scenario = load(Path(__file__).parents[2] / "scenarios" / "stored" / "v1" / "calibrated.toml", runs=500)
    page = open_page(to_link(scenario, dashboard.url))
    add_type(page, "News")
    expect(page.locator("h4").first).to_contain_text("demoting “Clickbait” and “News”")
