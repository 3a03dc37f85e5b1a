"""Stored files: durable writes; and policies and documents, which are JSON that a model validates and never code."""

import json
import os
from codecs import BOM_UTF8
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from slatelab.scenarios.errors import InputError, quote_value

type Migration = Callable[[dict[str, Any]], dict[str, Any]]


class StoredModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True, frozen=True)


class DocumentPart(StoredModel):
    """A part of a VersionedDocument. JSON has no undefined numbers, so they are written as "NaN" and "Infinity"."""

    model_config = ConfigDict(allow_inf_nan=True, ser_json_inf_nan="strings")


class VersionedDocument(DocumentPart):
    """A JSON object that every later release can read. Any change to its fields appends a function to `migrations`."""

    description: ClassVar[str]  # What error messages call it.
    migrations: ClassVar[tuple[Migration, ...]]  # The first converts version 1 to version 2, and so on.

    @classmethod
    def get_version(cls) -> int:
        """The format version that this release writes."""
        return len(cls.migrations) + 1

    def dump_document(self) -> str:
        """The JSON text, which starts with the format version."""
        return f'{{"version":{self.get_version()},{self.model_dump_json().removeprefix("{")}'

    @classmethod
    def parse_document(cls, content: str | bytes) -> Self:
        """The document in `content`, migrated to the current version. A damaged or newer one raises InputError."""
        try:
            fields = json.loads(content)
            version = fields.pop("version")
            if version in range(1, cls.get_version() + 1):
                for migrate in cls.migrations[version - 1 :]:
                    fields = migrate(fields)
                return cls.model_validate(fields)
        except ValueError, LookupError, TypeError, AttributeError, RecursionError:
            raise InputError(f"The {cls.description} is damaged.") from None
        raise InputError(
            f"The {cls.description} has format version {quote_value(version)}, and this Slatelab reads up to version "
            f"{cls.get_version()}. If it came from a newer Slatelab, upgrade."
        )


def write_durably(path: Path, content: bytes) -> None:
    """Write `content` to `path` and flush it to disk, so that a later rename cannot expose an incomplete file."""
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def read_policy[Saved: StoredModel](
    model: type[Saved], source: Any, max_bytes: int, name: str, description: str
) -> Saved:
    """Validate a saved policy. Errors read "`name` is not `description`".

    Args:
        model: The policy's schema.
        source: A file's path, its content, or that content parsed.
        max_bytes: The size limit of the content.
    """
    if isinstance(source, str):
        source = source.removeprefix("\ufeff")
    if isinstance(source, os.PathLike) or (isinstance(source, str) and not source.lstrip().startswith("{")):
        try:
            with Path(source).open("rb") as file:
                source = file.read(max_bytes + 1)
        except OSError as error:
            raise InputError(
                f"Cannot read the policy file {quote_value(str(source), 200)}: {error.strerror}."
            ) from None
    is_text = isinstance(source, str | bytes)
    if is_text and len(source) > max_bytes:
        raise InputError(f"{name} is larger than the limit of {max_bytes:,} bytes.")
    try:
        # An editor may have put a byte order mark in front.
        content = source.removeprefix(BOM_UTF8) if isinstance(source, bytes) else source
        return model.model_validate_json(content) if is_text else model.model_validate(content)
    except ValidationError as error:
        first_error = min(error.errors(), key=lambda detail: detail["loc"] not in (("format",), ("version",)))
        location = f"{quote_value(first_error['loc'][0])}: " if first_error["loc"] else ""
        raise InputError(f"{name} is not {description}. {location}{first_error['msg']}.") from None
