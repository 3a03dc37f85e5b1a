import pytest

from slatelab.dashboard.charts import screen as log_charts
from slatelab.dashboard.charts import screening_study as study_charts
from slatelab.engine import run, screen
from slatelab.engine.datasets.decisions import SCREEN_SAMPLES
from slatelab.engine.reporting.reporter import describe_result
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.scenarios import load, to_link


def assert_view_renders(view, result):
    assert not any("nan" in tile.value + tile.note for tile in view.build_tiles(result))
    for section in view.sections:
        for card in section.build_cards(
            describe_result(section.compute(result.scenario, ExecutionContext())) if section.compute else result
        ):
            assert "nan" not in card.caption.split()
            assert card.chart.to_dict()["datasets"] if card.chart else len(card.data)


@pytest.mark.parametrize("changes", [{"runs": 2}, {"runs": 1, "exploration": 0, "log_size": 100, "click_rate": 0.001}])
def test_every_tab_of_the_study_renders(changes):
    assert_view_renders(study_charts.VIEW, run(load("screening", candidates=2, **changes), workers=0))


@pytest.mark.parametrize(("sample", "changes"), [("A shop", {}), ("A shop", {"click": 0}), ("Sessions", {})])
def test_every_tab_of_a_screened_log_renders(sample, changes):
    log, overrides = SCREEN_SAMPLES[sample]()
    assert_view_renders(
        log_charts.VIEW, screen(log.head(5000).assign(**changes), **overrides | {"candidates": 3}, workers=0)
    )


def test_forest_plot_keeps_a_users_candidate_at_any_rank_without_scaling_to_it():
    log = SCREEN_SAMPLES["Sorted results"]()[0]
    result = screen(log.assign(score_reversed=-log["rating"] - log["text_match"]), target="score_reversed", workers=0)
    spec = log_charts.VIEW.sections[0].build_cards(result)[0].chart.to_dict()
    rows = max(spec["datasets"].values(), key=len)
    (own,) = [row for row in rows if row["label"] == "score_reversed"]
    assert len(rows) <= 12 and rows[0]["label"].startswith("★")
    low, high = spec["layer"][0]["encoding"]["x"]["scale"]["domain"]
    assert own["value"] < low < 0 < rows[0]["high"] <= high
    assert any(layer["mark"]["type"] == "text" for layer in spec["layer"])


@pytest.mark.browser
@pytest.mark.long
def test_study_page_links_to_screening_a_log(dashboard, open_page, wait_for_page):
    page = open_page(to_link(load("screening", candidates=3, runs=2), dashboard.url))
    page.get_by_role("link", name="Screen your own log").first.click()
    page.wait_for_url("**/your_data?analysis=screen")
    wait_for_page(page)
    page.get_by_role("button", name="A shop").first.wait_for()
