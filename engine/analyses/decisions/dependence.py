"""Whether rows that share an id depend on each other, under whatever name the id has.

A row's influence on an uplift is about ψ = (w − 1)(r − r̄). The design effect of an id is the variance of Σ ψ with its
groups as clusters, over that with independent rows (Kish 1965). Above 1, intervals that ignore the id are too narrow.

An action can also change what follows it, as when it ends a session. If it does not, w − 1 is uncorrelated with the
rewards on the other rows of its group. The sum of those products is the first-order effect that rows alone leave out.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from slatelab.engine.analyses.decisions.roles import EPISODE_ROLES
from slatelab.engine.analyses.decisions.schema import LogSchema, find_placeholder_id
from slatelab.engine.analyses.decisions.structure import INDEPENDENT_ROWS, create_session_answer, find_counter
from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.core.diagnostics import create_note
from slatelab.engine.data import Log
from slatelab.engine.data.profile import MIN_EVIDENCE, ColumnProfile
from slatelab.engine.data.questions import Answer, QuestionList
from slatelab.engine.data.roles import MAX_SEARCHED_COLUMNS
from slatelab.engine.ope.overlap import MIN_CLUSTERS
from slatelab.engine.stats.intervals import Z95
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.settings import UNSET

_MAX_KEYS = 20
_MAX_GROUPS = 2**14  # Of an id with more values, an evenly spaced subset is tested.
_MIN_GROUPS = 10  # A column with fewer effective values is a segment.
_MIN_DESIGN_EFFECT = 1.2
_MIN_SCORE, _MIN_TREND_SCORE, _MIN_CARRY_OVER_SCORE = 3, 2.5, 4  # In standard errors.
_MIN_CARRY_OVER_SHARE = 0.5  # Of the effect on the row itself, and against it.


class _Variances(NamedTuple):
    """For the reward's mean, and then for each policy's uplift. Arrays have the shape (1 + policies,)."""

    total: Floats  # Σ ψ
    by_row: Floats
    by_group: Floats
    relative_error: Floats  # Of the design effect, if it is 1.
    neighbor_correlation: Floats  # Of the groups' totals, in the order of their values.

    @property
    def design_effect(self) -> Floats:
        return _compute_ratio(self.by_group, self.by_row)


@dataclass(frozen=True)
class GroupKey:
    """An id whose values are tested, and how they map to at most `_MAX_GROUPS` groups."""

    column: str
    stride: int  # Only every `stride`-th code or hash is tested.
    group_count: int
    placeholder: int
    numbers: Floats | None = None  # For a long log's integers, whose order a hash would lose: those that are tested.

    @classmethod
    def from_log(cls, log: Log, key: ColumnProfile) -> Self:
        """For the column of `log` whose profile is `key`."""
        placeholder = find_placeholder_id(log, key.name)
        if not log.is_long:
            count = max(len(log.read_vocabulary(key.name).counts), 1)
            return cls(key.name, stride := -(-count // _MAX_GROUPS), -(-count // stride), placeholder)
        if key.type == "number" and not key.is_code:
            return cls(
                key.name, stride := -(-len(key.values) // _MAX_GROUPS), _MAX_GROUPS, placeholder, key.values[::stride]
            )
        # By the birthday problem. A quarter of the groups get a value, so that few get two.
        count = min(len(key.codes) ** 2 // max(int(key.counts @ (key.counts - 1)), 1), log.row_count)
        return cls(key.name, -(-4 * max(count, key.distinct_count) // _MAX_GROUPS), _MAX_GROUPS, placeholder)

    def assign_groups(self, rows: Log, ids: Ints | None = None) -> Ints:
        """The group of each of `rows`, or −1. `ids` is the result of `read_ids` on them, if that is at hand."""
        if self.numbers is not None:
            return pd.Index(self.numbers).get_indexer(pd.Index(rows.read_valid_numbers(self.column))).astype(np.int16)
        ids = rows.read_ids(self.column, needed=False) if ids is None else ids
        quotient, remainder = np.divmod(ids, self.stride)
        return np.where(
            (remainder == 0) & (ids >= 0) & (ids != self.placeholder), quotient % self.group_count, -1
        ).astype(np.int16)

    def compute_sums(self, groups: Ints, weights: Floats, reward: Floats, center: float, size: Floats) -> Floats:
        """Sums of the shape (terms, 1 + policies, groups).

        Args:
            groups: The result of `assign_groups`.
            weights: Any policies' importance weights, of the shape (policies, rows).
            reward: It averages about `center`.
            size: The sample weights.
        """
        rows = np.flatnonzero(groups >= 0)
        group, reward, size = groups[rows], reward[rows], size[rows]
        sums = []
        for factor in (size, *(size * (weight[rows] - 1) for weight in weights)):
            influence = factor * (reward - center)
            terms = (factor, factor * factor, factor * reward, influence, influence * influence)
            sums.append([np.bincount(group, term, self.group_count) for term in terms])
        return np.stack(sums, axis=1)


class _GroupSums(NamedTuple):
    key: ColumnProfile
    sums: Floats  # The total of `GroupKey.compute_sums` over the log.

    def compute_variances(self) -> _Variances:
        (size, *_), _, _, influence, squares = self.sums[..., self.sums[0, 0] > 0]
        total = influence.sum(axis=1)
        deviation = influence - np.outer(total, _compute_ratio(size, size.sum()))
        by_group, by_row = (deviation**2).sum(axis=1), squares.sum(axis=1)
        correlation = _compute_ratio((deviation[:, 1:] * deviation[:, :-1]).sum(axis=1), by_group)
        return _Variances(
            total, by_row, by_group, _compute_ratio(np.sqrt(2 * (squares**2).sum(axis=1)), by_row), correlation
        )

    def compute_carry_over_score(self) -> float:
        """The largest effect on other rows, in standard errors, among those that oppose the direct effect."""
        (size, *_), _, (reward, *_), *_ = self.sums
        shift, shift_squares, shifted_reward, influence, _ = self.sums[:, 1:]
        mean_shift = _compute_ratio(shift.sum(axis=1, keepdims=True), size.sum())
        shift, shifted_reward = shift - mean_shift * size, shifted_reward - mean_shift * reward
        effect = shift * (reward - _compute_ratio((size - 1) @ reward, size.sum())) - shifted_reward
        # Where a group keeps one random choice, its weights predict its other rewards without any carry-over.
        persistence = shift**2 - shift_squares + mean_shift**2 * size
        direct = influence.sum(axis=1)
        matters = (effect.sum(axis=1) * direct <= -_MIN_CARRY_OVER_SHARE * direct**2) | (
            np.abs(_compute_score(influence)) < Z95
        )
        scores = np.abs(_compute_score(effect))[matters & (_compute_score(persistence) < _MIN_SCORE)]
        return float(scores.max(initial=0))


class DependenceScanner:
    """Tests the ids of `log`, which `draft` can read. Give the sums over `keys` to `set_sums` first."""

    def __init__(self, log: Log, draft: LogSchema) -> None:
        self._log, self._draft, profile = log, draft, log.profile
        rewards = profile[draft.reward.column].numbers
        rewards = rewards[~np.isnan(rewards)]
        self.reward_scale = (
            float(np.abs(rewards).max(initial=0)) or 1.0
        )  # Fourth powers of large rewards would overflow.
        self.reward_center = float(rewards.sum()) / max(len(rewards), 1) / self.reward_scale
        is_grouped = draft.kind != "one_step" or draft.lists_unshown_items
        episode = log.roles[EPISODE_ROLES.get(draft.kind, EPISODE_ROLES["slate"])[0]] if is_grouped else None
        self._baseline = draft.cluster_column or episode
        self._tests_carry_over = not (
            is_grouped
            or draft.weight_column
            or draft.has_estimated_propensities
            or log.declined_roles & {"episode", "step"}
        )
        spare = [] if "unit" in log.declined_roles else log.list_spare_columns()[:MAX_SEARCHED_COLUMNS]
        # Long ids pass for Unix times.
        if "time" in log.inferred_roles and "unit" not in log.declined_roles and profile[log.roles["time"]].is_code:
            spare.append(log.roles["time"])
        features = {*(draft.features if draft.are_features_declared else ())}
        features |= {column for policy in draft.saved_policies.values() for column, _ in policy.inputs}
        keys = [
            key
            for column in spare
            if column not in features and self._may_cluster(key := profile[column].without_placeholder, episode)
        ]
        self._candidates = [key.name for key in sorted(keys, key=lambda key: not key.is_identifier)[:_MAX_KEYS]]
        assigned = {self._baseline, log.roles.get("episode")} if keys or self._tests_carry_over else set()
        self._sums: dict[str, _GroupSums] = {}
        self.keys: list[GroupKey] = []
        for column in (*self._candidates, *(column for column in log.columns if column in assigned)):
            with suppress(InputError):  # A spare column of rounded ids stops no analysis.
                group_key = GroupKey.from_log(log, profile[column].without_placeholder)
                group_key.assign_groups(log.slice_rows(0, profile.row_count if log.is_long else log.row_count))
                self.keys.append(group_key)

    def set_sums(self, sums: Mapping[str, Floats]) -> None:
        """Take the total of `GroupKey.compute_sums` over the log, by column."""
        self._sums = {
            column: _GroupSums(self._log.profile[column].without_placeholder, each) for column, each in sums.items()
        }

    def find_cluster(self, trains: bool, questions: QuestionList) -> str | None:
        """The column to cluster by: the draft's, unless another has a significantly larger design effect.

        Args:
            trains: Whether policies will be trained. They cannot learn from the column that splits off the holdout.
            questions: Gets a column with few values that matters, because it could also be a segment.
        """
        effects: dict[str, float] = {}
        baseline = self._sums[self._baseline].compute_variances().design_effect if self._baseline in self._sums else 1
        for column in filter(self._sums.__contains__, self._candidates):
            key, variances = self._sums[column].key, self._sums[column].compute_variances()
            effect, matters = _test_design_effect(key, variances, np.maximum(baseline, 1))
            has_few_values = key.effective_count < MIN_CLUSTERS
            if has_few_values:
                is_lost = (variances.total**2 > Z95**2 * variances.by_row) & (
                    variances.total**2 < Z95**2 * variances.by_group
                )
                matters &= is_lost & (np.arange(len(effect)) <= len(self._draft.target_names)) & (not self._baseline)
            if matters.any() and (
                has_few_values or (trains and not (key.is_code or (key.is_identifier and not self._baseline)))
            ):
                self._ask_about_key(key, trains, questions)
            elif matters.any():
                effects[column] = float(effect[matters].max())
        if not effects:
            return self._draft.cluster_column
        column = max(effects, key=effects.__getitem__)
        self._log.diagnostics.append(create_note("decisions.clustered", column=column, design_effect=effects[column]))
        return column

    def check_carry_over(self, questions: QuestionList) -> None:
        """Add to `questions` an id within which the action changes the other rows' rewards."""
        scores = {
            column: sums.compute_carry_over_score()
            for column, sums in self._sums.items()
            if self._tests_carry_over and sums.key.effective_count >= MIN_CLUSTERS
        }
        if scores and scores[column := max(scores, key=scores.__getitem__)] > _MIN_CARRY_OVER_SCORE:
            order = self._log.roles.get("step") or find_counter(self._log, column) or self._log.roles.get("time")
            questions.add_question(
                f"The action on one row changes what the other rows of its {quote_value(column)} earn, as when a "
                "choice ends a session. Judged row by row, the wrong candidate may win."
                + " To judge whole sessions, choose columns for the roles 'episode' and 'step'."
                * (not order),
                *([create_session_answer(column, order)] if order else []),
                INDEPENDENT_ROWS,
            )

    def _ask_about_key(self, key: ColumnProfile, trains: bool, questions: QuestionList) -> None:
        name = quote_value(key.name)
        if not trains:
            segment = Answer(f"{name} is a segment", settings={"ignore": [key.name]})
        elif "unit" in self._log.roles:
            segment = Answer(f"{name} is a feature (name any others too)", settings={"features": [key.name]})
        else:
            segment = Answer(f"{name} is a segment, and the log has no users", {"unit": UNSET})
        questions.add_question(
            f"Rows with the same {name} are alike. If its {key.distinct_count:,} values are users or accounts, the log "
            "holds less evidence than its rows suggest. If they are segments, such as regions, it does not.",
            Answer(f"{name} identifies users", {"unit": key.name}),
            segment,
        )

    def _may_cluster(self, key: ColumnProfile, episode: str | None) -> bool:
        profile = self._log.profile
        action = profile[self._log.roles["action"]]
        if key.type == "time" or key.effective_count < _MIN_GROUPS or key.repeat_count < MIN_EVIDENCE:
            return False
        if key.is_constant_within(action) or (episode and not key.is_constant_within(profile[episode])):
            return False
        # If users get several actions, a column that determines the action describes the item.
        user = self._baseline and profile[self._baseline]
        return not (user and action.is_constant_within(key) and not action.is_constant_within(user))


def _test_design_effect(key: ColumnProfile, variances: _Variances, baseline: Floats) -> tuple[Floats, Bools]:
    """The design effects of `key` relative to `baseline`, and which of them matter."""
    effect, correlation = variances.design_effect / baseline, variances.neighbor_correlation
    if key.type == "number":  # Neighboring values of a quantity, such as an age, are alike. Those of an id are not.
        effect = effect * (1 - np.maximum(correlation, 0))
    matters = effect > np.maximum(_MIN_DESIGN_EFFECT, 1 + _MIN_SCORE * variances.relative_error)
    if not key.is_identifier:
        matters[0] = False  # Segments differ in their rewards too, which widens no uplift.
        matters &= (key.type != "number") | (correlation * key.effective_count**0.5 < _MIN_TREND_SCORE)
    return effect, matters


def _compute_score(terms: Floats) -> Floats:
    """Σ `terms` over the last axis in standard errors, for independent terms with the mean 0."""
    return _compute_ratio(terms.sum(axis=-1), np.sqrt((terms * terms).sum(axis=-1)))


def _compute_ratio(numerator: Floats, denominator: Floats) -> Floats:
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.inf))
