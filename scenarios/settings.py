"""The declaration, introspection and validation of settings.

Each setting's label, help, limits and default are declared once, in its model. Widgets, links, `--set` and the
reference documentation all read them from there.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator
from pydantic.fields import FieldInfo

from slatelab.scenarios.errors import InputError
from slatelab.scenarios.validation import check_percent_range, check_weight_units, describe_errors
from slatelab.scenarios.values import parse_list, parse_number, round_significant

Kind = Literal["int", "float", "bool", "choice", "text", "choices", "numbers", "texts", "table", "mapping"]
LIST_KINDS = ("choices", "numbers", "texts")
UNSET = "none"  # How an optional setting's absence is written in links and TOML, which has no null.
MAIN_GROUP = ""  # The group of the few settings that are always visible; every other group is collapsed.
_WEIGHT_DIGITS = 4


@dataclass(frozen=True)
class Setting:
    """The metadata of one setting. `setting` documents the fields down to `share`; the rest follow from its type."""

    label: str
    help: str
    unit: str = ""
    group: str = MAIN_GROUP
    low: float | None = None
    high: float | None = None
    typical_range: tuple[float, float] | None = None
    step: float | None = None
    log_scale: bool = False
    labels: Mapping[Any, str] = field(default_factory=dict)
    assumption: bool = False
    share: bool = False
    kind: Kind = "text"
    optional: bool = False
    is_weight: bool = False  # A table's `share` column, whose values are normalized to sum to 1.
    options: tuple[Any, ...] = ()
    row: type[Settings] | None = None
    hints: Mapping[str, Any] = field(default_factory=dict)  # From `json_schema_extra`; "fixed" means no widget.

    @property
    def numeric(self) -> bool:
        """Whether the setting is a single number."""
        return self.kind in ("int", "float")

    @property
    def accepts_percent(self) -> bool:
        """Whether `30%` is read as 0.3."""
        return self.share or (self.high is not None and self.high <= 1)

    @property
    def title(self) -> str:
        """The label with its unit."""
        return f"{self.label} ({self.unit})" if self.unit else self.label

    @property
    def typed_title(self) -> str:
        """The label of a field or column in which it is typed. There a share is a percentage, even without `%`."""
        return f"{self.label} (%)" if self.share else self.title

    @property
    def columns(self) -> dict[str, Setting]:
        """The columns of a table, by name. Other settings have none."""
        return describe_settings(self.row) if self.row else {}

    def clamp_value(self, value: float) -> float:
        """The allowed number nearest to `value`."""
        value = max(value, self.low) if self.low is not None else value
        value = min(value, self.high) if self.high is not None else value
        return round(value) if self.kind == "int" else value

    def format_value(self, value: Any) -> str:
        """`value` as it is displayed."""
        if value is None or isinstance(value, bool):
            return self.labels.get(value) or {None: "not set", True: "yes", False: "no"}[value]
        if isinstance(value, dict):
            return " ".join(self.format_value(entry) for entry in value.values())
        if isinstance(value, list | tuple):
            return ("; " if self.kind == "table" else ", ").join(self.format_value(entry) for entry in value)
        if self.share:
            return f"{100 * value:.10g}%"
        return self.labels.get(value) or (value if isinstance(value, str) else f"{value:,.12g}")

    def format_quantity(self, value: Any) -> str:
        """`value` with its unit, as in "$4 CPM", "1.5×" and "30 minutes"."""
        text = self.format_value(value)
        if self.unit.startswith(("$", "±")):
            return f"{self.unit[0]}{text}{self.unit[1:]}"
        unit = self.unit.removesuffix("s") if value == 1 and self.unit.isalpha() else self.unit
        return f"{text}{unit}" if unit in ("", "×") else f"{text} {unit}"

    def scale_weights(self, rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """The `rows` of a table for display: weights above 1, such as counts of users, become shares of their sum."""
        scaled = [dict(row) for row in rows]
        for name in (name for name, column in self.columns.items() if column.is_weight):
            weights = [row.get(name) for row in rows]
            numbers = [weight for weight in weights if isinstance(weight, int | float)]
            if len(numbers) == len(rows) and max(numbers, default=0) > 1:
                for row in scaled:
                    row[name] = round_significant(row[name] / sum(numbers), _WEIGHT_DIGITS)
        return scaled

    def format_rows(self, rows: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
        """The `rows` of a table as they are displayed, by column title."""
        return [
            {column.title: column.format_value(row.get(name)) for name, column in self.columns.items()}
            for row in self.scale_weights(rows)
        ]


def setting(
    default: Any,
    label: str,
    help: str,
    *,
    unit: str = "",
    group: str = MAIN_GROUP,
    low: float | None = None,
    high: float | None = None,
    typical_range: tuple[float, float] | None = None,
    step: float | None = None,
    log_scale: bool = False,
    labels: Mapping[Any, str] | None = None,
    assumption: bool = False,
    share: bool = False,
    **field_options: Any,
) -> Any:
    """Declare a setting, as pydantic's `Field` declares a field.

    Args:
        default: `...` makes the setting required.
        group: The heading under which a page displays it.
        low: The inclusive minimum.
        high: The inclusive maximum.
        typical_range: The range of its slider and of a sweep's default values.
        step: The increment of its widget.
        log_scale: Whether those values are spaced geometrically.
        labels: Display names by choice.
        assumption: Whether it is an uncertain property of the environment, which sensitivity analysis varies.
        share: Whether it is displayed as a percentage.
        field_options: Passed to `Field`, such as `max_length`.
    """
    field_info = Field(default, ge=low, le=high, **field_options)
    field_info.metadata.append(
        Setting(label, help, unit, group, low, high, typical_range, step, log_scale, labels or {}, assumption, share)
    )
    return field_info


class Settings(BaseModel):
    """A frozen set of settings, validated once. Code that receives one need not check it again."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True, defer_build=True)

    @classmethod
    def create(cls, values: Mapping[str, Any]) -> Self:
        """Validate a user's `values`. An InputError names each invalid setting."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            messages = describe_errors(describe_settings(cls), cls.model_fields, error)
            raise InputError(" ".join(message for _, message in messages)) from None

    @classmethod
    def find_errors(cls, values: Mapping[str, Any]) -> list[tuple[str, str]]:
        """The messages that `create` would give for `values`, each after the name of the setting to correct."""
        try:
            cls.model_validate(values)
        except ValidationError as error:
            return describe_errors(describe_settings(cls), cls.model_fields, error)
        return []

    def replace(self, **changes: Any) -> Self:
        """A validated copy with `changes` to its settings."""
        return self.create(self.model_dump() | changes)

    @field_validator("*", mode="before")
    @classmethod
    def _parse_text(cls, value: Any, info: ValidationInfo) -> Any:
        """Accept `none` for an absent value, `a,b` for a list, and $5,000 or 30% for a number."""
        spec = describe_settings(cls).get(info.field_name or "")
        if spec is None:
            return value
        if spec.optional and isinstance(value, str) and value == UNSET:
            return None
        if spec.kind in LIST_KINDS and isinstance(value, str):
            entries = parse_list(value)
            is_percent = all(entry.endswith("%") for entry in entries)
            return [parse_number(entry, is_percent) for entry in entries] if spec.kind == "numbers" else entries
        if spec.row and isinstance(value, list | tuple):
            check_weight_units(spec, value)
        if spec.numeric and isinstance(value, bool):
            raise ValueError("should be a number")
        if spec.numeric and isinstance(value, str):
            number = parse_number(value, is_share=spec.accepts_percent)
            if isinstance(number, float):
                check_percent_range(spec, number)
            return number
        return value

    @field_validator("*")
    @classmethod
    def _reject_duplicate_choices(cls, value: Any, info: ValidationInfo) -> Any:
        spec = describe_settings(cls).get(info.field_name or "")
        if spec and spec.kind == "choices" and value and len(set(value)) < len(value):
            raise ValueError("names a choice twice")
        return value


@cache
def describe_settings(model: type[Settings]) -> dict[str, Setting]:
    """The settings of `model` by name, in the order in which they were declared."""
    specs = {name: spec for name, info in model.model_fields.items() if (spec := _describe_field(info))}
    return {name: replace(spec, is_weight=name == "share") for name, spec in specs.items()}


def redeclare_setting(model: type[Settings], name: str, default: Any, **changes: Any) -> Any:
    """The numeric setting `name` of `model`, with a new `default` and `changes` to the other arguments of `setting`."""
    spec = describe_settings(model)[name]
    inherited = (
        *("label", "help", "unit", "group", "low", "high"),
        *("typical_range", "step", "log_scale", "assumption", "share"),
    )
    return setting(default, **{key: getattr(spec, key) for key in inherited} | changes)


def _describe_field(info: FieldInfo) -> Setting | None:
    spec = next((item for item in info.metadata if isinstance(item, Setting)), None)
    if spec is None:
        return None
    if isinstance(info.json_schema_extra, dict):
        spec = replace(spec, hints=info.json_schema_extra)
    annotation: Any = info.annotation
    if get_origin(annotation) in (Union, UnionType):
        spec = replace(spec, optional=NoneType in get_args(annotation))
        annotation = get_args(annotation)[0]
    annotation = _unwrap_annotated(annotation)
    if get_origin(annotation) is Literal:
        return replace(spec, kind="choice", options=get_args(annotation))
    if get_origin(annotation) is dict:
        return replace(spec, kind="mapping")
    if get_origin(annotation) is not tuple:
        scalars: dict[type, Kind] = {int: "int", float: "float", bool: "bool", str: "text"}
        return replace(spec, kind=scalars[annotation])
    entry = _unwrap_annotated(get_args(annotation)[0])
    if get_origin(entry) is Literal:
        return replace(spec, kind="choices", options=get_args(entry))
    if issubclass(entry, Settings):
        return replace(spec, kind="table", row=entry)
    return replace(spec, kind="texts" if entry is str else "numbers")


def _unwrap_annotated(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
