"""Copies of rows, as a join or two overlapping exports leave them.

Separate events can be equal in every column, so equal rows count as copies only if a witness column shows it:

- an id that is unique among distinct rows, and whose repeats agree on the outcome far too often for chance;
- a time in seconds or finer, at which rows are equal far more often than they are one tick apart.

Rows that share the witness and differ elsewhere measure how many are equal by chance, and the copies must exceed that
too. In a long log, the rows compared are those whose id repeats, or those in a subset of the times.
"""

import math
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import betainc

from slatelab.engine.arrays import Array, Bools, Ints
from slatelab.engine.data.constraints import MAX_EXAMPLE_ROWS
from slatelab.engine.data.log import Log
from slatelab.engine.data.partitions import Fragment, Partition, PartitionStore
from slatelab.engine.data.profile import ColumnProfile
from slatelab.engine.data.questions import Answer, QuestionList
from slatelab.engine.data.roles import MAX_SEARCHED_COLUMNS
from slatelab.engine.data.tables import concatenate_cells
from slatelab.engine.data.validation.collisions import combine_codes, compute_collision_probability, count_equal_pairs
from slatelab.engine.text import format_list
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.settings import UNSET

_OUTCOME_ROLES = ("reward", "click", "price")  # These vary between events even where a user's action is sticky.
_MAX_ID_WITNESSES = 2
_LABEL = "Looking for copies"
_MAX_ID_COLLISION_SHARE = 0.05  # Of the pairs that share an id, those that may differ, as short hashes do.
_TICKS_PER_BLOCK = 64
_SIGNIFICANCE = 1e-3
_DEPENDENCE_FACTOR = 3  # Events that are close in time are allowed to agree this much more often than others.

type _IdSearch = Callable[[str], tuple[Ints, Ints]]


class _Selection(NamedTuple):
    """The rows that are checked under one witness."""

    witness: str
    rows: Ints  # Indices into the log, ascending.
    keys: Ints  # For each of them, the code of its id, or its time in units of the resolution.
    is_time: bool


def check_duplicate_rows(log: Log, questions: QuestionList, id_role: str, other_roles: Collection[str]) -> None:
    """Ask about rows of `log` that are copies of others.

    Args:
        log: Its roles must be assigned.
        questions: Receives at most one question.
        id_role: The role of an event's id. If the user has declined it, equal rows are separate events.
        other_roles: Rows that agree in these and in `id_role` are copies, whatever their other columns hold.
    """
    if id_role in log.declined_roles:
        return
    search = cache(partial(_find_repeated_ids, log))
    with questions.collect_errors():
        if problem := _describe_exact_copies(log, id_role, search) or _describe_repeated_ids(
            log, id_role, other_roles, search
        ):
            advice = (
                "If a join or overlapping exports copied them, remove the copies "
                "(--sql 'SELECT DISTINCT * FROM log' removes exact ones)."
            )
            questions.add_question(f"{problem} {advice}", Answer("They are separate events", {id_role: UNSET}))


def _describe_repeated_ids(log: Log, id_role: str, other_roles: Collection[str], find_repeated_ids: _IdSearch) -> str:
    column = log.roles.get(id_role)
    if column is None:
        return ""
    rows, keys = find_repeated_ids(column)
    if not len(rows):
        return ""
    others = {role: _read_codes(log, log.roles[role], rows) for role in other_roles if role in log.roles}
    copies = rows[np.asarray(pd.DataFrame({id_role: keys} | others).duplicated())]
    return str(log.create_row_error(copies, len(copies), column, "repeats an earlier row")) if len(copies) else ""


def _describe_exact_copies(log: Log, id_role: str, find_repeated_ids: _IdSearch) -> str:
    for selection in _select_rows_by_witness(log, id_role, find_repeated_ids):
        if not selection.is_time and log.profile[selection.witness].is_complete and pd.Index(selection.keys).is_unique:
            break  # A copy would have repeated this id, so the other columns need not be read.
        if not len(copies := selection.rows[_find_copies(log, selection)]):
            continue
        amount = f"{'' if log.profile.is_whole else 'At least '}{len(copies):,}"
        examples = [log.format_location(row) for row in copies[:MAX_EXAMPLE_ROWS].tolist()]
        return (
            f"{amount} rows are exact copies of earlier rows, even in {quote_value(selection.witness)}, such as "
            f"{format_list(examples, format_item=str)}."
        )
    return ""


