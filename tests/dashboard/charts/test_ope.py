import pytest

from slatelab.dashboard.charts import charts
from slatelab.dashboard.charts.ope import VIEW
from slatelab.engine import advise, run
from slatelab.engine.reporting.reporter import describe_result
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.text import format_points
from slatelab.scenarios import load

EDGE_SETTINGS = {
    "exploration": 0,
    "new_exploration": 0,
    "contexts": 1,
    "log_size": 10,
    "estimators": "snips",
    "runs": 1,
}


@pytest.mark.parametrize("changes", [{"runs": 4}, EDGE_SETTINGS])
def test_every_section_builds_cards_with_data(changes):
    scenario = load("ope", sequences=50, **changes)
    result = run(scenario, workers=0)
    assert not any("nan" in tile.value + tile.note for tile in VIEW.build_tiles(result))
    for section in VIEW.sections:
        section_result = describe_result(section.compute(scenario, ExecutionContext())) if section.compute else result
        for card in section.build_cards(section_result):
            assert "nan" not in card.caption.split()
            assert card.chart.to_dict()["datasets"] if card.chart else len(card.data)


def test_advice_has_charts_of_its_own():
    assert list(charts(advise(load("ope")))) == [
        "What exploring costs, and what it buys",
        "Rows needed to detect a 20% uplift",
    ]


def test_table_shows_errors_in_percentage_points():
    result = run(load("ope", runs=4), workers=0)
    table = (
        next(each for each in VIEW.sections if each.title == "Intervals")
        .build_cards(result)[-1]
        .data.set_index("Estimator")
    )
    error, variance = (result.estimate("ips", name).value for name in ("rmse", "variance"))
    assert table.loc["IPS", "Typical error (points)"].startswith(f"{100 * error:.2f} ")
    assert table.loc["IPS", "Variance (points²)"].startswith(f"{1e4 * variance:.2f} ")


def test_first_card_shows_the_recommended_estimator():
    result = run(load("ope", estimators="ips,recommended", runs=4), workers=0)
    assert VIEW.sections[0].build_cards(result)[0].title.startswith("Recommended")


def test_tiles_match_the_answer():
    result = run(load("ope", estimators="ips", runs=2), workers=0)
    log_size, power = VIEW.build_tiles(result)[:2]
    assert log_size.value in result.headline and f"{power.value} of logs detect a 20% uplift" in result.details[0]


def test_tiles_and_first_card_fall_back_to_the_estimator_with_least_error():
    result = run(load("ope", estimators="dm,dr", reward_model="wrong", runs=20), workers=0)
    assert VIEW.build_tiles(result)[-2].help.startswith("Doubly robust")
    assert VIEW.build_tiles(result)[-2].value == format_points(result.estimate("dr", "rmse").value)
    assert VIEW.sections[0].build_cards(result)[0].title.startswith("Doubly robust")
