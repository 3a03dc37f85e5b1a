"""Time Open Bandit Pipeline on the work of the `ope` and `evaluate` benchmark rows, and print CPU seconds as JSON.

    OBP_PYTHON benchmarks/obp_baseline.py [ope] [evaluate]

It runs in a separate interpreter that has obp 0.5.7, and imports nothing from Slatelab.
"""

import json
import sys
import time
import warnings

import numpy as np
from obp.dataset import SyntheticBanditDataset, linear_behavior_policy, logistic_reward_function
from obp.ope import (
    DirectMethod,
    DoublyRobust,
    InverseProbabilityWeighting,
    OffPolicyEvaluation,
    RegressionModel,
    SelfNormalizedInverseProbabilityWeighting,
)
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

ACTIONS, FEATURES, FOLDS = 10, 5, 3


def create_dataset() -> SyntheticBanditDataset:
    return SyntheticBanditDataset(
        n_actions=ACTIONS,
        dim_context=FEATURES,
        reward_function=logistic_reward_function,
        behavior_policy_function=linear_behavior_policy,
        random_state=0,
    )


def build_target_policy(log: dict) -> np.ndarray:
    """90% greedy on the true reward, as rows × actions × 1 position."""
    best = log["expected_reward"].argmax(axis=1)
    return (0.9 * np.eye(ACTIONS)[best] + 0.1 / ACTIONS)[:, :, None]


def create_evaluation(log: dict) -> OffPolicyEvaluation:
    kinds = InverseProbabilityWeighting, SelfNormalizedInverseProbabilityWeighting, DirectMethod, DoublyRobust
    return OffPolicyEvaluation(log, [kind() for kind in kinds])


def time_ope(logs: int = 200, rows: int = 10_000) -> float:
    """Draw each log, cross-fit a reward model on it, and take four estimates without intervals."""
    start = time.process_time()
    dataset = create_dataset()
    for _ in range(logs):
        log = dataset.obtain_batch_bandit_feedback(n_rounds=rows)
        model = RegressionModel(n_actions=ACTIONS, base_model=LogisticRegression())
        q_hat = model.fit_predict(log["context"], log["action"], log["reward"], n_folds=FOLDS, random_state=0)
        create_evaluation(log).estimate_policy_values(build_target_policy(log), q_hat)
    return time.process_time() - start


def time_evaluate(rows: int = 1_000_000, resamples: int = 1_000) -> float:
    """Four estimates with bootstrap intervals, on a log that is ready and has its predictions."""
    log = create_dataset().obtain_batch_bandit_feedback(n_rounds=rows)
    target, q_hat = build_target_policy(log), log["expected_reward"][:, :, None]
    start = time.process_time()
    create_evaluation(log).estimate_intervals(target, q_hat, n_bootstrap_samples=resamples, random_state=0)
    return time.process_time() - start


BENCHMARKS = {"ope": time_ope, "evaluate": time_evaluate}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        print(json.dumps({row: BENCHMARKS[row]() for row in sys.argv[1:] or BENCHMARKS}))
