"""What each column of a log is used for: the rows of the page's table, and the settings that an edit of one changes.

Settings are plain values by name, as the widgets return them. Under "columns" they hold only the user's own choices,
so that the engine infers and checks the other roles exactly as it does for the command.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from slatelab.engine.analyses.protocol import Analysis
from slatelab.engine.data.questions import Answer
from slatelab.engine.data.roles import CHOSEN_REASON, HeaderIndex, RoleProposal
from slatelab.engine.text import format_list
from slatelab.scenarios.base import LogSettings
from slatelab.scenarios.errors import quote_value
from slatelab.scenarios.settings import LIST_KINDS, UNSET, describe_settings

type Values = Mapping[str, Any]
type Proposals = Mapping[str, RoleProposal]

TARGET_SETTING = "target"
_MAX_ALTERNATIVES = 3
_DIRECTION_SETTINGS = ("lower_is_better", "higher_is_better")
_SETTING_LABELS = {
    TARGET_SETTING: "Candidate",
    "lower_is_better": "Guardrail, to keep low",
    "higher_is_better": "Guardrail, to keep high",
    "guardrails": "Guardrail",
    "features": "Feature",
    "ignore": "Ignore",
}


@dataclass(frozen=True)
class ColumnUse:
    """One option of a column's picker."""

    label: str
    role: str = ""  # The role that the column has, if any.
    setting: str = ""  # The setting that lists the column, if any.


NO_ROLE = ColumnUse("No role")


@dataclass(frozen=True)
class ColumnRow:
    """One row of the table."""

    use: ColumnUse = NO_ROLE
    reason: str = ""
    needs_review: bool = False  # Whether the engine would ask about it.


def list_uses(analysis: Analysis[Any]) -> list[ColumnUse]:
    """The uses that `analysis` has for a column, the common ones first."""
    fields = analysis.settings.model_fields
    common = [NO_ROLE]
    rare: list[ColumnUse] = []
    for role in analysis.roles:
        (rare if role.group else common).append(ColumnUse(role.label, role.name))
        if role.name == "reward" and "lower_is_better" in fields:
            common.append(ColumnUse(f"{role.label}, to keep low", role.name, "lower_is_better"))
    listed = [ColumnUse(label, setting=name) for name, label in _SETTING_LABELS.items() if name in fields]
    return [*common, *listed, *rare]


def list_column_settings(model: type[LogSettings]) -> dict[str, list[str]]:
    """The settings of `model` that name columns, each with the other words that it accepts, such as "uniform"."""
    hints = {name: spec.hints.get("column") for name, spec in describe_settings(model).items()}
    return {name: hint if isinstance(hint, list) else [] for name, hint in hints.items() if hint}


def list_names(value: Any) -> list[str]:
    """The column names in the `value` of a setting that holds one, several or none."""
    return [value] if isinstance(value, str) else list(value or ())


def get_displayed_roles(proposals: Proposals) -> dict[str, str]:
    """The column that the table shows for each role. Among columns whose names fit equally, it shows none."""
    return {
        role: proposal.columns[0]
        for role, proposal in proposals.items()
        if role != TARGET_SETTING and proposal.columns and (proposal.is_settled or proposal.is_inferred)
    }


def accept_proposals(values: Values, proposals: Proposals) -> dict[str, str]:
    """The "columns" of `values`, with the displayed roles that the engine would otherwise ask about."""
    displayed = get_displayed_roles(proposals)
    return {**values.get("columns", {})} | {
        role: column for role, column in displayed.items() if not proposals[role].is_settled
    }


def describe_columns(analysis: Analysis[Any], values: Values, proposals: Proposals) -> dict[str, ColumnRow]:
    """By column, the rows that have a use or a suggestion: roles first, and suggested candidates last."""
    uses, displayed = list_uses(analysis), get_displayed_roles(proposals)
    listed = {use.setting: list_names(values.get(use.setting)) for use in uses if use.setting}
    matches: dict[str, list[ColumnUse]] = {}
    for use in sorted(uses, key=lambda use: (not use.role, not use.setting)):
        columns = list_names(displayed.get(use.role)) if use.role else listed.get(use.setting, [])
        for column in columns:
            if not use.setting or column in listed[use.setting]:
                matches.setdefault(column, []).append(use)
    rows = {column: _describe_column(column_uses, proposals) for column, column_uses in matches.items()}
    for role in analysis.roles:
        proposal = proposals.get(role.name, RoleProposal((), ""))
        for column in () if role.name in displayed else proposal.columns:
            others = format_list([other for other in proposal.columns if other != column], "or", _MAX_ALTERNATIVES)
            reason = f"Could be {role.label}" + (f", and so could {others}" if others else "")
            rows.setdefault(column, ColumnRow(reason=reason, needs_review=True))
        for column in proposal.rejected:
            rows.setdefault(
                column, ColumnRow(reason=f"Named like {role.label}, but its values fit less or add nothing")
            )
    if TARGET_SETTING in proposals:
        for column in proposals[TARGET_SETTING].columns:
            rows.setdefault(column, ColumnRow(reason="Could be a candidate"))
    return rows


