"""Links and scenario files."""

import json
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.scenarios import InputError, Scenario, list_presets, load, to_link, to_toml
from slatelab.scenarios.links import TAB_PARAMETER, VIEW_PARAMETER, is_tracker
from slatelab.scenarios.registry import STUDIES
from slatelab.scenarios.serialization import (
    FORMAT_VERSION,
    from_document,
    from_link,
    from_query,
    parse_toml,
    to_document,
    to_query,
)
from slatelab.scenarios.settings import describe_settings

STORED = Path(__file__).with_name("stored")


def load_with_what_ifs(name):
    return load(name, title="Q3 plan: “more” & <less>?", sweep={"seed": list(range(9))}, baseline={"seed": 7})


@pytest.mark.parametrize("name", list_presets())
def test_scenario_round_trips_and_link_is_short(name):
    scenario = load_with_what_ifs(name)
    assert load(to_link(scenario)) == scenario
    assert from_document(parse_toml(to_toml(scenario).encode())) == scenario
    browser_encoded_link = f"https://tools.example.com/slatelab/screening?{urlencode(to_query(scenario))}"
    assert len(browser_encoded_link) < 2000


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_scenarios_of_every_version_load(version):
    files = sorted((STORED / f"v{version}").glob("*.toml"))
    assert files
    for file in files:
        stored = parse_toml(file.read_bytes())
        assert load(file) == load(file.with_suffix(".link").read_text())
        reloaded = parse_toml(to_toml(load(file)).encode())
        assert {name: reloaded[name] for name in stored} == stored | {"version": FORMAT_VERSION}


def test_truncated_link_is_rejected():
    link = to_link(load_with_what_ifs("session"))
    for end in range(link.index("?") + 1, len(link)):
        with pytest.raises(InputError):
            load(link[:end])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"erosion": "banana"}, "'erosion' is 'banana'"),
        ({"erosion": ""}, "'erosion' is empty"),
        ({"gamma": "7"}, "'gamma' is '7': should be between 0 and 1"),
        ({"gamma": None}, "lacks 'gamma'"),
        ({"colour": "red"}, "Unknown setting 'colour'"),
        ({"erosoin": "1"}, "Did you mean 'erosion'"),
        ({"v": "99"}, "format version is '99'"),
        ({"study": "os:system"}, "Unknown study 'os:system'"),
        ({"policies": "/etc/passwd"}, "'policies'"),
    ],
)
def test_invalid_link_parameter_is_reported(change, message):
    query = to_query(load("session")) | change
    with pytest.raises(InputError) as caught:
        from_query((name, text) for name, text in query.items() if text is not None)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "suffix",
    [
        "&utm_source=slack&utm_source=mail&UTM_Medium=",
        "?utm_source=newsletter&utm_campaign=q3",
        "&fbclid=a&gclid=b&msclkid=c&wbraid=d&mc_cid=e&mc_eid=f&_hsenc=g&_gl=1*x&mkt_tok=h&igshid=i&ref=j&elqTrackId=k",
        "&view=sensitivity&tab=bad-days#section",
    ],
)
def test_link_loads_with_trackers_and_display_parameters(suffix):
    scenario = load_with_what_ifs("pacing")
    assert load(to_link(scenario) + suffix) == scenario


def test_no_setting_is_taken_for_a_tracker_or_a_display_parameter():
    names = {name for entry in STUDIES.values() for name in entry.load_part("settings").model_fields}
    assert not [name for name in names if is_tracker(name) or name in (VIEW_PARAMETER, TAB_PARAMETER)]


def test_duplicate_link_parameter_is_rejected():
    with pytest.raises(InputError, match="'gamma' twice"):
        from_query([*parse_qsl(urlsplit(to_link(load("session"))).query), ("gamma", "1")])


def test_corrupted_table_is_reported():
    query = to_query(load("slate"))
    table = next(name for name, spec in describe_settings(type(load("slate"))).items() if spec.kind == "table")
    query[table] = query[table][:30] + query[table][30:].swapcase()
    with pytest.raises(InputError, match=f"'{table}' is damaged"):
        from_query(query.items())


def test_toml_with_bom_and_crlf_loads(tmp_path):
    (tmp_path / "plan.toml").write_bytes(b'\xef\xbb\xbfstudy = "session"\r\nerosion = 0.5\r\n')
    assert load(tmp_path / "plan.toml") == load("session", erosion=0.5)


@settings(max_examples=300)
@given(st.sampled_from(sorted(list_presets())), st.data())
def test_corrupted_text_gives_scenario_or_input_error(name, data):
    scenario = load_with_what_ifs(name)
    formats = [(to_link(scenario), from_link), (to_toml(scenario), lambda t: from_document(parse_toml(t.encode())))]
    text, read = data.draw(st.sampled_from(formats))
    start = data.draw(st.integers(0, len(text)))
    damaged = text[:start] + data.draw(st.text(max_size=3)) + text[start + data.draw(st.integers(0, 9)) :]
    with suppress(InputError):
        assert isinstance(read(damaged), Scenario)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["seed", "name", "x"]), inner),
    max_leaves=3,
)


@settings(max_examples=300)
@given(st.sampled_from(sorted(list_presets())), JSON_VALUES, st.data())
def test_arbitrary_value_gives_scenario_or_input_error(name, value, data):
    document = to_document(load_with_what_ifs(name))
    document[data.draw(st.sampled_from(sorted(document)))] = value
    with suppress(InputError):
        json.dumps(to_document(from_document(document)), allow_nan=False)
