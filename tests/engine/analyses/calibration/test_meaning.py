"""What the columns of a session log mean: its user, its order, codes among its clicks, and copies."""

import numpy as np
import pandas as pd
import pytest

from slatelab.engine.analyses.calibration.analysis import ANALYSIS
from slatelab.engine.analyses.calibration.session_log import open_sessions
from slatelab.engine.data import open_log
from slatelab.engine.data.questions import QuestionError
from slatelab.engine.datasets.sessions import create_feed_scenario, generate_session_log
from slatelab.scenarios.calibrate import CalibrateSettings


@pytest.fixture(scope="module")
def feed():
    return generate_session_log(create_feed_scenario(), user_count=200, day_count=4)


def read_frame(frame, **settings):
    with open_log(frame) as log, open_sessions(log, CalibrateSettings.create(settings)) as session_log:
        (partition,) = session_log.map_partitions(lambda partition: partition, "")
        return partition


def assert_same_sessions(actual, expected):
    actual, expected = (each.sessions._replace(user=pd.factorize(each.sessions.user)[0]) for each in (actual, expected))
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)


def add_times(feed, seconds_per_step):
    seconds = 37 * feed["session_id"] + (seconds_per_step * feed["step"]).astype(int)
    times = pd.to_datetime(feed["date"]) + pd.to_timedelta(seconds, "s")
    return feed.drop(columns=["step", "date"]).assign(at=times)


def test_id_that_groups_sessions_is_the_user_and_a_coarser_one_is_not(feed):
    log = feed.rename(columns={"user_id": "ACCOUNT_HASH"}).assign(region=feed["user_id"] % 40 + 100)
    assert_same_sessions(read_frame(log), read_frame(feed))
    assert read_frame(log).start_times is not None
    assert read_frame(log, columns={"unit": "none"}).start_times is None
    with pytest.raises(QuestionError, match=r"unit=device.*\n.*unit=ACCOUNT_HASH"):
        read_frame(log.assign(device=2 * feed["user_id"] + (feed["date"] > "2026-03-03")))


def test_time_replaces_the_step_if_it_orders_the_rows(feed):
    expected = read_frame(feed)
    assert_same_sessions(read_frame(add_times(feed, 20).sample(frac=1, random_state=0)), expected)
    assert_same_sessions(read_frame(add_times(feed, 0.8)), expected)  # The order of the rows breaks the ties.
    for log in (add_times(feed, 0.8).sample(frac=1, random_state=0), feed.drop(columns="step")):
        with pytest.raises(QuestionError, match="--column step=none"):
            read_frame(log)
    assert_same_sessions(read_frame(feed.drop(columns="step"), columns={"step": "none"}), expected)


def test_code_among_clicks_is_asked_about(feed):
    is_code = (feed["click"] == 0) & (feed.index % 7 == 0)
    log = feed.assign(click=feed["click"].mask(is_code, -1))
    with pytest.raises(QuestionError, match=f"'click' holds -1 in {is_code.sum()} rows"):
        read_frame(log)
    assert_same_sessions(read_frame(log, sentinel="zero"), read_frame(feed))
    assert_same_sessions(read_frame(log, sentinel="drop"), read_frame(feed[~is_code]))


def test_copies_are_rejected_with_or_without_a_step(feed):
    timed = add_times(feed, 20)
    with pytest.raises(QuestionError, match="100 rows are exact copies"):
        read_frame(pd.concat([timed, timed[:100]]))
    with pytest.raises(QuestionError, match="'step' is repeated"):
        read_frame(pd.concat([feed, feed[:100]]))


def test_warehouse_names_get_proposals_and_one_message(feed):
    names = {
        "session_id": "VST_KEY",
        "step": "ORD",
        "item_type": "FMT",
        "click": "DID_TAP",
        "unit": "ACCT",
        "time": "DT8",
    }
    log = feed.set_axis(list(names.values()), axis=1)
    with open_log(log) as opened:
        proposals = ANALYSIS.propose_roles(opened, CalibrateSettings())
    assert {role: proposal.columns[0] for role, proposal in proposals.items()} == names
    with pytest.raises(QuestionError) as error:
        read_frame(log.assign(DID_TAP=log["DID_TAP"].mask(log.index == 5, -1)))
    for part in ("session_id=VST_KEY", "item_type=FMT", "click=DID_TAP", "sentinel=zero"):
        assert part in str(error.value)
