"""The roles of a decision log's columns, from their names and from how their values relate to each other."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from slatelab.engine.analyses.decisions.name_hints import may_be_minimized, names_probability, names_score
from slatelab.engine.analyses.decisions.ranking.columns import (
    CLICK_MODEL_ROLES,
    RequestOrder,
    needs_click_model,
)
from slatelab.engine.analyses.decisions.roles import PROPENSITY_ROLES, ROLES
from slatelab.engine.analyses.decisions.structure import Structure, infer_structure
from slatelab.engine.data import TIME_SPEC, UNIT_SPEC, Log
from slatelab.engine.data.names import normalize_header, normalize_label
from slatelab.engine.data.profile import MIN_EVIDENCE, ColumnProfile
from slatelab.engine.data.questions import Answer, Question
from slatelab.engine.data.roles import CHOSEN_REASON, MAX_SEARCHED_COLUMNS, RoleProposal, sort_by_name
from slatelab.engine.data.validation.sampling import MIN_ASSOCIATION, measure_association
from slatelab.scenarios.errors import quote_value
from slatelab.scenarios.evaluate import MAX_CANDIDATES, DecisionLogSettings
from slatelab.scenarios.settings import UNSET

_MAX_PAIRED_COLUMNS = 30
_MAX_SAMPLING_RATES = 20
_MAX_USER_ROWS = 1000
_MIN_AGREEMENT = 0.9
_COPY_LOG_PROBABILITY = -20


def propose_decision_roles(log: Log, settings: DecisionLogSettings) -> dict[str, RoleProposal]:
    """`Analysis.propose_roles` for `log` under `settings`."""
    proposer = RoleProposer(log, settings)
    return proposer.proposals | ({"target": targets} if (targets := proposer.propose_targets()).columns else {})


class RoleProposer:
    """Makes `proposals`, by role name. `questions` and `structure` hold what the values leave open.

    Unless `allows_timed_sessions`, a session id with a time does not make sessions.
    """

    def __init__(self, log: Log, settings: DecisionLogSettings, allows_timed_sessions: bool = True) -> None:
        self._log, self._settings = log, settings
        self.proposals = log.propose_roles(ROLES, settings)
        self.structure = Structure()
        self.questions: list[Question] = []
        if (
            (step := self._get_roles().get("step"))
            and "time" not in self.proposals
            and log.profile[step].type == "time"
        ):
            self.proposals["time"] = RoleProposal((step,), TIME_SPEC.evidence)
        self._check_weight()
        self._pair_action_with_propensity()
        if not {"action", "reward"} <= self._get_roles().keys():
            return
        declined = [role for role, proposal in self.proposals.items() if not proposal.columns]
        self.structure = infer_structure(
            log, self._get_roles(), declined, [each.name for each in self._list_spare()], allows_timed_sessions
        )
        self.proposals |= self.structure.proposals
        self._propose_ranking_roles()
        self._propose_reward_time()
        if not self.structure.question:
            self._propose_event_id()
            self._propose_unit()

    @property
    def uses_click_model(self) -> bool:
        """Whether the proposals make a log of rankings that has no usable propensities."""
        roles = self._get_roles()
        return needs_click_model(roles, self._settings) and self._log.profile[roles["slate_id"]].repeat_count > 0

    def propose_targets(self) -> RoleProposal:
        """The spare columns that hold the logged actions' labels, or probabilities whose weights average about 1.

        In a ranking log, those that are named like scores.
        """
        roles, columns = self._get_roles(), []
        if "action" not in roles:
            return RoleProposal((), "")
        if self.uses_click_model:
            scores = (each.name for each in self._list_spare() if names_score(each.name) and each.is_complete)
            return RoleProposal(
                tuple(scores)[:MAX_CANDIDATES], "Named like a score", is_settled=False, is_inferred=True
            )
        actions = set(map(normalize_label, self._log.profile[roles["action"]].labels))
        propensity = self._log.profile[roles["propensity"]].numbers if "propensity" in roles else None
        for column in self._list_spare():
            is_probability = column.is_probability or (column.is_flag and names_probability(column.name))
            if is_probability and propensity is not None and (is_logged := propensity > 0).any():
                weight = column.numbers[is_logged] / propensity[is_logged]
                is_target = abs(weight.mean() - 1) <= 0.02 + 3 * weight.std() / len(weight) ** 0.5
            else:  # Flags and counts also hold small numbers, so numbered actions must be matched in full.
                is_target = column.is_label and column.is_complete and column.distinct_count <= 2 * len(actions)
                labels = set(map(normalize_label, column.labels)) if is_target else set()
                is_target &= labels <= actions if column.type == "text" else labels == actions and not column.is_flag
            columns += [column.name] * bool(is_target)
        reason = "Holds actions, or probabilities that fit the logging policy's"
        return RoleProposal(tuple(columns[:MAX_CANDIDATES]), reason, is_settled=False, is_inferred=True)

    def _get_roles(self) -> dict[str, str]:
        return {role: proposal.columns[0] for role, proposal in self.proposals.items() if proposal.columns}

    def _list_spare(self) -> list[ColumnProfile]:
        """The columns that neither the proposals nor the settings use."""
        taken = {*self._get_roles().values(), *map(self._log.find_column, self._settings.features or ())}
        columns = [column for column in self._log.list_spare_columns() if column not in taken]
        return [self._log.profile[column] for column in columns[:MAX_SEARCHED_COLUMNS]]

    def _check_weight(self) -> None:
        """Many things are called a weight. That of a row is at least 1 and, as a rule, depends on the reward."""
        if not (proposal := self.proposals.get("weight")) or proposal.reason == CHOSEN_REASON:
            return
        column, reward = self._log.profile[proposal.columns[0]], self._get_roles().get("reward")
        if not (column.is_complete and len(column.values) > 1 and column.values[0] >= 1):
            del self.proposals["weight"]
        elif normalize_header(column.name) == "weight" and reward:
            association = measure_association(
                np.nan_to_num(column.numbers), np.nan_to_num(self._log.profile[reward].numbers)
            )
            owners = [self._log.profile[each] for role, each in self._get_roles().items() if role in ("unit", "action")]
            is_attribute = any(
                map(column.is_constant_within, [*owners, *(each for each in self._list_spare() if each.is_identifier)])
            )
            if column.values[0] == 1 and association > MIN_ASSOCIATION and not is_attribute:
                return
            del self.proposals["weight"]
            if len(column.values) <= _MAX_SAMPLING_RATES and column.values[0] == 1:
                name = quote_value(column.name)
                answers = [
                    Answer("It does", {"weight": column.name}),
                    Answer(f"{name} means something else", {"weight": UNSET}),
                ]
                self.questions.append(Question(f"Does column {name} say how many events each row stands for?", answers))

    def _pair_action_with_propensity(self) -> None:
        """For the right pair, the inverse propensities of each action sum to about the number of rows."""
        action, propensity = self.proposals.get("action"), self.proposals.get("propensity")
        is_needless = self._settings.estimate_propensities or not self.proposals.keys().isdisjoint(PROPENSITY_ROLES[1:])
        if propensity and propensity.is_inferred and is_needless:
            del self.proposals["propensity"]
        elif action and propensity and (action.is_inferred or propensity.is_inferred):
            profile = self._log.profile
            pairs = list(product(action.columns[:_MAX_PAIRED_COLUMNS], propensity.columns[:_MAX_PAIRED_COLUMNS]))
            # A number that is constant per item, such as its price, fits as well as the item's name.
            pairs.sort(
                key=lambda pair: (
                    round(_compute_misfit(profile[pair[0]], profile[pair[1]]), 1),
                    profile[pair[0]].type != "text",
                )
            )
            for role, proposal, columns in zip(
                ("action", "propensity"), (action, propensity), zip(*pairs, strict=True), strict=False
            ):
                self.proposals[role] = replace(proposal, columns=tuple(dict.fromkeys(columns)))
        if (reward := self.proposals.get("reward")) and reward.is_inferred:
            taken = {column for role, column in self._get_roles().items() if role != "reward"}
            columns_left = [column for column in reward.columns if column not in taken]
            columns_left.sort(key=lambda column: _rank_reward(self._log.profile[column]))
            self.proposals["reward"] = replace(reward, columns=tuple(columns_left), is_settled=False)

    def _propose_ranking_roles(self) -> None:
        """The logging policy's score sorts the requests, and a flag for shuffles marks those that no score sorts.

        A score between 0 and 1 also looks like a propensity, which is no longer asked about once it is found.
        """
        guess = (
            self.proposals.pop("propensity")
            if (each := self.proposals.get("propensity")) and each.is_inferred
            else None
        )
        if not self.uses_click_model:
            self.proposals = {role: each for role, each in self.proposals.items() if role not in CLICK_MODEL_ROLES}
        elif "logger_score" not in self.proposals:
            profile, roles = self._log.profile, self._get_roles()
            order = RequestOrder(profile[roles["slate_id"]], profile[roles["position"]])
            targets = [profile[column] for column in filter(None, map(self._log.find_column, self._settings.target))]
            if columns := order.find_sorting_columns(self._list_spare()):
                self.proposals["logger_score"] = RoleProposal(tuple(columns), "Sorts each request", is_inferred=True)
            elif "randomized" not in self.proposals and (
                columns := order.find_shuffle_flags(self._list_spare(), targets)
            ):
                reason = "Marks requests in no particular order"
                self.proposals["randomized"] = RoleProposal(tuple(columns), reason, is_settled=False, is_inferred=True)
        if guess and "logger_score" not in self._get_roles():
            self.proposals["propensity"] = guess

    def _propose_reward_time(self) -> None:
        """A time that is filled on the rewarded rows, and on no others."""
        if "reward_time" in self.proposals:
            return
        is_rewarded = np.nan_to_num(self._log.profile[self._get_roles()["reward"]].numbers) != 0
        time, columns = self._get_roles().get("time"), []
        for column in (each.without_placeholder for each in self._list_spare()):
            if not column.is_complete and column.has_dates:
                is_filled = ~np.isnan(column.days)
                is_early = column.days < self._log.profile[time].days - 1 if time else False
                if (is_filled & is_rewarded & ~np.array(is_early)).sum() >= _MIN_AGREEMENT * (
                    is_filled | is_rewarded
                ).sum():
                    columns.append(column)
        if columns:
            latest = max(columns, key=lambda column: np.nanmean(column.days))
            self.proposals["reward_time"] = RoleProposal(
                (latest.name,), "A time on rewarded rows only", is_inferred=True
            )

    def _propose_event_id(self) -> None:
        """An id that rarely repeats, and then with the same action and reward against all odds, as after a join."""
        roles, profile = self._get_roles(), self._log.profile
        if "impression_id" in self.proposals:
            return
        action, reward = profile[roles["action"]], profile[roles["reward"]]
        log_shares = np.log(np.bincount(reward.codes + 1)[reward.codes + 1] / len(reward.codes))
        for column in self._list_spare():
            if not (
                column.is_identifier
                and column.is_complete
                and 0 < column.repeat_count < column.distinct_count
                and column.times is None
            ):
                continue
            is_repeat = pd.Index(column.codes).duplicated()
            is_improbable = log_shares[is_repeat].sum() < _COPY_LOG_PROBABILITY
            if is_improbable and not (action.varies_within(column) or reward.varies_within(column)):
                reason = "Repeats only with the same action and reward"
                self.proposals["impression_id"] = RoleProposal((column.name,), reason, is_inferred=True)
                return

    def _propose_unit(self) -> None:
        """An id that several rows share. If this misses a column whose rows are alike, `find_cluster` finds it."""
        if "unit" in self.proposals:
            return
        roles, profile, spare = self._get_roles(), self._log.profile, self._list_spare()
        episodes = [profile[roles[role]] for role in ("episode", "slate_id") if role in roles]
        candidates = [
            column
            for column in spare
            if _is_shared_id(column.without_placeholder, spare)
            and all(not key.repeat_count or column.is_constant_within(key) for key in episodes)
            and not column.is_constant_within(profile[roles["action"]])
        ]
        # An id that determines the action may be an item's. Of a user and a session, the user has fewer values.
        candidates.sort(key=lambda each: (profile[roles["action"]].is_constant_within(each), each.distinct_count))
        if columns := sort_by_name(UNIT_SPEC, [each.name for each in candidates]):
            self.proposals["unit"] = RoleProposal(tuple(columns), UNIT_SPEC.evidence, is_inferred=True)


def _rank_reward(column: ColumnProfile) -> tuple[bool, ...]:
    """A sort key that starts with what looks like clicks: nearly all 0 and 1, and not named like a harm."""
    is_flag = np.isin(column.numbers, (0, 1)).mean() >= _MIN_AGREEMENT
    return len(column.values) < 2, not is_flag, may_be_minimized(column.name)


def _compute_misfit(action: ColumnProfile, propensity: ColumnProfile) -> float:
    """The mean of |log(Σ 1 / propensity / rows)| over the actions, weighted by their frequency."""
    is_logged = (action.codes >= 0) & (propensity.numbers > 0)
    codes = action.codes[is_logged]
    totals = np.bincount(codes, 1 / propensity.numbers[is_logged])
    return float(np.abs(np.log(totals[codes] / len(codes))).mean()) if len(codes) else np.inf


def _is_shared_id(column: ColumnProfile, others: Sequence[ColumnProfile]) -> bool:
    """Words and small numbers can also be places or amounts, so they must have an attribute among `others`."""
    if not (column.is_identifier and column.times is None and 2 * column.counts.sum() >= len(column.codes)):
        return False
    if column.repeat_count < MIN_EVIDENCE or len(column.codes) > _MAX_USER_ROWS * column.distinct_count:
        return False
    if column.type == "text":
        return column.is_code
    return column.is_code or any(
        2 * other.distinct_count < column.distinct_count and other.is_constant_within(column) for other in others
    )
