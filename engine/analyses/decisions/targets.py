"""Target policies in the forms in which a log can hold them, and the reward predictions that it may bring."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from slatelab.engine.analyses.decisions.demotion import Demotion, resolve_demotion
from slatelab.engine.analyses.decisions.name_hints import names_action, names_probability, names_score
from slatelab.engine.analyses.decisions.roles import TARGET_ROLES
from slatelab.engine.analyses.decisions.saved_policies import SavedPolicy
from slatelab.engine.arrays import Array, Floats, Ints
from slatelab.engine.core.diagnostics import create_note, create_warning
from slatelab.engine.data import ANY_NUMBER, PROBABILITY, PROPENSITY, ColumnConstraint, ColumnSpec, Log
from slatelab.engine.data.labels import find_label_indices
from slatelab.engine.data.names import normalize_header
from slatelab.engine.data.partitions import Partition
from slatelab.engine.data.profile import ColumnProfile
from slatelab.engine.data.questions import Answer, Question, QuestionError
from slatelab.engine.models.reward import ActionProbabilities, RewardPredictions
from slatelab.engine.ope.feedback import FeedbackKind
from slatelab.engine.policies.off_policy.linear import LinearPolicy
from slatelab.engine.text import format_list
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.evaluate import UNIFORM, DecisionLogSettings

SINGLE_TARGET = "target"  # The name of a target policy that is the only one.
_SAMPLE_ROWS = 2**20
_ACTION_COUNT = ColumnConstraint("is not a whole number from 1 up", low=1, integer=True)

# (some rows of a log, the target policies' probabilities there) → the reward model's predictions
type RewardPredictor = Callable[[Log, Sequence[ActionProbabilities]], RewardPredictions]


def read_actions(rows: Log) -> Ints:
    """The code of each logged action in `rows`."""
    return rows.read_labels(rows.roles["action"]).codes


def is_uniform_target(log: Log, name: str) -> bool:
    """Whether `name` stands for the uniform policy, and not for a column of `log`."""
    return name.casefold() == UNIFORM and name not in log.columns


@dataclass(frozen=True, eq=False)
class TargetPolicy:
    """How a log holds one target policy."""

    name: str  # For the forms "probability" and "action", its column.
    form: Literal[
        "uniform", "uniform_by_row", "probability", "action", "distribution", "demotion", "saved", "saved_slate"
    ]
    action_codes: Ints = field(default_factory=lambda: np.zeros(0, int))  # Of the actions that it names.
    family: Mapping[str, str] = field(default_factory=dict)  # For a distribution: the column of each action.
    demotion: Demotion | None = None
    saved: SavedPolicy | None = None

    @property
    def is_complete(self) -> bool:
        """Whether the log gives its probability of every action, which a reward model needs."""
        return self.form not in ("probability", "uniform_by_row", "demotion", "saved_slate")

    def read_probabilities(self, rows: Log) -> ActionProbabilities:
        """Its probabilities on `rows`. For the form "saved_slate" they depend on the items above, and are NaN."""
        codes = self.action_codes
        match self.form:
            case "uniform":
                probability = 1 / len(codes)
                probabilities = np.full((1, len(codes)), probability)
                return ActionProbabilities(np.full(rows.row_count, probability), codes[None], probabilities)
            case "uniform_by_row":
                return ActionProbabilities(1 / rows.read_numbers(rows.roles["action_count"], _ACTION_COUNT))
            case "probability":
                return ActionProbabilities(rows.read_numbers(self.name, PROBABILITY))
            case "demotion":
                assert self.demotion
                return ActionProbabilities(self.demotion.read_probabilities(rows))
            case "saved":
                assert self.saved
                logged, matrix = self.saved.read_distribution(rows)
                return ActionProbabilities(logged, codes[None], matrix)
            case "saved_slate":
                return ActionProbabilities(np.full(rows.row_count, np.nan))
            case "action":
                chosen = codes[rows.read_labels(self.name).codes]
                return ActionProbabilities(
                    (chosen == read_actions(rows)).astype(float), chosen[:, None], np.ones((1, 1))
                )
            case "distribution":
                matrix = rows.read_distribution(self.family)
                logged = _take_per_row(matrix, rows.read_family_indices(self.family, rows.roles["action"]))
                return ActionProbabilities(logged, codes[None], matrix)


@dataclass(frozen=True, eq=False)
class TargetSet:
    """The target policies of a log, with the action codes that they share."""

    policies: Sequence[TargetPolicy] = ()
    action_names: Sequence[str] = ()  # By code: first the logged actions, then those that only a policy names.
    logged_action_count: int = 0
    prediction_family: Mapping[str, str] = field(default_factory=dict)  # The usable `q_hat_` column of each action.

    @property
    def complete_indices(self) -> list[int]:
        return [index for index, policy in enumerate(self.policies) if policy.is_complete]

    def read_columns(self, rows: Log, predictor: RewardPredictor | None) -> Partition:
        """The "row" and "action" of `rows`, the logged action's probability ("target", i), and any predictions."""
        probabilities = [policy.read_probabilities(rows) for policy in self.policies]
        columns: Partition = {("target", index): each.logged for index, each in enumerate(probabilities)}
        columns |= {"row": np.arange(rows.start_row, rows.start_row + rows.row_count), "action": read_actions(rows)}
        for policy in self.policies:
            columns |= policy.saved.read_inputs(rows) if policy.saved and policy.form == "saved_slate" else {}
        complete = self.complete_indices
        if predictor:
            columns["predicted"], expected = predictor(rows, [probabilities[index] for index in complete])
            columns |= {("expected", index): values for index, values in zip(complete, expected, strict=True)}
        if len(self.action_names) > self.logged_action_count:
            is_unlogged = (np.arange(len(self.action_names)) >= self.logged_action_count).astype(float)
            for index in complete:
                unsupported = probabilities[index].compute_expectation(is_unlogged)
                columns["unsupported", index] = np.broadcast_to(unsupported, rows.row_count)
        return columns

    def create_logged_predictor(self) -> RewardPredictor | None:
        """The reward model that the log's `q_hat_<action>` columns hold, if it has any."""
        if not (family := self.prediction_family):
            return None
        column_of_action = np.full(len(self.action_names), -1)
        column_of_action[find_label_indices(family, self.action_names)] = np.arange(len(family))

        def compute_expected(predictions: Floats, target: ActionProbabilities) -> Floats:
            assert target.actions is not None and target.probabilities is not None
            columns = column_of_action[target.actions]
            if columns.min() < 0:
                missing = format_list(
                    (self.action_names[code] for code in np.unique(target.actions[columns < 0])), "or"
                )
                raise InputError(f"The log has 'q_hat_' columns, but none for the action {missing}.")
            if len(columns) > 1:
                return _take_per_row(predictions, columns[:, 0])
            total = np.zeros(len(predictions))
            for column, probability in zip(columns[0], target.probabilities.T, strict=True):
                total += probability * predictions[:, column]
            return total

        def read_predictions(rows: Log, targets: Sequence[ActionProbabilities]) -> RewardPredictions:
            predictions = rows.read_matrix(family)
            logged = _take_per_row(predictions, rows.read_family_indices(family, rows.roles["action"]))
            return logged, [compute_expected(predictions, target) for target in targets]

        return read_predictions


