"""Saving, repeating and deleting on the pages, and what a shared server shows to whom."""

import json
import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from slatelab.dashboard.components import save
from slatelab.dashboard.state import log_store, saved_store, server
from slatelab.dashboard.state.saved_store import OPERATOR
from slatelab.engine import evaluate, experiment, sample
from slatelab.engine.datasets.decisions import generate_three_rankers_log
from slatelab.scenarios import load, to_link

TARGETS = ["personalised", "most_clicked"]


@pytest.fixture(scope="module")
def weeks():
    log = generate_three_rankers_log()[0].drop(columns=["dwell_seconds", "hides"])
    return log.iloc[:3000], log.iloc[3000:6000]


@pytest.fixture(scope="module")
def test_log():
    return sample("experiment").drop(columns=["dwell_seconds", "hides"]).head(4000)


@pytest.fixture
def open_app(open_app, monkeypatch):
    monkeypatch.setattr(save, "render_shared_report", lambda result, reproduction: "")  # The browser tests make one.
    return open_app


@pytest.fixture
def switch_browser(open_app, monkeypatch):
    """Make the server a shared one, and the visitor the browser with this cookie."""
    monkeypatch.setattr(server, "current", replace(server.current, is_shared=True))
    monkeypatch.setattr("streamlit.user", {})
    return lambda name: monkeypatch.setattr(
        "streamlit.runtime.context.ContextProxy.cookies", {"slatelab_visitor": name}
    )


def find_widget(widgets, label):
    return next(widget for widget in widgets if widget.label.startswith(label))


def run_widget(widget):
    app = widget.run()
    assert not app.exception
    return app


def click_button(app, label):
    return run_widget(find_widget(app.button, label).click())


def read_text(app):
    return " ".join(each.value for each in (*app.title, *app.markdown, *app.caption, *app.text)).replace("\\", "")


def upload_log(app, log):
    return run_widget(app.file_uploader[0].set_value(("log.csv", log.to_csv(index=False).encode(), "text/csv")))


def evaluate_upload(app, log):
    upload_log(app, log)
    run_widget(find_widget(app.multiselect, "Candidates").set_value(TARGETS))
    return click_button(app, "Confirm")


def save_answer(app, title, *checkboxes):
    app.session_state["save"] = True
    find_widget(app.run().text_input, "Title").set_value(title)
    for label in checkboxes:
        find_widget(app.checkbox, label).check()
    app.session_state["save"] = True
    click_button(app, "Save the analysis")
    return next(entry for entry in saved_store.list_entries(OPERATOR) if entry.title == title)


def open_prediction_picker(app):
    state = app.session_state["analysis_state"]
    app.session_state[f"{state.key}:prediction:0"] = True
    return find_widget(app.run().selectbox, "From a saved analysis")


def read_out_test(app, log, entry):
    picker = open_prediction_picker(upload_log(app, log))
    app.session_state[picker.key.removesuffix(":saved")] = True
    run_widget(picker.set_value(entry.id))
    return click_button(app, "Confirm")


def open_tab(app, title):
    app.session_state["saved-tabs"] = title
    return app.run()


def test_saved_answer_is_repeated_on_new_data_and_deleted_after_confirmation(open_app, weeks):
    first = save_answer(evaluate_upload(open_app("your_data"), weeks[0]), "Week 1")
    assert (first.link, log_store.list_logs()) == ("", [])
    app = upload_log(open_app("your_data", analysis="evaluate", rerun=first.id), weeks[1])
    expected = evaluate(weeks[1], target=TARGETS, workers=0, previous=evaluate(weeks[0], target=TARGETS, workers=0))
    assert expected.headline in read_text(app) and expected.since_last_run.headline in read_text(app)

    second = save_answer(app, "Week 2", "Store the log's rows")
    assert app.query_params["log"] in (second.log_id, [second.log_id]) and second.log_id in second.link
    assert expected.since_last_run.headline in read_text(open_app("saved", id=second.id, utm_source="mail"))
    app = open_app("saved")
    for entry in (second, first, second):  # Only the last one asks.
        run_widget(app.button(key=f"delete:{entry.id}").click())
        assert len(app.warning) == 1 and entry.title in app.warning[0].value
    assert len(saved_store.list_entries(OPERATOR)) == 2
    click_button(app, "Delete for good")
    assert (saved_store.list_entries(OPERATOR), log_store.list_logs()) == ([first], [])
    assert "no such saved analysis" in open_app("saved", id=second.id).error[0].value


