"""Turn a file's bytes into blocks of whole lines in UTF-8, so that no parser needs the whole file."""

import codecs
import math
from collections.abc import Iterable, Iterator
from itertools import chain

from charset_normalizer import from_bytes

from slatelab.engine.data import constraints
from slatelab.engine.data.constraints import FORMATS, PARQUET_ADVICE, check_size
from slatelab.scenarios.errors import InputError

_BYTE_ENCODINGS = ["ascii", "utf_8", "cp1252"]
_SAMPLE_BYTES = 2**16


def iterate_text_blocks(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The text in `chunks` as UTF-8, in blocks of about their size. All but the last end with a line break."""
    head = next(chunks, b"")
    chunks = chain([head], chunks)
    if encoding := _detect_utf16(head):
        return _align_to_lines(text.encode() for text in codecs.iterdecode(chunks, encoding))
    return map(_transcode_to_utf8, _align_to_lines(chunks))


def count_lines(block: bytes) -> int:
    """The number of lines in `block`."""
    return block.count(b"\n") + (not block.endswith(b"\n"))


def _detect_utf16(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf_16"
    sample = head[:_SAMPLE_BYTES]
    even_zeros, odd_zeros = sample[::2].count(0), sample[1::2].count(0)
    if max(even_zeros, odd_zeros) > len(sample) / 4 > min(even_zeros, odd_zeros):
        return "utf_16_le" if odd_zeros > even_zeros else "utf_16_be"
    return None


def _align_to_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The last chunk is not split, so a file of one chunk is one block."""
    pending: list[bytes] = []
    for chunk in chunks:
        if pending and (end := pending[-1].rfind(b"\n") + 1 or pending[-1].rfind(b"\r", 0, -1) + 1):
            yield b"".join([*pending[:-1], memoryview(pending[-1])[:end]])
            pending = [pending[-1][end:]]
        pending.append(chunk)
        check_size(sum(map(len, pending)), constraints.MAX_TEXT_BYTES, "bytes of text", PARQUET_ADVICE)
    if block := b"".join(pending):
        yield block


def _transcode_to_utf8(block: bytes) -> bytes:
    # A binary file, such as a SQLite database, can be valid ASCII.
    if block.count(b"\0", 0, 1000) <= 10:
        if block.isascii():
            return block
        # They come in order of plausibility, by which a repeated Chinese label can pass for Windows-1252.
        matches = from_bytes(block, cp_isolation=_BYTE_ENCODINGS, threshold=math.inf)
        if (match := min(matches, key=lambda each: each.encoding != "utf_8", default=None)) is not None:
            return block if match.encoding == "utf_8" and not match.bom else match.output()
    raise InputError(f"This is not text in UTF-8, UTF-16 or Windows-1252. A log is {FORMATS}.")
