"""The settings with which `evaluate` estimates a demotion on a calibration's log, without the session model."""

from collections.abc import Sequence
from copy import copy
from typing import Any

from slatelab.engine.analyses.decisions.roles import ROLES
from slatelab.engine.data import Log
from slatelab.scenarios.calibrate import CalibrateSettings
from slatelab.scenarios.evaluate import EvaluateSettings

_SHARED_ROLES = {"episode": "session_id", "step": "step", "reward": "click", "unit": "unit", "time": "time"}


def build_evaluate_settings(log: Log, settings: CalibrateSettings, types: Sequence[str]) -> dict[str, Any]:
    """The values that demote `types` in `log`, which has the roles of a calibration under `settings`.

    A log without propensities is taken to be served at random, as the calibration takes it.
    """
    roles = log.roles
    columns = {role: roles[name] for role, name in _SHARED_ROLES.items() if name in roles}
    columns = ({"step": roles["time"]} if "time" in roles else {}) | columns
    values: dict[str, Any] = {"columns": columns, "demote": list(types)}
    values |= {"ignore": list(settings.ignore)} if settings.ignore else {}
    values |= {} if settings.sentinel == "ask" else {"sentinel": settings.sentinel}
    proposals = copy(log).propose_roles(ROLES, EvaluateSettings.create(values))
    named = {role: each.columns[0] for role, each in proposals.items() if each.columns and not each.is_inferred}
    if "propensity" not in named:
        return values | {"columns": columns | {"action": roles["item_type"]}, "estimate_propensities": True}
    action = named.get("action", roles["item_type"])  # The propensity is that of the item, if the log has items.
    return values | {"columns": columns | {"action": action}, "item_type": roles["item_type"]}
