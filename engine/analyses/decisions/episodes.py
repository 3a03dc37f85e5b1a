"""Slates and sessions: their rows in order, the forms of their probabilities, and the weights that those give.

`read_episode_rows` reads any range of rows by itself. Once all rows of each episode are in one partition,
`assemble_episodes` orders them. Between the two a partition also has:

    "episode", "order"          the episode's id, and the value that orders its rows
    ("propensity", form)        the probabilities that the roles hold, by form
    ("target_role", form)
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from slatelab.engine.analyses.decisions.random_serving import read_action_shares
from slatelab.engine.analyses.decisions.roles import EPISODE_ROLES
from slatelab.engine.analyses.decisions.schema import LogSchema
from slatelab.engine.arrays import Bools, Floats, Ints
from slatelab.engine.data import PROBABILITY, PROPENSITY, Log
from slatelab.engine.data.constraints import MAX_EXAMPLE_ROWS
from slatelab.engine.data.ordering import count_step_gaps, sort_steps
from slatelab.engine.data.partitions import Partition, select_rows
from slatelab.engine.ope.feedback import compute_weight
from slatelab.scenarios.errors import InputError, quote_value

# One policy's probabilities of the logged rows, by form: "conditional" (given the rows above), "slate", "marginal".
type ProbabilityForms = dict[str, Floats]

_WEIGHT_COLUMNS = {"conditional": "weight", "slate": "whole", "marginal": "marginal"}
_FORM_ROLES = {
    side: {form: f"{prefix}_{form}" for form in ("prefix", "slate", "marginal")} | {"conditional": conditional}
    for side, prefix, conditional in (
        ("propensity", "propensity", "propensity"),
        ("target_role", "target", "target_propensity"),
    )
}


class Episodes(NamedTuple):
    """The rows of a log in episode order, with the probabilities of the logging policy and of each target policy."""

    columns: Partition
    logging: ProbabilityForms
    targets: list[ProbabilityForms]
    counts: Mapping[str, Ints | int]  # Of what was noticed, to be added up over the partitions.


@dataclass
class InvalidRowsError(Exception):
    """Rows that contradict others of their episode. Only the log can turn their indices into a message."""

    rows: Ints = field(repr=False)
    column: str
    problem: str
    advice: str = ""

    def __reduce__(self) -> tuple[object, ...]:
        return InvalidRowsError, (self.rows, self.column, self.problem, self.advice)


def reject_invalid_rows(rows: Ints, column: str, problem: str, advice: str = "") -> None:
    """Raise InvalidRowsError if there are any `rows`. The other arguments are those of `Log.reject_rows`."""
    if len(rows):
        raise InvalidRowsError(rows, column, problem, advice)


def report_invalid_rows[Output](log: Log, outputs: Iterable[Output | InvalidRowsError]) -> Iterator[Output]:
    """The `outputs` of a pass over `log`, up to any error. That is raised with the rows of all errors like it."""
    first_error, invalid_count = None, 0
    for output in outputs:
        if isinstance(output, InvalidRowsError):
            first_error = first_error or replace(output, rows=output.rows[:0])
            if output.problem == first_error.problem and output.column == first_error.column:
                invalid_count += len(output.rows)
                first_error.rows = np.sort(np.append(first_error.rows, output.rows))[:MAX_EXAMPLE_ROWS]
        elif not first_error:
            yield output
    if error := first_error:
        raise log.create_row_error(error.rows, invalid_count, error.column, error.problem, error.advice)


def compute_steps(episode: Ints) -> Ints:
    """0, 1, … within each run of equal values in `episode`."""
    index = np.arange(len(episode))
    return index - np.maximum.accumulate(np.where(np.append(True, episode[1:] != episode[:-1]), index, 0))


def compute_uniform_probabilities(remaining_count: Ints, step: Ints) -> ProbabilityForms:
    """Those of a uniformly random order, with `remaining_count` items to choose from at each row's `step`."""
    return {"conditional": 1 / remaining_count, "marginal": 1 / (remaining_count + step)}


def read_role_probabilities(rows: Log, schema: LogSchema, is_shown: Bools | None = None) -> Partition:
    """The probabilities that the roles of `rows` hold under `schema`. Only those `is_shown` must have a value."""
    sides = {"propensity": PROPENSITY} | ({"target_role": PROBABILITY} if schema.has_target_roles else {})
    return {
        (side, form): rows.read_numbers(rows.roles[role], constraint, is_shown)
        for side, constraint in sides.items()
        for form, role in _FORM_ROLES[side].items()
        if role in rows.roles
    }


def pop_probability_forms(columns: Partition, side: str) -> ProbabilityForms:
    """Remove the probabilities of `side`, "propensity" or "target_role", from the ordered `columns`."""
    forms = {form: columns.pop((side, form)) for form in _FORM_ROLES[side] if (side, form) in columns}
    if (prefix := forms.pop("prefix", None)) is not None and "conditional" not in forms:
        previous = np.where(columns["step"] > 0, np.roll(prefix, 1), 1.0)
        forms["conditional"] = np.divide(prefix, previous, out=np.zeros(len(prefix)), where=previous > 0)
    return forms


