from urllib.parse import urlsplit

import pytest

from slatelab.scenarios import load, to_link

pytestmark = pytest.mark.browser


def test_a_trained_policy_is_downloaded_and_loaded_again(dashboard, open_page, tmp_path):
    scenario = load("session", policies="greedy,trained", rounds=10, runs=2000)
    page = open_page(f"{dashboard.url}/sessions?{urlsplit(to_link(scenario)).query}")
    page.get_by_role("tab", name="Training").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the trained policy").click()
    download.value.save_as(tmp_path / "policy.json")
    fold = page.get_by_test_id("stExpander").filter(has_text="Add a saved policy")
    fold.get_by_text("Add a saved policy").click()
    fold.locator("input[type=file]").set_input_files(tmp_path / "policy.json")
    page.get_by_text("Trained or Saved policy: they tie").wait_for()
