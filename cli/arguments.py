"""The command's options as Python values."""

import tomllib
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.values import parse_list, parse_sweep

if TYPE_CHECKING:
    from slatelab.engine.core.result import Result

# The answers to several questions may each add to one of these settings.
_COLUMN_LISTS = ("ignore", "target", "features", "guardrails", "lower_is_better", "higher_is_better")


class LogJob(NamedTuple):
    """An analysis of a log, as the command's options describe it."""

    run: Callable[..., Result]  # It takes `progress`, `workers` and `ray_address`.
    inputs: list[str | Path]  # The files that it reads.


def build_log_job(
    name: str,
    log: list[str],
    columns: list[str] | None,
    targets: list[str] | None,
    tables: list[str] | None,
    sql: str | None,
    settings: Path | None,
    assignments: list[str] | None,
    sweeps: list[str] | None = None,
    budget: str | None = None,
) -> LogJob:
    """The analysis `name` of the files in `log`. The other arguments are the texts of the command's options."""
    from slatelab.engine.api import analyze_log
    from slatelab.engine.policies.off_policy.files import list_policy_paths

    table_paths = parse_pairs("--table", "NAME=PATH", tables)
    shorthands: dict[str, Any] = {"columns": parse_pairs("--column", "ROLE=NAME", columns) or None, "budget": budget}
    shorthands["target"] = targets[0] if targets and len(targets) == 1 else targets  # One may be a list: a,b.
    shorthands |= {"settings": settings, "sql": sql, "table": table_paths or None}
    values = parse_settings(assignments, sweeps, _COLUMN_LISTS)
    values |= {key: value for key, value in shorthands.items() if value is not None}
    run = partial(analyze_log, name, log if len(log) > 1 else log[0], **values)
    return LogJob(
        run, [*log, *table_paths.values(), *list_policy_paths(values.get("target")), *filter(None, [settings])]
    )


def parse_pairs(option: str, metavar: str, texts: list[str] | None) -> dict[str, str]:
    """The KEY=VALUE `texts` of `option` as a dict. Errors describe the expected form as `metavar`."""
    pairs: dict[str, str] = {}
    for text in texts or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not key or not equals:
            raise InputError(f"{option} takes {metavar}, not {quote_value(text)}.")
        if pairs.get(key, value) != value:
            raise InputError(f"{option} gives {quote_value(key)} twice.")
        pairs[key] = value
    return pairs


def parse_toml_value(text: str) -> Any:
    """`text` as a TOML value or, if it is none, as a string."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError, RecursionError:
        return text


def parse_settings(
    assignments: list[str] | None, sweeps: list[str] | None, list_keys: Collection[str] = ()
) -> dict[str, Any]:
    """`--set` and `--sweep` as keyword arguments. A key such as `baseline.erosion` fills in a table.

    Only `list_keys` may be among the `assignments` several times, and their entries then add up.
    """
    values: dict[str, Any] = {}
    keys = [text.partition("=")[0].strip() for text in assignments or ()]
    single: list[str] = []
    for key, text in zip(keys, assignments or (), strict=True):
        if key in list_keys and keys.count(key) > 1:
            entries = parse_toml_value(value := parse_pairs("--set", "KEY=VALUE", [text])[key])
            values.setdefault(key, []).extend(entries if isinstance(entries, list) else parse_list(value))
        else:
            single.append(text)
    for key, text in parse_pairs("--set", "KEY=VALUE", single).items():
        table, dot, name = key.partition(".")
        if not dot:
            values[key] = parse_toml_value(text)
        elif isinstance(values.setdefault(table, {}), dict):
            values[table][name] = parse_toml_value(text)
        else:
            raise InputError(f"--set gives both {quote_value(table)} and {quote_value(key)}.")
    if swept := parse_pairs("--sweep", "KEY=A,B,C", sweeps):
        values["sweep"] = {key: list(map(parse_toml_value, parse_sweep(text))) for key, text in swept.items()}
    return values