def _select_rows_by_witness(log: Log, id_role: str, find_repeated_ids: _IdSearch) -> Iterator[_Selection]:
    """One selection for each of the few columns that could be a witness."""
    # What the values took for a user could be an event's id that only its copies repeat.
    witness_roles = {id_role, "time", "step", *(log.inferred_roles & {"unit"})}
    other_uses = {column for role, column in log.roles.items() if role not in witness_roles}
    names = [column for column in log.columns if column not in log.ignored_columns and column not in other_uses]
    columns = [column for name in names[:MAX_SEARCHED_COLUMNS] if not _is_row_number(column := log.profile[name])]
    columns.sort(key=lambda column: -column.distinct_count)
    stride = math.ceil(log.row_count / log.profile.row_count)
    # An event's id has as many values as there are distinct rows, and so no other column has more.
    ids = [each for each in columns if each.distinct_count >= 0.99 * columns[0].distinct_count and each.times is None]
    for column in [each for each in ids if each.is_label and _is_id_unique(log, each)][:_MAX_ID_WITNESSES]:
        yield _select_by_id(log, column.name, find_repeated_ids)
    for column in [each for each in columns if 0 < _measure_resolution(each) <= 1e6][:1]:
        try:
            yield _select_by_time(log, column.name, _measure_resolution(column), stride)
        except InputError:
            return  # A column with invalid times is no witness.


def _is_row_number(column: ColumnProfile) -> bool:
    """Whether `column` counts the rows, as an export does after any join. It only skips between sampled blocks."""
    return (
        column.is_integer
        and column.distinct_count > 1
        and not column.repeat_count
        and bool(np.mean(np.diff(column.numbers) != 1) < 1e-3)
    )


def _is_id_unique(log: Log, column: ColumnProfile) -> bool:
    """Whether the sampled rows that share a value of `column` nearly always agree in the columns that have roles."""
    if column.distinct_count < len(column.codes) / 10:
        return False
    codes, has_id = column.codes, column.codes >= 0
    for name in log.roles.values() if column.repeat_count else ():
        codes = combine_codes(codes, log.profile[name].codes)
    return count_equal_pairs(codes[has_id]) >= (1 - _MAX_ID_COLLISION_SHARE) * count_equal_pairs(column.codes[has_id])


def _measure_resolution(column: ColumnProfile) -> int:
    """The largest number of microseconds that divides all differences of times in `column`, or 0 if it has none."""
    if column.times is None or not column.is_complete:
        return 0
    return int(np.gcd.reduce(np.diff(column.times[~np.isnat(column.times)].astype(np.int64))))


def _select_by_id(log: Log, column: str, find_repeated_ids: _IdSearch) -> _Selection:
    """The rows that have an id or, beyond the size of the profile, those whose id repeats."""
    if log.profile.is_whole:
        rows = np.flatnonzero(log.profile[column].codes >= 0)
        return _Selection(column, rows, log.profile[column].codes[rows], is_time=False)
    return _Selection(column, *find_repeated_ids(column), is_time=False)


def _find_repeated_ids(log: Log, column: str) -> tuple[Ints, Ints]:
    """The rows whose id another row has too, and a code for each id. Of very many such ids, some are left out."""
    if log.profile.is_whole:
        ids = log.profile[column]
        rows = np.flatnonzero(np.append(ids.counts, 0)[ids.codes] > 1)
        return rows, ids.codes[rows]

    def list_repeats(partition: Partition) -> Ints:
        hashes = np.sort(partition["id"])
        return np.unique(hashes[1:][hashes[1:] == hashes[:-1]])

    with PartitionStore(log) as store:
        writer = store.writer

        def split_ids(chunk: Log) -> list[Fragment]:
            hashes = chunk.read_hashes(column, needed=False)
            return writer.split_rows({"id": (ids := hashes[hashes >= 0])}, ids)

        for fragments in log.map_chunks(split_ids, label=_LABEL):
            store.add_fragments(fragments)
        repeated = _concatenate_bounded(log, chain([np.empty(0, np.int64)], store.map_partitions(list_repeats, _LABEL)))
    if not len(repeated):
        return repeated, repeated

    def select_rows(chunk: Log) -> Ints:
        codes = pd.Index(repeated).get_indexer(pd.Index(chunk.read_hashes(column, needed=False)))
        return np.column_stack([chunk.start_row + (rows := np.flatnonzero(codes >= 0)), codes[rows]])

    rows, codes = _concatenate_bounded(log, log.map_chunks(select_rows, label=_LABEL), factor=32).T
    return rows, codes


