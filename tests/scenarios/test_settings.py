"""The validation, parsing and documentation of settings."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slatelab.scenarios import InputError, list_presets, load, to_toml
from slatelab.scenarios.reference import format_settings_listing
from slatelab.scenarios.registry import STUDIES, get_scenario_model
from slatelab.scenarios.settings import describe_settings
from slatelab.scenarios.sweeps import suggest_values
from slatelab.scenarios.values import format_typed, mark_percent, parse_list, parse_sweep


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"erosin": 1}, "Unknown setting 'erosin'. Did you mean 'erosion'?"),
        ({"gamma": 1.5}, "'gamma' is 1.5: should be between 0 and 1"),
        ({"erosion": "much"}, "'erosion' is 'much': should be a valid number"),
        ({"erosion": float("nan")}, "'erosion' is nan"),
        ({"erosion": True}, "'erosion' is True: should be a number"),
        ({"runs": 2.5}, "'runs' is 2.5"),
        ({"policies": "greedy,gredy"}, "'policies', entry 2 is 'gredy'"),
        ({"policies": ["greedy", "greedy"]}, "names a choice twice"),
        ({"policies": []}, "'policies'"),
        ({"sweep": {"gamma": [0.5, 2]}}, "In the sweep: Setting 'gamma' is 2"),
        ({"sweep": {"policies": ["greedy"]}}, "'policies' cannot be swept"),
        ({"sweep": {"seed": range(40), "runs": range(1, 41)}}, "1,600 points, and the limit is 900"),
        ({"baseline": {"gamma": 2}}, "In the baseline: Setting 'gamma' is 2"),
        ({"baseline": {"runs": 5}}, "cannot have its own 'runs'"),
        ({"precision": 0.01, "min_runs": 500, "max_runs": 100}, "'max_runs' is 100"),
        ({"runs": 10**10, "sweep": {"seed": range(900)}}, "hours on one core, and the limit is 24"),
    ],
)
def test_invalid_setting_is_reported(settings, message):
    with pytest.raises(InputError) as caught:
        load("session", **settings)
    assert message in str(caught.value)


def test_unknown_preset_and_missing_file_are_reported(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'session'"):
        load("sesion")
    with pytest.raises(InputError, match=r"absent\.toml: No such file"):
        load(tmp_path / "absent.toml")


@pytest.mark.parametrize("study", STUDIES)
def test_every_setting_has_label_help_and_limits(study):
    model = get_scenario_model(study)
    for name, spec in describe_settings(model).items():
        assert spec.label and spec.help, name
        if spec.numeric:
            assert spec.low is not None and spec.high is not None, name
            assert all(spec.low <= value <= spec.high for value in suggest_values(spec, spec.low, 9)), name


@pytest.mark.parametrize("name", list_presets())
def test_every_preset_loads_and_pairs_question_with_hint(name):
    assert load(name).study in STUDIES
    assert bool(list_presets()[name].question) == bool(list_presets()[name].look_at)


def test_override_does_not_change_stored_baseline(tmp_path):
    path = tmp_path / "plan.toml"
    path.write_text(to_toml(load("session", gamma=0.9, baseline={"erosion": 0.5})))
    assert load(path, gamma=1).baseline == {"erosion": 0.5, "gamma": 0.9}


def test_numbers_accept_currency_and_percent_formats():
    assert load("pacing", extra="$5,000").extra == 5000
    assert load("slate", demotion="7%").demotion == 0.07
    for name, text in {"extra": "5,00", "budget": "30%", "cpm": "0,500"}.items():
        with pytest.raises(InputError, match=name):
            load("pacing", **{name: text})


@pytest.mark.parametrize(
    ("text", "entries"),
    [
        ("100,200,300", "100 200 300"),
        ("0.1, 0.200,0.005", "0.1 0.200 0.005"),
        ("$1,500,$2,500", "$1500 $2500"),
        ("1,500, 2,500", "1500 2500"),
        ("[1,500; 2,500]", "1500 2500"),
        ("5,000,12,000", "5000 12000"),
        ("0,500,250", "0 500 250"),
        ("x1,100, y", "x1 100 y"),
    ],
)
def test_parse_list_accepts_thousands_separators(text, entries):
    assert parse_list(text) == entries.split()


@pytest.mark.parametrize(
    "text", ["500,750,1,000", "5,000,12,500", "50,000,100,000", "1,500,2,500", "[750,1,250]", "2,500"]
)
def test_ambiguous_commas_in_sweep_are_rejected(text):
    with pytest.raises(InputError, match="could mark thousands"):
        parse_sweep(text)


@given(st.lists(st.integers(0, 10**7) | st.integers(0, 40).map(lambda n: 250 * n), min_size=2, unique=True).map(sorted))
def test_parse_sweep_reads_every_unambiguous_spelling(values):
    for spelling in (
        ", ".join(map(str, values)),
        ", ".join(f"{n:,}" for n in values),
        ",".join(f"${n:,}" for n in values),
    ):
        assert [int(entry.lstrip("$")) for entry in parse_sweep(spelling)] == values
    if not re.fullmatch(r"[1-9],\d{3}", bare := ",".join(map(str, values))):
        assert list(map(int, parse_sweep(bare))) == values


def test_limits_are_written_without_exponent():
    assert "Allowed: 10 to 1,000,000,000,000,000." in format_settings_listing("ope")
    with pytest.raises(InputError, match=r"between 0\.00001 and 0\.5"):
        load("session", precision=1)


def test_table_cells_accept_percentages():
    scenario = load(
        "slate",
        items=[{"name": "Bait", "appeal": "30%", "effect": "-7%"}],
        segments=[{"name": "Casual", "share": "30%"}, {"name": "Loyal", "share": "0.7"}],
    )
    assert (scenario.items[0].appeal, scenario.items[0].effect) == (0.3, -0.07)
    assert [segment.share for segment in scenario.segments] == [0.3, 0.7]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"tolerance": "25"}, "row 2: 'Tolerance' is '25': should be between 0 and 1."),
        ({"tolerance": "0,15"}, "row 2: 'Tolerance' is '0,15': should be a valid number, with a decimal point"),
        ({"tolerance": ""}, "row 2: 'Tolerance' is empty."),
        ({"name": ""}, "row 2: 'Segment' is empty."),
        ({"share": "50"}, "column 'Share of users' mixes '30%' with '50'"),
    ],
)
def test_invalid_cell_error_names_its_location(cells, message):
    segments = [{"name": "Casual", "share": "30%"}, {"name": "Loyal", "share": "70%"} | cells]
    with pytest.raises(InputError, match=f"'segments'.*{re.escape(message)}"):
        load("slate", segments=segments)


@pytest.mark.parametrize(
    ("text", "entries"),
    [
        ("1,200\r\n980\r\n\r\n12,500.5\r\n", "1,200 980 12,500.5"),
        ("2.1%\t1.2%\t0.7%", "2.1% 1.2% 0.7%"),
        ("$1,500 $2,500", "$1,500 $2,500"),  # As a field of one line receives a column.
        ("500 1000 1500", "500 1000 1500"),
        ("1, 2,\n3", "1 2 3"),
    ],
)
def test_parse_list_reads_pasted_cells(text, entries):
    assert parse_list(text) == entries.split()


@pytest.mark.parametrize("text", ["5 000 10 000", "1 500 2 500"])
def test_spaces_that_may_mark_thousands_are_rejected(text):
    with pytest.raises(InputError, match="a space could mark thousands"):
        parse_sweep(text)


def test_pasted_column_sets_the_traffic():
    counts = [1000 + 150 * hour for hour in range(24)]
    assert load("pacing", traffic="\n".join(f"{count:,}" for count in counts)).traffic == tuple(counts)
    with pytest.raises(InputError, match="'traffic' has 23 entries: should have at least 24"):
        load("pacing", traffic="\n".join(map(str, counts[1:])))
    with pytest.raises(InputError, match="entry 1 is '2,1': should be a valid number, with a decimal point"):
        load("pacing", traffic="2,1\n" + "1\n" * 23)


@given(st.floats(0, 1))
def test_share_survives_being_shown_and_typed_as_a_percentage(share):
    assert load("slate", demotion=mark_percent(format_typed(share, is_percent=True))).demotion == share


def test_errors_are_attributed_to_their_settings_in_the_unit_typed():
    model = get_scenario_model("slate")
    assert dict(model.find_errors({"demotion": "250%", "taste": "−5%"})) == {
        "demotion": "Setting 'demotion' is '250%': should be between 0% and 100%.",
        "taste": "Setting 'taste' is '−5%': should be between 0% and 100%.",
    }
    assert [name for name, _ in model.find_errors({"slate_size": 5, "catalog_size": 2})] == ["slate_size"]


@pytest.mark.parametrize(
    ("shares", "settings", "message"),
    [
        ((0.6, 0.4, None), {}, "add up to 100%, which leaves nothing"),
        ((0, 0, 0), {}, "at least one share above 0"),
        ((0.6, None, None), {"catalog_size": None}, "need a value for the setting 'catalog_size'"),
    ],
)
def test_impossible_catalog_shares_are_reported(shares, settings, message):
    with pytest.raises(InputError, match=message):
        load("slate", items=[{"name": str(index), "share": share} for index, share in enumerate(shares)], **settings)


@pytest.mark.parametrize("name", list_presets())
def test_draft_differs_only_in_its_runs_and_training(name):
    scenario = load(name, baseline={"seed": 1})
    scenario = scenario.replace(runs=100 * scenario.runs)
    draft = scenario.create_draft(0.01)
    assert draft.total_seconds < scenario.total_seconds / 2
    policies = {"policies": scenario.policies} if hasattr(scenario, "policies") else {}
    assert draft.replace(runs=scenario.runs, **policies) == scenario
    assert scenario.create_draft(2 * scenario.total_seconds) is None