def test_new_log_that_lacks_a_column_asks_before_it_answers(open_app, weeks):
    entry = save_answer(evaluate_upload(open_app("your_data"), weeks[0]), "Week 1")
    app = upload_log(open_app("your_data", rerun=entry.id), weeks[1].drop(columns="most_clicked"))
    assert "This log lacks 'most_clicked'" in read_text(app) and not app.metric
    assert "No longer in it: most_clicked" in read_text(click_button(app, "Confirm"))


def test_nothing_unlisted_reaches_another_visitor(open_app, switch_browser, weeks, test_log):
    switch_browser("author")
    offline = save_answer(evaluate_upload(open_app("your_data"), weeks[0]), "Secret offline", "Store the log's rows")
    app = read_out_test(open_app("your_data", analysis="experiment"), test_log, offline)
    expected = experiment(test_log, prediction=evaluate(weeks[0], target=TARGETS, workers=0), workers=0)
    estimates, key = (
        saved_store.read_record(save_answer(app, "Secret test").id).index_estimates(),
        ("personalised", "predicted_uplift"),
    )
    assert estimates[key] == pytest.approx(expected.estimates[key])
    assert open_tab(open_app("saved"), "Predicted against measured").get("vega_lite_chart")
    assert "Secret test" in read_text(open_tab(open_app("saved"), "Only yours (2)"))
    public = save_answer(upload_log(open_app("your_data", rerun=offline.id), weeks[1]), "Public", "List it")
    assert "What changed" in read_text(open_app("saved", id=public.id))
    linked = open_app(
        "your_data", analysis="evaluate", log=offline.log_id, settings=json.dumps({"target": TARGETS}), v="1"
    )
    assert save_answer(linked, "Public without rows", "List it").link == ""

    switch_browser("colleague")
    for app in (open_app("saved"), open_app("home"), open_app("saved", id=public.id)):
        assert "Public" in read_text(app) and not re.search("Secret|What changed", read_text(app))
        assert not [each for each in app.button if re.search("Delete|list", each.label)]
    assert not open_tab(open_app("saved"), "Predicted against measured").get("vega_lite_chart")
    picker = open_prediction_picker(upload_log(open_app("your_data", analysis="experiment"), test_log))
    assert [option.partition(" (")[0] for option in picker.options] == ["Public without rows", "Public"]


def open_popover(page, label):
    page.get_by_test_id("stPopoverButton").filter(has_text=label).click()


@pytest.mark.long
@pytest.mark.browser
def test_browsers_that_share_a_token_are_different_authors(start_server, find_free_port, open_page, wait_for_page):
    token, title = "t" * 20, "**Ours** <img src=x>"

    def sign_in(url):
        page = open_page(url, wait=False, isolated=True)
        page.get_by_label("Access token").fill(token)
        page.keyboard.press("Enter")
        return wait_for_page(page)

    arguments = "--public-url", f"http://127.0.0.1:{(port := find_free_port())}", "--workers", "0"
    with start_server(*arguments, port=port, environment={"SLATELAB_TOKEN": token}) as shared:
        author = sign_in(to_link(load("session", runs=200), shared.url))
        headline = author.locator("h4").first.inner_text()
        open_popover(author, "Save")
        author.get_by_role("textbox", name="Title").fill(title)
        author.get_by_role("button", name="Save the analysis").click()
        link = author.get_by_test_id("stCode").inner_text()
        colleague = sign_in(f"{shared.url}/saved")
        expect(colleague.get_by_text("Nothing is here yet")).to_be_visible()

        author.goto(link)
        open_popover(wait_for_page(author), "Share")
        with author.expect_download() as download:
            author.get_by_role("button", name="report.html").click()
        assert "<svg" in download.value.path().read_text("utf-8")
        author.get_by_role("button", name="List it for everyone").click()
        expect(author.get_by_role("button", name="Take it off the list")).to_be_visible()
        colleague.reload()
        colleague.get_by_role("link", name=title).click()
        expect(colleague.locator("h4").first).to_have_text(headline)
        assert not wait_for_page(colleague).get_by_role("button", name="Delete").count()
        assert not colleague.locator("img[src=x]").count()
        colleague.get_by_role("link", name="Change the settings").click()
        colleague.wait_for_url("**/sessions?**")
        assert load(wait_for_page(colleague).url) == load("session", runs=200)
