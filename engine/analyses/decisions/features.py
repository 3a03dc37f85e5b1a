"""The columns of a decision log that may be features. `fitting` checks them for leakage on the rows that it uses."""

from collections.abc import Sequence

from slatelab.engine.analyses.decisions.schema import LogSchema
from slatelab.engine.data import Log
from slatelab.engine.data.profile import ColumnProfile
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.evaluate import MAX_FEATURES, DecisionLogSettings

_MAX_CONTEXTS, _MAX_CONTEXT_LEVELS = 50, 20


def list_features(log: Log, settings: DecisionLogSettings, outcomes: Sequence[str]) -> list[str]:
    """The features that `settings` declare, or else the spare columns of `log`. None is among `outcomes`."""
    if settings.features is not None:
        columns = list(dict.fromkeys(map(log.get_column, settings.features)))
        forbidden = {*outcomes, *(log.roles.get(role) for role in ("action", "reward", "propensity"))}
        if leaking := [column for column in columns if column in forbidden]:
            raise InputError(
                f"Setting 'features' names {quote_value(leaking[0])}, which is not known before the action."
            )
        return log.profile.sort_by_values(columns)
    spare = (log.profile[column] for column in log.list_spare_columns() if column not in outcomes)
    columns = [each.name for each in spare if each.is_descriptive and each.type == log.get_column_type(each.name)]
    columns = log.profile.sort_by_values(columns)[:MAX_FEATURES]
    return _drop_action_functions(log, columns) if settings.estimate_propensities else columns


def list_training_columns(log: Log, schema: LogSchema) -> list[str]:
    """The features of `schema` and, unless they are declared, the position or step of `log`."""
    order_column = log.roles.get({"one_step": "position", "sequential": "step"}.get(schema.kind, ""))
    if schema.are_features_declared or not order_column or log.profile[order_column].times is not None:
        return list(schema.features)
    return [*schema.features, order_column]


def _drop_action_functions(log: Log, columns: list[str]) -> list[str]:
    """`columns` without those that the action determines, alone or with one other column.

    Without logged propensities the leakage check cannot find them, and they would make every action look certain.
    """
    action = log.profile[log.roles["action"]]
    contexts = [
        each
        for column in log.columns[:_MAX_CONTEXTS]
        if (each := log.profile[column]).distinct_count <= _MAX_CONTEXT_LEVELS
    ]
    keys = [(action.combine_with(context), context) for context in contexts]

    def follows_action(column: ColumnProfile) -> bool:
        return any(
            column.is_constant_within(key) and not column.is_constant_within(context)
            for key, context in keys
            if context is not column
        ) or column.is_constant_within(action)

    return [column for column in columns if not follows_action(log.profile[column])]
