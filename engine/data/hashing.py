"""Hashes of labels, which identify users and events in a log that is too long for a vocabulary of them.

Two cells have the same hash if `labels` would give them the same code. Among a billion distinct ids, some two have the
same hash in one log out of twenty, which merges two clusters or proposes a copy that a comparison then rules out.
"""

import numpy as np
import pyarrow as pa

from slatelab.engine.arrays import Array, Bools, Ints
from slatelab.engine.data.labels import MISSING_LABELS, ROUNDED_ID, factorize_cells, normalize_spellings
from slatelab.engine.data.numbers import match_pattern
from slatelab.engine.data.tables import Cells, to_arrow, to_text
from slatelab.engine.jit import compile_kernel

_FNV_OFFSET, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_MIXER = np.uint64(0xFF51AFD7ED558CCD)
_SPACE, _PLUS, _COMMA, _POINT, _ZERO, _UPPER_A, _UPPER_Z, _DELETE = b" +,.0AZ\x7f"


def hash_labels(cells: Cells) -> tuple[Ints, Bools]:
    """A hash from 0 up for each of `cells`, or −1 if it is empty, and a mask of the ids that were rounded."""
    cells = to_arrow(cells)
    hashes: Ints
    is_irregular: Bools
    if pa.types.is_floating(cells.type):
        hashes, is_irregular = np.empty(len(cells), np.int64), np.ones(len(cells), bool)
    else:
        hashes, is_irregular = _hash_text(to_text(cells))
    is_rounded = np.zeros(len(cells), bool)
    if is_irregular.any():
        codes, distinct = factorize_cells(cells.filter(is_irregular))
        text, keys = normalize_spellings(to_text(to_arrow(distinct)))
        hashes[is_irregular] = _hash_text(pa.chunked_array([keys]))[0][codes]
        is_rounded[is_irregular] = match_pattern(text, ROUNDED_ID)[codes]
    for missing in _hash_text(pa.chunked_array([MISSING_LABELS]))[0]:
        hashes[hashes == missing] = -1
    return hashes, is_rounded


def _hash_text(text: pa.ChunkedArray) -> tuple[Ints, Bools]:
    hashes, is_irregular, start = np.empty(len(text), np.int64), np.empty(len(text), bool), 0
    for chunk in (text.fill_null("") if text.null_count else text).chunks:
        if len(chunk):
            _, offsets, data = chunk.buffers()
            rows = slice(start, start := start + len(chunk))
            ends = np.frombuffer(offsets, np.int32, len(chunk) + 1, 4 * chunk.offset)
            _hash_strings(np.frombuffer(data or b"", np.uint8), ends, hashes[rows], is_irregular[rows])
    return hashes, is_irregular


@compile_kernel()
def _hash_strings(data: Array, offsets: Ints, hashes: Ints, is_irregular: Bools) -> None:
    """FNV-1a of each string in lower case, with a final mix. Irregular strings need a normal form first."""
    for row in range(len(hashes)):
        value, has_special, ends_in_mark = _FNV_OFFSET, False, False
        for index in range(offsets[row], offsets[row + 1]):
            byte = data[np.uint64(index)]
            has_special |= (byte <= _SPACE) | (byte >= _DELETE) | (byte == _PLUS)
            ends_in_mark = (byte == _POINT) | (byte == _COMMA) | (ends_in_mark & (byte == _ZERO))
            value = (value ^ np.uint64(byte + 32 * ((byte >= _UPPER_A) & (byte <= _UPPER_Z)))) * _FNV_PRIME
        value = (value ^ (value >> np.uint64(33))) * _MIXER
        hashes[row] = (value ^ (value >> np.uint64(33))) >> np.uint64(1)
        is_irregular[row] = has_special | ends_in_mark
