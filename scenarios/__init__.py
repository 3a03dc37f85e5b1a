"""The settings of every study and analysis, and their presets, files and links."""

from slatelab.scenarios.base import Scenario
from slatelab.scenarios.errors import InputError
from slatelab.scenarios.loading import list_presets, load
from slatelab.scenarios.serialization import to_link, to_toml

__all__ = ["InputError", "Scenario", "list_presets", "load", "to_link", "to_toml"]