def read_episode_rows(rows: Log, schema: LogSchema) -> Partition:
    """Some `rows` of a log with one row per position of a slate, or per step of a session, under `schema`."""
    id_column, step_column = (rows.roles[role] for role in EPISODE_ROLES[schema.kind])
    order = rows.read_labels(step_column).codes if schema.step_type == "text" else rows.read_steps(step_column)
    columns = schema.read_outcomes(rows) | schema.targets.read_columns(rows, schema.targets.create_logged_predictor())
    columns |= {"episode": rows.read_ids(id_column), "order": order}
    if schema.has_estimated_propensities:
        return columns | {("propensity", "conditional"): read_action_shares(rows)}
    return columns | read_role_probabilities(rows, schema)


def assemble_episodes(rows: Partition, schema: LogSchema, roles: Mapping[str, str]) -> Episodes:
    """Order the `rows` of whole episodes from `read_episode_rows`. `roles` are those of the log of `schema`."""
    id_column, step_column = (roles[role] for role in EPISODE_ROLES[schema.kind])
    order, is_repeated = sort_steps(rows["episode"], rows["order"])
    is_timed = schema.step_type == "time" or step_column == roles.get("time")
    if not is_timed:
        reject_invalid_rows(rows["row"][is_repeated], step_column, f"is repeated within one {quote_value(id_column)}")
    if schema.step_type == "text":  # Named positions, such as "hero" and "sidebar", come in the order of the log.
        order = np.argsort(rows["episode"], kind="stable")
    columns = select_rows(rows, order)
    step = columns["step"] = compute_steps(columns["episode"])
    steps = columns.pop("order")
    counts = {"gaps": count_step_gaps(steps, step[1:] > 0)} if schema.step_type == "number" and not is_timed else {}
    policies = schema.targets.policies
    targets: list[ProbabilityForms] = [
        {"conditional": columns.pop(("target", index))} for index in range(len(policies))
    ]
    forms = pop_probability_forms(columns, "target_role")
    if schema.kind == "slate":
        for index, policy in enumerate(policies):
            if policy.form == "uniform":
                targets[index] = compute_uniform_probabilities(np.maximum(len(policy.action_codes) - step, 1), step)
                columns.pop(("expected", index), None)  # That expectation also counts the items above.
            elif policy.saved:
                targets[index] = {"conditional": policy.saved.pop_slate_probabilities(columns)}
        if forms:
            targets = [forms | (targets[0] if targets else {})]
    return Episodes(columns, pop_probability_forms(columns, "propensity"), targets, counts)


def compute_episode_weights(episodes: Episodes, schema: LogSchema) -> Partition:
    """The columns of `episodes` within the date filter, with a weight for each form that both policies give."""
    columns, logging = dict(episodes.columns), episodes.logging
    if "conditional" in logging:
        columns["propensity"] = logging["conditional"]
    starts = np.flatnonzero(columns["step"] == 0)
    lengths = np.diff(starts, append=len(columns["step"]))
    for index, target in enumerate(episodes.targets):
        numerators, denominators = dict(target), dict(logging)
        for forms in (numerators, denominators) if "slate" in target or "slate" in logging else ():
            if "conditional" in forms and "slate" not in forms:
                forms["slate"] = np.repeat(np.multiply.reduceat(forms["conditional"], starts), lengths)
        shared = [form for form in _WEIGHT_COLUMNS if form in numerators and form in denominators]
        if not shared or (schema.kind != "slate" and "conditional" not in shared):
            raise InputError(
                f"The logging policy's probabilities are {' and '.join(logging)} ones and those of "
                f"{quote_value(schema.target_names[index])} are {' and '.join(target)} ones. "
                "They need to be of one form."
            )
        for form in shared:
            columns[_WEIGHT_COLUMNS[form], index] = compute_weight(numerators[form], denominators[form])
    columns = select_kept_episodes(columns, schema)
    if schema.kind == "one_step":
        del columns["step"]
    return columns


def select_kept_episodes(columns: Partition, schema: LogSchema) -> Partition:
    """The whole episodes among the ordered `columns` that `schema` keeps, each with its first row's user and day."""
    starts = np.flatnonzero(columns["step"] == 0)
    columns, lengths = dict(columns), np.diff(starts, append=len(columns["step"]))
    if "is_final" in columns:
        columns["is_final"] = np.repeat(np.logical_and.reduceat(columns["is_final"], starts), lengths)
    if "sample_weight" in columns and np.diff(columns["sample_weight"])[columns["step"][1:] > 0].any():
        raise InputError(
            f"Column {quote_value(schema.weight_column)} varies within one slate or session. Keep or drop their rows "
            "together, and give all of them the same weight."
        )
    for name in columns.keys() & {"cluster", "day", "segment"}:
        columns[name] = np.repeat(columns[name][starts], lengths)
    return select_rows(columns, schema.select_kept_rows(columns))
