"""Rows that stand for different numbers of events: a log whose non-clicks were thinned, or the result of GROUP BY."""

import math
from collections.abc import Collection

import numpy as np
import pandas as pd

from slatelab.engine.arrays import Array, Floats
from slatelab.engine.data.log import Log
from slatelab.engine.data.names import normalize_header
from slatelab.engine.data.profile import ColumnProfile
from slatelab.engine.data.questions import Answer, QuestionList
from slatelab.engine.data.roles import MAX_SEARCHED_COLUMNS
from slatelab.engine.data.validation.collisions import combine_codes, compute_collision_probability, count_equal_pairs
from slatelab.scenarios.errors import quote_value

_MAX_WEIGHT_COUNT = 50  # The distinct weights of a thinned log, which may have one rate per day or campaign.
_LOG_SIGNIFICANCE = math.log(1e-5)
MIN_ASSOCIATION = 3.5
_COUNTED_NOUNS = ("impressions", "imps", "impr", "rows", "auctions")
COUNT_NAMES = {
    *("n", "count", "cnt", "impressioncount", "rowcount"),
    *(f"{start}{noun}" for noun in _COUNTED_NOUNS for start in ("", "n", "num", "total")),
}
# These names only propose a question. It is asked if weighting by the column would change the outcome's mean.
_WEIGHT_NAMES = {
    *(*COUNT_NAMES, "rowweight", "weight"),
    *(f"{how}{what}" for how in ("sample", "sampling", "downsample", "downsampling") for what in ("weight", "rate")),
}


def check_sampled_rows(
    log: Log,
    questions: QuestionList,
    outcome_column: str,
    named: Collection[str] = (),
    supports_weight: bool = False,
    accepts_totals: bool = False,
) -> list[str]:
    """Ask about each spare column of `log` that seems to say how many events a row stands for, and return those.

    Args:
        log: Its roles must be assigned. Nothing is asked if `weight` is among them, or was declined.
        questions: Receives one question per such column.
        outcome_column: The reward, click or price, on which thinning would depend. An empty cell counts as 0.
        named: Columns to which the user has given another meaning.
        supports_weight: Whether the analysis has the role `weight`, which holds events per row.
        accepts_totals: Whether a row may hold sums, such as a user's, so that only thinning is asked about.
    """
    if "weight" in log.roles or "weight" in log.declined_roles:
        return []
    excluded = {outcome_column, *map(log.find_column, named)}
    names = [column for column in log.list_spare_columns() if column not in excluded]
    spare = [log.profile[name] for name in names[:MAX_SEARCHED_COLUMNS]]
    if not (candidates := [column for column in spare if _is_varying_and_positive(column)]):
        return []
    outcome, weights = log.profile[outcome_column], []
    outcomes, keys = np.nan_to_num(outcome.numbers), _GroupKeys(log, spare, outcome)
    for column in candidates:
        is_sum = False
        if _is_determined_by_outcome(column, outcomes != 0):
            evidence = f"is determined by {quote_value(outcome_column)}, as if only some rows where that is 0 were kept"
        elif accepts_totals:
            continue
        elif (is_sum := keys.has_summed_outcome(column)) or keys.has_grouped_rows(column):
            evidence = "is a count beside rows that never repeat, as after GROUP BY"
        elif _has_weight_name(column) and measure_association(_compute_weights(column), outcomes) > MIN_ASSOCIATION:
            evidence = f"is named like a weight, and weighting by it changes the mean of {quote_value(outcome_column)}"
        else:
            continue
        name = quote_value(column.name)
        answers = [Answer(f"{name} means something else", settings={"ignore": [column.name]})]
        if not supports_weight or is_sum:
            advice = "Export one row per event; to make the log smaller, keep a random share of all rows or users."
        elif _is_sampling_rate(column):
            advice = f"If it is a sampling rate, add a column of 1 / {name} and give that the role 'weight'."
        else:
            advice = ""
            answers.insert(0, Answer(f"{name} is the number of events per row", {"weight": column.name}))
        text = f"Column {name} {evidence}. If rows stand for different numbers of events, rates would be wrong."
        questions.add_question(f"{text} {advice}".strip(), *answers)
        weights.append(column.name)
    return weights


def _is_varying_and_positive(column: ColumnProfile) -> bool:
    """A user's count of earlier events starts at 0, and so is no candidate."""
    return len(column.values) > 1 and column.values[0] > 0 and not np.isnan(column.numbers).any()


