"""A user's choices outlive a corrected file, another analysis and the browser's history."""

import json

import pytest

from slatelab.dashboard.state import log_store
from slatelab.dashboard.state.analysis import AnalysisState, parse_analysis_query
from slatelab.dashboard.state.analysis_session import apply_query
from slatelab.dashboard.state.loaded_log import load_log
from slatelab.engine.data import Join, JoinedSource, Upload
from slatelab.scenarios.errors import InputError

CHOICES = {
    "columns": {"reward": "tap", "unit": "account", "time": "none"},
    "target": ["uniform", "ranker", "old_ranker"],
    "features": ["account"],
    "segment": "account",
    "seed": "not a number",
}


@pytest.fixture(autouse=True)
def use_temporary_store(tmp_path, monkeypatch):
    monkeypatch.setattr(log_store, "get_store_directory", lambda: tmp_path)


def create_upload(header, name="log.csv"):
    return Upload(name, f"{header}\n{','.join('1' for _ in header.split(','))}\n".encode())


def create_state():
    return AnalysisState("evaluate", load_log(create_upload("action,tap,account,ranker,old_ranker")), CHOICES)


def store_log(source):
    log_store.save_log(source, log_id := log_store.create_log_id())
    return log_id


def test_corrected_file_keeps_the_choices_for_its_columns():
    state = create_state().remove_log().replace_log(load_log(create_upload("action,TAP,ranker,propensity")))
    assert {name: state.values[name] for name in CHOICES} == {
        "columns": {"reward": "TAP", "time": "none"},
        "target": ["uniform", "ranker"],
        "features": None,
        "segment": None,
        "seed": "not a number",
    }
    assert "'account' and 'old_ranker'" in state.notice and not state.is_confirmed


def test_unrelated_file_starts_from_the_defaults():
    state = create_state().remove_log().replace_log(load_log(create_upload("action,x,y,z")))
    assert (state.values, state.notice) == (AnalysisState().values, "")


def test_choices_return_with_their_analysis():
    state = create_state()
    replay = state.switch_analysis("replay")
    assert replay.values["columns"] == {}
    assert replay.switch_analysis("evaluate").values == state.values
    assert state.switch_analysis("screen").values["columns"] == CHOICES["columns"]


def test_upload_returns_after_a_link_in_the_history():
    state = create_state()
    link = {"analysis": "replay", "log": store_log(create_upload("price")), "settings": "{}", "v": "1"}
    linked, suspended = apply_query(state, None, link)
    assert linked.log.column_names == ["price"]
    restored, suspended = apply_query(linked, suspended, {"analysis": "evaluate"})
    assert (restored.log, restored.values, suspended) == (state.log, state.values, None)


def test_link_with_an_empty_string_for_each_unused_role_opens():
    log_id = store_log(create_upload("action,tap,user_id"))
    columns = {"action": "action", "reward": "tap", "unit": "", "time": "", "slate_id": ""}
    state = parse_analysis_query({"log": log_id, "settings": json.dumps({"columns": columns}), "v": "1"})
    assert {role: each.columns for role, each in state.propose_roles().items() if each.is_settled} == {
        "action": ("action",),
        "reward": ("tap",),
    }


def test_stored_join_opens_with_its_files_and_keys():
    join = Join(create_upload("imp,click", "clicks.csv"), {"id": "imp"}, fill_with_zero=True)
    source = JoinedSource(create_upload("id,action"), (join,))
    assert log_store.read_log(store_log(source)) == source


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"{", "not valid JSON"),
        (b'{"analysis": "replay"}', "is for 'replay'"),
        (b'{"columns": {"rewrad": "tap"}}', "Did you mean 'reward'"),
    ],
)
def test_invalid_settings_file_changes_nothing(content, message):
    state = create_state()
    with pytest.raises(InputError, match=message):
        state.load_settings_file(content)
    assert state.values == create_state().values
