"""Sessions of users with a hidden state, whose value under any policy is exact by dynamic programming.

Type 0 is clickbait, which is watched longer and harms the rest of the session in a different way in each model.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

TYPES = np.array(["clickbait", "regular", "news", "sport"])


@dataclass(frozen=True)
class MarkovSessions:
    policy: np.ndarray  # The logging policy, of shape (states, types). Sessions start in state 0.
    reward: np.ndarray  # Its mean, of the same shape.
    transition: np.ndarray  # Of shape (states, types, states). The missing probability ends the session.
    horizon: int = 150
    cut: float = 0.5
    session_count: int = 10_000
    sigma: tuple = (0.8,)  # Of the lognormal rewards, by type. The last entry serves the other types.
    reward_rate: float = 1.0  # The share of steps with any reward.
    sessions_per_user: int = 1  # Above 1, users also differ in the scale of their rewards.

    @property
    def target(self):
        """The logging policy with the probability of type 0 cut, and the other types scaled up."""
        share = (1 - self.cut) * self.policy[:, :1]
        return np.hstack([share, (1 - share) * self.policy[:, 1:] / self.policy[:, 1:].sum(1, keepdims=True)])

    def compute_value(self, policy, gamma=1.0):
        values = np.zeros(len(policy))
        for _ in range(self.horizon):
            values = (policy * (self.reward + gamma * self.transition @ values)).sum(1)
        return values[0]

    def compute_uplift(self, gamma=1.0):
        return self.compute_value(self.target, gamma) - self.compute_value(self.policy, gamma)

    def generate_log(self, seed):
        rng, steps = np.random.default_rng(seed), []
        session, state = np.arange(self.session_count), np.zeros(self.session_count, int)
        policy, transition = self.policy.cumsum(1)[:, :-1], self.transition.cumsum(2)
        for step in range(self.horizon):
            action = (rng.random((len(state), 1)) > policy[state]).sum(1)
            steps.append((session, np.full(len(state), step + 1), state, action))
            state = (rng.random((len(state), 1)) > transition[state, action]).sum(1)
            session, state = session[state < len(policy)], state[state < len(policy)]
        columns = np.hstack(steps)
        session, step, state, action = columns[:, np.argsort(columns[0], kind="stable")]
        sigma, user = np.take(self.sigma, action, mode="clip"), session // self.sessions_per_user
        reward = self.reward[state, action] * rng.lognormal(-(sigma**2) / 2, sigma)
        reward *= (rng.random(len(reward)) < self.reward_rate) / self.reward_rate
        log = {"episode": session, "step": step, "state": state, "action": TYPES[action], "reward": reward}
        if self.sessions_per_user > 1:
            log |= {"user_id": user, "reward": reward * rng.gamma(2, 0.5, self.session_count)[user]}
        probabilities = {"propensity": self.policy, "target_propensity": self.target}
        return pd.DataFrame(log | {name: each[state, action] for name, each in probabilities.items()})


def create_chain(next_states, stay, share=0.2, boost=0.3, **options):
    """Two types. `next_states` and the probability to `stay` have the shape (states, types), or broadcast to it."""
    count = len(next_states)
    transition = np.eye(count)[np.array(next_states)] * np.broadcast_to(stay, (count, 2))[..., None]
    reward = np.tile([100 * (1 + boost), 100], (count, 1))
    return MarkovSessions(np.tile([share, 1 - share], (count, 1)), reward, transition, **options)


def create_immediate_harm(exit_probability=0.1, **options):
    """Clickbait may end the session at once."""
    return create_chain([[0, 0]], [0.96 * (1 - exit_probability), 0.96], **options)


def create_harmless(**options):
    """The types have the same mean reward and no other effect."""
    return create_immediate_harm(0, boost=0, **options)


def create_moods(shares=(0.1, 0.25, 0.4), type_count=2, **options):
    """Clickbait worsens the mood, in which users leave sooner and the logging policy serves more of it."""
    worse, better = np.eye(3)[[1, 2, 2]], np.eye(3)[[0, 0, 1]]
    moves = np.stack([0.5 * worse + 0.5 * np.eye(3), *[0.1 * better + 0.9 * np.eye(3)] * (type_count - 1)], 1)
    others = np.array([[3.0, 2, 1], [1, 1, 1], [1, 2, 4]])[:, : type_count - 1]
    share = np.array(shares)[:, None]
    policy = np.hstack([share, (1 - share) * others / others.sum(1, keepdims=True)])
    reward = np.outer([1, 0.9, 0.7], [130, 100, 80, 110][:type_count])
    return MarkovSessions(policy, reward, moves * np.array([0.97, 0.94, 0.88])[:, None, None], **options)


def create_delayed_harm(delay=10, **options):
    """One clickbait item in four ends the session `delay` steps later, and nothing shows it before then."""
    next_states = [[0, 0], *([min(state + 1, delay)] * 2 for state in range(1, delay + 1))]
    model = create_chain(next_states, np.append(np.full(delay, 0.97), 0)[:, None], **options)
    model.transition[0, 0, :2] = 0.97 * 0.75, 0.97 * 0.25
    return model


def create_tolerance(limit=8, stay=0.98, **options):
    """The session ends at clickbait item number `limit`, so that no single item has an effect of its own."""
    stay = np.full((limit, 2), stay)
    stay[-1, 0] = 0
    return create_chain([[min(count + 1, limit - 1), count] for count in range(limit)], stay, **options)


def create_streak(length=3, **options):
    """The session ends after `length` clickbait items in a row."""
    stay = np.full((length, 2), 0.96)
    stay[-1, 0] = 0
    return create_chain([[min(count + 1, length - 1), 0] for count in range(length)], stay, **options)


def create_flow(length=10, **options):
    """Watch time triples after `length` regular items in a row, which the logging policy rarely serves."""
    model = create_chain([[0, min(count + 1, length)] for count in range(length + 1)], 0.95, **options)
    return replace(model, reward=model.reward * np.append(np.ones(length), 3)[:, None])