def _is_determined_by_outcome(column: ColumnProfile, has_outcome: Array) -> bool:
    """Whether `column` takes its smallest or its largest value on every row that `has_outcome`, beyond chance."""
    values = column.numbers[has_outcome]
    if not len(values) or np.ptp(values) or len(column.values) > _MAX_WEIGHT_COUNT:
        return False
    if values[0] != 1 and column.values[-1] < 2 * column.values[0]:  # Such as the status codes 200 and 302.
        return False
    # The hypergeometric probability that all those rows are among the rows with this value.
    match_count, drawn = np.count_nonzero(column.numbers == values[0]), np.arange(len(values))
    log_probability = np.log((match_count - drawn) / (len(has_outcome) - drawn)).sum()
    return bool(values[0] in column.values[[0, -1]] and log_probability < _LOG_SIGNIFICANCE)


def _has_weight_name(column: ColumnProfile) -> bool:
    """Many things are called a weight. That of a row is 1 where nothing was dropped, and one in kilograms is not."""
    key = normalize_header(column.name)
    return key in _WEIGHT_NAMES and (key != "weight" or column.values[0] == 1)


def _is_sampling_rate(column: ColumnProfile) -> bool:
    return bool(column.values[-1] <= 1)


def _compute_weights(column: ColumnProfile) -> Floats:
    return 1 / column.numbers if _is_sampling_rate(column) else column.numbers


def measure_association(weights: Floats, outcomes: Floats) -> float:
    """|z| of the difference between the weighted and the plain mean of `outcomes`, had `weights` been shuffled."""
    if not np.ptp(outcomes):
        return 0.0
    return float(abs(np.corrcoef(weights, outcomes)[0, 1])) * math.sqrt(len(weights) - 1)


class _GroupKeys:
    """The columns of `log` that a GROUP BY could have had as keys, among its roles and its `spare` columns.

    Rows can also be distinct by design, as the steps of sessions are, so each test needs a sign of aggregation too.
    """

    def __init__(self, log: Log, spare: list[ColumnProfile], outcome: ColumnProfile) -> None:
        self._outcome = outcome
        # A spare number that rarely repeats is another aggregate, such as a sum of revenue.
        keys = [column for column in spare if column.type != "number" or 2 * column.distinct_count <= len(column.codes)]
        keys += [log.profile[name] for name in log.roles.values() if name != outcome.name]
        self._columns = {column.name: (index, column) for index, column in enumerate(keys)}
        self._row_hashes: Array | None = None

    def has_grouped_rows(self, count: ColumnProfile) -> bool:
        """Whether rows that agree in all keys but `count` always differ in the outcome, which was then a key too."""
        if not _is_count(count):
            return False
        codes = self._combine_keys(count)
        if not (pair_count := count_equal_pairs(codes)) or count_equal_pairs(combine_codes(codes, self._outcome.codes)):
            return False
        probability = compute_collision_probability(self._outcome.codes)
        return probability < 1 and pair_count * math.log1p(-probability) < _LOG_SIGNIFICANCE

    def has_summed_outcome(self, count: ColumnProfile) -> bool:
        """Whether the keys never repeat, and the outcome is a number of successes among `count` trials."""
        outcomes = np.nan_to_num(self._outcome.numbers)
        is_bounded = self._outcome.is_integer and outcomes.max() > 1 and (outcomes <= count.numbers).all()
        if not (_is_count(count) and is_bounded) or np.corrcoef(count.numbers, outcomes)[0, 1] < 0:
            return False
        is_associated = measure_association(count.numbers, outcomes) > MIN_ASSOCIATION
        return is_associated and not count_equal_pairs(self._combine_keys(count))

    def _combine_keys(self, excluded: ColumnProfile) -> Array:
        """Codes of all keys but `excluded`. Hashes are added, so that leaving out one column costs one subtraction."""
        if self._row_hashes is None:
            self._row_hashes = sum(map(self._hash_column, self._columns), np.zeros(len(excluded.codes), np.uint64))
        is_key = excluded.name in self._columns
        return pd.factorize(self._row_hashes - self._hash_column(excluded.name) if is_key else self._row_hashes)[0]

    def _hash_column(self, name: str) -> Array:
        index, column = self._columns[name]
        return pd.util.hash_array(column.codes.astype(np.int64) + (index << 32))


def _is_count(column: ColumnProfile) -> bool:
    return column.is_integer and column.times is None
