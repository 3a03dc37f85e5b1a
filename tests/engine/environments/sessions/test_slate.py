from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.engine.core.diagnostics import create_warning
from slatelab.engine.environments.sessions.rollout import roll_out_batch
from slatelab.engine.environments.sessions.slate import SlateEnvironment, sample_distinct_indices
from slatelab.engine.policies.sessions.heuristics import score_greedy
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.stats.random_bits import draw_raw_integers
from slatelab.scenarios import InputError, load

# Each item's value is a distinct power of two, so a step's value encodes which positions were clicked.
BIT_VALUED_ITEMS = [{"name": "x", "appeal": appeal, "value": 2**k} for k, appeal in enumerate((0.5, 0.2, 0.4))]
CLOSED_FORMS = {
    "logit": np.array([1, 0.25 * 0.8, 2 / 3 * 0.64]) / (1 + 1 + 0.25 * 0.8 + 2 / 3 * 0.64),
    "cascade": [0.5, 0.5 * 0.8 * 0.2, 0.5 * 0.8 * 0.64 * 0.4],
    "position": [0.5, 0.8 * 0.2, 0.64 * 0.4],
}


def build_one_item_settings(**attributes):
    return {"items": [{"name": "x", **attributes}], "slate_size": 1, "erosion": 1, "policies": "greedy"}


@pytest.mark.parametrize("model", CLOSED_FORMS)
def test_click_frequencies_match_closed_forms(minimal_slate_settings, model):
    scenario = load(
        "slate",
        **minimal_slate_settings,
        items=BIT_VALUED_ITEMS,
        choice_model=model,
        attention=0.8,
        patience=1,
        max_steps=1,
    )
    rollout = roll_out_batch(
        SlateEnvironment.from_scenario(scenario), [lambda obs: -obs.value], Batch(0, "test", 0, 200_000)
    )
    clicked = rollout.value[0].astype(int)[:, None] >> np.arange(3) & 1
    assert clicked.mean(axis=0) == pytest.approx(CLOSED_FORMS[model], abs=0.004)
    joint_frequency = (clicked[:, 0] & clicked[:, 2]).mean()
    assert joint_frequency == pytest.approx(0.5 * 0.256 if model == "position" else 0, abs=0.003)


def test_candidates_are_distinct_and_uniform_over_subsets():
    indices = sample_distinct_indices(draw_raw_integers(np.random.default_rng(0), 3, 50_000), 5)
    sets = Counter(map(frozenset, indices.T.tolist()))
    assert {len(subset) for subset in sets} == {3}
    assert np.array([*sets.values()]) / 50_000 == pytest.approx([0.1] * 10, abs=0.006)


def test_survival_matches_the_hazard(run_preset, minimal_slate_settings):
    hazard = {"softness": 0.1, "leave_rate": 0.05}
    result = run_preset(
        "slate", **minimal_slate_settings | hazard, **build_one_item_settings(effect=-0.1), max_steps=10, runs=50_000
    )
    stay_probability = 0.95 * (1 - 1 / (1 + np.exp((0.7 - 0.1 * np.arange(1, 10)) / 0.1)))
    assert result.tables["steps"]["present"].to_numpy() == pytest.approx([1, *np.cumprod(stay_probability)], abs=0.01)


def test_hard_threshold_is_the_limit_of_small_softness(run_preset, minimal_slate_settings):
    for softness in (0, 1e-4):
        result = run_preset(
            "slate",
            **minimal_slate_settings | {"softness": softness},
            **build_one_item_settings(effect=-0.15),
            runs=100,
        )
        assert result.estimate("greedy", "length").value == 5


def test_repeated_topic_lowers_clicks(run_preset, is_consistent, minimal_slate_settings):
    result = run_preset(
        "slate",
        **minimal_slate_settings | {"boredom": 0.5},
        **build_one_item_settings(appeal=0.6),
        patience=1,
        max_steps=5,
    )
    assert is_consistent(
        result.estimate("greedy", "clicks"), sum(0.6 * (1 - 0.5 * (1 - 0.7**step)) for step in range(5))
    )


