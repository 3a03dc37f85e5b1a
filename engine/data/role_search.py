"""The search of a log's spare columns for the roles that no name has filled, by tests that an analysis supplies."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from slatelab.engine.data.log import Log
from slatelab.engine.data.profile import ColumnProfile
from slatelab.engine.data.roles import (
    MAX_SEARCHED_COLUMNS,
    NAME_REASON,
    ColumnSpec,
    RoleProposal,
    sort_by_name,
)
from slatelab.scenarios.base import LogSettings

type ColumnTest = Callable[[ColumnProfile], bool]


class RoleSearch:
    """Refines the `proposals` that the names and `settings` make for the `roles` of `log`."""

    def __init__(self, log: Log, roles: Sequence[ColumnSpec], settings: LogSettings) -> None:
        self.proposals = log.propose_roles(roles, settings)
        self._log, self._roles = log, {role.name: role for role in roles}

    def get_column(self, role: str) -> ColumnProfile | None:
        """The likeliest column of `role`, if it has one."""
        proposal = self.proposals.get(role)
        return self._log.profile[proposal.columns[0]] if proposal and proposal.columns else None

    def find_columns(self, test: ColumnTest, role: str = "", check_fit: bool = True) -> list[ColumnProfile]:
        """The spare columns that pass `test`. For a `role`: none if it is filled, and with `check_fit` all fit it."""
        if role in self.proposals:
            return []
        taken = self._log.ignored_columns | {each.columns[0] for each in self.proposals.values() if each.columns}
        names = [name for name in self._log.columns if name not in taken][:MAX_SEARCHED_COLUMNS]
        fits = self._roles[role].fits if role and check_fit else None
        columns = [self._log.profile[name] for name in names]
        return [column for column in columns if (not fits or fits(column)) and test(column)]

    def propose_role(self, role: str, columns: Sequence[ColumnProfile], can_settle: bool = False) -> None:
        """Propose `columns` for `role`, best first. If it `can_settle` and they are equivalent, nothing is asked."""
        if columns:
            is_settled = can_settle and all(map(columns[0].is_equivalent, columns[1:]))
            names = tuple(sort_by_name(self._roles[role], [column.name for column in columns]))
            self.proposals[role] = RoleProposal(names, self._roles[role].evidence, is_settled, is_inferred=True)

    def rank_suggestions(self, role: str, key: Callable[[ColumnProfile], Any]) -> None:
        """If only the values suggest columns for `role`, order them by `key`. Those of earlier roles come last."""
        proposal, spec = self.proposals.get(role), self._roles[role]
        if not (proposal and proposal.is_inferred and spec.fits):
            return
        del self.proposals[role]
        firm = {each.columns[0] for each in self.proposals.values() if each.columns and each.is_settled}
        leading = {each.columns[0] for each in self.proposals.values() if each.columns} - firm
        names = [name for name in dict.fromkeys([*proposal.columns, *leading]) if spec.fits(self._log.profile[name])]
        earlier_roles = list(self._roles)[: list(self._roles).index(role)]
        taken = {column.name for column in map(self.get_column, earlier_roles) if column}
        ranked = sort_by_name(spec, sorted(names, key=lambda name: key(self._log.profile[name])))
        self.proposals[role] = replace(proposal, columns=tuple(sorted(ranked, key=taken.__contains__)))

    def question_misfit(self, role: str, test: ColumnTest) -> None:
        """Unsettle `role` if only a name gave it its column, and that column's values fail `test`."""
        proposal, column = self.proposals.get(role), self.get_column(role)
        if proposal and column and proposal.reason == NAME_REASON and not test(column):
            self.proposals[role] = RoleProposal(proposal.columns, "Its name, but not its values", is_settled=False)

    def question_misfits(self, roles: Iterable[str]) -> None:
        """`question_misfit` for each of `roles` and its `fits`, and for a time of plain numbers beside real dates."""
        for role in roles:
            self.question_misfit(role, self._roles[role].fits or bool)
        self.question_misfit(
            "time",
            lambda column: (
                column.type != "number"
                or column.times is not None
                or not self.find_columns(lambda other: other.has_dates and other.is_complete)
            ),
        )