def resolve_targets(
    log: Log, settings: DecisionLogSettings, saved: Iterable[SavedPolicy], kind: FeedbackKind
) -> TargetSet:
    """The target policies that `settings` names, or else the one that the columns of `log` hold, if any.

    `saved` are the `policies` of `settings`, and `kind` is that of the log.
    """
    resolver, predictions = _TargetResolver(log), log.find_column_family("q_hat_")
    resolver.add_actions(predictions)
    policies = resolver.resolve_policies(settings)
    for each in saved:
        assert isinstance(each.content, LinearPolicy)
        codes = resolver.add_actions(each.content.actions)
        policies.append(TargetPolicy(each.name, "saved_slate" if kind == "slate" else "saved", codes, saved=each))
    if predictions and not any(policy.is_complete for policy in policies):
        log.diagnostics.append(create_note("decisions.predictions_unused"))
        predictions = {}
    return TargetSet(policies, resolver.action_names, resolver.logged_count, predictions)


def find_predicted_targets(log: Log, targets: TargetSet) -> list[int]:
    """The indices of the `targets` whose column in `log` seems to predict the reward, unless a role says otherwise.

    A predicted click rate can give weights that average 1 by coincidence, and then passes every overlap check.
    """
    reward = log.profile[log.roles["reward"]]
    return [
        index
        for index, policy in enumerate(targets.policies)
        if policy.form == "probability"
        and policy.name != log.roles.get("target_propensity")
        and (names_score(policy.name) or _is_calibrated(log.profile[policy.name], reward))
    ]


def _is_calibrated(prediction: ColumnProfile, reward: ColumnProfile) -> bool:
    """Whether a 0/1 `reward` has the mean of `prediction`, and rises with it at a slope that is clearly about 1."""
    is_present = ~np.isnan(prediction.numbers + reward.numbers)
    predicted, observed = prediction.numbers[is_present], reward.numbers[is_present]
    if not reward.is_flag or len(predicted) < 2 or not np.ptp(predicted):
        return False
    mean_error = observed.std() / len(observed) ** 0.5
    slope, slope_error = np.cov(predicted, observed, bias=True)[0, 1] / predicted.var(), mean_error / predicted.std()
    has_same_mean = abs(predicted.mean() - observed.mean()) < 3 * mean_error + 0.05 * observed.mean()
    return bool(has_same_mean and slope > 3 * slope_error and abs(slope - 1) < 3 * slope_error + 0.1)


