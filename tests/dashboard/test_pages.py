"""The pages, their links and their what-ifs, in a browser."""

import io
import re
from urllib.parse import parse_qs, urlsplit

import pandas as pd
import pytest
from playwright.sync_api import expect

from slatelab.engine import run
from slatelab.engine.reporting.comparison import describe_as_comparison
from slatelab.scenarios import load, to_link, to_toml

pytestmark = pytest.mark.browser

# For the pages whose other tabs repeat the study many times over.
SMALL_SETTINGS = {
    "pacing": {"runs": 4, "auctions": 5000},
    "ope": {"runs": 4, "log_size": 2000, "sequences": 200},
    "screening": {"runs": 2, "candidates": 10, "log_size": 5000},
}


def locate_headline(page):
    return page.locator("h4").first


def assert_headline(page, result):
    expect(locate_headline(page)).to_have_text(result.headline)


def run_in_process(scenario):
    return run(scenario, workers=0)


def move_slider(page, label, key, times=1):
    """Move a slider with the keyboard, and wait for the address bar to follow."""
    before = page.url
    for _ in range(times):
        page.get_by_role("slider", name=label).press(key)
    expect(page).not_to_have_url(before)


def read_accessible_text(page):
    nodes = page.context.new_cdp_session(page).send("Accessibility.getFullAXTree")["nodes"]
    return " ".join(
        str(node[field].get("value")) for node in nodes for field in ("name", "description") if field in node
    )


def open_what_if(page, name):
    page.get_by_role("button", name="What if", exact=True).click()
    page.get_by_role("menuitem", name=name).click()


def read_download(page, button):
    with page.expect_download() as started:
        button.click()
    return started.value.path().read_bytes()


def test_the_home_page_leads_to_a_preset(dashboard, open_page, wait_for_page):
    page = open_page(dashboard.url)
    page.get_by_role("link", name=re.compile("late", re.IGNORECASE)).filter(has_text="spend").first.click()
    assert_headline(page, run_in_process(load("pacing-late-spend")))
    assert load(wait_for_page(page).url) == load("pacing-late-spend")


@pytest.mark.parametrize("preset", ["session", "pacing", "marketplace", "ope", "screening"])
def test_a_page_answers_at_once_and_every_tab_draws(dashboard, open_page, wait_for_page, preset):
    scenario = load(preset, **SMALL_SETTINGS.get(preset, {}))
    link = to_link(scenario, dashboard.url)
    page = open_page(link if preset in SMALL_SETTINGS else link.partition("?")[0])
    assert load(page.url) == scenario
    expect(page.get_by_text(re.compile(r"Running on Ray on this computer, with \d+ core"))).to_be_visible()
    for tab in page.get_by_role("tab").all():
        tab.click()
        expect(tab).to_have_attribute("aria-selected", "true")
        assert wait_for_page(page).locator("[data-testid=stVegaLiteChart], table").count()
        assert page.locator("h4").count() == 1
    assert page.get_by_role("tab").count() <= 4
    assert "\\" not in read_accessible_text(page)


def test_a_link_gives_the_same_numbers_in_a_new_browser(dashboard, open_page, wait_for_page):
    page = open_page(f"{dashboard.url}/sessions")
    page.get_by_role("tab", name="One user").click()
    page.get_by_role("button", name="Another user").click()
    page.get_by_text("What user 2 was served").wait_for()
    move_slider(wait_for_page(page), "erosion", "ArrowLeft", 3)
    scenario = load(wait_for_page(page).url)
    assert scenario.erosion < 0.8
    page.get_by_role("button", name="Share").click()
    expect(page.get_by_text("this link reaches nobody else")).to_be_visible()
    link = page.get_by_test_id("stCode").inner_text()
    assert load(link) == scenario
    assert_headline(page, result := run_in_process(scenario))
    assert_headline(fresh := open_page(f"{link}&utm_source=chat&fbclid=1"), result)
    expect(fresh.get_by_role("tab", name="One user")).to_have_attribute("aria-selected", "true")


def test_a_scenario_survives_reloading_and_other_pages(dashboard, open_page, open_simulation, wait_for_page):
    scenario = load("session", erosion=0.37, title="Plan *B* <b>:red[x]</b> $1$", baseline={"erosion": 1})
    page = open_page(to_link(scenario, dashboard.url))
    page.reload()
    assert wait_for_page(page).locator("h1").inner_text().replace("\u2060", "") == scenario.title
    open_simulation(page, "Pacing")
    expect(page).to_have_url(re.compile("study=pacing"))
    open_simulation(page, "Sessions")
    expect(page).to_have_url(re.compile("study=session"))
    assert load(wait_for_page(page).url) == scenario


def test_the_back_button_undoes_a_change(dashboard, open_page, wait_for_page):
    page = open_page(f"{dashboard.url}/sessions")
    move_slider(page, "erosion", "Home")
    assert_headline(page, run_in_process(load(wait_for_page(page).url)))
    page.go_back()
    assert_headline(page, run_in_process(load("session")))


