"""From the policy files that a user names as target policies to the setting `policies`, which holds their content.

No setting holds a path, so a page, a link or a settings file cannot make Slatelab read one.
"""

import os
from collections.abc import Collection, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from slatelab.engine.policies.off_policy.linear import LinearPolicy
from slatelab.engine.policies.off_policy.scorer import ItemScorer, TrainedPolicy, load_trained_policy
from slatelab.scenarios.errors import quote_value
from slatelab.scenarios.values import parse_list

_MAX_NAME_LENGTH = 100


def add_policy(policies: Mapping[str, Any], policy: TrainedPolicy, taken: Collection[str] = ()) -> dict[str, Any]:
    """The setting `policies` with `policy`, under its own name. A number follows a name that is in use or `taken`."""
    document = policy.model_dump(mode="json")
    if document in policies.values():
        return dict(policies)
    name = policy.name.strip()[:_MAX_NAME_LENGTH] or "Policy"
    names = (f"{name} ({number})" if number > 1 else name for number in count(1))
    return {**policies, next(each for each in names if each not in policies and each not in taken): document}


def resolve_policy_files(values: Mapping[str, Any]) -> dict[str, Any]:
    """A caller's setting `values`, with each policy in `target` moved to `policies`.

    A policy is a path that ends in .json, a file's text, or the result of `load_policy`.
    """
    if (target := values.get("target")) is None:
        return dict(values)
    entries = _list_entries(target)
    columns, policies = [entry for entry in entries if not _is_policy(entry)], values.get("policies") or {}
    for entry in filter(_is_policy, entries):
        policies = add_policy(policies, _load_entry(entry), columns)
    return {**values, "target": columns, "policies": policies}


def list_policy_paths(target: Any) -> list[str]:
    """The paths of policy files in `target`, a value of that setting from the command line."""
    return [entry for entry in _list_entries(target) if isinstance(entry, str) and _is_policy(entry)]


def _list_entries(target: Any) -> list[Any]:
    if isinstance(target, str):
        return (
            [target]
            if _is_policy_text(target) or (_is_policy(target) and Path(target).is_file())
            else parse_list(target)
        )
    return list(target) if isinstance(target, Collection) else [target]


def _is_policy_text(entry: str) -> bool:
    return entry.lstrip("\ufeff \t\r\n").startswith("{")


def _is_policy(entry: object) -> bool:
    if isinstance(entry, str):
        return _is_policy_text(entry) or entry.casefold().endswith(".json")
    return isinstance(entry, os.PathLike | LinearPolicy | ItemScorer)


def _load_entry(entry: str | os.PathLike[str] | TrainedPolicy) -> TrainedPolicy:
    if isinstance(entry, LinearPolicy | ItemScorer):
        return entry
    if isinstance(entry, str) and _is_policy_text(entry):
        return load_trained_policy(entry, "The text in setting 'target'")
    return load_trained_policy(Path(entry).expanduser(), f"File {quote_value(os.fspath(entry), 200)}")
