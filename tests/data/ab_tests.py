"""Logs of A/B tests with known effects, written without the product's code."""

import numpy as np
import pandas as pd

START, DAY = np.datetime64("2026-05-04"), np.timedelta64(1, "D")


def generate_users(seed=0, user_count=4000, uplifts=(0.0,), shares=None, day_count=28, rate=0.2, kind="binary"):
    """One row per user, dated by entry. The arms are control, b, c, …, and `uplifts` are relative."""
    rng = np.random.default_rng(seed)
    arm = rng.choice(len(uplifts) + 1, user_count, p=shares)
    before = rng.gamma(2, 0.5, user_count)
    factor = 1 + np.array([0, *uplifts])[arm]
    if kind == "binary":
        reward = 1 * (rng.random(user_count) < rate * factor)
    elif kind == "revenue":  # Mostly 0, with a heavy tail.
        reward = (rng.random(user_count) < rate) * rng.lognormal(3, 1.2, user_count) * factor
    else:
        reward = (10 * before + rng.normal(0, 3, user_count)) * factor
    return pd.DataFrame(
        {
            "user_id": rng.permutation(user_count) + 1000,
            "arm": np.array(["control", *"bcdef"])[arm],
            "date": START + rng.integers(day_count, size=user_count) * DAY,
            "reward": reward,
            "before": before,
        }
    )


def generate_events(seed=0, user_count=2000, uplift=0.0, activity=0.0, day_count=28):
    """One row per impression. Users return, and differ widely in their activity and in their click rate."""
    rng = np.random.default_rng(seed)
    is_treated, rate = rng.random(user_count) < 0.5, rng.beta(1, 4, user_count)
    counts = 1 + rng.poisson(rng.lognormal(1.2, 0.9, user_count) * (1 + activity * is_treated))
    user = np.repeat(np.arange(user_count), counts)
    seconds = rng.integers(day_count * 86_400, size=len(user)).astype("timedelta64[s]")
    log = pd.DataFrame(
        {
            "user_id": user,
            "arm": np.where(is_treated, "b", "control")[user],
            "time": START + seconds,
            "click": 1 * (rng.random(len(user)) < (rate * (1 + uplift * is_treated))[user]),
            "before": (rate + rng.normal(0, 0.05, user_count))[user],
        }
    )
    return log.sample(frac=1, random_state=seed, ignore_index=True)
