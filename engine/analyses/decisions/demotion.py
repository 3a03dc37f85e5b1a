"""The target policy that serves some item types less often, derived from the logging policy.

Where the logging policy serves those types with the probability p, it serves them with (1 − cut) p, and scales up all
other actions alike. Their rows have the weight 1 − cut, and the others 1 + cut × p / (1 − p). So p is needed on the
rows that show another type, whose propensity does not give it. It is identified if

- a column holds it;
- only one other action is ever available, so that p = 1 − propensity; or
- each demoted item's propensity is fixed, overall or within the values of one column, and p is their sum.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from slatelab.engine.analyses.decisions.random_serving import read_action_shares
from slatelab.engine.analyses.decisions.roles import infer_feedback_kind
from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.core.diagnostics import create_note
from slatelab.engine.data import PROBABILITY, PROPENSITY, Log
from slatelab.engine.data.labels import find_label_indices
from slatelab.engine.data.profile import ColumnProfile
from slatelab.engine.data.questions import Answer, Question, QuestionError
from slatelab.engine.data.roles import MAX_SEARCHED_COLUMNS
from slatelab.engine.ope.feedback import compute_weight
from slatelab.engine.ope.overlap import OVERLAP_TOLERANCE, is_mean_weight_biased
from slatelab.engine.text import format_list
from slatelab.scenarios.errors import InputError, format_unknown_name, quote_value
from slatelab.scenarios.evaluate import DecisionLogSettings

_MAX_TYPES, _MAX_STRATA = 100, 200
_ROUNDING_TOLERANCE = 0.01  # Of a sum of two logged probabilities.
_CERTAIN_PROBABILITY = 1 - 1e-6
_MAX_ACTION_COUNT_ERROR = 0.1  # The standard error with which one available action can be told from two.
_SHARE_ERRORS = 4  # In standard errors.
_MIN_CATALOG_ITEMS = 20  # With fewer demoted items in a stratum, the log is taken to show all of them.
_MAX_UNSEEN_SHARE = 0.2  # Of the demoted rows, for the items that occur once.
_AGGREGATES = {"count": "sum", "weight": "sum", "low": "min", "high": "max"}


@dataclass(frozen=True)
class DemotionSummary:
    """What is demoted, for the text of a result."""

    policy_name: str
    column: str
    types: list[str]  # As the log spells them.
    cut: float


@dataclass(frozen=True, eq=False)
class Demotion:
    """A demotion, and where a log gives p. Without `share_column` and `shares`, that is from the propensity."""

    summary: DemotionSummary
    type_codes: Ints
    share_column: str | None = None
    stratum_column: str | None = None
    shares: Floats | None = None  # p by the code of `stratum_column` + 1, which is 0 for an empty cell or no column.
    is_serving_random: bool = False  # Whether the propensities are those of `random_serving`.

    def read_demoted_mask(self, rows: Log) -> Bools:
        """Which of `rows` show a demoted type."""
        return np.isin(rows.read_labels(self.summary.column, needed=False).codes, self.type_codes)

    def read_probabilities(self, rows: Log) -> Floats:
        """The probability of each logged action in `rows`. Where p is 1, it is unchanged."""
        is_demoted, cut = self.read_demoted_mask(rows), self.summary.cut
        propensity = read_action_shares(rows) if self.is_serving_random else _read_propensities(rows)
        share = self._read_shares(rows, is_demoted, propensity)
        # Rounding can leave less for the other types than the propensity of one of them.
        other_weight = 1 + cut * compute_weight(share, np.maximum(1 - share, propensity))
        return propensity * np.where(is_demoted, 1 - cut * (share < _CERTAIN_PROBABILITY), other_weight)

    def _read_shares(self, rows: Log, is_demoted: Bools, propensity: Floats) -> Floats:
        if self.shares is not None:
            return self.shares[_read_strata(rows, self.stratum_column)]
        if not self.share_column:
            return np.where(is_demoted, propensity, 1 - propensity)
        share = rows.read_numbers(self.share_column, PROBABILITY)
        rows.reject_rows(
            np.where(is_demoted, share, 1 - share) < propensity - _ROUNDING_TOLERANCE,
            self.share_column,
            "contradicts the propensity",
            f"It must hold the logging policy's probability of {format_list(self.summary.types, 'or')}, whatever was "
            "shown.",
        )
        return share


def list_item_types(log: Log, action_column: str | None, type_column: str | None) -> list[str]:
    """The types in `log` that could be demoted: those of `type_column` or, without one, of any column of types."""
    names = [log.get_column(type_column)] if type_column else _list_type_columns(log, action_column)
    columns = (log.profile[name] for name in names)
    labels = (
        column.labels[code].strip()
        for column in columns
        if type_column or column.distinct_count <= _MAX_TYPES
        for code in np.argsort(-column.counts, kind="stable")[:_MAX_TYPES]
    )
    return list(dict.fromkeys(labels))


def resolve_demotion(log: Log, settings: DecisionLogSettings) -> Demotion:
    """The demotion that `settings` describe. If `log` does not identify it, the error says what is needed."""
    _check_propensities(log, settings)
    column, codes = _find_types(log, settings)
    names = log.read_vocabulary(column).names
    types = [names[code] for code in codes]
    if (row_share := log.read_vocabulary(column).counts[codes].sum() / log.row_count) == 1:
        raise InputError(f"Every row shows {format_list(types, 'or')}, so the log has nothing to serve in its place.")
    demotion = Demotion(DemotionSummary(f"demote {', '.join(types)}", column, types, settings.cut), codes)
    if settings.estimate_propensities:
        return replace(demotion, shares=np.array([row_share]), is_serving_random=True)
    log.check_chunks(_read_propensities)
    sample = _sample_rows(log, column, types)
    _check_exploration(log, sample, types)
    if settings.type_propensity:
        return replace(demotion, share_column=log.get_column(settings.type_propensity))
    if _has_one_alternative(sample):
        return demotion
    for stratum in _list_strata(log, column, settings):
        strata = log.profile[stratum].codes[sample.index] + 1 if stratum else 0
        is_plausible = _compute_shares(_tabulate_items(sample.assign(stratum=strata))) is not None
        if is_plausible and (shares := _read_stratum_shares(log, demotion, stratum)) is not None:
            return replace(demotion, stratum_column=stratum, shares=shares)
    raise QuestionError(_ask_for_share(log, sample, types))


def _check_propensities(log: Log, settings: DecisionLogSettings) -> None:
    """Only whole sessions can do without logged propensities, because they show whether serving was random."""
    can_estimate = infer_feedback_kind(log) == "sequential" and "weight" not in log.roles
    if can_estimate if settings.estimate_propensities else "propensity" in log.roles:
        return
    answers = [Answer("Types were served at random, in fixed shares", settings={"estimate_propensities": True})]
    text = "Demoting a type needs a column with the logging policy's probability of each action, the role 'propensity'."
    raise QuestionError(Question(text, answers * can_estimate))


def _check_exploration(log: Log, sample: pd.DataFrame, types: Sequence[str]) -> None:
    """Rows that show a demoted type with certainty stay as they are, so that the cut does not apply to them."""
    certain_share = float((sample["propensity"][sample["is_demoted"]] >= _CERTAIN_PROBABILITY).mean())
    if certain_share == 1:
        raise InputError(
            f"The logging policy served {format_list(types, 'or')} only with probability 1, so the log cannot show "
            "what serving it less often would do. Withhold it at random on some requests, and log each propensity."
        )
    if certain_share >= OVERLAP_TOLERANCE:
        log.diagnostics.append(create_note("estimators.partial_demotion", share=certain_share))


def _read_propensities(rows: Log) -> Floats:
    return rows.read_numbers(rows.roles["propensity"], PROPENSITY)


def _list_type_columns(log: Log, action_column: str | None) -> list[str]:
    """The action's column, and then those with a few words that the action determines."""
    if not action_column:
        return []
    action = log.profile[action_column]
    columns = (log.profile[name] for name in log.columns[:MAX_SEARCHED_COLUMNS] if name != action_column)
    return [action_column] + [
        each.name
        for each in columns
        if each.type == "text" and 1 < each.distinct_count <= _MAX_TYPES and each.is_constant_within(action)
    ]


