"""Logs with one row per request and item: which items were shown, and what each ranker's column holds.

A ranker's column holds scores (highest first) or ranks (lowest first). Confusing the two reverses the ranker, and no
value tells them apart, so a column that could hold ranks needs a name or a setting that says which end is best.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from slatelab.engine.analyses.decisions.name_hints import names_rank, names_score
from slatelab.engine.analyses.decisions.ranking.columns import needs_click_model
from slatelab.engine.analyses.decisions.roles import has_repeated_ids
from slatelab.engine.analyses.decisions.saved_policies import SavedPolicy
from slatelab.engine.analyses.decisions.schema import Ranker, sample_shown_mask
from slatelab.engine.analyses.decisions.targets import is_uniform_target
from slatelab.engine.analyses.reward_meaning import get_stated_directions
from slatelab.engine.core.diagnostics import create_note, create_warning
from slatelab.engine.data import Log
from slatelab.engine.data.profile import ColumnProfile
from slatelab.engine.data.questions import Answer, QuestionList
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.evaluate import DecisionLogSettings

_SAMPLE_REQUESTS = 500  # Enough to tell what a column holds.
_MIN_RANK_AGREEMENT = 0.7


def lists_unshown_items(log: Log, settings: DecisionLogSettings, has_scorer: bool) -> bool:
    """Whether `log` has a row for every item of a request, so that the targets of `settings` are rankers.

    `has_scorer` says whether a saved scorer is among them.
    """
    if not ({"position", "shown"} & log.roles.keys() and has_repeated_ids(log, "slate_id")):
        return False
    if has_scorer or {"target_score", "logger_score", "shown"} & log.roles.keys():
        return True
    columns = list(filter(None, map(log.find_column, settings.target)))
    is_ranking = needs_click_model(log.roles, settings) and not (settings.estimate_propensities or settings.demote)
    if is_ranking and all(log.profile[each].type == "number" for each in (log.roles["position"], *columns)):
        return True
    stated = get_stated_directions(log, settings)
    for column in columns:
        if column in stated or names_score(column) or (names_rank(column) and _may_hold_ranks(log, column)):
            return True
    return (position := log.profile[log.roles["position"]]).type == "number" and not position.is_complete


def shows_several_items(log: Log) -> bool:
    """Whether any request of `log`, which lists unshown items, shows more than one."""
    is_shown, profile = sample_shown_mask(log, True), log.profile
    if not is_shown.any():
        column = log.roles.get("position") or log.roles["shown"]
        raise InputError(f"Column {quote_value(column)} marks no item as shown.")
    has_positions = (
        not profile.is_whole and "position" in log.roles and profile[log.roles["position"]].distinct_count > 1
    )
    return has_positions or bool(np.bincount(profile[log.roles["slate_id"]].codes + 1, is_shown)[1:].max(initial=0) > 1)


def resolve_rankers(
    log: Log,
    settings: DecisionLogSettings,
    names: Sequence[str],
    saved: Mapping[str, SavedPolicy],
    questions: QuestionList,
) -> dict[str, Ranker]:
    """The form of each ranker of `log`, which is none if roles give a target policy's probabilities instead.

    Args:
        names: The schema's `target_names`.
        saved: Its `saved_policies`.
        questions: Gets each column of which either end could be the best.
    """
    if not (settings.target or saved) and "target_score" not in log.roles:
        return {}
    stated = get_stated_directions(log, settings)

    def resolve_ranker(name: str) -> Ranker:
        if is_uniform_target(log, name):
            return Ranker("uniform")
        column = log.profile[name]
        ranks = Ranker("lowest_first", _find_min_rank(column) if _may_hold_ranks(log, name) else -math.inf)
        if name in stated:
            return Ranker("highest_first") if stated[name] > 0 else ranks
        if names_score(name):
            return Ranker("highest_first")
        if _may_hold_ranks(log, name) and names_rank(name):
            has_sentinels = bool(column.values[0] < ranks.min_rank)
            log.diagnostics.append(create_note("decisions.read_as_ranks", column=name, has_sentinels=has_sentinels))
            return ranks
        if _may_hold_ranks(log, name) and _equals_its_ranks(log, column, ranks.min_rank):
            questions.add_question(
                f"Column {quote_value(name)} numbers each request's items, and either end could be the best.",
                Answer("The lowest comes first", settings={"lower_is_better": [name]}),
                Answer("The highest comes first", settings={"higher_is_better": [name]}),
            )
            return ranks
        if not column.is_complete and not sample_shown_mask(log, True).all():
            return Ranker("probability")
        if names_rank(name):
            log.diagnostics.append(create_warning("decisions.read_as_scores", column=name))
        return Ranker("highest_first")

    return {
        name: Ranker("saved", temperature=0 if saved[name].is_scorer else 1)
        if name in saved
        else replace(resolve_ranker(name), temperature=settings.temperature)
        for name in names
    }


def _find_min_rank(column: ColumnProfile) -> float:
    """0 if about one item of each request has that rank, as one has the rank 1. Otherwise 0 marks unranked items."""
    zero_count, one_count = (np.count_nonzero(column.numbers == rank) for rank in (0, 1))
    return 0.0 if 0.7 * one_count <= zero_count <= 1.6 * one_count else 0.5


def _may_hold_ranks(log: Log, column: str) -> bool:
    """Whether `column` holds whole numbers from about 1, or the halves that ties give."""
    values = log.profile[column].values
    return bool(len(values) and (values % 0.5 == 0).all() and values[0] <= 1.5 and values[-1] > 1)


def _equals_its_ranks(log: Log, column: ColumnProfile, min_rank: float) -> bool:
    """Under any of the usual rules for ties. A sample that has torn the requests apart cannot rule it out."""
    requests = log.profile[log.roles["slate_id"]]
    if not log.profile.is_whole and np.mean(np.diff(requests.codes) == 0) < 0.4:
        return True
    rows = (requests.codes < _SAMPLE_REQUESTS) & (column.numbers >= min_rank)
    values = pd.Series(column.numbers[rows])
    rankings = (values.groupby(requests.codes[rows]).rank(method) for method in ("min", "average", "dense"))
    return any((ranks == values + (values.min() == 0)).mean() > _MIN_RANK_AGREEMENT for ranks in rankings)
