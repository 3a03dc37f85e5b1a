"""The tiles and cards of the pacing study and the replay show the numbers of their Result."""

import json
import re

import pandas as pd
import pytest

from slatelab.dashboard.charts.style import GREEN, RED
from slatelab.dashboard.charts.view import get_view
from slatelab.engine import replay, run
from slatelab.engine.datasets.auctions import generate_bidder_sample, generate_exchange_sample
from slatelab.engine.reporting.comparison import describe_as_comparison
from slatelab.engine.reporting.reporter import describe_result
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.scenarios import load


def build_cards(result):
    """Every card of `result` by title, after checking that each chart is valid JSON and each table has no NaN."""
    cards = {}
    for section in get_view(result.kind).sections:
        source = describe_result(section.compute(result.scenario, ExecutionContext())) if section.compute else result
        cards |= {card.title: card for card in section.build_cards(source)}
    for card in cards.values():
        if card.chart is None:
            assert not card.data.map(lambda cell: "nan" in str(cell)).any(axis=None), card.title
        else:
            json.dumps(card.chart.to_dict(validate=False), allow_nan=False)
    return cards


def get_plotted_rows(card, layer):
    """The rows that the chart of `card` passes to its layer at index `layer`."""
    spec = card.chart.to_dict(validate=False)
    return pd.DataFrame(spec["datasets"][spec["layer"][layer].get("data", spec.get("data"))["name"]])


def list_tile_values(result):
    return [tile.value for tile in get_view(result.kind).build_tiles(result)]


def test_study_charts_match_summary():
    result = run(load("pacing", runs=1, auctions=5000, controllers="asap,pid", delay=60), workers=0)
    cards, values = build_cards(result), result.summary.pivot(index="subject", columns="metric", values="value")
    final_spend = get_plotted_rows(cards["Spend against the plan"], 1).groupby("subject")["median"].last()
    assert final_spend.to_dict() == pytest.approx(values["spend"].drop("hindsight").to_dict())
    medians = get_plotted_rows(cards["Conversions won, from day to day"], 2).set_index("subject")["median"]
    assert medians.to_dict() == pytest.approx(values["value"].to_dict())
    curve = get_plotted_rows(cards["Conversions against budget"], 1).query("subject == 'pid'").set_index("budget")
    assert curve["value"].is_monotonic_increasing
    assert curve["value"][10_000] == pytest.approx(values["value"]["pid"])
    heatmap = get_plotted_rows(cards["Budget used"], 0).set_index(["day", "subject"])["value"]
    assert heatmap["Late reports", "asap"] == pytest.approx(values["budget_used"]["asap"])
    pid = values.loc["pid"]
    assert list_tile_values(result)[::2] == [f"{pid['value']:.0f}", f"{pid['share_of_optimum']:.2%}"]


@pytest.mark.parametrize("overrides", [{"budget": 1e12}, {"cpa_cap": 1e-6}])
def test_unused_budget_has_no_cost_curve(overrides):
    result = run(load("pacing", runs=1, auctions=200, **overrides), workers=0)
    assert build_cards(result)["The next $1,000"].chart is None
    assert list_tile_values(result)[1::2] == ["Nothing", "24:00"]


def test_time_axis_spans_multi_day_flight():
    cards = build_cards(run(load("pacing", runs=1, auctions=200, budget=0.01, days=9), workers=0))
    encoding = cards["Win rate"].chart.to_dict(validate=False)["encoding"]["x"]
    assert (encoding["scale"]["domain"], encoding["axis"]["values"]) == ([0, 216], list(range(0, 217, 24)))


@pytest.mark.parametrize(
    ("generate", "subject"), [(generate_exchange_sample, "adaptive"), (generate_bidder_sample, "actual")]
)
def test_replay_charts_match_summary(generate, subject):
    log, settings = generate()
    result = replay(log, workers=0, **settings)
    cards, query = build_cards(result), result.findings.query
    rows = get_plotted_rows(cards["Conversions against budget"], 1).query("subject == @subject")
    curve, gain = rows.set_index("budget")["value"], result.estimate(subject, "extra_value").value
    assert curve[query.target] - curve[query.baseline] == pytest.approx(gain)
    assert f"{gain:.0f} conversions" in list_tile_values(result)
    final_spend = get_plotted_rows(cards["Spend so far"], 0).groupby("subject")["spend"].last()
    assert final_spend["asap"] == pytest.approx(query.budget, rel=1e-3)


def test_replay_of_single_auction_shows_zero_conversions():
    result = replay(pd.DataFrame({"price": [2], "value": [1]}), workers=0)
    assert build_cards(result)["Where hindsight spends the budget"].data["Spend"].tolist() == ["0.25"]
    assert list_tile_values(result) == ["Nothing", "0", "0.00%"]


def test_overlay_keeps_each_controllers_color_when_they_are_swapped():
    scenario = load("pacing", runs=2, auctions=2000, controllers="adaptive", baseline={"controllers": "asap"})
    cards = get_view("comparison").sections[0].build_cards(describe_as_comparison(run(scenario, workers=0)))
    (overlay,) = (card for card in cards if card.title.endswith("against the baseline"))  # No pacing has no λ to draw.
    scales = re.findall(r"'domain': (\['[^]]*]), 'range': (\[[^]]*])", str(overlay.chart.to_dict()))
    assert set(scales) == {(str(["No pacing", "Adaptive"]), str([RED, GREEN]))}
