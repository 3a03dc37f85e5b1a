"""Presets, and the loading of a scenario from a preset name, a TOML file or a link."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from slatelab.scenarios.base import Scenario
from slatelab.scenarios.errors import InputError, format_unknown_name
from slatelab.scenarios.serialization import MAX_FILE_BYTES, from_document, from_link, parse_toml, to_document


@dataclass(frozen=True)
class Preset:
    """A bundled scenario. Those whose file has a `[home]` table are offered on the home page."""

    document: dict[str, Any]
    question: str = ""
    look_at: str = ""
    tab: str = ""  # The tab that answers `question`, if it is not the first.
    order: int = 0

    @property
    def study(self) -> str:
        """The name of the preset's study."""
        return str(self.document["study"])


@cache
def list_presets() -> dict[str, Preset]:
    """Every file in `presets/`, by its stem."""
    presets = {}
    for path in sorted(Path(__file__).with_name("presets").glob("*.toml")):
        document = parse_toml(path.read_bytes())
        presets[path.stem] = Preset(document, **{"question": document.get("title", "")} | document.pop("home", {}))
    return presets


def get_preset(name: str) -> Preset:
    """The preset called `name`. An unknown name raises InputError."""
    if name not in list_presets():
        raise InputError(format_unknown_name("preset", name, list_presets()))
    return list_presets()[name]


def find_preset_by_title(title: str) -> str | None:
    """The name of the preset whose scenario has this `title`, if any."""
    return next((name for name, preset in list_presets().items() if preset.document.get("title") == title), None)


def load(source: str | os.PathLike[str], /, **settings: Any) -> Scenario:
    """The scenario in `source`, which is a preset name, a TOML file or a link, with `settings` overridden.

    `sweep={"erosion": [0.5, 1]}` runs it once per value, and `baseline={"erosion": 0.5}` compares it with itself
    under those other settings.
    """
    if isinstance(source, str) and source in list_presets():
        return from_document(list_presets()[source].document | settings)
    if isinstance(source, str) and ("://" in source or "?" in source):
        return _apply_overrides(to_document(from_link(source)), settings)
    path = Path(source).expanduser()
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        if not path.suffix and len(path.parts) <= 1:
            raise InputError(format_unknown_name("preset", str(source), list_presets())) from None
        raise InputError(f"Cannot read the scenario file {path}: {error.strerror}.") from None
    return _apply_overrides(parse_toml(content), settings)


def _apply_overrides(document: dict[str, Any], settings: dict[str, Any]) -> Scenario:
    """Override `settings` in the scenario of `document`, but not in its stored baseline."""
    if "baseline" not in document or "baseline" in settings:
        return from_document(document | settings)
    return from_document(document | settings | {"baseline": None}).with_baseline(
        from_document(document).get_baseline_scenario()
    )