def test_segments_differ_in_patience_tolerance_and_taste(run_preset, minimal_slate_settings):
    segments = [
        {"name": "plain", "share": 2, "topic": "a"},
        {"name": "hasty", "patience": -0.4},
        {"name": "tolerant", "tolerance": 0.5},
        {"name": "picky", "topic": "b"},
    ]
    overrides = (
        minimal_slate_settings
        | {"segments": segments, "taste": 0.5}
        | build_one_item_settings(appeal=0.8, effect=-0.1, topic="a")
    )
    result = run_preset("slate", **overrides)
    table = result.tables["segments"].set_index(["metric", "segment"])
    assert table.loc["length", "value"].to_dict() == {"plain": 7, "hasty": 3, "tolerant": 14, "picky": 7}
    assert table.loc["length", "users"].to_numpy() / result.runs == pytest.approx([0.4, 0.2, 0.2, 0.2], abs=0.015)
    assert table.loc["clicks", "value"]["picky"] / table.loc["clicks", "value"]["plain"] == pytest.approx(0.5, abs=0.03)
    assert result.diagnostics == [create_warning("sessions.unknown_topic", topic="b", segment="picky")]


@pytest.mark.parametrize("cap", [0, 1, 2])
def test_bait_cap_holds_even_if_positions_stay_empty(run_preset, cap):
    traces = run_preset("demote-clickbait", demotion=0, bait_cap=cap, slate_size=5, candidates=6, runs=20).tables[
        "race"
    ]
    max_bait_count = traces.groupby("subject")["bait"].max() * 5
    assert max_bait_count["demote"] == pytest.approx(cap)
    assert max_bait_count["greedy"] > cap


def test_estimated_patience_does_not_leak_the_true_value(run_preset):
    observed = []

    def record_patience(observation):
        observed.append(observation.patience)
        return score_greedy(observation)

    result = run_preset(
        "slate", {"recorder": record_patience}, policies="lookahead", reads_patience=False, max_steps=1, runs=100
    )
    assert set(np.concatenate(observed)) == {0.7}
    assert not result.tables["policies"]["peeks"].any()


def test_load_rejects_slate_larger_than_catalog():
    with pytest.raises(InputError, match=r"'slate_size' is 9.*'catalog_size'"):
        load("slate", slate_size=9, catalog_size=None)


FRACTION_SETTINGS = (
    "gamma patience mood_floor taste boredom forgetting variety attention softness leave_rate demotion comeback"
)
ANY_SETTINGS = st.fixed_dictionaries(
    dict.fromkeys([*FRACTION_SETTINGS.split(), "return_happy", "return_unhappy"], st.sampled_from([0, 0.3, 0.9, 1]))
    | {
        "erosion": st.sampled_from([0, 1, 10]),
        "slate_size": st.integers(1, 10),
        "catalog_size": st.sampled_from([10, 13, 100_000]),
        "candidates": st.integers(1, 30),
        "choice_model": st.sampled_from(list(CLOSED_FORMS)),
        "objective": st.sampled_from(["session", "lifetime"]),
        "bait_cap": st.none() | st.integers(0, 3),
        "reads_patience": st.booleans(),
        "max_steps": st.integers(1, 3),
        "days": st.integers(1, 4),
        "runs": st.sampled_from([1, 2, 50]),
    }
)


@settings(max_examples=30)
@given(values=ANY_SETTINGS)
def test_any_settings_give_finite_results(run_preset, values):
    result = run_preset("slate", **values, rounds=2)
    assert np.isfinite(result.summary["value"]).all()
    assert result.tables["retention"]["value"].between(0, 1).all()
    assert "nan" not in result.headline
    assert "undefined" not in result.headline
