"""Edits of the table of columns, and what the engine is then given."""

import numpy as np
import pandas as pd
import pytest

from slatelab.dashboard.state.analysis import AnalysisState
from slatelab.dashboard.state.column_uses import (
    NO_ROLE,
    ColumnRow,
    apply_answer,
    describe_columns,
    list_uses,
)
from slatelab.dashboard.state.loaded_log import load_log
from slatelab.engine.analyses.protocol import get_analysis
from slatelab.engine.data import Upload
from slatelab.engine.data.questions import Answer
from slatelab.scenarios.registry import ANALYSES

EVALUATE = get_analysis("evaluate")
USES = {use.label: use for use in list_uses(EVALUATE)}


def create_state(**values):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "timestamp": pd.date_range("2026-03-01", periods=60, freq="h"),
            "action": random.choice(["a", "b"], 60),
            "click": random.integers(0, 2, 60),
            "propensity": 0.5,
            "ranker": random.choice(["a", "b"], 60),
            "spend": random.random(60) * 9,
        }
    )
    return AnalysisState("evaluate", load_log(Upload("log.csv", frame.to_csv(index=False).encode())), values)


def select_use(state, column, label):
    state.assign_use(column, USES[label])


def get_row(state, column):
    return describe_columns(EVALUATE, state.values, state.propose_roles()).get(column, ColumnRow())


@pytest.mark.parametrize("analysis", ANALYSES)
def test_every_role_is_offered_under_a_unique_label(analysis):
    uses = list_uses(spec := get_analysis(analysis))
    assert len({use.label for use in uses}) == len(uses)
    assert {use.role for use in uses} == {"", *(role.name for role in spec.roles)}


def test_column_shows_the_selected_use_after_any_sequence_of_edits():
    state, random = create_state(), np.random.default_rng(1)
    for _ in range(40):
        column = str(random.choice(state.log.column_names))
        label = str(random.choice(list(USES)[: random.choice([16, len(USES)])]))
        select_use(state, column, label)
        assert get_row(state, column).use == USES[label]
        assert "" not in state.values["columns"].values()
        EVALUATE.settings.create(state.values)


def test_only_a_removed_proposal_becomes_none():
    state = create_state()
    state.confirm_columns(state.propose_roles())
    select_use(state, "spend", "User")
    select_use(state, "spend", "No role")
    assert state.values == create_state().values
    select_use(state, "timestamp", "No role")
    assert state.values["columns"] == {"time": "none"}


def test_new_reward_displaces_the_previous_one_and_its_direction():
    state = create_state()
    select_use(state, "spend", "Reward, to keep low")
    assert (state.values["columns"], state.values["lower_is_better"]) == ({"reward": "spend"}, ["spend"])
    assert get_row(state, "click").use == NO_ROLE
    select_use(state, "click", "Reward")
    assert state.values["columns"] == {"reward": "click"} and not state.values["lower_is_better"]


def test_direction_keeps_a_column_among_the_listed_guardrails():
    state = create_state(guardrails=["spend"], higher_is_better=["spend"])
    select_use(state, "spend", "Guardrail, to keep low")
    assert [state.values[name] for name in ("guardrails", "lower_is_better", "higher_is_better")] == [
        ["spend"],
        ["spend"],
        [],
    ]


def test_second_use_of_a_column_is_named():
    state = create_state(columns={"unit": "ranker"}, features=["ranker"])
    assert get_row(state, "ranker") == ColumnRow(USES["User"], "Your choice. Also: Feature")


def test_answer_extends_with_a_list_and_replaces_with_a_tuple():
    values = {"columns": {"time": "t"}, "ignore": ["a"], "target": ["b"], "features": None}
    settings = {"ignore": ["a", "c"], "target": ("d",), "features": ["e"], "sentinel": "zero"}
    assert apply_answer(values, Answer("Yes", {"unit": "none"}, settings)) == {
        "columns": {"time": "t", "unit": "none"},
        "ignore": ["a", "c"],
        "target": ["d"],
        "features": ["e"],
        "sentinel": "zero",
    }
