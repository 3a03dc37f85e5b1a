"""The "Your data" page in a browser: from an upload to an answer, a link, and its deletion."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from slatelab.engine import evaluate, replay
from slatelab.engine.datasets.auctions import generate_market_log
from slatelab.engine.datasets.decisions import generate_three_rankers_log

pytestmark = pytest.mark.browser


def upload_log(page, text, name="log.csv"):
    page.locator("input[type=file]").set_input_files({"name": name, "mimeType": "text/csv", "buffer": text.encode()})
    expect(page.get_by_role("button", name="Use another log")).to_be_visible()


def click_button(page, name):
    page.get_by_role("button", name=name).click()


def select_role(page, column, label):
    (picker := page.get_by_role("combobox", name=f"Role of {column}", exact=True)).click()
    picker.fill(label)
    page.get_by_role("option", name=label, exact=True).click()


def read_headline(page):
    return page.locator("h4").first.inner_text().replace("\u2060", "")


def test_an_upload_is_answered_linked_and_deleted(dashboard, open_page, wait_for_page):
    log = generate_market_log(2000, 2, np.random.default_rng(0))
    stored = dashboard.directory / "data" / "slatelab" / "logs"
    page = open_page(f"{dashboard.url}/your_data?analysis=replay")
    upload_log(page, "My export\n\n" + log.to_csv(index=False, sep=";", decimal=","))
    page.get_by_role("textbox", name="Budget", exact=True).fill("900")
    page.keyboard.press("Enter")
    click_button(wait_for_page(page), "Confirm and get the answer")
    answer = replay(log, budget=900, workers=0).headline
    assert read_headline(wait_for_page(page)) == answer
    assert page.url.endswith("?analysis=replay")
    assert not stored.exists()

    page.get_by_role("link", name="Home").click()
    page.get_by_role("link", name="What would more budget buy?").click()
    page.wait_for_url("**/your_data?analysis=replay")
    assert read_headline(wait_for_page(page)) == answer

    page.get_by_test_id("stPopoverButton").filter(has_text="Share").click()
    click_button(page, "Store the log and make a link")
    link = page.get_by_test_id("stCode").inner_text()
    assert len(list(stored.iterdir())) == 1
    with page.expect_download() as download:
        click_button(page, "Make the report")
    report = download.value.path().read_text("utf-8")
    assert "log.csv" in report
    assert next(stored.iterdir()).name not in report
    other = open_page(link)
    assert read_headline(other) == answer

    click_button(page, "Delete the stored log")
    click_button(page, "Delete for good")
    expect(page.get_by_role("button", name="Store the log and make a link")).to_be_visible()
    assert not list(stored.iterdir())
    other.get_by_role("tab").last.click()
    expect(other.get_by_text("The log behind this link is missing")).to_be_visible()
    other.reload()
    expect(wait_for_page(other).get_by_text("The log behind this link is missing")).to_be_visible()


def test_a_bad_row_is_named_and_its_text_stays_text(dashboard, open_page, wait_for_page):
    page = open_page(f"{dashboard.url}/your_data?analysis=replay")
    upload_log(page, "price,value,<img src=x>\n1,2,a\n**b** <img src=x>,3,a\n2,2,a\n", "**bold** <img src=x>.csv")
    expect(page.locator(".column-values").first).to_have_text("1 · **b** <img src=x> · 2")
    expect(page.locator(".column-name").last).to_have_text("<img src=x>")
    click_button(page, "Confirm and get the answer")
    expect(wait_for_page(page).get_by_test_id("stAlert")).to_contain_text("1 row: row 3 ('**b** <img src=x>')")
    expect(page.get_by_text("**bold** <img src=x>.csv")).to_be_visible()
    assert not page.locator("img[src=x]").count()


@pytest.mark.long
def test_a_samples_columns_and_dates_travel_in_the_address(dashboard, open_page, wait_for_page):
    page = open_page(f"{dashboard.url}/your_data")
    with page.expect_download() as download:
        page.get_by_role("button", name="Template").first.click()
    assert "propensity" in download.value.path().read_text().splitlines()[0]
    click_button(page, "Three rankers")
    whole = read_headline(wait_for_page(page))
    page.get_by_role("combobox", name="Candidates").click()
    page.get_by_role("option", name="uniform").click()
    page.keyboard.press("Escape")
    page.wait_for_url("**uniform**")
    page.get_by_text("Dates", exact=True).click()
    page.get_by_test_id("stDateInput").first.get_by_role("spinbutton").first.click()
    page.keyboard.type("20260305")
    page.locator("h1").click()
    page.wait_for_url("**2026-03-05**")
    assert len(page.url) < 2000
    assert read_headline(open_page(page.url)) == read_headline(wait_for_page(page)) != whole
    page.go_back()
    page.go_back()
    expect(page.get_by_test_id("stMultiSelect").get_by_text("uniform")).to_have_count(0)


@pytest.mark.long
def test_choices_survive_navigation_and_a_corrected_file(dashboard, open_page, wait_for_page, tmp_path):
    log = generate_three_rankers_log()[0].head(2000)
    page = open_page(f"{dashboard.url}/your_data")
    page.set_viewport_size({"width": 1440, "height": 900})
    upload_log(page, log.to_csv(index=False))
    select_role(wait_for_page(page), "personalised", "Candidate")
    select_role(wait_for_page(page), "hides", "Guardrail, to keep low")
    page.get_by_text("Models", exact=True).click()
    (seed := page.get_by_role("textbox", name="Random seed", include_hidden=True)).fill("1,5")
    seed.press("Enter")

    wait_for_page(page).get_by_role("combobox", name="Analysis").click()
    page.get_by_role("option", name="Replay auctions").click()
    page.wait_for_url("**analysis=replay")
    page.get_by_role("link", name="Home").click()
    expect(page.locator("h1")).to_have_text("Slatelab")
    page.go_back()
    wait_for_page(page).go_back()
    expect(seed).to_have_value("1,5")
    page.get_by_text("Models", exact=True).click()
    seed.fill("1")
    click_button(page, "Use another log")
    expect(page.get_by_text("A corrected file keeps")).to_be_visible()
    log = log.assign(**{f"spare_{index}": 1 for index in range(40 - log.shape[1])})
    upload_log(wait_for_page(page), log.to_csv(index=False))
    expect(page.get_by_role("combobox", name="Candidates")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("button", name="Confirm and get the answer")).to_be_in_viewport(ratio=1)
    click_button(wait_for_page(page), "Confirm and get the answer")
    expected = evaluate(log, target=["personalised"], lower_is_better=["hides"], seed=1, workers=0)
    assert read_headline(wait_for_page(page)) == expected.headline

    click_button(page, "Settings file")
    with page.expect_download() as download:
        click_button(page, "Download settings.json")
    download.value.save_as(path := tmp_path / "settings.json")
    repeated = evaluate(log, settings=path, workers=0)
    assert (repeated.headline, repeated.scenario.seed) == (expected.headline, 1)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"target": ["uniform"]}))
    page.locator("input[type=file][accept*=json]").set_input_files(path)
    expect(page.locator("h4").first).to_have_text(evaluate(log, settings=path, workers=0).headline)
