"""Differences-in-Q beside importance sampling on long sessions with watch time, at several exploration rates.

Today's ranker would serve clickbait at a tenth of the steps. The logging policy explores by withholding it at random,
and the target policy always withholds it. So the target's value is the same at every rate.
"""

import numpy as np

from slatelab.engine.arrays import Floats
from slatelab.engine.environments.sessions.watch_time import compute_watch_time, draw_watch_time_log
from slatelab.engine.ope.evaluator import evaluate_policy
from slatelab.engine.ope.feedback import LoggedFeedback
from slatelab.engine.runtime.batches import Batch
from slatelab.engine.studies.ope.accuracy import AccuracyAccumulator, exclude_recommended, score_evaluations
from slatelab.scenarios.ope import OpeScenario

WITHHELD_SHARES = (0.1, 0.2, 0.4, 0.7)
ROWS_PER_SESSION = 20 * len(WITHHELD_SHARES)  # Approximately, over all rates.

_ESTIMATORS = ("recommended", "pdis", "snpdis", "dq")
_CLICKBAIT_SHARE = 0.1
_MEAN_MINUTES = np.array([1.3, 1.0, 1.0])  # Of clickbait, of its replacement and of any other video.


def _get_type_shares(withheld_share: float) -> Floats:
    return np.array([_CLICKBAIT_SHARE * (1 - withheld_share), _CLICKBAIT_SHARE * withheld_share, 1 - _CLICKBAIT_SHARE])


def simulate_long_sessions(scenario: OpeScenario, batch: Batch) -> dict[float, AccuracyAccumulator]:
    """By exploration rate, the accuracy in minutes per session on one log of `scenario` per run of `batch`."""
    target, by_rate = _get_type_shares(1), {}
    for rate in WITHHELD_SHARES:
        shares, evaluations = _get_type_shares(rate), []
        for index in range(batch.runs):
            log = draw_watch_time_log(shares, _MEAN_MINUTES, scenario.sequences, batch.create_rng(index))
            feedback = LoggedFeedback(log.watch_time, (target / shares)[log.video_type], "sequential", step=log.step)
            evaluations.append(evaluate_policy(feedback, exclude_recommended(_ESTIMATORS)))
        by_rate[rate], _ = score_evaluations(evaluations, _ESTIMATORS, compute_watch_time(target, _MEAN_MINUTES))
    return by_rate
