import pytest
from playwright.sync_api import expect


@pytest.mark.browser
def test_page_reports_no_support_without_exploration(dashboard, open_page):
    page = open_page(f"{dashboard.url}/ope")
    expect(page.get_by_text("Recommended: the answer from each of 40 logs")).to_be_visible()
    page.get_by_role("slider").first.press("Home")  # Exploration
    expect(page.get_by_text("This log cannot answer").first).to_be_visible()
