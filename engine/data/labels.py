"""Encode labels (actions, users, item types) as integer codes that do not depend on the order of the rows."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from slatelab.engine.arrays import Array, Bools, Floats, Ints
from slatelab.engine.data.names import INTEGER_PATTERN, normalize_label
from slatelab.engine.data.numbers import match_pattern
from slatelab.engine.data.tables import Cells, concatenate_cells, factorize_text, to_arrow, to_text

# Fewer than for numbers: "NA" is a region, and "none" is an action.
MISSING_LABELS = ("", "nan", "null", "#n/a", "<na>", "\\n")
# Six digits as a spreadsheet displays them, or more digits than a spreadsheet or a float holds.
ROUNDED_ID = r"^\d[.,]\d{1,5}E\+\d\d$|^-?\d([.,]\d+)?[eE]\+(1[5-9]|[2-9]\d)$"


class Vocabulary:
    """A column's distinct labels, in order."""

    def __init__(self, values: Array | pa.Array, merged_spellings: tuple[str, ...] = ()) -> None:
        self.values = values
        self.merged_spellings = merged_spellings  # Two spellings that were merged into one label, if any were.
        self.counts: Ints = np.zeros(len(values), int)  # The rows with each label, once the whole column is read.

    @cached_property
    def names(self) -> list[str]:
        return [str(value) for value in self.values.tolist()]

    @cached_property
    def frequency_ranks(self) -> Floats:
        """By code, its rank from the most frequent label. The code −1 of an empty cell gives NaN."""
        return np.append(np.argsort(np.argsort(-self.counts, kind="stable")), np.nan)

    @cached_property
    def rounded_codes(self) -> Ints:
        """The codes of long ids that a spreadsheet or a float has rounded, which makes distinct ids equal."""
        is_integer = isinstance(self.values, np.ndarray)
        return np.flatnonzero([] if is_integer else match_pattern(self.values, ROUNDED_ID))


@dataclass(frozen=True)
class EncodedLabels:
    """A column as indices into its vocabulary."""

    codes: Ints  # −1 where the cell is empty.
    vocabulary: Vocabulary

    @property
    def names(self) -> list[str]:
        return self.vocabulary.names

    @property
    def count(self) -> int:
        return len(self.vocabulary.values)


def find_label_indices(names: Iterable[str], labels: Iterable[str]) -> Ints:
    """The index of each of `names` in `labels`, or −1. Punctuation is ignored where the match stays unique."""
    candidates = list(labels)
    exact = {normalize_label(name): index for index, name in enumerate(candidates)}
    keys = [normalize_label(name) for name in names]
    indices = [exact.get(key, -1) for key in keys]
    if -1 in indices:
        loose: dict[str, int] = {}
        for index in set(exact.values()) - set(indices):
            key = _strip_punctuation(candidates[index])
            loose[key] = -1 if key in loose else index
        indices = [
            loose.get(_strip_punctuation(key), -1) if index < 0 else index
            for key, index in zip(keys, indices, strict=True)
        ]
    return np.array(indices, dtype=np.int32)


def _strip_punctuation(name: str) -> str:
    """For matching a header's suffix, where `sci-fi` becomes `sci_fi`. A number keeps its punctuation."""
    return re.sub(r"[\s./&'-]", "", normalize_label(name)) if any(map(str.isalpha, name)) else name


