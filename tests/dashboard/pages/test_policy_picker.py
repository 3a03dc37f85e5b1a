"""Policy files as candidates on the "Your data" page."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from slatelab.dashboard.state.analysis import create_sample_state, parse_analysis_query
from slatelab.engine import evaluate

DIRECTORY = Path(__file__).parents[2] / "data" / "policies"


@pytest.mark.browser
@pytest.mark.long
def test_uploaded_policy_is_evaluated_and_removed(dashboard, open_page, wait_for_page):
    log, policy = DIRECTORY / "sketched-log.csv", DIRECTORY / "sketched-v1.json"
    page = open_page(f"{dashboard.url}/your_data?analysis=evaluate")
    page.locator("input[type=file]").last.set_input_files(log)
    page.get_by_role("button", name="Add a policy file").click()
    uploader = page.get_by_test_id("stPopoverBody").locator("input[type=file]")
    uploader.set_input_files({"name": "other.json", "mimeType": "application/json", "buffer": b"{}"})
    page.get_by_text("is not a policy from a screen").wait_for()
    uploader.set_input_files(policy)
    page.get_by_role("button", name="1 policy file").wait_for()
    wait_for_page(page).get_by_role("button", name="Confirm and get the answer").click()
    expect(page.locator("h4").first).to_contain_text(evaluate(log, target=policy, workers=0).headline.partition(":")[0])
    page.get_by_role("button", name="1 policy file").click()
    page.get_by_role("button", name="Remove “Trained 1”").click()
    page.get_by_text("No candidate was found").wait_for()


def test_link_holds_a_policy_unless_it_is_too_large():
    state, policy = create_sample_state("screen", "A shop"), json.loads((DIRECTORY / "sketched-v1.json").read_text())
    state.valid_values = state.values | {"policies": {"A": policy}}
    assert parse_analysis_query(state.to_query()).values["policies"] == {"A": policy}
    state.valid_values = state.values | {"policies": {"A": policy | {"recipe": "x" * 100_000}}}
    assert state.to_query() == {"analysis": "screen"}
