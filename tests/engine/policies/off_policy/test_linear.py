import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from slatelab.engine import load_policy
from slatelab.scenarios import InputError

SAVED = {
    "format": "slatelab linear policy",
    "version": 1,
    "name": "Trained 1",
    "recipe": "Written for the tests",
    "slate_size": 1,
    "actions": ["books", "films"],
    "terms": [{"column": "age", "mean": 40, "spread": 10}, {"column": "device", "label": "phone"}],
    "intercepts": [0.5, 0],
    "coefficients": [[1, 0], [0, 2]],
}
CONTEXTS = pd.DataFrame({"Device": ["Phone", "watch", None], "age": [50, 400, None]}, index=[7, 8, 9])


def test_scores_follow_the_documented_formula(tmp_path):
    (path := tmp_path / "policy.json").write_text(json.dumps(SAVED))
    probabilities = load_policy(path).probabilities(CONTEXTS)
    expected = pd.DataFrame(softmax([[1.5, 2], [4.5, 0], [0.5, 0]], axis=1), [7, 8, 9], ["books", "films"])
    pd.testing.assert_frame_equal(probabilities, expected)


def test_saved_version_1_file_gives_its_original_probabilities():
    """The expected probabilities come from the release that wrote the file."""
    directory = Path(__file__).parents[3] / "data" / "policies"
    expected = pd.read_csv(directory / "linear-v1-probabilities.csv")
    policy = load_policy(directory / "linear-v1.json")
    pd.testing.assert_frame_equal(policy.probabilities(expected), expected[policy.actions], rtol=1e-5, atol=0)


def test_label_absent_from_all_contexts_contributes_zero():
    probabilities = load_policy(json.dumps(SAVED)).probabilities(CONTEXTS.iloc[1:])
    np.testing.assert_allclose(probabilities, softmax([[4.5, 0], [0.5, 0]], axis=1))


def test_choose_samples_from_the_probabilities():
    shown = load_policy(json.dumps(SAVED)).choose(CONTEXTS.iloc[[0] * 20_000], seed=0)
    assert (shown[0] == "books").mean() == pytest.approx(softmax([1.5, 2])[0], abs=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "'version'"),
        ({"format": "slatelab session policy", "weights": []}, "'format'"),
        ({"coefficients": [[1], [2]]}, "a coefficient for each term"),
        ({"intercepts": [1]}, "for each action"),
        ({"intercepts": [1, float("nan")]}, "'intercepts'"),
        ({"slate_size": 3}, "more items than there are"),
    ],
)
def test_invalid_policy_file_is_rejected(change, message):
    with pytest.raises(InputError, match=message):
        load_policy(json.dumps(SAVED | change))


def test_missing_file_or_column_raises_with_its_name(tmp_path):
    with pytest.raises(InputError, match="Cannot read the policy file"):
        load_policy(tmp_path / "absent.json")
    with pytest.raises(InputError, match="'age'"):
        load_policy(json.dumps(SAVED)).probabilities(CONTEXTS[["Device"]])
