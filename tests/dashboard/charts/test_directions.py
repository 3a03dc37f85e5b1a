"""The charts of `evaluate` and `screen` for a reward to keep low, and for an outcome whose direction is unknown."""

import numpy as np
import pandas as pd
import pytest

from slatelab.dashboard.charts.view import get_view
from slatelab.engine import evaluate, screen


@pytest.mark.parametrize(("analyze", "settings"), [(evaluate, {}), (screen, {"candidates": 0})])
def test_cards_follow_each_outcomes_direction(analyze, settings):
    random = np.random.default_rng(0)
    is_fast = random.random(3000) < 0.5
    log = pd.DataFrame(
        {
            "action": np.where(is_fast, "fast", "slow"),
            "reward": random.normal(np.where(is_fast, 2, 3)),
            "q7": random.poisson(np.where(is_fast, 0.6, 0.1)),
        }
    ).assign(propensity=0.5, ranker="fast")
    result = analyze(log, target=["ranker"], lower_is_better=["reward"], workers=0, **settings)
    cards = [card for section in get_view(result.kind).sections for card in section.build_cards(result)]
    assert all(card.chart.to_dict() for card in cards if card.chart is not None)
    assert next(card for card in cards if card.title == "Change from the logging policy").caption.startswith(
        "Lower is better"
    )
    if analyze is evaluate:
        ranking = next(card.data for card in cards if card.title == "Candidates, ranked")
        assert ranking.iloc[0, -2:].to_dict() == {"Verdict": "better", "Also moves": "q7"}
    unknown = next(card for card in cards if "q7" in card.title)
    assert "not known" in unknown.caption
    assert not any(word in unknown.chart.to_json().lower() for word in ("better", "worse"))