def _find_types(log: Log, settings: DecisionLogSettings) -> tuple[str, Ints]:
    """The first column that holds all the demoted types, and their codes."""
    action, stated = log.roles["action"], settings.item_type
    columns = [log.get_column(stated)] if stated else _list_type_columns(log, action)
    codes = {each: find_label_indices(settings.demote, log.read_vocabulary(each).names) for each in columns}
    column = min(columns, key=lambda each: np.count_nonzero(codes[each] < 0))
    if codes[column].min() >= 0:
        return column, np.unique(codes[column])
    name, known = settings.demote[int(codes[column].argmin())], list_item_types(log, action, stated)
    spare = (log.profile[each] for each in log.list_spare_columns()[:MAX_SEARCHED_COLUMNS] if each != column)
    answers = [
        Answer(f"{quote_value(each.name)} holds the item types", settings={"item_type": each.name})
        for each in spare
        if each.is_label and each.distinct_count <= _MAX_TYPES
        if find_label_indices(settings.demote, each.labels).min() >= 0
    ]
    raise QuestionError(Question(format_unknown_name("item type", name, known), answers[:3]))


def _sample_rows(log: Log, type_column: str, types: Sequence[str]) -> pd.DataFrame:
    """The valid rows of the profile of `log`, with the columns of `_tabulate_items` except "stratum"."""
    profile, roles = log.profile, log.roles
    codes = find_label_indices(types, profile[type_column].labels)
    columns = {
        "action": profile[roles["action"]].codes,
        "is_demoted": np.isin(profile[type_column].codes, codes[codes >= 0]),
        "propensity": profile[roles["propensity"]].numbers,
        "weight": profile[roles["weight"]].numbers if "weight" in roles else 1.0,
    }
    return pd.DataFrame(columns).dropna()


