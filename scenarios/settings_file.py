"""`settings.json`: the settings and column roles of an analysis of a log, in a form that repeats it.

The file is one JSON object with `version`, `analysis`, every setting by name, and `sweep` if there was one. It never
holds a path or a query, so that opening someone else's file cannot read or run anything.
"""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from slatelab.scenarios.base import LogSettings
from slatelab.scenarios.errors import InputError, format_unknown_name
from slatelab.scenarios.evaluate import DecisionLogSettings
from slatelab.scenarios.registry import ANALYSES, find_analysis_name
from slatelab.scenarios.serialization import FORMAT_VERSION, check_version
from slatelab.scenarios.settings import UNSET
from slatelab.scenarios.sweeps import build_sweep_points

MAX_FILE_BYTES = 200_000_000  # It may hold the content of policy files.

type Sweep = Mapping[str, Sequence[Any]]


class StoredSettings(NamedTuple):
    """The validated content of a settings file."""

    values: dict[str, Any]  # By setting name, `columns` included. They suit the settings model's `create`.
    sweep: Sweep  # The values to try, by setting. Empty without a sweep.

    def apply_overrides(self, values: Mapping[str, Any], sweep: Sweep | None = None) -> StoredSettings:
        """These settings with other `values` and another `sweep`.

        `columns` merges role by role, and a setting in `values` is no longer swept.
        """
        merged = self.values | dict(values)
        if isinstance(values.get("columns"), Mapping):
            merged["columns"] = self.values.get("columns", {}) | dict(values["columns"])
        return StoredSettings(
            merged, sweep or {name: tried for name, tried in self.sweep.items() if name not in values}
        )


def format_settings_file(settings: LogSettings, roles: Mapping[str, str], sweep: Sweep | None = None) -> str:
    """The text of a settings file.

    Args:
        settings: The settings of the run. Of their `columns`, the roles that the user switched off are kept.
        roles: The column that the run used for each role, by role name: `result.log.roles`.
        sweep: The values that were tried, by setting.
    """
    disabled = {role: column for role, column in settings.columns.items() if column in ("", UNSET)}
    document = {"version": FORMAT_VERSION, "analysis": find_analysis_name(settings)} | settings.model_dump(mode="json")
    document["columns"] = disabled | dict(roles)
    return json.dumps(document | ({"sweep": sweep} if sweep else {}), indent=2, ensure_ascii=False) + "\n"


def parse_settings_file(content: bytes, analysis: str) -> StoredSettings:
    """The settings for the command `analysis` in the file `content`.

    A file of `evaluate` serves `screen`, and the reverse, with the settings that both have. A damaged file, or one of
    any other analysis, raises InputError.
    """
    values = _parse_json_object(content)
    check_version(values.pop("version", FORMAT_VERSION))
    origin, sweep = values.pop("analysis", analysis), values.pop("sweep", {})
    origin_model, model = _get_model(origin), _get_model(analysis)
    if origin != analysis and not all(issubclass(each, DecisionLogSettings) for each in (origin_model, model)):
        raise InputError(f"The settings file is for '{origin}', and cannot be used for '{analysis}'.")
    if not isinstance(sweep, dict) or not all(isinstance(tried, list) for tried in sweep.values()):
        raise InputError("In the settings file, 'sweep' must give a list of values for each setting.")
    try:
        origin_model.create(values)
        build_sweep_points(origin_model, values, sweep)
    except InputError as error:
        raise InputError(f"In the settings file: {error}") from None
    return StoredSettings(
        *({name: value for name, value in part.items() if name in model.model_fields} for part in (values, sweep))
    )


def read_settings_file(path: str | os.PathLike[str], analysis: str) -> StoredSettings:
    """`parse_settings_file` of the file at `path`, for the command `analysis`."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"'settings' is the path of a settings.json, not this {type(path).__name__}.")
    try:
        with Path(path).expanduser().open("rb") as file:
            return parse_settings_file(file.read(MAX_FILE_BYTES + 1), analysis)
    except OSError as error:
        raise InputError(f"Cannot read the settings file {path}: {error.strerror}.") from None


def _parse_json_object(content: bytes) -> dict[str, Any]:
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"A settings file may hold at most {MAX_FILE_BYTES:,} bytes.")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The settings file is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise InputError("The settings file must hold one JSON object, as the settings.json of --out does.")
    return document


def _get_model(analysis: object) -> type[LogSettings]:
    if not isinstance(analysis, str) or analysis not in ANALYSES:
        raise InputError(format_unknown_name("analysis", analysis, ANALYSES))
    model: type[LogSettings] = ANALYSES[analysis].load_part("settings")
    return model