def _select_by_time(log: Log, column: str, resolution: int, stride: int) -> _Selection:
    """The rows in every `stride`-th block of consecutive ticks, of `resolution` microseconds each."""

    def select_rows(chunk: Log) -> Ints:
        ticks = chunk.read_times(column).astype(np.int64) // resolution
        rows = np.flatnonzero(ticks // _TICKS_PER_BLOCK % stride == 0)
        return np.column_stack([chunk.start_row + rows, ticks[rows]])

    rows, ticks = _concatenate_bounded(log, log.map_chunks(select_rows)).T
    return _Selection(column, rows, ticks, is_time=True)


def _concatenate_bounded(log: Log, pieces: Iterator[Array], factor: int = 8) -> Array:
    """The first `pieces`, which are cut off at `factor` times the profile's size."""
    kept, remaining = [], factor * log.profile.row_count
    for piece in pieces:
        kept.append(piece[:remaining])
        if (remaining := remaining - len(piece)) <= 0:
            break
    return np.concatenate(kept)


def _read_codes(log: Log, column: str, rows: Ints) -> Ints:
    if log.profile.is_whole:
        return log.profile[column].codes[rows]

    def take_cells(chunk: Log) -> pa.ChunkedArray:
        first, last = np.searchsorted(rows, [chunk.start_row, chunk.start_row + chunk.row_count])
        return chunk.read_cells(column).take(rows[first:last] - chunk.start_row)

    return ColumnProfile(column, concatenate_cells(list(log.map_chunks(take_cells))), "").codes


def _find_copies(log: Log, selection: _Selection) -> Bools:
    """The mask of the rows of `selection` that equal an earlier one, if its witness shows that these are copies."""
    witness, rows, keys, is_time = selection
    no_copies = np.zeros(len(rows), bool)
    witness_codes = pd.factorize(keys)[0]
    pair_counts, columns = [count_equal_pairs(witness_codes)], []
    other_codes: Ints = np.zeros(len(rows), np.int64)
    for column in _list_compared_columns(log, witness) if pair_counts[0] else ():
        other_codes = combine_codes(other_codes, _read_codes(log, column, rows))
        columns.append(column)
        pair_counts.append(count_equal_pairs(combine_codes(other_codes, witness_codes)))
        if not pair_counts[-1]:
            break
    if not (pair_count := pair_counts[-1]):
        return no_copies
    is_copy = pd.Index(combine_codes(other_codes, witness_codes)).duplicated()
    if not is_time:
        is_unique = pair_count >= (1 - _MAX_ID_COLLISION_SHARE) * pair_counts[0]
        is_witnessed = is_unique and _has_improbable_outcomes(log, rows, is_copy)
    else:  # Twice as many pairs are one tick apart, in either order, as fall on the same tick.
        is_witnessed = _exceeds_chance(pair_count, _count_adjacent_pairs(other_codes, keys), 1 / 3)
    return is_copy if is_witnessed and _exceeds_near_misses(log, columns, pair_counts) else no_copies


def _list_compared_columns(log: Log, witness: str) -> list[str]:
    """All but `witness` and row numbers. Those that tell most rows apart come first, which ends the search soonest."""
    names = [column for column in log.columns if column != witness]
    columns = [log.profile[name] for name in names[:MAX_SEARCHED_COLUMNS]]
    compared = [column for column in columns if column.name in log.roles.values() or not _is_row_number(column)]
    compared.sort(key=lambda column: count_equal_pairs(column.codes))
    return [*(column.name for column in compared), *names[MAX_SEARCHED_COLUMNS:]]


def _has_improbable_outcomes(log: Log, rows: Ints, is_copy: Bools) -> bool:
    """Whether separate events would hardly have repeated the outcomes of those `rows` at which `is_copy` is true."""
    log_probability = 0.0
    for column in [log.roles[role] for role in _OUTCOME_ROLES if role in log.roles]:
        codes = _read_codes(log, column, rows) + 1
        shares = np.bincount(codes) / len(codes)
        log_probability = min(log_probability, float(np.log(shares[codes[is_copy]]).sum()))
    return log_probability / _DEPENDENCE_FACTOR < math.log(_SIGNIFICANCE)


def _count_adjacent_pairs(codes: Ints, ticks: Ints) -> int:
    """The number of pairs of rows with equal `codes` whose `ticks` differ by 1."""
    order = np.lexsort((ticks, codes))
    code_steps, tick_steps = np.diff(codes[order], prepend=-1), np.diff(ticks[order], prepend=0)
    starts = np.flatnonzero(code_steps | tick_steps)
    counts = np.diff(starts, append=len(order))
    is_adjacent = (code_steps[starts] == 0) & (tick_steps[starts] == 1)
    return int(counts[:-1] * counts[1:] @ is_adjacent[1:])


def _exceeds_near_misses(log: Log, columns: list[str], pair_counts: list[int]) -> bool:
    """Whether equal pairs are too many, given those that agree in the first `columns` and differ in the rest.

    `pair_counts[k]` is the number of pairs that agree in the witness and in the first k of `columns`. A time that is
    logged once per session, for example, leaves many pairs that differ only in the action or the outcome.
    """
    remaining_codes: Ints = np.zeros(log.profile.row_count, np.int64)
    for column, pair_count in reversed(list(zip(columns, pair_counts, strict=False))):
        remaining_codes = combine_codes(remaining_codes, log.profile[column].codes)
        near_miss_count, probability = pair_count - pair_counts[-1], compute_collision_probability(remaining_codes)
        if near_miss_count and not _exceeds_chance(pair_counts[-1], near_miss_count, probability):
            return False
    return True


def _exceeds_chance(equal_count: int, unequal_count: int, probability: float) -> bool:
    """Whether `equal_count` pairs are too many beside `unequal_count`, if a pair is equal with `probability`."""
    inflated = _DEPENDENCE_FACTOR * probability / (1 + (_DEPENDENCE_FACTOR - 1) * probability)
    return bool(betainc(equal_count, unequal_count + 1, inflated) < _SIGNIFICANCE)  # The binomial's upper tail.
