"""The settings of a slate study whose parameters were fitted to a log, with their standard errors and correlations."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from slatelab.scenarios.base import SAMPLING_GROUP
from slatelab.scenarios.errors import format_unknown_name
from slatelab.scenarios.session import POLICY_LABELS, TRAINING_GROUP, declare_policies
from slatelab.scenarios.settings import Setting, Settings, describe_settings, redeclare_setting, setting
from slatelab.scenarios.slate import CATALOG_GROUP, MAX_ITEM_TYPES, SlateScenario
from slatelab.scenarios.slate_tables import ItemType
from slatelab.scenarios.values import parse_list

FITTED, ASSUMED = "fitted", "assumed"
ITEM_PARAMETERS = ("appeal", "effect")
USERS_PER_DRAW = 2000  # Simulated under each draw of the fitted parameters.
_MIN_DRAWS = 32
_MAX_PARAMETERS = 2 * MAX_ITEM_TYPES + 10
_FIT_GROUP = "Fit"

# These are decisions, not parameters of the environment, so they are neither fitted nor assumed.
_DECISIONS = ("policies", "objective", "demotion", "demotion_today", "bait_cap", "gamma", "foresight", "days")

ParameterName = Literal[
    "appeal",
    "effect",
    "erosion",
    "max_steps",
    "patience",
    "patience_spread",
    "mood_floor",
    "softness",
    "leave_rate",
    "return_unhappy",
    "return_happy",
    "comeback",
]


def get_parameter_setting(name: str) -> Setting:
    """The description of `name`, which is a setting of the slate study or a column of its item types."""
    return (describe_settings(SlateScenario) | describe_settings(ItemType))[name]


class LoggedItemType(ItemType):
    """An item type with its share of the logged feed, which the proposal demotes only if it is marked."""

    share: float = setting(
        0.1,
        "Share of the feed",
        "How often “As logged” serves it. Shares are scaled to add up to 100%.",
        low=0,
        high=1e9,
        share=True,
    )
    demoted: bool = setting(False, "Demote", "Whether the proposal serves it less often.")

    @property
    def is_clickbait(self) -> bool:
        return self.demoted


class FittedParameter(Settings):
    """A row of the setting `fit`: one estimate, with its standard error and its correlations with earlier rows."""

    name: ParameterName = setting(..., "Input", "A setting, or a column of the item types.")
    item: str = setting("", "Item type", "For an appeal or an effect.", max_length=60)
    value: float = setting(0.0, "Fitted value", "What the log gave.", low=-1, high=1000)
    error: float = setting(0.0, "Standard error", "How far off that may be.", low=0, high=1)
    mix: tuple[Annotated[int, Field(ge=-99, le=99)], ...] = setting(
        (),
        "Mix",
        "Its row of the Cholesky factor of the errors' correlations, in 99ths.",
        max_length=_MAX_PARAMETERS,
    )

    @property
    def value_range(self) -> tuple[float, float]:
        spec = get_parameter_setting(self.name)
        assert spec.low is not None and spec.high is not None
        return spec.low, spec.high


class CalibratedScenario(SlateScenario):
    """A fitted input that the user changes counts as assumed, and keeps its margin of error."""

    study: ClassVar[str] = "calibrated"
    control_policy: ClassVar[str] = "logged"

    policies: tuple[Literal["logged", "demote", "greedy", "lookahead", "quality", "random", "trained"], ...] = (
        declare_policies(  # type: ignore[assignment]
            ("logged", "demote"),
            "As logged is today's feed: it serves each item type as often as your log did. Demote is the proposal. "
            "Greedy always serves the likeliest click. Lookahead also prices patience. Quality first ranks by effect "
            "on patience. Trained learns by policy gradient.",
            POLICY_LABELS | {"demote": "Demote"},
        )
    )
    erosion: float = redeclare_setting(
        SlateScenario,
        "erosion",
        0.8,
        label="Erosion",
        help="Multiplies the harm of every type that wears patience down. At 1, it is as fitted.",
    )
    demotion: float = redeclare_setting(
        SlateScenario,
        "demotion",
        0.5,
        label="Proposal: cut the demoted types by",
        help="At 50% their odds of being served are halved, and at 100% they are not served.",
    )
    bait_cap: int | None = redeclare_setting(
        SlateScenario, "bait_cap", None, label="Proposal: most demoted items per slate"
    )
    demotion_today: float = redeclare_setting(
        SlateScenario, "demotion_today", 0.0, label="Greedy's cut of the demoted types", help="For Greedy CTR alone."
    )
    items: tuple[LoggedItemType, ...] = setting(
        ..., "Item types", "What the feed is made of.", group=CATALOG_GROUP, min_length=1, max_length=MAX_ITEM_TYPES
    )

    fit: tuple[FittedParameter, ...] = setting(
        (),
        "Fitted inputs",
        "Written by a calibration: what the log gave, and how surely.",
        group=_FIT_GROUP,
        max_length=_MAX_PARAMETERS,
        json_schema_extra={"fixed": True},
    )
    poor_fit: bool = setting(
        False,
        "The fit was poor",
        "If true, the model did not describe the log, and the scenario gives no result.",
        group=_FIT_GROUP,
        json_schema_extra={"fixed": True},
    )

    @model_validator(mode="before")
    @classmethod
    def _mark_demoted_types(cls, values: Any) -> Any:
        """Accept `demote`, a list of names, as a short way to set the column `demoted` of `items`."""
        if not (isinstance(values, dict) and "demote" in values):
            return values
        values = dict(values)
        names = values.pop("demote")
        rows = [LoggedItemType.model_validate(row) for row in values.get("items", ())]
        known = {row.name.casefold(): row.name for row in rows}
        chosen = {
            str(name).strip().casefold(): name for name in (parse_list(names) if isinstance(names, str) else names)
        }
        if unknown := [name for key, name in chosen.items() if key not in known]:
            raise ValueError(format_unknown_name("item type", unknown[0], known.values()).removesuffix("."))
        return values | {"items": [row.model_dump() | {"demoted": row.name.casefold() in chosen} for row in rows]}

    @property
    def demoted_types(self) -> list[str]:
        return [item_type.name for item_type in self.items if item_type.demoted]

    @property
    def draw_count(self) -> int:
        """The number of parameter vectors to draw from the fit's sampling distribution."""
        return max(_MIN_DRAWS, len(self.fit)) if any(parameter.error for parameter in self.fit) else 0

    def estimate_seconds(self, runs: int) -> float:
        """The CPU seconds for `runs` users, including training and the parameter draws."""
        return super().estimate_seconds(runs + self.draw_count * USERS_PER_DRAW)

    def list_catalog_shares(self) -> list[float]:
        """Equal weights: here a type's `share` is of the logged feed, which the policy "logged" reproduces."""
        return [1.0] * len(self.items)

    def list_unchanged_parameters(self) -> set[tuple[str, str]]:
        """(name, item type) of the parameters that still have their fitted value."""
        return {(entry.name, entry.item) for entry in self.fit if self._get_current_value(entry) == entry.value}

    def list_inputs(self) -> list[tuple[str, str, Any]]:
        """(name, item type or "", current value) of every parameter of the environment, fitted or assumed."""
        cells = [(name, row.name, getattr(row, name)) for row in self.items for name in (*ITEM_PARAMETERS, "value")]
        values = self.dump_settings()
        return cells + [(name, "", values[name]) for name in self.get_badges() if name != "items"]

    def get_badges(self) -> dict[str, str]:
        """For each setting that describes the environment, whether it is fitted or assumed."""
        unchanged = self.list_unchanged_parameters()
        badges = {
            name: FITTED if (name, "") in unchanged else ASSUMED
            for name, spec in describe_settings(SlateScenario).items()
            if spec.group not in (SAMPLING_GROUP, TRAINING_GROUP) and name not in _DECISIONS
        }
        cells = [(name, item_type.name) in unchanged for item_type in self.items for name in ITEM_PARAMETERS]
        badges["items"] = "appeal and effect fitted" if all(cells) else "partly fitted" if any(cells) else ASSUMED
        return badges

    def shift_parameters(self, shifts: Sequence[float]) -> CalibratedScenario:
        """A copy in which each parameter of `fit` is offset by its entry in `shifts`, and clipped to its range."""
        updates: dict[str, dict[str, Any]] = {}  # By item type, or "" for the scenario's settings.
        for parameter, shift in zip(self.fit, shifts, strict=True):
            if shift and (value := self._get_current_value(parameter)) is not None:
                low, high = parameter.value_range
                value = min(max(value + shift, low), high)
                update = updates.setdefault(parameter.item if parameter.name in ITEM_PARAMETERS else "", {})
                update[parameter.name] = round(value) if parameter.name == "max_steps" else value
        items = tuple(item_type.model_copy(update=updates.get(item_type.name)) for item_type in self.items)
        return self.model_copy(update=updates.get("", {}) | {"items": items})

    def _check_catalog_shares(self) -> None:
        """The column `share` does not describe the catalog."""

    def _get_current_value(self, parameter: FittedParameter) -> float | None:
        """None if the item type of `parameter` was removed."""
        if parameter.name not in ITEM_PARAMETERS:
            return float(getattr(self, parameter.name))
        return next((float(getattr(row, parameter.name)) for row in self.items if row.name == parameter.item), None)
