"""What a trained policy shows to whom, and what a trained scorer ranks by, as text."""

from collections.abc import Sequence

from slatelab.engine.policies.off_policy.description import Audience, Condition, PolicyDescription, RankingFactor
from slatelab.engine.text import format_list, quote_label

_MIN_EVERYONE_SHARE = 0.95
_MIN_RULE_CONTRAST = 0.8  # If the shares inside and outside an audience differ by this much, its conditions decide.
_OPERATOR_WORDS = {"=": "is", "≠": "is not", "<": "is below", "≥": "is at least"}


def describe_policy(description: PolicyDescription, max_actions: int = 3) -> str:
    """One sentence with the factors of `description`, or with its `max_actions` largest audiences."""
    if description.factors:
        return f"Ranks by {format_list(map(_format_factor, description.factors), format_item=str)}."
    if not description.audiences:
        return "Ranks all items alike."
    return f"Shows {'; '.join(map(_format_audience, description.audiences[:max_actions]))}."


def _format_conditions(conditions: Sequence[Condition]) -> str:
    """The conjunction of `conditions`, as in "age is at least 41 and device is “phone”"."""

    def format_condition(condition: Condition) -> str:
        value = quote_label(condition.value) if isinstance(condition.value, str) else f"{condition.value:,.12g}"
        return f"{condition.column} {_OPERATOR_WORDS[condition.operator]} {value}"

    return " and ".join(map(format_condition, conditions))


def _format_audience(audience: Audience) -> str:
    share = "nearly everyone" if audience.share >= _MIN_EVERYONE_SHARE else f"{100 * audience.share:.2g}%"
    if not audience.conditions:
        return f"{quote_label(audience.action)} to {share}"
    is_rule = audience.inside_share - audience.outside_share >= _MIN_RULE_CONTRAST
    link = "where" if is_rule else "most often where"
    return f"{quote_label(audience.action)} to {share}, {link} {_format_conditions(audience.conditions)}"


def _format_factor(factor: RankingFactor) -> str:
    if factor.label is None:
        term = f"{'higher' if factor.weight > 0 else 'lower'} {factor.column}"
    else:
        term = f"{factor.column} {quote_label(factor.label)} {'first' if factor.weight > 0 else 'last'}"
    return f"{term} ({abs(factor.weight):.0%})"
