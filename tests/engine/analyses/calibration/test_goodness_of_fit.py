"""Logs that would bias a what-if, and that only the checks by a user's history detect."""

import numpy as np
import pandas as pd
import pytest

from slatelab.engine import calibrate
from slatelab.engine.analyses.calibration.goodness_of_fit import (
    FIRST_SESSION,
    GENTLE_HISTORY,
    HARSH_HISTORY,
    classify_histories,
)
from slatelab.engine.analyses.calibration.sessions import Sessions
from slatelab.engine.analyses.calibration.summary import FIT_SUBJECT

USER_COUNT = 3000
IS_CASUAL = np.arange(USER_COUNT) % 2 == 0


def simulate_visits(bait_share, lasting_harm=0.0):
    """Casual users leave sooner and return less. Clickbait does nothing, but for its `lasting_harm` to returning."""
    rng, frames = np.random.default_rng(0), []
    active, exposure = np.ones(USER_COUNT, bool), np.zeros(USER_COUNT)
    for day in range(14):
        lengths = active * rng.geometric(np.where(IS_CASUAL, 0.16, 0.08))
        user = np.repeat(np.arange(USER_COUNT), lengths)
        bait = rng.random(user.size) < np.broadcast_to(bait_share, USER_COUNT)[user]
        click = rng.random(user.size) < np.where(bait, 0.35, 0.2)
        rows = {"user_id": user, "day": day, "session_id": 100 * user + day, "click": click}
        frames.append(pd.DataFrame(rows | {"item_type": np.where(bait, "bait", "news")}))
        exposure += np.bincount(user, bait - 0.3, USER_COUNT)
        active = rng.random(USER_COUNT) < np.where(IS_CASUAL, 0.45, 0.7) - lasting_harm * exposure
    log = pd.concat(frames, ignore_index=True)
    return log.assign(step=log.groupby("session_id").cumcount())


def list_failing_outcomes(log):
    result = calibrate(log, workers=0)
    checks = result.tables["checks"].query("fails and grouping == 'history'")
    assert checks.empty or not result.estimate(FIT_SUBJECT, "good_fit").value
    assert ("calibration.history_dependence" in [entry.code for entry in result.diagnostics]) != checks.empty
    return set(checks["outcome"])


def test_heterogeneous_users_pass_under_uniform_serving():
    assert not list_failing_outcomes(simulate_visits(0.3))


def test_serving_correlated_with_user_type_fails_the_leaving_check():
    assert "leaving" in list_failing_outcomes(simulate_visits(np.where(IS_CASUAL, 0.45, 0.2)))


def test_harm_across_days_fails_the_returning_check():
    assert list_failing_outcomes(simulate_visits(0.3, lasting_harm=0.02)) == {"returning"}


def test_log_without_users_warns_that_history_is_unchecked(list_codes):
    assert "calibration.history_unchecked" in list_codes(
        calibrate(simulate_visits(0.3).drop(columns="user_id"), workers=0)
    )


@pytest.mark.parametrize("effects", [[-0.1, 0.05], [-0.01, 0.0]])
def test_history_includes_only_earlier_sessions_of_the_same_user(effects):
    item_type, user = np.repeat([1, 0, 1, 0], 5), np.array([0, 0, 1, 1])
    sessions = Sessions(item_type, item_type > 0, np.arange(5) * 5, user, 5)
    classes = classify_histories(sessions, np.array([2.0, 1.0, 1.0, 2.0]), np.array(effects), np.array([10, 10]))
    assert classes.tolist() == [HARSH_HISTORY, FIRST_SESSION, FIRST_SESSION, GENTLE_HISTORY]
