"""Charts, reports and CSV, without a browser."""

import io
import re

import pandas as pd
import pytest

from slatelab.dashboard.charts import charts
from slatelab.dashboard.export import sanitize_file_name, to_csv, to_html_table
from slatelab.dashboard.report import render_report
from slatelab.engine import run, sensitivity
from slatelab.scenarios import load


@pytest.mark.parametrize(
    ("preset", "what_if"),
    [
        ("session", {"sweep": {"erosion": [0.1, 1]}, "baseline": {"gamma": 1}}),
        ("session", {"sweep": {"erosion": [0.1, 1], "max_steps": [2, 24]}}),
        ("pacing", {"baseline": {"budget": 15_000}}),
        ("ope", {"sweep": {"reward_model": ["exact", "wrong"]}}),
        ("ope", {"sweep": {"exploration": [0, 0.01, 0.5]}}),
    ],
)
def test_what_ifs_give_valid_charts(preset, what_if):
    drawn = charts(run(load(preset, runs=20, **what_if), workers=0))
    assert len(drawn) >= 3
    assert all(chart.to_dict()["title"] == title for title, chart in drawn.items())
    assert any("against the baseline" in title for title in drawn) == ("baseline" in what_if)


def test_a_report_holds_no_script_and_keeps_users_text_as_text():
    attack = "</style><img src=x onerror=alert(1)>"
    html = render_report(
        sensitivity(load("session", runs=500), workers=0), link=f'http://localhost/?"{attack}', note=attack
    )
    assert "<svg" in html and "depends most on" in html
    assert not re.search(r"<(script|img|link|iframe)", html)


def test_a_notebook_shows_the_summary():
    result = run(load("session", runs=100), workers=0)
    assert "<table" in result._repr_html_() and result.headline in repr(result)


def test_no_text_in_a_csv_is_a_formula():
    frame = pd.DataFrame({"=name": ["=1+1", " @SUM(A1)", "-2+3", "plain"], "value": [-1.5, 0, 1, 2]})
    frame["kind"] = frame["=name"].astype("category")
    read = pd.read_csv(io.StringIO(to_csv(frame)))
    assert read["'=name"].tolist() == read["kind"].tolist() == ["'=1+1", "' @SUM(A1)", "'-2+3", "plain"]
    assert read["value"].tolist() == [-1.5, 0, 1, 2]


def test_file_name_stays_in_its_directory():
    assert sanitize_file_name("../../etc/pass wd.json") == "etc-pass-wd.json"


def test_a_table_keeps_users_text_as_text():
    html = to_html_table(pd.DataFrame({"<b>": ["<img src=x> & co"]}))
    assert "&lt;b&gt;" in html and "&lt;img src=x&gt; &amp; co" in html
