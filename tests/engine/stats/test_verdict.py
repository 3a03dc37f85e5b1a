import pytest

from slatelab.engine.stats.intervals import Estimate
from slatelab.engine.stats.verdict import compute_significance_level, decide_verdict

GAIN, LOSS = Estimate(2, 1, 3), Estimate(-2, -3, -1)


@pytest.mark.parametrize(
    ("difference", "criteria", "expected"),
    [
        (GAIN, {}, "better"),
        (GAIN, {"lower_bound": -0.1}, "promising"),
        (Estimate(1, -1, 3), {}, "promising"),
        (Estimate(-1, -3, 1), {}, "no_gain"),
        (LOSS, {}, "worse"),
        (GAIN, {"direction": -1}, "worse"),
        (LOSS, {"direction": -1}, "better"),
        (GAIN, {"is_breach": True}, "breach"),
        (LOSS, {"is_breach": True}, "worse"),
        (GAIN, {"is_trusted": False, "is_breach": True}, "unjudged"),
        (Estimate(2e-17, 1e-17, 3e-17), {"baseline": 0.3}, "no_gain"),
    ],
)
def test_verdict_follows_the_interval_and_the_criteria(difference, criteria, expected):
    assert decide_verdict(difference, **criteria) == expected


def test_significance_level_is_the_bonferroni_correction_of_the_95_percent_interval():
    assert list(map(compute_significance_level, (1, 2, 20))) == pytest.approx([0.025, 0.0125, 0.00125])
