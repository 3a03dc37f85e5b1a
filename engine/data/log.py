"""A user's log: its rows, and which column has which role."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from slatelab.engine.arrays import Ints
from slatelab.engine.core.diagnostics import create_note
from slatelab.engine.core.result import LogDescription
from slatelab.engine.data.columns import ColumnReader
from slatelab.engine.data.labels import find_label_indices
from slatelab.engine.data.long_columns import LongColumnReader
from slatelab.engine.data.names import match_column_family, normalize_header
from slatelab.engine.data.profile import LogProfile
from slatelab.engine.data.questions import Answer, Question, QuestionError, QuestionList
from slatelab.engine.data.roles import TIME_SPEC, ColumnSpec, HeaderIndex, RoleProposal, ask_about_roles, propose_roles
from slatelab.engine.data.rows import RowRange
from slatelab.engine.data.tables import Table
from slatelab.engine.text import format_list
from slatelab.scenarios.base import LogSettings
from slatelab.scenarios.errors import InputError, quote_value

MAX_SHORT_ROWS = 2**21  # A longer log is read in ranges, by workers if there are any.


class Log(RowRange):
    """A log, or in `map_chunks` a range of its rows. Methods take column names, which `assign_roles` provides."""

    def __init__(self, table: Table, name: str) -> None:
        super().__init__((LongColumnReader if table.row_count > MAX_SHORT_ROWS else ColumnReader)(table))
        self.name = name
        self.headers = HeaderIndex(table.column_names)
        self.profile = LogProfile(table)
        self.roles: dict[str, str] = {}
        self.inferred_roles: set[str] = set()  # The values alone proposed their columns.
        self.declined_roles: set[str] = set()  # The user has said that no column has these.
        self.ignored_columns: set[str] = set()  # From the setting 'ignore'.
        self._reserved_columns: set[str] = set()
        self._role_labels: dict[str, str] = {}
        self.diagnostics = self._reader.diagnostics  # The reader's decisions. Analyses append their own.
        self._family_columns: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        """A worker reads ranges of rows, and needs no profile."""
        return vars(self) | {"profile": None}

    def reset_roles(self) -> None:
        """Forget the roles, and all diagnostics but those of reading, so that an analysis can start again."""
        self.roles, self.inferred_roles, self.declined_roles = {}, set(), set()
        self.diagnostics[:] = [
            each for each in self.diagnostics if each.code.startswith("data.") and "role" not in each.parameters
        ]

    def propose_roles(self, roles: Sequence[ColumnSpec], settings: LogSettings) -> dict[str, RoleProposal]:
        """By role name, the columns that the names, the values and `settings` propose for `roles`."""
        self.ignored_columns = set(map(self.get_column, settings.ignore))
        reserved = settings.list_named_columns()
        self._reserved_columns = {column for name in reserved for column in self.headers.list_matches(name)}
        return propose_roles(roles, self.headers, self.profile, settings.columns, reserved)

    def assign_roles(
        self,
        roles: Sequence[ColumnSpec],
        settings: LogSettings,
        questions: QuestionList,
        proposals: Mapping[str, RoleProposal] | None = None,
    ) -> dict[str, str]:
        """The column of each of `roles` that the log has, by role name.

        A role that is not settled adds to `questions` and gets its likeliest column, so that further checks can add
        theirs. If a required role has no such column, all of them are raised.

        Args:
            proposals: By default those of `propose_roles` under `settings`.
        """
        proposals = self.propose_roles(roles, settings) if proposals is None else proposals
        ask_about_roles(roles, self.headers, proposals, questions)
        self._role_labels |= {role.name: role.label for role in roles}
        for role in roles:
            if (proposal := proposals.get(role.name)) and proposal.columns:
                self.roles[role.name] = column = proposal.columns[0]
                if proposal.is_inferred:
                    self.inferred_roles.add(role.name)
                    self.diagnostics.append(
                        create_note("data.inferred_role", role=role.name, label=role.label, column=column)
                    )
            elif proposal:
                self.declined_roles.add(role.name)
        if any(role.required and role.name not in self.roles for role in roles):
            questions.raise_questions()
        if "time" in self.roles and self.lacks_dates(self.roles["time"]):
            with questions.collect_errors():
                self._find_date_column(self.roles["time"])
        return dict(self.roles)

    def find_column(self, name: str) -> str | None:
        """The column called `name`, ignoring case and separators, or None."""
        return self.headers.find_column(name)

    def get_column(self, name: str) -> str:
        """The column called `name`, ignoring case and separators. An unknown name raises InputError."""
        return self.headers.get_column(name)

    def format_unset_advice(self, role: str) -> str:
        """How to disable `role`, on the page and in the command, for an error message."""
        return f"choose none for {self._role_labels[role]} (--column {role}=none)"

    def find_column_family(self, prefix: str, like: Mapping[str, str] | None = None) -> dict[str, str]:
        """The columns named `prefix<action>`, by action. If `like` is given, they must cover its actions, in order."""
        members = match_column_family(prefix, self.columns)
        self._family_columns.update(column for _, column in members)
        actions = [action for action, _ in members]
        if len(duplicates := np.flatnonzero(find_label_indices(actions, actions) != np.arange(len(actions)))):
            raise InputError(f"The log has two columns named {quote_value(members[duplicates[0]][1])}, or nearly so.")
        if not like or not members:
            return dict(members)
        indices = find_label_indices(like, actions)
        if absent := [prefix + action for action, index in zip(like, indices, strict=True) if index < 0]:
            raise InputError(f"The log has '{prefix}' columns for some actions, but lacks {format_list(absent)}.")
        return {action: members[index][1] for action, index in zip(like, indices, strict=True)}

    def read_family_indices(self, family: Mapping[str, str], action_column: str) -> Ints:
        """For each row, the index in `family` of its action in `action_column`."""
        actions = self.read_labels(action_column)
        indices = find_label_indices(actions.names, family)
        if indices.min() < 0:
            problem = f"holds an action that has no column among {format_list(family.values(), max_count=4)}"
            self.reject_rows(indices[actions.codes] < 0, action_column, problem)
        return indices[actions.codes]

    def list_spare_columns(self) -> list[str]:
        """The columns without a role, that no setting names and that belong to no family that was looked up."""
        used = {*self.roles.values(), *self._family_columns, *self._date_columns.values(), *self._reserved_columns}
        return [column for column in self.columns if column not in used]

    def describe_source(self) -> LogDescription:
        """The log's name, size, dates and assigned roles."""
        time_column = self.roles.get("time", "")
        dates = self._reader.date_ranges.get(self._date_columns.get(time_column, time_column)) or ()
        columns = {self._role_labels[role]: column for role, column in self.roles.items()}
        return LogDescription(self.name, self.row_count, tuple(map(str, dates)), columns, dict(self.roles))

    def _find_date_column(self, time_column: str) -> None:
        dated = self.profile.rank_time_columns(self.list_spare_columns())
        standard = [column for column in dated if normalize_header(column) in TIME_SPEC.keys]
        owners = [self.profile[self.roles[role]] for role in ("unit", "action", "campaign") if role in self.roles]
        dated = standard or [each for each in dated if not any(map(self.profile[each].is_constant_within, owners))]
        # The days of an export follow each other.
        consecutive = [
            each for each in dated if 0 < np.ptp(self.profile[each].days) < self.profile[each].distinct_count
        ]
        if len(dated := consecutive or dated) > 1:
            text = (
                f"Column {quote_value(time_column)} holds times of day, and their dates could be in "
                f"{format_list(dated, 'or')}. Which is it?"
            )
            others = {column: [other for other in dated if other != column] for column in dated}
            answers = [Answer(quote_value(column), settings={"ignore": rest}) for column, rest in others.items()]
            raise QuestionError(Question(text, answers))
        if dated:
            self._date_columns[time_column] = dated[0]
            if not standard:
                self.diagnostics.append(create_note("data.date_column", time_column=time_column, date_column=dated[0]))
