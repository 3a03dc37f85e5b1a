"""Column roles, and the proposal of a log's columns for them. A name proposes a role, and the values decide."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from slatelab.engine.data.names import normalize_header, normalize_header_stem, split_header
from slatelab.engine.data.profile import ColumnProfile, LogProfile
from slatelab.engine.data.questions import Answer, QuestionList
from slatelab.engine.text import format_list
from slatelab.scenarios.errors import InputError, format_unknown_name, quote_value
from slatelab.scenarios.settings import UNSET

CHOSEN_REASON, NAME_REASON = "Your choice", "Its name"
_MAX_ANSWERS = 3
MAX_SEARCHED_COLUMNS = 300  # The values of further columns propose no role.


@dataclass(frozen=True)
class ColumnSpec:
    """A role that an analysis needs a column for, with the label and help that the page shows."""

    name: str
    label: str
    help: str
    aliases: tuple[str, ...] = ()  # Other common names of its column.
    required: bool = False
    group: str = ""  # The page folds roles that have a group.
    expected: bool = False  # Most logs need it, so the page asks for it if no column fits.
    fits: Callable[[ColumnProfile], bool] | None = None  # Whether a column's values suit it. By default any do.
    evidence: str = "Its values"  # What `fits` found, as the reason for a proposal.

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(map(normalize_header, self.aliases))


@dataclass(frozen=True)
class RoleProposal:
    """The columns that could have a role, best first. Unless it is settled, the user must choose."""

    columns: tuple[str, ...]  # Empty and settled if the user has said that no column has the role.
    reason: str  # For the first column, as a phrase without a full stop.
    is_settled: bool = True
    is_inferred: bool = False  # Whether the values alone proposed it, which the result must then say.
    rejected: tuple[str, ...] = ()  # Columns whose names match, and whose values do not fit or repeat the first's.


_EVENTS = ("event", "created", "logged", "served", "shown", "impression", "request", "auction")
_DATE_WORDS = ("timestamp", "datetime", "date", "ts", "dt", "ds")
TIME_SPEC = ColumnSpec(
    "time",
    "Time",
    "When the row happened: a date, or a date and time.",
    (*_DATE_WORDS, "day", *(f"{event}_{when}" for event in _EVENTS for when in (*_DATE_WORDS, "time", "at"))),
    fits=lambda column: column.times is not None and column.is_complete,
    evidence="A date on every row",
)

CLICK_NAMES = ("click", "clicked", "clicks", "is_click", "is_clicked", "was_clicked")
SESSION_NAMES = ("session_id", "session", "ga_session_id", "visit_id", "episode_id")
STEP_NAMES = (
    *("timestep", "event_index", "hit_number", "turn", "seq", "impression_seq"),
    *(f"step_{ending}" for ending in ("number", "num", "no", "index", "idx", "id", "in_session")),
)
UNIT_SPEC = ColumnSpec(
    "unit",
    "User",
    "Who the row is about. Rows of one user are not independent.",
    ("user", "user_id", "uid", "unit_id", "visitor_id", "customer_id", "member_id", "viewer_id", "reader_id"),
    fits=lambda column: column.is_complete and column.repeat_count > 0,
    evidence="An id that several rows share",
)


class HeaderIndex:
    """Looks up a log's column names, ignoring case and separators."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.by_key: dict[str, list[str]] = {}
        for name in names:
            self.by_key.setdefault(normalize_header(name), []).append(name)

    def list_matches(self, name: str) -> list[str]:
        """The columns that equal `name` after normalization."""
        return self.by_key.get(normalize_header(name), [])

    def find_column(self, name: str) -> str | None:
        """The column called `name`, or None. An ambiguous name raises InputError."""
        matches = self.list_matches(name)
        if name in matches:
            return name
        if len(matches) > 1:
            raise InputError(f"{quote_value(name)} could be column {format_list(matches, 'or')}. Give its exact name.")
        return matches[0] if matches else None

    def get_column(self, name: str) -> str:
        """The column called `name`. An unknown or ambiguous name raises InputError."""
        if (column := self.find_column(name)) is None:
            raise InputError(format_unknown_name("column", name, [column[:60] for column in self.names[:200]]))
        return column


def match_column_names(
    roles: Sequence[ColumnSpec], headers: HeaderIndex, chosen: Mapping[str, str], reserved: Collection[str] = ()
) -> dict[str, list[str]]:
    """By role name, the matching columns: the chosen one, else one with the role's name, else those with an alias.

    Args:
        roles: The roles to match.
        headers: The log's columns.
        chosen: The user's column for some roles, by role name. UNSET or the empty string matches no column.
        reserved: Columns with another use, which no alias may match.
    """
    known = {normalize_header(role.name): role.name for role in roles}
    candidates: dict[str, list[str]] = {}
    for name, column in chosen.items():
        if normalize_header(name) not in known:
            raise InputError(format_unknown_name("column role", name, known.values()))
        is_unset = column in ("", UNSET) and column not in headers.names
        candidates[known[normalize_header(name)]] = [] if is_unset else [headers.get_column(column)]

    assigned = {column for columns in candidates.values() for column in columns}
    for key, name in known.items():
        if name not in candidates and (
            same_name := [column for column in headers.by_key.get(key, []) if column not in assigned]
        ):
            candidates[name] = same_name
    assigned.update(*candidates.values(), *map(headers.list_matches, reserved))
    unassigned = [
        (key, column) for key, columns in headers.by_key.items() for column in columns if column not in assigned
    ]
    stems = {column: normalize_header_stem(column) for _, column in unassigned}
    for role in roles:
        if role.name not in candidates:
            names = {normalize_header(role.name), *role.keys}
            exact = [column for key, column in unassigned if key in role.keys]
            approximate = [column for _, column in unassigned if stems[column] in names]
            candidates[role.name] = exact or approximate
    return candidates


