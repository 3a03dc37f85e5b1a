import os
import stat
from functools import cache

import pytest

from slatelab.dashboard.export import to_csv
from slatelab.dashboard.state import loaded_log, log_store
from slatelab.dashboard.state.analysis import (
    AnalysisState,
    create_sample_state,
    parse_analysis_query,
)
from slatelab.dashboard.state.analysis_descriptions import ANALYSIS_DESCRIPTIONS
from slatelab.dashboard.state.loaded_log import get_template, load_log
from slatelab.engine.analyses.protocol import get_analysis
from slatelab.engine.data import Upload, open_log
from slatelab.scenarios.errors import InputError

UPLOAD = Upload("../März *log*.csv", b"price,value\n1,2\n")


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.setattr(log_store, "get_store_directory", lambda: tmp_path / "logs")
    return tmp_path / "logs"


def store_log(source):
    log_store.save_log(source, log_id := log_store.create_log_id())
    return log_id


def test_a_stored_log_is_private_and_comes_back_until_it_is_deleted(directory):
    first, second = store_log(UPLOAD), store_log(UPLOAD)
    assert first != second
    assert log_store.read_log(first) == UPLOAD
    assert {stat.S_IMODE(path.stat().st_mode) for path in (directory, directory / first)} == {0o700}
    log_store.delete_log(first)
    assert [path.name for path in directory.iterdir()] == [second]
    with pytest.raises(InputError, match="is missing"):
        log_store.read_log(first)


def test_a_failed_write_leaves_nothing(directory, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(InputError, match="No space left"):
        store_log(UPLOAD)
    assert not list(directory.iterdir())


def test_an_upload_has_no_link_until_it_is_stored():
    values = {"budget": 5.5, "columns": {"price": "price"}}
    state = AnalysisState("replay", load_log(UPLOAD), values, is_confirmed=True, valid_values=values)
    assert state.to_query() == {"analysis": "replay"}
    assert load_log(UPLOAD).cache_token != state.log.cache_token
    state.log.stored_id = store_log(UPLOAD)
    again = parse_analysis_query(state.to_query())
    assert again.log.source == UPLOAD
    assert again.values.items() >= state.values.items()
    from_list = parse_analysis_query({"log": state.log.stored_id})
    assert from_list.log.source == UPLOAD and not from_list.is_confirmed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"analysis": "replai"}, "Did you mean 'replay'"),
        ({"log": "../name"}, "not the id of a stored log"),
        ({}, "is missing"),
        ({"sample": "nothing"}, "Unknown sample"),
        ({"settings": '{"budget":'}, "settings cannot be read"),
        ({"settings": "[]"}, "settings cannot be read"),
        ({"settings": '{"budget":-1}'}, "'budget'"),
        ({"v": None}, "cut short"),
        ({"v": "99"}, "version"),
    ],
)
def test_damaged_links_name_the_cause(change, message):
    query = {"analysis": "replay", "log": "0" * 32, "settings": "{}", "v": "1"} | change
    with pytest.raises(InputError, match=message):
        parse_analysis_query({name: text for name, text in query.items() if text is not None})


@pytest.mark.parametrize("analysis", ANALYSIS_DESCRIPTIONS)
def test_samples_have_links_and_templates(analysis, monkeypatch):
    # The length of a sample does not matter here, and the shortened ones must not stay in the cache.
    monkeypatch.setattr(loaded_log, "to_csv", lambda frame: to_csv(frame.head(200)))
    get_sample_upload = cache(loaded_log.get_sample_upload.__wrapped__)
    for module in ("loaded_log", "analysis"):
        monkeypatch.setattr(f"slatelab.dashboard.state.{module}.get_sample_upload", get_sample_upload)
    study = get_analysis(analysis)
    for name in study.samples:
        state = create_sample_state(analysis, name)
        assert parse_analysis_query(state.to_query()).values == state.values
        with open_log(Upload("template.csv", get_template(analysis, name))) as log:
            assert (log.columns, log.diagnostics) == (state.log.column_names, [])
            assert 10 <= log.row_count <= 30
