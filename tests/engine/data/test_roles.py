import numpy as np
import pandas as pd
import pytest

from slatelab.engine.data import TIME_SPEC, UNIT_SPEC, ColumnSpec
from slatelab.engine.data.questions import QuestionError
from slatelab.scenarios.errors import InputError

REWARD_SPEC = ColumnSpec(
    "reward", "Reward", "What came back.", ("click", "revenue"), required=True, fits=lambda each: len(each.values) > 1
)
ROLES = (REWARD_SPEC, UNIT_SPEC, TIME_SPEC)


@pytest.fixture
def assign_by_header(open_source, assign_roles):
    def assign_random_columns(header, **options):
        values = np.random.default_rng(0).integers(3, size=(30, header.count(",") + 1))
        return assign_roles(open_source(pd.DataFrame(values, columns=header.split(","))), ROLES, **options)

    return assign_random_columns


def test_roles_match_their_aliases(assign_by_header):
    assert assign_by_header("Click,User ID") == {"reward": "Click", "unit": "User ID"}


def test_chosen_column_takes_precedence_over_exact_name_and_alias(assign_by_header):
    assert assign_by_header("click,revenue,REWARD") == {"reward": "REWARD"}
    assert assign_by_header("click,reward,user_id", reward="Click", unit="none") == {"reward": "click"}


def test_ignored_and_assigned_columns_do_not_match_an_alias(assign_by_header):
    assert assign_by_header("click,revenue", ignore=["Revenue"]) == {"reward": "click"}
    assert assign_by_header("click,revenue", unit="click") == {"reward": "revenue", "unit": "click"}


def test_values_choose_among_matching_names(open_source, assign_roles):
    log = open_source(
        click=[0, 1, 0],
        revenue=[0, 0, 0],
        user_id=[7, 7, 9],
        visitor_id=["a", "a", "b"],
        ds=["2026-03-01"] * 3,
        event_time=["2026-03-01 10:00", "2026-03-01 11:00", "2026-03-01 12:00"],
    )
    assert assign_roles(log, ROLES) == {"reward": "click", "unit": "user_id", "time": "event_time"}


@pytest.mark.parametrize("encode", [lambda times: times, lambda times: times.astype("datetime64[ms]").astype(int)])
def test_time_is_found_by_its_values_beside_other_dates(open_source, assign_roles, encode):
    rng, start = np.random.default_rng(0), np.datetime64("2026-03-01T00:00:00")
    user = rng.integers(50, size=400)
    columns = {
        "click": rng.integers(2, size=400),
        "a": (start - rng.integers(9e7, size=50).astype("timedelta64[s]"))[user],
        "b": encode(start + rng.integers(1e6, size=400).astype("timedelta64[s]")),
    }
    assert assign_roles(open_source(**columns), ROLES)["time"] == "b"
    assert "time" not in assign_roles(open_source(**columns), ROLES, time="none")
    assert "time" not in assign_roles(open_source(**columns, user=user), ROLES, ignore=["b"])


def test_every_open_role_is_in_one_message_with_its_option(assign_by_header):
    with pytest.raises(QuestionError) as error:
        assign_by_header("click,revenue,user,uid")
    assert len(error.value.questions) == 2
    assert all(option in str(error.value) for option in ("--column reward=revenue", "--column unit=none"))


@pytest.mark.parametrize(
    ("header", "chosen", "message"),
    [
        ("reward,reward", {}, "each fit the role 'reward'"),
        ("a,did tap", {}, "(?s)No column was found for the role 'reward'.* --column 'reward=did tap'"),
        ("click,b", {"reward": "clik"}, "Did you mean 'click'"),
        ("click,b", {"rewrd": "click"}, "Did you mean 'reward'"),
    ],
)
def test_ambiguous_missing_and_unknown_roles_are_rejected(assign_by_header, header, chosen, message):
    with pytest.raises(InputError, match=message):
        assign_by_header(header, **chosen)
