"""Logs with one row per request and item, shown or not, in which a target policy is a ranker.

Rows are sorted by request and then by position, with unshown items last. The items that are still available at a row
are therefore that row and the `later_count` rows after it.
"""

from collections.abc import Mapping

import numpy as np

from slatelab.engine.analyses.decisions.episodes import (
    Episodes,
    ProbabilityForms,
    compute_steps,
    compute_uniform_probabilities,
    pop_probability_forms,
    read_role_probabilities,
    reject_invalid_rows,
)
from slatelab.engine.analyses.decisions.schema import LogSchema, read_shown_positions
from slatelab.engine.analyses.decisions.targets import read_actions
from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.data import ANY_NUMBER, PROBABILITY, Log
from slatelab.engine.data.ordering import sort_steps
from slatelab.engine.data.partitions import Partition, select_rows
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.evaluate import DecisionLogSettings


def read_request_rows(rows: Log, schema: LogSchema) -> Partition:
    """Some `rows` of a log whose `schema` lists unshown items, with each ranker's ("score", name) as highest first."""
    position = read_shown_positions(rows)
    is_shown = ~np.isnan(position)
    columns = schema.read_outcomes(rows) | read_role_probabilities(rows, schema, is_shown)
    columns |= {"episode": rows.read_ids(rows.roles["slate_id"]), "order": position, "action": read_actions(rows)}
    columns["row"] = rows.start_row + np.arange(rows.row_count)
    if "logger_score" in rows.roles and {"propensity", "propensity_prefix"}.isdisjoint(rows.roles):
        columns["logger_score"] = rows.read_numbers(rows.roles["logger_score"])
    return columns | read_ranker_scores(rows, schema, is_shown)


def read_ranker_scores(rows: Log, schema: LogSchema, is_shown: Bools) -> Partition:
    """("score", name) of `rows` for each ranker of `schema` that has a column. Probabilities must fill `is_shown`."""
    columns: Partition = {}
    for name, ranker in schema.rankers.items():
        match ranker.form:
            case "probability":
                columns["score", name] = rows.read_numbers(name, PROBABILITY, is_shown)
            case "highest_first":
                columns["score", name] = rows.read_numbers(name)
            case "saved":
                columns["score", name] = schema.saved_policies[name].read_scores(rows)
            case "lowest_first":
                ranks = rows.read_numbers(name, needed=False)
                columns["score", name] = np.where(ranks >= ranker.min_rank, -ranks, ANY_NUMBER.low)
    return columns


def assemble_requests(
    rows: Partition, schema: LogSchema, roles: Mapping[str, str], settings: DecisionLogSettings
) -> Episodes:
    """The shown items among the `rows` of whole requests from `read_request_rows`.

    Args:
        roles: Those of the log of `schema`.
        settings: They give the logging policy's temperature.
    """
    requests = _RequestIndex(rows, roles)
    columns = select_rows(
        {
            name: column
            for name, column in rows.items()
            if name not in ("order", "logger_score", *(("score", each) for each in schema.rankers))
        },
        requests.shown_order,
    )
    step = columns["step"] = requests.shown_step
    logging = pop_probability_forms(columns, "propensity")
    if "logger_score" in rows:
        if settings.logger_temperature is None:
            raise InputError(
                "The logging policy's scores need the setting 'logger_temperature': 0 if it only sorted by them."
            )
        logging = requests.compute_probabilities(rows["logger_score"], settings.logger_temperature, False) | logging
        problem = "could not have put this item here at that value of the setting 'logger_temperature'"
        reject_invalid_rows(columns["row"][logging["conditional"] == 0], roles["logger_score"], problem)

    def compute_target(name: str) -> ProbabilityForms:
        match (ranker := schema.rankers[name]).form:
            case "uniform":
                return compute_uniform_probabilities(requests.shown_later_count + 1, step)
            case "probability":
                return {"conditional": rows["score", name][requests.shown_order]}
        return requests.compute_probabilities(rows["score", name], ranker.temperature, "marginal" in logging)

    forms = pop_probability_forms(columns, "target_role")
    targets = list(map(compute_target, schema.rankers)) or [forms] * len(schema.target_names)
    return Episodes(columns, logging, targets, requests.counts)