def _has_one_alternative(sample: pd.DataFrame) -> bool:
    """The mean of 1 / propensity over the other types' rows, and 0 elsewhere, is their number of available actions."""
    if sample["action"][~sample["is_demoted"]].nunique() == 1:
        return True
    weight = sample["weight"].to_numpy() / sample["weight"].mean()
    inverse = compute_weight(1, sample["propensity"].to_numpy()) * ~sample["is_demoted"].to_numpy()
    mean = float(np.mean(weight * inverse))
    error = float(np.linalg.norm(weight * (inverse - mean))) / len(sample)
    return error < _MAX_ACTION_COUNT_ERROR and not is_mean_weight_biased(mean, error)


def _list_strata(log: Log, type_column: str, settings: DecisionLogSettings) -> Iterator[str | None]:
    """None, and then the columns that the logging policy could depend on, from the fewest values to the most."""
    yield None
    names = [*log.list_spare_columns()[:MAX_SEARCHED_COLUMNS], *map(log.get_column, settings.features or ())]
    names += [log.roles[role] for role in ("step", "position", "time") if role in log.roles]
    action = log.profile[log.roles["action"]]
    columns = [log.profile[name] for name in dict.fromkeys(names) if name != type_column]
    columns = [each for each in columns if each.distinct_count <= _MAX_STRATA and each.varies_within(action)]
    yield from (each.name for each in sorted(columns, key=lambda each: each.distinct_count))


def _read_strata(rows: Log, column: str | None) -> Ints:
    return rows.read_labels(column, needed=False).codes + 1 if column else np.zeros(rows.row_count, int)


