import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.engine.policies.off_policy.training_log import TrainingLog, draw_holdout

EPISODE_LENGTHS = st.lists(st.integers(1, 9), min_size=2, max_size=30)


def build_steps(lengths):
    return np.concatenate([np.arange(length) for length in lengths])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(EPISODE_LENGTHS, st.sampled_from([0, 0.5, 1]))
def test_reward_to_go_is_the_discounted_sum_of_the_remaining_episode(lengths, gamma):
    step = build_steps(lengths)
    reward, zeros = np.random.default_rng(0).random(len(step)), np.zeros(len(step), int)
    log = TrainingLog(np.ones((1, 1)), np.array([-1]), 1, zeros, zeros, reward, reward, "sequential", step, gamma=gamma)
    episodes = np.split(reward, np.cumsum(lengths)[:-1])
    expected = [rewards[t:] @ gamma ** np.arange(len(rewards) - t) for rewards in episodes for t in range(len(rewards))]
    np.testing.assert_allclose(log.reward_to_go, expected)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(EPISODE_LENGTHS, st.floats(0.1, 0.9), st.booleans())
def test_holdout_splits_no_cluster_or_episode_and_leaves_neither_side_empty(lengths, share, with_clusters):
    episode = np.repeat(np.arange(len(lengths)), lengths)
    cluster = 10 * (episode % 3) if with_clusters else None
    is_held_out = draw_holdout(len(episode), build_steps(lengths), cluster, share, np.random.default_rng(0))
    group = cluster if with_clusters else episode
    assert is_held_out.any() and not is_held_out.all()
    assert not set(group[is_held_out]) & set(group[~is_held_out])


def test_holdout_has_the_requested_share():
    assert draw_holdout(1000, None, None, 0.3, np.random.default_rng(0)).sum() == 300