def reject_repeats(position_rows: Ints, item_rows: Ints, roles: Mapping[str, str]) -> None:
    """Raise InvalidRowsError for any `position_rows` or `item_rows`, which repeat that value within their request."""
    problem, advice = (
        f"is repeated within one {quote_value(roles['slate_id'])}",
        "Leave it empty for items that were not shown.",
    )
    reject_invalid_rows(position_rows, roles.get("position") or roles["shown"], problem, advice)
    reject_invalid_rows(item_rows, roles["action"], problem)


class _RequestIndex:
    """The order of `rows` by request and position, with unshown items last."""

    def __init__(self, rows: Partition, roles: Mapping[str, str]) -> None:
        self._order, is_repeated = sort_steps(rows["episode"], rows["order"])
        reject_repeats(rows["row"][is_repeated], rows["row"][sort_steps(rows["episode"], rows["action"])[1]], roles)
        self._request, self._is_sorted_shown = rows["episode"][self._order], ~np.isnan(rows["order"][self._order])
        self._step, self._later_count = compute_steps(self._request), compute_steps(self._request[::-1])[::-1]
        self.shown_order, self.shown_step, self.shown_later_count = (
            each[self._is_sorted_shown] for each in (self._order, self._step, self._later_count)
        )
        request_count = int(np.count_nonzero(self._step == 0))
        self.counts = {
            "requests": request_count,
            "empty requests": request_count - int(np.count_nonzero(self.shown_step == 0)),
        }

    def compute_probabilities(self, scores: Floats, temperature: float, with_marginal: bool) -> ProbabilityForms:
        """The probabilities of the shown rows under a ranker with `scores`, which are in the order of `rows`."""
        scores = scores[self._order]
        forms = {"conditional": _compute_next_item_probability(scores, self._later_count, temperature)}
        if with_marginal and not temperature:
            forms["marginal"] = _compute_position_probability(scores, self._request, self._step)
        return {form: values[self._is_sorted_shown] for form, values in forms.items()}


def _compute_next_item_probability(scores: Floats, later_count: Ints, temperature: float) -> Floats:
    """Each row's probability of coming next: exp(s / T) / Σ exp(s′ / T) over the remaining items (Plackett 1975).

    At T = 0 the highest score comes next, and ties are broken at random.
    """

    def compute_odds(difference: Floats) -> Floats:
        return np.exp(difference / temperature) if temperature else np.equal(difference, 0).astype(float)

    # The maximum remaining score, and the sum of the odds against it, by a scan that doubles its stride.
    maximum, total = scores.copy(), np.ones(len(scores))
    stride = 1
    while len(rows := np.flatnonzero(later_count >= stride)):
        near, far = maximum[rows], maximum[rows + stride]
        merged = np.maximum(near, far)
        total[rows] = total[rows] * compute_odds(near - merged) + total[rows + stride] * compute_odds(far - merged)
        maximum[rows] = merged
        stride *= 2
    return compute_odds(scores - maximum) / total


def _compute_position_probability(scores: Floats, request: Ints, step: Ints) -> Floats:
    """Each row's probability of being at its `step` when its request is sorted by score, with random ties."""
    order = np.lexsort((-scores, request))
    starts_tie = np.append(True, (np.diff(request[order]) != 0) | (np.diff(scores[order]) != 0))
    tie = np.empty(len(scores), np.intp)
    tie[order] = np.cumsum(starts_tie) - 1
    tie_start, tie_size = step[starts_tie][tie], np.bincount(tie)[tie]  # Sorting moves no row out of its request.
    probability: Floats = ((tie_start <= step) & (step < tie_start + tie_size)) / tie_size
    return probability
