"""The outcomes of a decision log: which way the reward is better, and what else a candidate moves.

Any spare numeric column may be an outcome, unless it is a fact about the item, the user or the session. Importance
weights leave the mean of a column that precedes the action unchanged, so one that they move follows from it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from slatelab.engine.analyses.decisions.name_hints import (
    get_customary_direction,
    names_reward,
    names_score,
)
from slatelab.engine.analyses.decisions.schema import Guardrail, LogSchema, sample_shown_mask
from slatelab.engine.analyses.reward_meaning import get_stated_directions
from slatelab.engine.arrays import Bools, Floats
from slatelab.engine.core.diagnostics import Diagnostic, create_note, create_warning
from slatelab.engine.data import Log
from slatelab.engine.data.profile import ColumnProfile
from slatelab.engine.data.roles import MAX_SEARCHED_COLUMNS
from slatelab.engine.policies.off_policy.selection import Assessment
from slatelab.engine.stats.intervals import Z95, Estimate
from slatelab.scenarios.evaluate import DecisionLogSettings

_MAX_UNDECLARED = 12
_MAX_OWNERS = 10
_MAX_LEVELS = 100  # With more values, what looks like a candidate's probabilities could be a measured share.
_MIN_TRACKED_SCORE = 1.7  # Below that of a 95% interval, so that whatever a guardrail would flag is evaluated.
_MIN_DEPENDENCE_SCORE = 3
_HEADLINE_SIGNIFICANCE = 0.01  # Over all scanned columns.


def resolve_guardrails(
    log: Log, settings: DecisionLogSettings, cluster_column: str | None, is_shown: Bools
) -> dict[str, Guardrail]:
    """The guardrails that `settings` declare, and the possible outcomes of `log` that have a customary direction.

    `cluster_column` is the schema's, and `is_shown` is the result of `sample_shown_mask`.
    """
    stated, guardrails = get_stated_directions(log, settings), {}
    others = {log.roles["reward"], *map(log.find_column, settings.target), log.roles.get("target_score")}

    def get_direction(column: str) -> int:
        direction = get_customary_direction(column)
        return stated.get(column) or (0 if direction < 0 and settings.lower_is_better == () else direction)

    for column in (*map(log.get_column, settings.guardrails or ()), *(each for each in stated if each not in others)):
        direction = get_direction(column)
        guardrails[column] = Guardrail(
            direction or 1,
            True,
            not direction and settings.lower_is_better is None,
            is_presence=log.profile[column].is_presence_flag,
        )
    if settings.guardrails is None:
        features = set(map(log.find_column, settings.features or ()))
        named = [
            column
            for column in log.list_spare_columns()
            if column not in (*guardrails, *features) and get_direction(column)
        ]
        for column in _filter_outcomes(log, named, cluster_column, is_shown):
            guardrails[column] = Guardrail(get_direction(column), is_presence=log.profile[column].is_presence_flag)
    if assumed := [column for column, guardrail in guardrails.items() if guardrail.is_direction_assumed]:
        log.diagnostics.append(create_warning("decisions.assumed_direction", columns=assumed))
    if incomplete := [column for column in guardrails if (log.profile[column].codes[is_shown] < 0).any()]:
        log.diagnostics.append(create_note("decisions.empty_outcomes", columns=incomplete))
    return guardrails


def compute_shift_sums(shifts: Floats, deviation: Floats) -> Floats:
    """Σ x and Σ x² for x = `shifts` × `deviation`, with the shape (2, policies).

    `shifts` are w − 1, of the shape (policies, rows), and `deviation` is a column less its mean.
    """
    return np.array([shifts @ deviation, (shifts * shifts) @ (deviation * deviation)])


class OutcomeScanner:
    """Finds the spare columns of `log` that weights move. `draft` reads it, and `compute_shift_sums` adds them up.

    `other_targets` are spare columns that look like further candidates, whose probabilities depend on the action too.
    """

    def __init__(self, log: Log, draft: LogSchema, settings: DecisionLogSettings, other_targets: Sequence[str]) -> None:
        self._log, self._draft, self._other_targets = log, draft, other_targets
        self._is_shown = sample_shown_mask(log, draft.lists_unshown_items)
        spare = [] if settings.guardrails == () else log.list_spare_columns()[:MAX_SEARCHED_COLUMNS]
        taken = {*draft.guardrails, *(draft.features if draft.are_features_declared else ())}
        spare = [
            each
            for each in spare
            if each not in taken and log.profile[each].distinct_count > log.profile[each].is_complete
        ]
        spare = [each for each in spare if each not in other_targets or log.profile[each].distinct_count > _MAX_LEVELS]
        columns = _filter_outcomes(log, spare, draft.cluster_column, self._is_shown)
        if draft.uses_click_model:  # A ranker moves every feature of the items, and an outcome needs their examination.
            columns = list(filter(self._is_event, columns))
        self.means = {each: float(_get_values(log.profile[each])[self._is_shown].mean()) for each in columns}
        self.presence_columns = [column for column in columns if log.profile[column].is_presence_flag]

    def select_guardrails(self, shift_sums: Mapping[str, Floats], cluster_column: str | None) -> dict[str, Guardrail]:
        """The draft's guardrails, and without a direction the columns that a candidate may move.

        Args:
            shift_sums: By column, the total of `compute_shift_sums` over the log.
            cluster_column: The schema's, which may be a user that the draft did not know.
        """
        log, draft = self._log, self._draft
        scores = {
            column: float((np.abs(totals) / np.sqrt(np.where(squares > 0, squares, np.inf))).max())
            for column, (totals, squares) in shift_sums.items()
        }
        undeclared = [*(column for column, each in draft.guardrails.items() if not each.is_declared), *scores]
        kept = _filter_outcomes(log, undeclared, cluster_column, self._is_shown)
        moved = sorted(
            (each for each in kept if each in scores and scores[each] >= self._get_min_score(each)),
            key=lambda each: -scores[each],
        )
        if omitted := [column for column in moved[_MAX_UNDECLARED:] if scores[column] > _MIN_DEPENDENCE_SCORE]:
            log.diagnostics.append(create_warning("decisions.omitted_outcomes", columns=omitted))
        return {column: each for column, each in draft.guardrails.items() if each.is_declared or column in kept} | {
            column: Guardrail(
                0, is_doubtful=self._is_doubtful(column, scores[column]), is_presence=column in self.presence_columns
            )
            for column in moved[:_MAX_UNDECLARED]
        }

    def _is_doubtful(self, column: str, score: float) -> bool:
        """Such a column gets a note and no question in the headline, whatever moves it."""
        is_expected = column in self._other_targets or names_score(column) or names_reward(column)
        return is_expected or (self._draft.kind != "one_step" and score < _MIN_DEPENDENCE_SCORE)

    def _get_min_score(self, column: str) -> float:
        """Events add up over an episode, whose length can change although no row's own action moves them."""
        if self._draft.kind == "one_step":
            return _MIN_TRACKED_SCORE
        return 0 if self._is_event(column) else _MIN_DEPENDENCE_SCORE

    def _is_event(self, column: str) -> bool:
        return bool(np.mean(_get_values(self._log.profile[column])[self._is_shown] == 0) > 0.5)


