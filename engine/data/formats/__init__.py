"""The parsers of delimited text, JSON and workbooks."""

import re
from collections.abc import Iterator
from itertools import chain

from slatelab.engine.data.formats.delimited import read_delimited
from slatelab.engine.data.formats.json_records import read_json
from slatelab.engine.data.formats.text_blocks import iterate_text_blocks
from slatelab.engine.data.formats.workbooks import read_workbook
from slatelab.engine.data.spool import Spool
from slatelab.engine.data.tables import Table

__all__ = ["read_text", "read_workbook"]

# Also after a comment, so that the error names it.
_JSON_START = re.compile(rb'\s*+((//|#|`).*+\s*+)?(\[\s*+)?(\{\s*+["\']|\[\s*+\[)')


def read_text(chunks: Iterator[bytes], spool: Spool, expects_no_header: bool) -> Table:
    """Parse the delimited text or JSON in `chunks` into `spool`. `expects_no_header` is as in `lacks_header`."""
    blocks = iterate_text_blocks(chunks)
    first = next(blocks, b"")
    blocks = chain([first], blocks)
    return read_json(blocks, spool) if _JSON_START.match(first) else read_delimited(blocks, spool, expects_no_header)
