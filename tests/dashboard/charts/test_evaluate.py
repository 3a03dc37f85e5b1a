import pytest

from slatelab.dashboard.charts.view import get_view
from slatelab.engine import evaluate
from slatelab.engine.datasets.decisions import EVALUATE_SAMPLES


def build_all_cards(result):
    return [card for section in get_view(result.kind).sections for card in section.build_cards(result)]


@pytest.mark.parametrize("sample", EVALUATE_SAMPLES)
@pytest.mark.parametrize("rows", [60, None])
def test_every_card_has_data_and_a_valid_chart(sample, rows):
    log, overrides = EVALUATE_SAMPLES[sample]()
    result = evaluate(log[:rows], **overrides, workers=0)
    assert len(get_view(result.kind).build_tiles(result)) >= 3
    for card in build_all_cards(result):
        assert len(card.data) or (card.chart is None and card.caption)
        assert card.chart is None or card.chart.to_dict()


def test_untrusted_estimate_is_never_shown():
    log, _ = EVALUATE_SAMPLES["Three rankers"]()
    log["blind"] = log["more_sport"] * (log["action"] == "gossip")
    result = evaluate(log, target=["blind", "more_sport"], segment="user_type", workers=0)
    number = result.labels.get_format("recommended").format_value(result.estimate("blind", "recommended").value)
    assert number not in result.headline + str(get_view(result.kind).build_tiles(result))
    for card in build_all_cards(result):
        assert number not in card.data.to_string() or card.title == "Checks"
        if card.chart and card.title != "Where the weight lies":
            assert "blind" not in card.chart.to_json()
