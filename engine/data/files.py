"""Read one file of a log, whether it is plain, compressed or an archive. Its first bytes decide, whatever its name."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from slatelab.engine.data import constraints
from slatelab.engine.data.constraints import PARQUET_ADVICE, EmptyFileError, check_size
from slatelab.engine.data.discovery import is_hidden, parse_partition_keys
from slatelab.engine.data.spool import Spool
from slatelab.engine.data.stacking import Part, PartitionKeys
from slatelab.engine.data.tables import Table
from slatelab.scenarios.errors import InputError

_CHUNK_BYTES = 2**23
_GZIP, _ZSTD, _PARQUET = b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"PAR1"
_ZIP, _XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "xl/workbook.xml", "content.xml"}
_READ_ERRORS = (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile, pa.ArrowException)


class FileReader:
    """Reads the files of one log into `spool`. They share the limit on what is held in memory.

    Args:
        expects_no_header: Whether the user has chosen a column by its index.
    """

    def __init__(self, spool: Spool, expects_no_header: bool = False) -> None:
        self.has_parquet = False  # Whether any table has a reading position, so that threads cannot share it.
        self._spool, self._expects_no_header = spool, expects_no_header
        self._memory_bytes = 0

    def read_file(self, name: str, file: Path | bytes, keys: PartitionKeys) -> list[Part]:
        """The tables in `file`, a path or its content: one, several for an archive, or none if it is empty."""
        try:
            with io.BufferedReader(io.BytesIO(file)) if isinstance(file, bytes) else file.open("rb") as stream:
                if stream.peek(4).startswith(_PARQUET):
                    return [Part(name, self._open_parquet(file), keys)]
                if stream.peek(4).startswith(_ZIP) and (archive := _try_open_archive(stream)):
                    return self._read_archive(name, archive, keys)
                return self._read_stream(name, stream, keys)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        except _READ_ERRORS as error:
            cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
            raise InputError(f"{name} cannot be read: {cause}.") from None

    def _read_archive(self, name: str, archive: zipfile.ZipFile, keys: PartitionKeys) -> list[Part]:
        members = {PurePosixPath(each.filename): each for each in archive.infolist() if not each.is_dir()}
        check_size(len(members), constraints.MAX_FILES, "files", "Merge them, or use fewer.")
        if any({"_delta_log", ".hoodie"}.intersection(path.parts) or "_started_" in path.name for path in members):
            raise InputError("It holds a table with a transaction log. Unpack it, and give the table's directory.")
        parts = []
        for path in sorted(path for path in members if not any(map(is_hidden, path.parts))):
            try:
                with archive.open(members[path]) as stream:
                    member_keys = {**keys, **parse_partition_keys(path.parts[:-1])}
                    parts += self._read_stream(f"{name}/{path}", stream, member_keys)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
            except RuntimeError:
                raise InputError(f"{path} has a password, or an unsupported compression. Unpack it first.") from None
        return parts

    def _read_stream(self, name: str, stream: Any, keys: PartitionKeys) -> list[Part]:
        if stream.peek(4).startswith(_GZIP):
            stream = gzip.GzipFile(fileobj=stream)
        elif stream.peek(4).startswith(_ZSTD):
            stream = pa.CompressedInputStream(stream, "zstd")
        try:
            return [Part(name, self._parse_content(stream), keys)]
        except EmptyFileError:
            return []

    def _parse_content(self, stream: IO[bytes]) -> Table:
        head = stream.read(_CHUNK_BYTES)
        chunks = chain([head], iter(partial(stream.read, _CHUNK_BYTES), b""))
        if head.startswith(_PARQUET):
            return self._open_parquet(b"".join(self._limit_size(chunks)))
        from slatelab.engine.data import formats  # Frames and Parquet need none of its libraries.

        if head.startswith((_ZIP, _XLS)):
            return formats.read_workbook(b"".join(self._limit_size(chunks)), self._spool, self._expects_no_header)
        text_chunks = chunks if self._spool.may_spill else self._limit_size(chunks)
        return formats.read_text(text_chunks, self._spool, self._expects_no_header)

    def _open_parquet(self, file: Path | bytes) -> Table:
        self.has_parquet = True
        return self._spool.open_parquet_table(file)

    def _limit_size(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._memory_bytes += len(chunk)
            check_size(self._memory_bytes, constraints.MAX_TEXT_BYTES, "bytes of text", PARQUET_ADVICE)
            yield chunk


def _try_open_archive(stream: IO[bytes]) -> zipfile.ZipFile | None:
    """The zip archive in `stream`. For a workbook or a damaged archive it is None, and `stream` is rewound."""
    if stream.seekable():
        try:
            archive = zipfile.ZipFile(stream)
            if _WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
                return archive
        except zipfile.BadZipFile, ValueError, RuntimeError:
            pass
        stream.seek(0)
    return None
