"""The settings reference, generated from the models: `slatelab settings` prints it, and `make docs` writes it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from slatelab.scenarios.base import Scenario
from slatelab.scenarios.loading import load
from slatelab.scenarios.registry import ANALYSES, STUDIES
from slatelab.scenarios.settings import UNSET, Setting, Settings, describe_settings
from slatelab.scenarios.values import format_limit

# The manual lists their common settings once.
_SHARES_SETTINGS_WITH = {"calibrated": "slate", "screen": "evaluate", "advise": "evaluate"}
_KIND_DESCRIPTIONS = {"bool": "true, false", "numbers": "a list of numbers", "texts": "a list of names", "text": "text"}


class _Row(NamedTuple):
    name: str
    value: str
    allowed: str
    description: str


def format_settings_listing(name: str) -> str:
    """For the terminal: the default settings of the analysis `name`, or the settings of the scenario `load(name)`."""
    if name in ANALYSES:
        rows = _build_default_rows(ANALYSES[name].load_part("settings"))
    else:
        rows = _build_rows(type(scenario := load(name)), scenario.dump_settings())
    return "\n".join(f"{row.name} = {row.value}\n    {row.description} Allowed: {row.allowed}." for row in rows)


def format_settings_sections() -> list[str]:
    """The Markdown blocks that list the settings of each registered study and analysis in docs/settings.md."""
    models = {name: entry.load_part("settings") for name, entry in (STUDIES | ANALYSES).items()}
    common_rows = [row for row in _build_default_rows(Scenario) if row.name != "runs"]
    sections = [
        "A setting's name works in `--set`, `--sweep`, scenario files, links and Python's keyword arguments. "
        "A share is a fraction or a percentage there (`0.3` or `30%`), and always a percentage on a page.",
        "## Every scenario",
        _format_table(common_rows),
    ]
    for name, model in models.items():
        common_names = {row.name for row in common_rows} if name in STUDIES else set()
        rows = [row for row in _build_default_rows(model) if row.name not in common_names]
        sections.append(f"## `{name}`")
        if other := _SHARES_SETTINGS_WITH.get(name):
            other_rows = _build_default_rows(models[other])
            shared_names = ", ".join(f"`{row.name}`" for row in rows if row in other_rows)
            sections.append(f"As for [`{other}`](#{other}): {shared_names}. And:")
            rows = [row for row in rows if row not in other_rows]
        sections.append(_format_table(rows))
    return sections


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table whose cells are already Markdown."""
    header_line, *lines = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([header_line, "|---" * len(header) + "|", *lines])


def _build_default_rows(model: type[Settings]) -> list[_Row]:
    fields = model.model_fields.items()
    return _build_rows(model, {name: "(required)" if field.is_required() else field.default for name, field in fields})


def _build_rows(model: type[Settings], values: Mapping[str, Any]) -> list[_Row]:
    specs = describe_settings(model)
    return [
        _Row(name, _format_value(value, spec), _format_allowed_values(spec), f"{spec.title}. {spec.help}")
        for name, value in values.items()
        if (spec := specs.get(name))
    ]


def _format_table(rows: list[_Row]) -> str:
    header = ("setting", "default", "allowed", "meaning")
    return format_markdown_table(header, [row._replace(name=f"`{row.name}`") for row in rows])


def _format_value(value: Any, spec: Setting) -> str:
    if value is None:
        return UNSET
    if isinstance(value, list | tuple):
        return f"{len(value)} rows" if spec.row else ", ".join(_format_value(item, spec) for item in value) or "(empty)"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _format_allowed_values(spec: Setting) -> str:
    if spec.row:
        columns = spec.columns.items()
        allowed = "rows of " + "; ".join(f"{name} ({_format_allowed_values(column)})" for name, column in columns)
    elif spec.options:
        allowed = ("any of " if spec.kind == "choices" else "") + ", ".join(map(str, spec.options))
    elif spec.numeric and spec.low is not None and spec.high is not None:
        allowed = f"{format_limit(spec.low)} to {format_limit(spec.high)}"
    else:
        allowed = _KIND_DESCRIPTIONS.get(spec.kind, "a number")
    return f"{allowed}, or {UNSET}" if spec.optional else allowed