def assign_use(
    analysis: Analysis[Any], values: Values, column: str, use: ColumnUse, propose: Callable[[Values], Proposals]
) -> dict[str, Any]:
    """The changes to `values` after which `column` has `use` and no other.

    Args:
        propose: The proposals under some values. A role that it would give back to `column` becomes "none".
    """
    changes: dict[str, Any] = {}
    for name in _SETTING_LABELS:
        names = list_names(values.get(name))
        if name == use.setting:
            changes[name] = list(dict.fromkeys([*names, column]))
        elif column in names and not (name == "guardrails" and use.setting in _DIRECTION_SETTINGS and not use.role):
            changes[name] = [other for other in names if other != column] or _get_default(analysis, name)
    roles = changes["columns"] = {role: name for role, name in values.get("columns", {}).items() if name != column}
    if use.role:
        previous = get_displayed_roles(propose(values)).get(use.role)
        roles[use.role] = column
        # A direction that was given for the previous reward must not turn that column into a guardrail.
        for name in _DIRECTION_SETTINGS:
            if previous != column and previous in (names := list_names(changes.get(name, values.get(name)))):
                changes[name] = [other for other in names if other != previous] or _get_default(analysis, name)
    for _ in analysis.roles:
        displayed = get_displayed_roles(propose({**values, **changes}))
        declined = [role for role, name in displayed.items() if name == column and role != use.role]
        if not declined:
            break
        roles |= dict.fromkeys(declined, UNSET)
    return changes


def apply_answer(values: Values, answer: Answer) -> dict[str, Any]:
    """The changes to `values` that `answer` asks for."""
    changes: dict[str, Any] = {"columns": {**values.get("columns", {}), **answer.columns}}
    for name, value in answer.settings.items():
        if isinstance(value, list):
            value = tuple(dict.fromkeys([*list_names(values.get(name)), *value]))
        changes[name] = list(value) if isinstance(value, tuple) else value
    return changes


def match_settings(
    model: type[LogSettings], values: Values, column_names: Collection[str]
) -> tuple[dict[str, Any], list[str]]:
    """`values` for a log with `column_names`, spelled as it spells them; and the names that it lacks, now removed."""
    headers, absent = HeaderIndex(list(column_names)), []

    def match_names(names: list[str], keywords: Collection[str]) -> list[str]:
        matched = []
        for name in names:
            matches = headers.list_matches(name)
            if name in keywords or name in matches or len(matches) == 1:
                matched.append(name if name in keywords or name in matches else matches[0])
            else:
                absent.append(name)
        return matched

    kept = dict(values)
    kept["columns"] = {
        role: column for role, name in values.get("columns", {}).items() for column in match_names([name], ("", UNSET))
    }
    for name, keywords in list_column_settings(model).items():
        if values.get(name):
            spec, names = describe_settings(model)[name], match_names(list_names(values[name]), keywords)
            is_list = spec.kind in LIST_KINDS
            kept[name] = (names if is_list else names[0]) if names else None if spec.optional else []
    return kept, list(dict.fromkeys(absent))


def _describe_column(uses: list[ColumnUse], proposals: Proposals) -> ColumnRow:
    """The row of a column that has all of `uses`. Its picker shows the first."""
    use, proposal = uses[0], proposals.get(uses[0].role, RoleProposal((), CHOSEN_REASON))
    sentences = [proposal.reason]
    if not proposal.is_settled and len(proposal.columns) > 1:
        sentences.append(f"Next best: {quote_value(proposal.columns[1])}")
    for other in uses[1:]:
        if other.role or other.setting not in (*_DIRECTION_SETTINGS, "guardrails"):
            sentences += [f"Also: {other.label}"] * (not other.role or other.role != use.role)
        elif other.setting == "lower_is_better" and use.role != "reward":
            sentences.append("Lower is better")
    return ColumnRow(use, ". ".join(sentences), needs_review=not proposal.is_settled)


def _get_default(analysis: Analysis[Any], name: str) -> Any:
    return None if analysis.settings.model_fields[name].default is None else []
