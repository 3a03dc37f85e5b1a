"""Whether a log's propensities agree with its actions: for each action, and within periods of time.

Propensities that went stale while the logging policy drifted can give weights that average 1 over the whole log.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from slatelab.engine.analyses.decisions.schema import LogSchema, sample_shown_mask
from slatelab.engine.arrays import Floats, Ints
from slatelab.engine.core.diagnostics import Diagnostic
from slatelab.engine.data import Log
from slatelab.engine.data.labels import Vocabulary
from slatelab.engine.data.partitions import Partition
from slatelab.engine.data.profile import ColumnProfile
from slatelab.engine.data.questions import Answer, QuestionList
from slatelab.engine.data.roles import MAX_SEARCHED_COLUMNS
from slatelab.engine.ope.feedback import compute_weight
from slatelab.engine.stats.balance import BalanceAccumulator
from slatelab.scenarios.errors import quote_value
from slatelab.scenarios.settings import UNSET

_MAX_CELLS = 2**18
_MIN_MISPLACED_SHARE = 0.01
_SPARE_PERIODS, _MAX_VERSIONS = 4, 64
_MIN_FILLED_SHARE = 0.9
_MAX_EXPLAINED_SHARE = 0.05


class PropensityCheck:
    """For a log with this `schema` and these `actions`. Add or merge all its partitions, and then list the failures."""

    def __init__(self, schema: LogSchema, actions: Vocabulary) -> None:
        self._schema, self._vocabulary, action_count = schema, actions, len(actions.counts)
        self._period_count = max(len(schema.time.period_starts), 1) if schema.time else 1
        self._has_action_periods = self._period_count * action_count <= _MAX_CELLS
        group_count = self._period_count if self._has_action_periods else 1
        self._actions = BalanceAccumulator(
            group_count, max(action_count, 1), int(np.append(actions.counts, 0).argmax())
        )
        # With many actions, each is too rare to show a drift that a policy's weights do show.
        target_count = len(schema.target_names) if self._period_count > 1 else 0
        self._targets = [BalanceAccumulator(self._period_count, 1) for _ in range(target_count)]

    @property
    def accumulators(self) -> list[BalanceAccumulator]:
        return [self._actions, *self._targets]

    def merge_accumulators(self, others: Sequence[BalanceAccumulator]) -> None:
        """Add `others`, the `accumulators` of a check on further partitions."""
        for accumulator, other in zip(self.accumulators, others, strict=True):
            accumulator.merge(other)

    def add_partition(self, partition: Partition) -> None:
        """Add the rows of `partition`."""
        if "propensity" not in partition or self._schema.has_estimated_propensities:
            return
        zeros = np.zeros(len(partition["reward"]), np.int8)
        period, rest = partition.get("period", zeros), (partition.get("cluster"), partition.get("sample_weight"))
        inverse = compute_weight(1, partition["propensity"])
        self._actions.add_rows(period if self._has_action_periods else zeros, partition["action"], inverse, *rest)
        for index, accumulator in enumerate(self._targets):
            if (weight := partition.get(("weight", index))) is not None:
                accumulator.add_rows(period, zeros, weight, *rest)

    def list_log_failures(self) -> tuple[Diagnostic, ...]:
        """The reason, if there is one, to trust no estimate from this log."""
        return self._find_failure(self._actions, self._period_count if self._has_action_periods else 1)

    def list_target_failures(self, index: int) -> tuple[Diagnostic, ...]:
        """The reason, if there is one, not to trust the target policy at `index` in particular."""
        if index in self._schema.predicted_targets:
            return (
                Diagnostic("decisions.predicted_target", "untrusted", {"column": self._schema.target_names[index]}),
            )
        if not self._targets or self.list_log_failures():
            return ()
        return self._find_failure(self._targets[index], self._period_count)

    def _find_failure(self, accumulator: BalanceAccumulator, period_count: int) -> tuple[Diagnostic, ...]:
        """From the whole log down to single periods: long spans show a slow drift, and short ones an outage."""
        by_action, time = accumulator is self._actions, self._schema.time
        for span in (1 << power for power in range((period_count - 1).bit_length(), -1, -1)):
            excess = accumulator.find_excess(span, is_relative=not by_action)
            if excess and excess.share >= _MIN_MISPLACED_SHARE:
                parameters: dict[str, object] = {
                    "action": self._vocabulary.names[excess.action] if by_action else None,
                    "ratio": excess.ratio,
                }
                if time and span < period_count:
                    starts = time.period_starts[excess.group * span : (excess.group + 1) * span + 1]
                    end = starts[-1] if len(starts) > span else None
                    parameters |= {"start": starts[0], "end": end, "has_dates": time.has_dates}
                return (Diagnostic("decisions.wrong_propensities", "untrusted", parameters),)
        return ()


def check_spare_periods(log: Log, schema: LogSchema, questions: QuestionList) -> None:
    """Ask about a column of `log` that could be a period or a version, and within which the propensities fail.

    Where `schema` has no time, or the logging policy changed by something else, only such a column shows that. It
    matters if the reward differs between its values, though not as much as it would between those of an outcome.
    """
    profile, roles = log.profile, log.roles
    if "propensity" not in roles or schema.has_estimated_propensities:
        return
    action, propensity, reward = (
        profile[roles["action"]],
        profile[roles["propensity"]].numbers,
        profile[roles["reward"]].numbers,
    )
    rows = (
        sample_shown_mask(log, schema.lists_unshown_items) & (action.codes >= 0) & (propensity > 0) & ~np.isnan(reward)
    )
    cluster = np.maximum(profile[schema.cluster_column].codes[rows], 0) if schema.cluster_column else None
    sample_weight = np.nan_to_num(profile[schema.weight_column].numbers[rows]) if schema.weight_column else None
    unused_time = [roles["time"]] if "time" in roles and not schema.time else []
    for name in (*unused_time, *log.list_spare_columns()[:MAX_SEARCHED_COLUMNS]):
        column = profile[name]
        if name in schema.guardrails and schema.guardrails[name].direction:
            continue
        if (level := _assign_periods(column, bool(name in unused_time))) is None or not rows.any():
            continue
        if column.is_constant_within(action) or not _shifts_reward(level[rows], action.codes[rows], reward[rows]):
            continue
        balance = BalanceAccumulator(int(level.max()) + 1, action.distinct_count, int(action.counts.argmax()))
        balance.add_rows(level[rows], action.codes[rows], compute_weight(1, propensity[rows]), cluster, sample_weight)
        if (excess := balance.find_excess(is_relative=True)) and excess.share >= _MIN_MISPLACED_SHARE:
            ignored = Answer(
                f"{quote_value(name)} follows from the action",
                {"time": UNSET} if name in unused_time else {},
                {"ignore": [name]},
            )
            questions.add_question(
                f"For some values of {quote_value(name)}, {quote_value(action.labels[excess.action])} was chosen "
                f"{excess.ratio:.3g} times as often as the propensities say. If that column was known before the "
                "action, as a day or a model's version is, the propensities are wrong and must be logged again.",
                ignored,
            )


def _assign_periods(column: ColumnProfile, is_time: bool) -> Ints | None:
    """Levels for dates, for a few words, or for a range of equally frequent whole numbers. Otherwise None."""
    if column.counts.sum() < _MIN_FILLED_SHARE * len(column.codes) or column.distinct_count < 2:
        return None
    if column.type == "text":
        return column.codes + 1 if column.distinct_count <= _MAX_VERSIONS else None
    is_even = (
        column.is_integer and column.distinct_count >= 3 and column.effective_count >= 0.9 * (np.ptp(column.values) + 1)
    )
    values = column.days if column.has_dates else column.numbers
    if not (column.has_dates or is_even or is_time) or np.isnan(values).all():
        return None
    return np.searchsorted(np.nanquantile(values, np.arange(1, _SPARE_PERIODS) / _SPARE_PERIODS), values)


def _shifts_reward(level: Ints, action: Ints, reward: Floats) -> bool:
    """Whether `level` explains a significant but small share of what the `action` leaves of the `reward`."""
    residual = reward - (np.bincount(action, reward) / np.maximum(np.bincount(action), 1))[action]
    if not (scale := float(np.abs(residual).max())):
        return False
    residual, counts = residual / scale, np.bincount(level)
    explained = float((np.bincount(level, residual) ** 2 / np.maximum(counts, 1)).sum() / (residual @ residual))
    return bool(
        explained < _MAX_EXPLAINED_SHARE and chdtrc(np.count_nonzero(counts) - 1, explained * len(level)) < 0.05
    )