class _TargetResolver:
    """Decides each policy's form, and gives codes to the actions that only a policy names."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self.action_names = list(log.read_vocabulary(log.roles["action"]).names)
        self.logged_count = len(self.action_names)

    def add_actions(self, names: Iterable[str]) -> Ints:
        """The codes of `names`, which are new for unknown actions."""
        names = list(names)
        codes = find_label_indices(names, self.action_names)
        unknown = np.flatnonzero(codes < 0)
        codes[unknown] = len(self.action_names) + np.arange(len(unknown))
        self.action_names += [names[index] for index in unknown]
        return codes

    def resolve_policies(self, settings: DecisionLogSettings) -> list[TargetPolicy]:
        roles, family = self._log.roles, self._log.find_column_family("target_prob_")
        if settings.names_targets:
            self.add_actions(family)
            action_count = max(len(self.action_names), settings.actions or 0)
            policies = [self._resolve_name(name, action_count, settings.actions) for name in settings.target]
            if settings.demote:
                demotion = resolve_demotion(self._log, settings)
                policies.append(TargetPolicy(demotion.summary.policy_name, "demotion", demotion=demotion))
            return policies
        # A column whose name does not suggest its role was assigned explicitly, and so takes priority over the family.
        explicit = {
            role.name for role in TARGET_ROLES if role.name in roles and not _is_default_name(role, roles[role.name])
        }
        if family and not explicit:
            return [TargetPolicy(SINGLE_TARGET, "distribution", self.add_actions(family), family)]
        if "target_propensity" in (explicit or roles):
            return [TargetPolicy(roles["target_propensity"], "probability")]
        return [self._resolve_action_column(roles["target_action"])] if "target_action" in roles else []

    def _resolve_name(self, name: str, action_count: int, stated_count: int | None) -> TargetPolicy:
        log = self._log
        if is_uniform_target(log, name):
            if "action_count" in log.roles:
                return TargetPolicy(UNIFORM, "uniform_by_row")
            if action_count > (stated_count or action_count):
                raise InputError(f"Setting 'actions' is {stated_count}, but the log names {action_count:,} actions.")
            self.action_names += [f"unnamed {code}" for code in range(len(self.action_names), action_count)]
            return TargetPolicy(UNIFORM, "uniform", np.arange(action_count))
        if not log.find_column(name) and (
            family := log.find_column_family(f"{name}_prob_") or log.find_column_family(name)
        ):
            return TargetPolicy(name, "distribution", self.add_actions(family), family)
        column = log.get_column(name)
        return (
            self._resolve_action_column(column) if self._holds_actions(column) else TargetPolicy(column, "probability")
        )

    def _resolve_action_column(self, column: str) -> TargetPolicy:
        codes = self.add_actions(self._log.read_vocabulary(column).names)
        if codes.min(initial=self.logged_count) >= self.logged_count:
            raise InputError(
                f"Column {quote_value(column)} holds neither probabilities nor any action of column "
                f"{quote_value(self._log.roles['action'])}."
            )
        return TargetPolicy(column, "action", codes)

    def _holds_actions(self, column: str) -> bool:
        """Whether `column` holds a policy's chosen actions, and not its probabilities."""
        if self._log.get_column_type(column) != "number":
            return True
        values = self._read_sample(column, ANY_NUMBER)
        if (values != np.floor(values)).any():
            return False
        distinct = np.unique(values)
        is_known = find_label_indices((f"{value:.0f}" for value in distinct), self.action_names) >= 0
        if not np.isin(distinct, (0, 1)).all():
            return bool(np.mean(values > 1) > 0.05 and is_known.any())  # A few outliers are invalid probabilities.
        if names_probability(column) or names_action(column):
            return not names_probability(column)
        return bool(is_known.all()) and self._holds_binary_actions(column, values)

    def _holds_binary_actions(self, column: str, values: Floats) -> bool:
        """If 0/1 `values` are probabilities, they give weights whose mean is at most 1."""
        propensity_column = self._log.roles.get("propensity")
        weight = values / self._read_sample(propensity_column, PROPENSITY) if propensity_column else values
        are_actions = bool(not values.any() or weight.mean() > 1 + 4 * weight.std() / len(weight) ** 0.5)
        if not are_actions and self.logged_count == 2:
            answers = [Answer(role.label, {role.name: column}, {"target": ()}) for role in TARGET_ROLES]
            raise QuestionError(Question(f"Column {quote_value(column)} could hold probabilities or actions.", answers))
        self._log.diagnostics.append(create_warning("decisions.binary_target", column=column, are_actions=are_actions))
        return are_actions

    def _read_sample(self, column: str, constraint: ColumnConstraint) -> Floats:
        return self._log.slice_rows(0, min(self._log.row_count, _SAMPLE_ROWS)).read_numbers(column, constraint)


def _is_default_name(role: ColumnSpec, column: str) -> bool:
    return normalize_header(column) in {normalize_header(role.name), *role.keys}


def _take_per_row(matrix: Floats, columns: Ints) -> Array:
    """`matrix[i, columns[i]]` for each row i of a column-major `matrix`."""
    cells: Ints = columns.astype(np.intp) * len(matrix) + np.arange(len(matrix))
    return matrix.T.ravel()[cells]
