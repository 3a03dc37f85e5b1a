"""The widgets of the "Your data" page, driven without a browser."""

import re

import numpy as np
import pandas as pd
import pytest

from slatelab.dashboard.charts.forest import DIRECTION_CAPTIONS
from slatelab.dashboard.charts.view import get_view
from slatelab.dashboard.components.column_table import ROWS_PER_PAGE
from slatelab.engine import evaluate
from slatelab.engine.datasets.decisions import generate_three_rankers_log


@pytest.fixture
def app(open_app):
    return open_app("your_data")


@pytest.fixture
def log():
    random = np.random.default_rng(0)
    action = random.choice(["news", "sport"], 1000)
    click = (random.random(1000) < np.where(action == "news", 0.6, 0.2)).astype(int)
    return pd.DataFrame({"action": action, "click": click, "propensity": 0.5, "ranker": "news"})


def find_widget(widgets, label):
    return next(widget for widget in widgets if widget.label.replace("\\", "") == label)


def run_widget(app, widget):
    widget.run()
    assert not app.exception


def click_button(app, label):
    run_widget(app, find_widget(app.button, label).click())


def upload_file(app, frame, name="log.csv"):
    run_widget(app, app.file_uploader[-1].set_value((name, frame.to_csv(index=False).encode(), "text/csv")))


def select_role(app, column, label):
    run_widget(app, find_widget(app.selectbox, f"Role of {column}").select(label))


def read_text(app):
    elements = (*app.markdown, *app.caption, *app.warning, *app.error)
    return re.sub(r"[\\\u2060]", "", "\n".join(element.value for element in elements))


def test_all_questions_are_shown_and_each_answer_is_a_button(app, log):
    log = log.rename(columns={"action": "item_id"}).assign(variant=["x", "y"] * 500, converted=[0, 0, 0, 1] * 250)
    upload_file(app, log)
    select_role(app, "ranker", "Candidate")
    click_button(app, "Confirm and get the answer")
    assert "'item_id' and 'variant'" in read_text(app) and "'click' and 'converted'" in read_text(app)
    click_button(app, "Reward is 'click'")
    click_button(app, "Action is 'item_id'")
    expected = evaluate(log, target=["ranker"], columns={"reward": "click", "action": "item_id"}, workers=0)
    assert expected.headline in read_text(app)


def test_error_gives_no_option_of_the_command(app, log):
    log = log.drop(columns="propensity").assign(impression_id=range(len(log)))
    upload_file(app, pd.concat([log, log.head(50)]))
    click_button(app, "Confirm and get the answer")
    assert "Logging policy's probability" in read_text(app) and "exact copies" in read_text(app)
    assert not re.search("--(?!settings)[a-z]", read_text(app))


def test_table_and_pickers_follow_each_other(app, log):
    upload_file(app, log)
    run_widget(app, find_widget(app.multiselect, "Candidates").select("uniform"))
    select_role(app, "ranker", "Candidate")
    assert find_widget(app.multiselect, "Candidates").value == ["uniform", "ranker"]
    run_widget(app, find_widget(app.multiselect, "Candidates").unselect("ranker"))
    assert find_widget(app.selectbox, "Role of ranker").value == "No role"


def test_wide_log_is_paged_and_searched(app, log):
    upload_file(app, pd.DataFrame(np.ones((20, 500), int)).add_prefix("x").join(log))
    labels = [widget.label for widget in app.main.selectbox]
    assert len(labels) == ROWS_PER_PAGE and labels[0] == "Role of action"
    run_widget(app, find_widget(app.text_input, "Find a column").input("X499"))
    select_role(app, "x499", "Feature")
    assert find_widget(app.multiselect, "Context features").value == ["x499"]


def test_join_reports_its_matches_and_multiplied_rows(app, log):
    log["impression_id"] = [f"i{index}" for index in range(len(log))]
    clicks = log.loc[log["click"] == 1, ["impression_id", "click"]].rename(columns={"impression_id": "imp"})
    upload_file(app, log.drop(columns="click"))
    select_role(app, "ranker", "Candidate")
    click_button(app, "Join another file")
    upload_file(app, pd.concat([clicks, clicks.head(7)]), "clicks.csv")
    assert f"matched {len(clicks)} of 1,000 rows" in read_text(app) and "added 7 duplicate rows" in read_text(app)
    for label in ("Keep only a row's first match", "Numbers are 0 in rows without a match"):
        run_widget(app, find_widget(app.checkbox, label).check())
    assert "duplicate rows" not in read_text(app)
    click_button(app, "Join")
    select_role(app, "clicks.matched", "Ignore")
    click_button(app, "Confirm and get the answer")
    assert evaluate(log, target=["ranker"], workers=0).headline in read_text(app)
    click_button(app, "Join another file")
    click_button(app, "Undo the last join")
    assert "1,000 rows, 4 columns" in read_text(app)


def test_warehouse_names_get_their_roles_from_the_values(app):
    roles = {"user": "ACCOUNT_HASH", "time": "EVENT_TSTAMP", "propensity": "EXPLORE_PROB", "click": "DID_TAP"}
    log = generate_three_rankers_log()[0].head(3000)
    log = log.set_axis([roles["time"], roles["user"], *log.columns[2:]], axis=1).rename(columns=roles)
    log["ACCOUNT_HASH"] = [f"{user * 2654435761 % 2**32:08x}" for user in log["ACCOUNT_HASH"]]
    upload_file(app, log)
    shown = [find_widget(app.selectbox, f"Role of {column}").value for column in roles.values()]
    assert shown == ["User", "Time", "Logging policy's probability", "Reward"]
    select_role(app, "personalised", "Candidate")
    click_button(app, "Confirm and get the answer")
    columns = {"reward": "DID_TAP", "propensity": "EXPLORE_PROB"}
    assert evaluate(log, target=["personalised"], columns=columns, workers=0).headline in read_text(app)


@pytest.mark.parametrize(
    ("label", "setting"),
    [("More is better", "higher_is_better"), ("Less is better", "lower_is_better"), ("Not an outcome", "ignore")],
)
def test_button_settles_an_unknown_direction(app, log, label, setting):
    log["q7"] = np.random.default_rng(1).poisson(np.where(log["action"] == "news", 0.6, 0.1))
    upload_file(app, log)
    select_role(app, "ranker", "Candidate")
    click_button(app, "Confirm and get the answer")
    assert DIRECTION_CAPTIONS[0] in read_text(app)
    click_button(app, label)
    assert evaluate(log, target=["ranker"], workers=0, **{setting: ["q7"]}).headline in read_text(app)
    assert label not in [button.label for button in app.button]


def test_invalid_setting_says_why_and_marks_the_last_answer(app, log):
    upload_file(app, log)
    select_role(app, "ranker", "Candidate")
    click_button(app, "Confirm and get the answer")
    tiles = [tile.value for tile in app.metric]
    run_widget(app, find_widget(app.text_input, "Random seed").set_value("soon"))
    assert "“Random seed” is 'soon'" in app.error[0].value
    assert any("Out of date" in each.value for each in app.markdown) and [tile.value for tile in app.metric] == tiles


def test_link_keeps_its_tab_and_ignores_a_tracker(open_app):
    link = {"analysis": "experiment", "sample": "Checkout test", "settings": '{"columns":{"reward":"spend"}}'}
    title = get_view("experiment").sections[-1].title
    app = open_app("your_data", **link, tab=title, v="1", utm_source="mail")
    assert app.metric and not app.error and "utm_source" not in app.query_params
    assert app.session_state["navigation"].tabs["your_data"] in app.query_params["tab"]
    assert find_widget(app.selectbox, "Control arm").options
