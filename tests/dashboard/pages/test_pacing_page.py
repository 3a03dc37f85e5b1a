"""The pacing page in a browser."""

import pytest
from playwright.sync_api import expect

from slatelab.engine import run
from slatelab.scenarios import load, to_link


@pytest.mark.browser
def test_moved_slider_gives_a_marked_first_answer_and_then_the_final_one(dashboard, open_page, wait_for_page):
    scenario = load("pacing", runs=1000, auctions=20_000)
    page = open_page(to_link(scenario, dashboard.url))
    page.get_by_role("slider", name="What if we add").press("ArrowRight")
    page.wait_for_function(r"/First answer, from [\d,]+ of 1,000 simulated days/.test(document.body.innerText)")
    expect(page.get_by_text("First answer")).to_have_count(0)
    headline = wait_for_page(page).locator("h4").inner_text().replace("\u2060", "")
    assert "1,500 buys" in headline
    assert headline == run(scenario.replace(extra=1500), workers=0).headline