def propose_roles(
    roles: Sequence[ColumnSpec],
    headers: HeaderIndex,
    profile: LogProfile,
    chosen: Mapping[str, str],
    reserved: Collection[str] = (),
) -> dict[str, RoleProposal]:
    """By role name, the proposal for each of `roles` that has one. The other arguments: see `match_column_names`.

    The values choose among several matching names. They also find the time, and columns to suggest for a role that is
    required or expected. UNSET in `chosen` rules out any column, whereas the empty string only rules out the names.
    """
    matches = match_column_names(roles, headers, chosen, reserved)
    choices = {normalize_header(role): column for role, column in chosen.items()}
    proposals: dict[str, RoleProposal] = {}
    for role in roles:
        columns, choice = matches[role.name], choices.get(normalize_header(role.name))
        if choice:
            proposals[role.name] = RoleProposal(tuple(columns), CHOSEN_REASON)
        elif columns:
            proposals[role.name] = _choose_by_values(role, profile, columns)
    if (time := proposals.get(TIME_SPEC.name)) and not time.is_settled:
        columns = _list_event_times(profile, list(time.columns), proposals) or list(time.columns)
        proposals[TIME_SPEC.name] = replace(time, columns=tuple(columns), is_settled=len(columns) == 1)
    for role in roles:
        is_sought = role is TIME_SPEC or (role.fits and (role.required or role.expected))
        if not is_sought or role.name in proposals or not role.fits:
            continue
        taken = {*(column for name in reserved for column in headers.list_matches(name))}
        guessed = {each.columns[0] for each in proposals.values() if each.is_inferred and not each.is_settled}
        taken |= {each.columns[0] for each in proposals.values() if each.columns} - guessed
        spare = [column for column in headers.names if column not in taken][:MAX_SEARCHED_COLUMNS]
        fitting = [column for column in spare if role.fits(profile[column])]
        fitting = _list_event_times(profile, fitting, proposals) if role is TIME_SPEC else sort_by_name(role, fitting)
        if role is not TIME_SPEC:
            fitting.sort(key=guessed.__contains__)  # An earlier role's guess may be wrong, so it stays an alternative.
        if fitting:
            proposals[role.name] = RoleProposal(tuple(fitting), role.evidence, role is TIME_SPEC, is_inferred=True)
    return proposals


def sort_by_name(role: ColumnSpec, columns: Sequence[str]) -> list[str]:
    """`columns`, starting with those whose names share a word with a name of `role`. It only orders suggestions."""
    words = {word for name in (role.name, *role.aliases) for word in split_header(name)} - {"id", "is"}
    return sorted(columns, key=lambda column: words.isdisjoint(split_header(column)))


def ask_about_roles(
    roles: Sequence[ColumnSpec], headers: HeaderIndex, proposals: Mapping[str, RoleProposal], questions: QuestionList
) -> None:
    """Add to `questions` each of `roles` whose entry in `proposals` is unsettled, or that is required and has none."""
    for role in roles:
        proposal = proposals.get(role.name, RoleProposal((), ""))
        if proposal.is_settled and proposal.rejected:
            rejected = format_list(proposal.rejected, "or")
            questions.assumptions.append(f"{role.name} is {quote_value(proposal.columns[0])} and not {rejected}")
        if proposal.is_settled and (proposal.columns or not role.required):
            continue
        columns = proposal.columns[:_MAX_ANSWERS] if proposal.is_inferred else proposal.columns
        answers = [Answer(f"{role.label} is {quote_value(column)}", {role.name: column}) for column in columns]
        answers += [Answer("None of them", {role.name: UNSET})] * (not role.required)
        text = f"No column was found for the role '{role.name}'"
        if not columns:
            text += f" (--column {role.name}=NAME). {role.help} The log's columns are {format_list(headers.names)}."
        elif proposal.is_inferred:
            text += f" by name. {role.help} By the values it could be {format_list(columns, 'or')}."
        elif len(columns) == 1:
            text = (
                f"Column {quote_value(columns[0])} is named like the role '{role.name}', but its values do not fit it."
            )
        else:
            text = f"Columns {format_list(columns)} each fit the role '{role.name}'. Which is it?"
        questions.add_question(text, *answers)


def _choose_by_values(role: ColumnSpec, profile: LogProfile, columns: list[str]) -> RoleProposal:
    """Among `columns` whose names match, drop those whose values do not fit or repeat those of another."""
    if len(columns) == 1:
        return RoleProposal((columns[0],), NAME_REASON)
    fitting = [column for column in columns if not role.fits or role.fits(profile[column])] or columns
    if role is TIME_SPEC and (ranked := profile.rank_time_columns(fitting)):
        first = profile[ranked[0]]
        fitting = [ranked[0], *(other for other in ranked if abs(profile[other].days - first.days).max() > 1)]
    distinct: list[str] = []
    for column in fitting:
        if not any(profile[column].is_equivalent(profile[other]) for other in distinct):
            distinct.append(column)
    rejected = tuple(column for column in columns if column not in distinct)
    return RoleProposal(tuple(distinct), "Its name and values", len(distinct) == 1, rejected=rejected)


def _list_event_times(profile: LogProfile, columns: list[str], proposals: Mapping[str, RoleProposal]) -> list[str]:
    """A date that is fixed for each user, item or campaign is a fact about that, and not about the row."""
    owners = [
        each.columns[0] for role in ("unit", "action", "campaign") if (each := proposals.get(role)) and each.columns
    ]
    return [
        column
        for column in profile.rank_time_columns(columns)
        if not any(profile[column].is_constant_within(profile[owner]) for owner in owners)
    ]