def _tabulate_items(rows: pd.DataFrame) -> pd.DataFrame:
    """By "stratum" and demoted "action", or −1 for all others: the columns of `_AGGREGATES`."""
    rows = rows.assign(action=rows["action"].where(rows["is_demoted"], -1))
    return rows.groupby(["stratum", "action"]).agg(
        count=("weight", "size"), weight=("weight", "sum"), low=("propensity", "min"), high=("propensity", "max")
    )


def _read_stratum_shares(log: Log, demotion: Demotion, stratum_column: str | None) -> Floats | None:
    """`_compute_shares` on the whole `log`."""

    def tabulate_rows(rows: Log) -> pd.DataFrame:
        roles = rows.roles
        columns = {
            "stratum": _read_strata(rows, stratum_column),
            "action": rows.read_labels(roles["action"]).codes,
            "is_demoted": demotion.read_demoted_mask(rows),
            "propensity": _read_propensities(rows),
            "weight": np.nan_to_num(rows.read_valid_numbers(roles["weight"])) if "weight" in roles else 1.0,
        }
        return _tabulate_items(pd.DataFrame(columns))

    return _compute_shares(pd.concat(log.map_chunks(tabulate_rows)).groupby(level=[0, 1]).agg(_AGGREGATES))


def _compute_shares(table: pd.DataFrame) -> Floats | None:
    """p by stratum from a `table` of `_tabulate_items`, or None unless it is fixed and fits the demoted rows' share.

    A sum that exceeds that share shows that the items are not always available, and so that p varies.
    """
    stratum, action = (table.index.get_level_values(level).to_numpy() for level in (0, 1))
    count, weight, low, high = table[list(_AGGREGATES)].to_numpy(float).T
    is_demoted = action >= 0
    if (low != high)[is_demoted].any():
        return None
    row_counts, sizes = np.bincount(stratum, count), np.maximum(np.bincount(stratum, weight), 1e-12)
    # The items that the log lacks have about as much probability as those that it shows once (Good 1953).
    is_catalog = np.bincount(stratum, is_demoted) >= _MIN_CATALOG_ITEMS
    unseen = np.bincount(stratum, weight * is_demoted * (count == 1)) * is_catalog
    shares, observed = (
        np.bincount(stratum, low * is_demoted) + unseen / sizes,
        np.bincount(stratum, weight * is_demoted),
    )
    expected = shares * sizes
    variance = np.abs(shares * (1 - shares)) * sizes**2 / np.maximum(row_counts, 1) + 1
    errors, variance, expected = (np.append(each, each.sum()) for each in (observed - expected, variance, expected))
    fits = np.abs(errors) <= _SHARE_ERRORS * np.sqrt(variance) + OVERLAP_TOLERANCE * expected
    return np.minimum(shares, 1) if fits.all() and unseen.sum() <= _MAX_UNSEEN_SHARE * observed.sum() else None


def _ask_for_share(log: Log, sample: pd.DataFrame, types: Sequence[str]) -> Question:
    share = np.average(sample["is_demoted"], weights=sample["weight"])

    def may_hold_share(column: ColumnProfile) -> bool:
        return column.is_probability and bool(abs(np.nanmean(column.numbers) - share) < 0.1 * share)

    columns = filter(may_hold_share, (log.profile[name] for name in log.list_spare_columns()[:MAX_SEARCHED_COLUMNS]))
    answers = [
        Answer(f"{quote_value(each.name)} holds it", settings={"type_propensity": each.name}) for each in columns
    ]
    names = format_list(types, "or")
    return Question(
        f"To demote {names}, the log must say how likely the logging policy was to serve it on the rows that show "
        "something else. That varies from row to row, and the logged action's probability does not give it. Log the "
        f"total probability of {names} on every row, and choose that column as the type's probability "
        "('type_propensity').",
        answers[:3],
    )