def test_a_damaged_link_gives_an_error_and_stays_in_the_address(dashboard, open_page):
    page = open_page(link := to_link(load("session"), dashboard.url).replace("gamma=0.9", "gamma=9"))
    expect(page.get_by_role("alert")).to_contain_text("'gamma' is '9': should be between 0 and 1")
    assert parse_qs(urlsplit(page.url).query) == parse_qs(urlsplit(link).query)
    page.get_by_role("button", name="Start from the defaults").click()
    assert_headline(page, run_in_process(load("session")))


@pytest.mark.long
def test_a_sweep_and_a_grid_go_into_the_link(dashboard, open_page, wait_for_page):
    page = open_page(f"{dashboard.url}/sessions")
    open_what_if(page, "Sweep")
    page.get_by_label("Over these values", exact=True).fill("0.1, 0.3, 0.5")
    page.keyboard.press("Enter")
    assert_headline(page, run_in_process(scenario := load("session", sweep={"erosion": [0.1, 0.3, 0.5]})))
    assert load(page.url) == scenario
    grid = load("session", runs=5000, sweep={"erosion": [0.1, 1], "gamma": [0.5, 1]})
    assert_headline(page := open_page(to_link(grid, dashboard.url)), run_in_process(grid))
    assert load(page.url) == grid


def test_a_comparison_reopens_from_its_link_in_a_fresh_browser(dashboard, open_page, wait_for_page):
    page = open_page(f"{dashboard.url}/sessions")
    open_what_if(page, "Compare")
    page.get_by_role("button", name="Pin as the baseline").click()
    expect(locate_headline(page)).to_contain_text("Nothing differs")
    move_slider(page, "erosion", "ArrowLeft", 4)
    scenario = load(wait_for_page(page).url)
    assert scenario.baseline == {"erosion": 0.8}
    assert_headline(fresh := open_page(page.url), describe_as_comparison(run_in_process(scenario)))
    expect(fresh.get_by_text("against the baseline").last).to_be_visible()


def test_sensitivity_draws_its_tornado_and_is_kept_in_the_link(dashboard, open_page, wait_for_page):
    page = open_page(to_link(load("session", runs=2000), dashboard.url))
    open_what_if(page, "Sensitivity")
    expect(page).to_have_url(re.compile("view=sensitivity"))
    page.reload()
    expect(locate_headline(page)).to_contain_text("depends most on")
    assert wait_for_page(page).get_by_test_id("stVegaLiteChart").count() == 1


def test_exports_and_a_report_that_opens_offline(dashboard, open_page, tmp_path):
    page = open_page(f"{dashboard.url}/sessions")
    assert read_download(page, page.get_by_role("button", name="PNG").first).startswith(b"\x89PNG")
    assert len(pd.read_csv(io.BytesIO(read_download(page, page.get_by_role("button", name="CSV").first))))
    page.get_by_role("button", name="Share").click()
    assert read_download(page, page.get_by_role("button", name="scenario.toml")).decode() == to_toml(load("session"))
    page.get_by_label("Your note for the report").fill(note := "<script>document.title = 1</script> For Friday")
    (tmp_path / "report.html").write_bytes(read_download(page, page.get_by_role("button", name="Make the report")))

    report = open_page((tmp_path / "report.html").as_uri(), wait=False, offline=True)
    expect(report.locator(".answer")).to_have_text(run_in_process(load("session")).headline)
    assert report.locator(".note").all_inner_texts() == [note]
    assert report.locator("figure svg").count() >= 3
    assert load(report.get_by_role("link").inner_text()) == load("session")


def test_a_scenario_file_is_loaded_back(dashboard, open_page, wait_for_page, tmp_path):
    (tmp_path / "plan.toml").write_text(to_toml(scenario := load("pacing", budget=7000)))
    page = open_page(f"{dashboard.url}/sessions")
    page.get_by_text("Open a scenario file").click()
    page.locator("input[type=file][accept*=toml]").set_input_files(tmp_path / "plan.toml")
    assert_headline(page, run_in_process(scenario))
    assert load(wait_for_page(page).url) == scenario


def test_a_long_run_asks_first_and_then_shows_partial_results(dashboard, open_page):
    page = open_page(to_link(load("session", runs=10**10), dashboard.url))
    expect(page.get_by_text(re.compile(r"will take about \d+"))).to_be_visible()
    page.get_by_role("button", name="Run it").click()
    expect(page.get_by_text("Partial results")).to_be_visible()
    expect(page.get_by_text(re.compile("of 10,000,000,000 runs"))).to_be_visible()
    page.get_by_test_id("stMain").get_by_role("button", name="Stop").last.click()
    expect(page.get_by_text("You stopped this run")).to_be_visible()