def review_outcomes(
    schema: LogSchema, assessments: Sequence[Assessment], leaders: Sequence[int]
) -> tuple[LogSchema, list[Assessment], list[Diagnostic]]:
    """`schema` and `assessments` without the unknown outcomes that did not move, and what to say about the others.

    `leaders` are the indices of the candidates that the result recommends, best first. A column that one of them moves
    beyond doubt becomes a question. One that moves only by its own 95% interval gets a note: among many columns that
    happens by chance, and yet it would have counted against the candidate if its direction were known.
    """
    unknown = [column for column, each in schema.guardrails.items() if not each.direction or each.is_direction_assumed]
    threshold = -ndtri(_HEADLINE_SIGNIFICANCE / 2 / max(schema.scanned_count * len(leaders), 1))

    def list_scores(column: str, indices: Sequence[int]) -> Iterator[float]:
        return (_compute_score(assessments[index].guardrails[column].uplift) for index in indices)

    def is_certain(column: str, score: float) -> bool:
        guardrail = schema.guardrails[column]
        return abs(score) > (Z95 if guardrail.is_declared else threshold) and not guardrail.is_doubtful

    scores = {column: max(list_scores(column, leaders), key=abs, default=0.0) for column in unknown}
    certain = [column for column in unknown if is_certain(column, scores[column])]
    possible = [column for column in unknown if column not in certain and abs(scores[column]) > Z95]
    diagnostics = [create_note("decisions.possible_outcomes", columns=possible)] * bool(possible)
    if certain:
        signs = [1 if scores[column] > 0 else -1 for column in certain]
        diagnostics.insert(0, create_warning("decisions.unknown_direction", columns=certain, signs=signs))
    trusted = [index for index, assessment in enumerate(assessments) if assessment.evaluation.trusted]
    visible = {
        column: guardrail
        for column, guardrail in schema.guardrails.items()
        if guardrail.direction
        or abs(scores[column]) > Z95
        or any(is_certain(column, score) for score in list_scores(column, trusted))
    }
    reviewed = [
        replace(each, guardrails={column: each.guardrails[column] for column in visible}) for each in assessments
    ]
    return replace(schema, guardrails=visible), reviewed, diagnostics


def _compute_score(change: Estimate) -> float:
    """`change` in standard errors, by the side of its 95% interval that faces 0."""
    margin = change.value - change.low if change.value > 0 else change.high - change.value
    return Z95 * change.value / margin if margin > 0 else 0.0


def _get_values(column: ColumnProfile) -> Floats:
    return (column.codes >= 0).astype(float) if column.is_presence_flag else np.nan_to_num(column.numbers)


def _filter_outcomes(log: Log, columns: Sequence[str], cluster_column: str | None, is_shown: Bools) -> list[str]:
    """Those of `columns` that hold numbers which can differ between two showings of one item, or to one user."""
    numeric = [
        each
        for column in columns
        if (each := log.profile[column]).is_presence_flag or (each.type == "number" and each.times is None)
    ]
    if not numeric:
        return []
    assigned = [log.roles.get(role) for role in ("action", "unit", "episode", "slate_id", "propensity")]
    spare = (log.profile[column] for column in log.list_spare_columns()[:MAX_SEARCHED_COLUMNS])
    owners = [log.profile[column] for column in (*assigned, cluster_column) if column]
    owners += [each for each in spare if each.is_identifier and each.is_code and each.repeat_count][:_MAX_OWNERS]

    def may_be_outcome(column: ColumnProfile) -> bool:
        if (
            column.name == cluster_column
            or (column.is_code and _get_values(column).all())
            or _get_values(column)[~is_shown].any()
        ):
            return False
        return not any(column.is_constant_within(owner) for owner in owners)

    return [column.name for column in numeric if may_be_outcome(column)]
