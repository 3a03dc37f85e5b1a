"""On logs in which no target policy is better, at most 5% of results name a winner."""

import numpy as np
import pytest
from scipy import stats

from slatelab.scenarios import InputError

# By generator: its arguments, and whether the log may be rejected.
GENERATORS = {
    "generate_clustered_log": ([(), ("k",), ("account_value", 60)], False),
    "generate_leaking_log": ([(), ("device_signal",), ("x3",)], False),
    "generate_many_targets_log": ([(), (14,)], False),
    "generate_heavy_tail_log": ([()], False),
    "generate_stale_propensity_log": ([(), (5,)], True),
    "generate_delayed_reward_log": ([(), ("k",)], True),
}


def count_false_winners(evaluate, null_logs, name, log_count):
    (arguments, may_reject), winner_count = GENERATORS[name], 0
    for seed in range(log_count):
        log, settings = getattr(null_logs, name)(np.random.default_rng(seed), *arguments[seed % len(arguments)])
        if seed % 4 > 1:
            log = log.rename(columns={"date": "d", "timestamp": "d"})
        try:
            winner_count += "better" in evaluate(log, **settings).verdicts.values()
        except InputError:
            assert may_reject
    return winner_count


@pytest.mark.parametrize("name", GENERATORS)
def test_few_null_logs_name_a_winner(evaluate, null_logs, name):
    assert count_false_winners(evaluate, null_logs, name, 12) <= stats.binom.ppf(0.95, 12, 0.05)


@pytest.mark.long
@pytest.mark.parametrize("name", GENERATORS)
def test_at_most_one_null_log_in_twenty_names_a_winner(evaluate, null_logs, name):
    winner_count = count_false_winners(evaluate, null_logs, name, 400)
    print(f"{name}: {winner_count / 400:.2%}")
    assert winner_count <= 20
