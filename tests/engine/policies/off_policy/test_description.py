import numpy as np
import pytest
from scipy.special import softmax

from slatelab.engine.policies.off_policy.description import AudienceFinder, Condition, describe_scorer
from slatelab.engine.policies.off_policy.linear import IndicatorTerm, NumericTerm
from slatelab.engine.reporting.policy_descriptions import describe_policy

TERMS = [
    NumericTerm(column="age", mean=40.3, spread=11.7),
    NumericTerm(column="is_new", mean=0.3, spread=0.458),
    IndicatorTerm(column="device", label="phone"),
]
ACTIONS = ["books", "films", "games"]


@pytest.fixture(scope="module")
def contexts():
    rng = np.random.default_rng(0)
    columns = {"age": rng.integers(20, 60, 2000), "is_new": rng.random(2000) < 0.3, "device": rng.random(2000) < 0.6}
    terms = [(columns["age"] - 40.3) / 11.7, (columns["is_new"] - 0.3) / 0.458, columns["device"]]
    return columns, np.column_stack([np.ones(2000), *terms]).astype(np.float32)


def describe_coefficients(design, theta):
    theta = np.array(theta, float)
    return AudienceFinder(design, TERMS, ACTIONS).describe_policy(theta, softmax(design @ theta.T, axis=1))


@pytest.mark.parametrize(
    ("theta", "expected"),
    [
        ([[9, 0, 0, 0], [0] * 4, [0] * 4], "Shows “books” to nearly everyone."),
        (
            [[-9, 0, 0, 18], [0] * 4, [-99, 0, 0, 0]],
            "Shows “books” to 60%, where device is “phone”; “films” to 40%, where device is not “phone”.",
        ),
        (
            [[0, 0, 30, 0], [0] * 4, [-99, 0, 0, 0]],
            "Shows “films” to 69%, where is_new is 0; “books” to 31%, where is_new is 1.",
        ),
    ],
    ids=["constant", "label", "flag"],
)
def test_simple_rule_is_stated_as_it_is(contexts, theta, expected):
    assert describe_policy(describe_coefficients(contexts[1], theta)) == expected


def test_threshold_is_in_the_columns_own_units(contexts):
    description = describe_coefficients(contexts[1], [[-50 * 9.2 / 11.7, 50, 0, 0], [0] * 4, [-999, 0, 0, 0]])
    assert description.audiences[1].conditions == [Condition("age", "≥", pytest.approx(50, abs=1))]


@pytest.mark.parametrize("seed", range(10))
def test_stated_shares_are_those_of_the_contexts_that_meet_the_conditions(contexts, seed):
    (columns, design), theta = contexts, np.random.default_rng(seed).normal(0, 2, (3, 4))
    probabilities = softmax(design @ theta.T, axis=1)
    operators = {"=": np.equal, "≠": np.not_equal, "<": np.less, "≥": np.greater_equal}
    for audience in describe_coefficients(design, theta).audiences:
        is_inside, shown = np.ones(len(design), bool), probabilities[:, ACTIONS.index(audience.action)]
        for each in audience.conditions:
            is_inside &= operators[each.operator](columns[each.column], each.value == "phone" or each.value)
        assert (audience.share, audience.inside_share) == pytest.approx((shown.mean(), shown[is_inside].mean()))
        assert not audience.conditions or audience.inside_share > audience.share > audience.outside_share


def test_scorer_is_described_by_what_varies_within_a_request():
    description = describe_scorer(TERMS, np.array([5.0, -1, 2]), np.array([0.0, 1, 1.5]))
    assert describe_policy(description) == "Ranks by device “phone” first (75%) and lower is_new (25%)."
