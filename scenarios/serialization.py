"""Scenarios as versioned documents of plain data, and their two encodings: TOML files and links.

A link has every setting by name in its query string, and the format version last:

    /sessions?study=session&erosion=0.8&policies=greedy,quality&…&sweep.gamma=0.8,0.9&baseline.erosion=0.5&v=1

A truncated link therefore lacks its version, and is never mistaken for a complete one. Tables are compressed.
The parameters of `links` may come with them, and do not affect the scenario.
"""

import base64
import json
import tomllib
import zlib
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import tomli_w

from slatelab.scenarios.base import Scenario
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.links import TAB_PARAMETER, VIEW_PARAMETER, remove_trackers
from slatelab.scenarios.registry import STUDIES, get_scenario_model
from slatelab.scenarios.settings import UNSET, Setting, describe_settings

# Once released, adding, renaming or redefining a setting takes a new version and a migration in `from_document`.
FORMAT_VERSION = 1
MAX_FILE_BYTES = 1_000_000
DEFAULT_ADDRESS = "http://localhost:8501"
MAX_LINK_CHARACTERS = 60_000
_COMPRESSED_KINDS = ("table", "texts", "mapping")


def to_document(scenario: Scenario) -> dict[str, Any]:
    """`scenario` as plain data. It holds every setting, so that a new default cannot change a stored scenario."""
    document = {"version": FORMAT_VERSION, "study": scenario.study}
    if scenario.title:
        document["title"] = scenario.title
    document |= scenario.dump_settings()
    if scenario.sweep:
        document["sweep"] = {name: list(values) for name, values in scenario.sweep.items()}
    if scenario.baseline is not None:
        document["baseline"] = dict(scenario.baseline)
    return document


def from_document(document: Mapping[str, Any]) -> Scenario:
    """The validated scenario in `document`. A missing version means the current one."""
    values = dict(document)
    check_version(values.pop("version", FORMAT_VERSION))
    if "study" not in values:
        raise InputError("Setting 'study' is missing. Name one, such as study = \"session\".")
    return get_scenario_model(values.pop("study")).create(values)


def check_version(version: object) -> None:
    """Raise InputError unless `version` is FORMAT_VERSION, as a number or as text."""
    if str(version) != str(FORMAT_VERSION):
        raise InputError(
            f"The format version is {quote_value(version)}, and this Slatelab reads version {FORMAT_VERSION}. "
            "If it came from a newer Slatelab, upgrade."
        )


def to_toml(scenario: Scenario) -> str:
    """`scenario` as the text of a TOML file."""
    return tomli_w.dumps(_replace_nulls(to_document(scenario)))


def parse_toml(content: bytes) -> dict[str, Any]:
    """The document in the TOML file `content`. A file that is too large or malformed raises InputError."""
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"A scenario file may hold at most {MAX_FILE_BYTES:,} bytes.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError("The scenario file is not UTF-8 text, which TOML requires. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"The scenario file is not valid TOML: {error}.") from None


def _replace_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _replace_nulls(entry) for name, entry in value.items()}
    if isinstance(value, list):
        return [_replace_nulls(entry) for entry in value]
    return UNSET if value is None else value


def to_link(scenario: Scenario, address: str = DEFAULT_ADDRESS) -> str:
    """A link that opens `scenario` on the dashboard at `address`."""
    return f"{address.rstrip('/')}/{STUDIES[scenario.study].page}?{urlencode(to_query(scenario), safe=',')}"


def from_link(link: str) -> Scenario:
    """The scenario in the query string of `link`."""
    try:
        query = urlsplit(link.strip()).query
    except ValueError as error:
        raise InputError(f"This link is damaged: {error}.") from None
    return from_query(parse_qsl(query, keep_blank_values=True))


def to_query(scenario: Scenario) -> dict[str, str]:
    """The query parameters of a link to `scenario`, in order."""
    specs, document = describe_settings(type(scenario)), to_document(scenario)
    del document["version"]
    sweep, baseline = document.pop("sweep", {}), document.pop("baseline", None)
    query = {name: _encode_value(value, specs.get(name)) for name, value in document.items()}
    query |= {f"sweep.{name}": _encode_value(values, None) for name, values in sweep.items()}
    query |= {f"baseline.{name}": _encode_value(value, specs[name]) for name, value in (baseline or {}).items()}
    if baseline == {}:
        query["baseline"] = "same"
    return query | {"v": str(FORMAT_VERSION)}


def from_query(pairs: Iterable[tuple[str, str]]) -> Scenario:
    """The scenario in the (name, text) `pairs` of a query string, which must hold every setting exactly once."""
    query = _collect_query(pair for pair in remove_trackers(pairs) if pair[0] not in (VIEW_PARAMETER, TAB_PARAMETER))
    if "v" not in query:
        raise InputError("This link lacks its format version 'v', which comes last: it was probably cut short.")
    check_version(query.pop("v"))
    if "study" not in query:
        raise InputError("This link lacks the setting 'study'.")
    specs = describe_settings(get_scenario_model(query["study"]))
    document: dict[str, Any] = {"sweep": {}}
    if query.get("baseline") == "same":
        document["baseline"] = {}
        del query["baseline"]
    for key, text in query.items():
        prefix, _, name = key.partition(".")
        if key in ("sweep", "baseline", "version"):
            raise InputError(f"Setting '{key}' is damaged in this link.")
        if prefix == "sweep":
            document["sweep"][name] = text.split(",")
        elif prefix == "baseline":
            document.setdefault("baseline", {})[name] = _decode_value(key, text, specs.get(name))
        else:
            document[key] = _decode_value(key, text, specs.get(key))
    scenario = from_document(document)
    if missing := [f"'{name}'" for name in specs if name not in query]:
        names = ", ".join(missing) if len(missing) <= 3 else f"{len(missing)} settings"
        raise InputError(f"This link lacks {names}. A link holds every setting, so it is damaged.")
    return scenario


def _collect_query(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    query: dict[str, str] = {}
    for key, text in pairs:
        if key in query:
            raise InputError(f"This link gives {quote_value(key)} twice.")
        query[key] = text
    if sum(len(key) + len(text) for key, text in query.items()) > MAX_LINK_CHARACTERS:
        raise InputError(f"A link may hold at most {MAX_LINK_CHARACTERS:,} characters.")
    return query


def _encode_value(value: Any, spec: Setting | None) -> str:
    if value is None:
        return UNSET
    if spec and spec.kind in _COMPRESSED_KINDS:
        compressed = zlib.compress(json.dumps(value, separators=(",", ":")).encode(), 9)
        return base64.urlsafe_b64encode(compressed).decode().rstrip("=")
    if isinstance(value, list):
        return ",".join(_encode_value(entry, None) for entry in value)
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")


def _decode_value(key: str, text: str, spec: Setting | None) -> Any:
    """Decompress a table. Any other `text` is returned unchanged, for the settings model to convert and validate."""
    if spec is None or spec.kind not in _COMPRESSED_KINDS or text == UNSET:
        return text
    try:
        decompressor = zlib.decompressobj()
        content = decompressor.decompress(base64.urlsafe_b64decode(text + "=="), MAX_FILE_BYTES)
        if decompressor.eof:  # Only then has its checksum been verified.
            return json.loads(content)
    except ValueError, zlib.error, RecursionError:
        pass
    raise InputError(f"Setting '{key}' is damaged in this link.")
