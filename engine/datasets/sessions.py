"""Generated session logs to try a calibration on. They come from the slate world, served at random."""

from typing import Any

import numpy as np
import pandas as pd

from slatelab.engine.datasets import SampleLog
from slatelab.engine.environments.sessions.random_streams import POLICY_STREAM
from slatelab.engine.environments.sessions.retention import Lifetime
from slatelab.engine.environments.sessions.rollout import CLICKS, PRESENT
from slatelab.engine.environments.sessions.slate import SlateWorld
from slatelab.engine.runtime.batches import Batch
from slatelab.scenarios.slate import SlateScenario

_FEED = {
    "items": [
        {"name": "Clickbait", "appeal": 0.55, "effect": -0.1, "topic": "Gossip"},
        {"name": "News", "appeal": 0.4, "effect": 0.01, "topic": "News"},
        {"name": "Long read", "appeal": 0.25, "effect": 0.04, "topic": "Essays"},
    ],
    "segments": [{"name": "All"}],
    "catalog_size": None,
    "slate_size": 1,
    "candidates": 1,
    "erosion": 1,
    "boredom": 0,
    "max_steps": 30,
    "softness": 0.08,
    "leave_rate": 0.06,
    "return_unhappy": 0.55,
    "return_happy": 0.75,
    "comeback": 0.15,
}
_FIRST_DAY = np.datetime64("2026-03-02")


def feed(**changes: Any) -> SlateScenario:
    """The world behind the samples. It has one candidate a step, drawn at random, so no policy has a say."""
    return SlateScenario.create(_FEED | changes)


def log_visits(scenario: SlateScenario, users: int, days: int, seed: int = 0) -> pd.DataFrame:
    """Everyone has a session on the first day, and on later days if they come back."""
    world, lifetime = SlateWorld.of(scenario), Lifetime.of(scenario)
    names = np.array([kind.name for kind in scenario.items])
    chance, frames = np.ones(users), []
    for day in range(days):
        batch = Batch(seed, "sample", day, users)
        rng, crowd = batch.create_rng(POLICY_STREAM), world.arrivals(batch.create_rng, users)
        crowd.present[:] &= rng.random(users) < chance
        came = crowd.present.copy()
        for step, offer in enumerate(world.offers(batch.create_rng, users)):
            facts, _ = world.advance(crowd, offer, world.situation(crowd, offer, step, rng), np.zeros((users, 1), int))
            (user,) = np.nonzero(facts[PRESENT])
            shown = {"item_type": names[offer.candidates.item[0, user]], "click": facts[CLICKS, user].astype(int)}
            who = {"user_id": user + 1, "date": str(_FIRST_DAY + np.timedelta64(day, "D"))}
            frames.append(pd.DataFrame({"session_id": day * users + user + 1, "step": step + 1} | shown | who))
        chance = np.where(came, lifetime.next_day(crowd.patience), lifetime.comeback)
    return pd.concat(frames).sort_values(["session_id", "step"], ignore_index=True)


def two_weeks() -> SampleLog:
    """Three item types, with users and dates, so that next-day return is fitted too."""
    return log_visits(feed(), users=2500, days=14), {}


def bored_users() -> SampleLog:
    """Users who tire of a repeated topic, which the fitted model leaves out: see a poor fit."""
    return log_visits(feed(boredom=0.6, forgetting=0.7), users=10_000, days=1).drop(columns=["user_id", "date"]), {}


SAMPLES = {"Two weeks of a feed": two_weeks, "Bored users": bored_users}