def encode_labels(chunks: Iterable[Cells], row_count: int) -> EncodedLabels:
    """Encode a column of `row_count` rows from `chunks`, holding only the codes and a few times its distinct values."""
    codes = np.empty(row_count, np.int32)
    # Codes index the concatenation of these, in order of first appearance. They may share values until merged.
    uniques: list[Cells] = []
    start = merged = 0
    for cells in chunks:
        chunk_codes, distinct = factorize_cells(cells)
        codes[start : start + len(cells)] = chunk_codes + sum(map(len, uniques))
        uniques.append(distinct)
        start += len(cells)
        if len(uniques) > 1 and (start == row_count or sum(map(len, uniques)) > 2 * len(uniques[0])):
            mapping, distinct = factorize_cells(concatenate_cells(uniques))  # Earlier codes stay valid.
            _remap_codes(codes[merged:start], mapping)
            uniques, merged = [distinct], start
    mapping, vocabulary = (
        _encode_integers(uniques[0]) if isinstance(uniques[0], np.ndarray) else _encode_text(uniques[0])
    )
    _remap_codes(codes, mapping)
    vocabulary.counts = np.bincount(codes + 1, minlength=len(vocabulary.values) + 1)[1:]
    # Kept for as long as the log is open, so in the smallest type that holds them.
    return EncodedLabels(codes.astype(np.min_scalar_type(-1 - len(vocabulary.values)), copy=False), vocabulary)


def _remap_codes(codes: Ints, mapping: Ints) -> None:
    for start in range(0, len(codes), 2**20):
        codes[start : start + 2**20] = mapping[codes[start : start + 2**20]]


def factorize_cells(cells: Cells) -> tuple[Ints, Cells]:
    """The index of each of `cells` among their distinct values, and those: integers, or else text."""
    if not isinstance(cells, np.ndarray) and pa.types.is_signed_integer(cells.type) and not cells.null_count:
        cells = cells.to_numpy()
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "i":
        return pd.factorize(cells)
    cells = to_arrow(cells)
    if cells.type == pa.float32() and (is_rounded := np.abs(cells.to_numpy()) > 2**24).any():
        cells = pc.if_else(is_rounded, np.char.mod("%.5E", cells.to_numpy()), to_text(cells))  # As in ROUNDED_ID.
    codes, distinct = factorize_text(to_text(cells))
    return codes, pa.chunked_array([distinct])


def _encode_integers(values: Ints) -> tuple[Ints, Vocabulary]:
    distinct, codes = np.unique(values, return_inverse=True)
    return codes, Vocabulary(distinct)


def normalize_spellings(cells: pa.ChunkedArray) -> tuple[pa.Array, pa.Array]:
    """`normalize_text` of the text `cells`, and for each the key that it shares with all spellings of its label."""
    text = pc.utf8_normalize(cells.fill_null("").combine_chunks(), "NFKC")
    text = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, r"[\s\x00\x{200b}\x{feff}]+", " "))
    text = pc.replace_substring_regex(text, INTEGER_PATTERN, r"\1")
    return text, pc.replace_substring_regex(pc.utf8_lower(text), r"([^\d.])\.$", r"\1")


def _encode_text(cells: pa.ChunkedArray) -> tuple[Ints, Vocabulary]:
    text, keys = normalize_spellings(cells)
    codes = np.full(len(text), -1, np.int32)
    present = np.flatnonzero(~np.asarray(pc.is_in(keys, pa.array(MISSING_LABELS))))
    table = pa.table({"key": keys, "text": text}).take(present)
    table = table.append_column("length", pc.utf8_length(table["text"]))
    order = [("key", "ascending"), ("length", "ascending"), ("text", "descending")]  # The first spelling is kept.
    if match_pattern(table["key"], r"^-?\d{1,30}(\.\d+)?$").all():
        table = table.append_column("number", table["key"].cast(pa.float64()))
        order.insert(0, ("number", "ascending"))
    ranks = pc.sort_indices(table, order).to_numpy()
    keys, text = (table[name].combine_chunks().take(ranks) for name in ("key", "text"))
    new_key, new_text = (_find_changes(column) for column in (keys, text))
    codes[present[ranks]] = np.cumsum(new_key) - 1
    variants = np.flatnonzero(new_text & ~new_key)
    merged_spellings = tuple(text[variants[0] - 1 : variants[0] + 1].tolist()) if len(variants) else ()
    return codes, Vocabulary(text.filter(new_key), merged_spellings)


def _find_changes(ordered: pa.Array) -> Bools:
    return np.append(True, np.asarray(pc.not_equal(ordered[1:], ordered[:-1])))[: len(ordered)]
