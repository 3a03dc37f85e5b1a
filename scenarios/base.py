"""The base classes of all scenarios and log settings: sampling, the sweep and the baseline."""

import math
from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from slatelab.scenarios.errors import InputError
from slatelab.scenarios.settings import Settings, setting
from slatelab.scenarios.sweeps import build_sweep_points
from slatelab.scenarios.values import round_significant

SAMPLING_GROUP = "Sampling"
COLUMN_HINT = {"column": True}  # Marks a setting that names columns of a log.
MAX_SECONDS = 24 * 3600  # Of one core: the limit on a scenario's total work.
_WHAT_IF_FIELDS = ("title", "sweep", "baseline")  # Fields that are not settings.
_RUN_COUNT_SETTINGS = ("runs", "precision", "precision_floor", "min_runs", "max_runs")

Name = Annotated[str, Field(max_length=200)]


class Scenario(Settings):
    """The settings of one simulation. A subclass sets `study`, redeclares `runs` and estimates its cost."""

    study: ClassVar[str]
    min_draft_runs: ClassVar[int] = 4  # With fewer, a first answer would say too little about the final one.

    runs: int = setting(1, "Runs", "Monte Carlo replications.", low=1, high=10**10, group=SAMPLING_GROUP)
    seed: int = setting(
        0, "Random seed", "The same seed gives the same numbers.", low=0, high=2**32 - 1, group=SAMPLING_GROUP
    )
    precision: float | None = setting(
        None,
        "Run to a precision",
        "In place of a number of runs: stop once the deciding metric is known to within this share of itself.",
        low=1e-5,
        high=0.5,
        step=0.005,
        share=True,
        group=SAMPLING_GROUP,
    )
    precision_floor: float = setting(
        0.0,
        "Precise enough at",
        "With a precision: a margin this small, in the metric's own units, is always enough. For values near 0.",
        low=0,
        high=1e9,
        group=SAMPLING_GROUP,
    )
    min_runs: int = setting(
        100, "Least runs", "With a precision: never stop before this many.", low=2, high=10**10, group=SAMPLING_GROUP
    )
    max_runs: int | None = setting(
        None,
        "Most runs",
        "With a precision: stop here even if it is not reached. If empty, 100 times the number of runs.",
        low=2,
        high=10**10,
        group=SAMPLING_GROUP,
    )

    title: Annotated[str, Field(max_length=200)] = ""
    sweep: dict[str, tuple[Any, ...]] = Field(default_factory=dict)  # The values to try, by setting.
    baseline: dict[str, Any] | None = None  # The settings in which the scenario to compare with differs.

    def estimate_seconds(self, runs: int) -> float:
        """The estimated time on one core for `runs` runs, including any solving or training before them."""
        raise NotImplementedError

    @property
    def run_limit(self) -> int:
        """The maximum number of runs: `runs`, or under a precision target `max_runs` or its default."""
        if self.precision is None:
            return self.runs
        return self.max_runs or max(self.min_runs, min(100 * self.runs, 10**10))

    @property
    def total_seconds(self) -> float:
        """The estimated time on one core, including the sweep and the baseline."""
        scenarios = self.list_sweep_points() if self.sweep else [self]
        if self.baseline is not None:
            scenarios += [self.get_baseline_scenario(), self] if self.sweep else [self.get_baseline_scenario()]
        return sum(scenario.estimate_seconds(scenario.run_limit) for scenario in scenarios)

    def dump_settings(self) -> dict[str, Any]:
        """Every setting as a JSON value: those of the study first, then the common ones."""
        values = self.model_dump(mode="json", exclude=set(_WHAT_IF_FIELDS))
        return dict(sorted(values.items(), key=lambda entry: entry[0] in Scenario.model_fields))

    def get_badges(self) -> dict[str, str]:
        """A badge such as "fitted" to display beside some settings, by name."""
        return {}

    def get_plausible_range(self, name: str) -> tuple[float, float]:
        """The range within which the assumption `name` is consistent with the other settings."""
        return -math.inf, math.inf

    def without_what_ifs(self, **changes: Any) -> Self:
        """This scenario without its title, sweep and baseline, and with `changes` to its settings."""
        return self.create(self.dump_settings() | changes)

    def select_subjects(self, subjects: Collection[str]) -> Self:
        """A scenario that gives `subjects` the same results, and omits other subjects where that is faster."""
        return self

    def create_draft(self, seconds: float) -> Self | None:
        """A scenario with fewer runs that takes about `seconds` on one core, for a page's first answer.

        None if that would not save half of the time, and for a sweep, which reports its points as they finish.
        """
        if self.sweep or self.precision is not None:
            return None
        draft = self._omit_slow_subjects(seconds)
        fixed_seconds = draft.estimate_seconds(0)
        side_seconds = seconds / (1 + (self.baseline is not None))
        run_count = self.runs * (side_seconds - fixed_seconds) / (draft.estimate_seconds(self.runs) - fixed_seconds)
        draft = draft.replace(runs=min(self.runs, max(self.min_draft_runs, int(round_significant(run_count, 1)))))
        return draft if 2 * draft.total_seconds < self.total_seconds else None

    def _omit_slow_subjects(self, seconds: float) -> Self:
        """This scenario without the subjects that take over `seconds` to prepare, however few the runs."""
        return self

    def list_sweep_points(self) -> list[Self]:
        """One scenario per point of the sweep."""
        return build_sweep_points(type(self), self.dump_settings(), self.sweep)

    def get_baseline_scenario(self) -> Self:
        """The baseline as a scenario of its own."""
        return self.without_what_ifs(**(self.baseline or {}))

    def with_baseline(self, baseline: Self | None) -> Self:
        """This scenario, to be compared with `baseline`. Pairing needs equal runs, so both use this one's."""
        if baseline is None:
            return self.replace(baseline=None)
        current = self.dump_settings()
        candidates = {
            name: value for name, value in baseline.dump_settings().items() if name not in _RUN_COUNT_SETTINGS
        }
        return self.replace(baseline={name: value for name, value in candidates.items() if value != current[name]})

    @model_validator(mode="after")
    def _check_what_ifs(self) -> Self:
        if self.precision is not None and self.run_limit < self.min_runs:
            raise ValueError(
                f"Setting 'max_runs' is {self.max_runs}, less than the setting 'min_runs' ({self.min_runs})"
            )
        if self.sweep:
            # Values may arrive as text: convert them to their setting's type, and remove duplicates.
            points = self.list_sweep_points()
            self.sweep.update({name: tuple(dict.fromkeys(getattr(p, name) for p in points)) for name in self.sweep})
        if self.baseline:
            self._check_baseline(self.baseline)
        if self.total_seconds > MAX_SECONDS:
            raise ValueError(
                f"This scenario would take about {self.total_seconds / 3600:,.0f} hours on one core, and the limit "
                f"is {MAX_SECONDS // 3600}. Lower the setting 'runs' or the sizes, or sweep fewer values"
            )
        return self

    def _check_baseline(self, baseline: dict[str, Any]) -> None:
        if shared := [name for name in baseline if name in (*_RUN_COUNT_SETTINGS, *_WHAT_IF_FIELDS)]:
            raise ValueError(f"A baseline cannot have its own '{shared[0]}': it shares the scenario's")
        try:
            validated = self.get_baseline_scenario().dump_settings()
        except InputError as error:
            raise ValueError(f"In the baseline: {error}") from None
        baseline.update({name: validated[name] for name in baseline})


class LogSettings(Settings):
    """The base class of the settings of an analysis of a user's log."""

    # Column names by role. A file without a header has the columns 1, 2, 3, and so on.
    columns: dict[str, Annotated[str, Field(coerce_numbers_to_str=True)]] = Field(default_factory=dict)
    ignore: tuple[Name, ...] = setting(
        (),
        "Columns to ignore",
        "Columns that say nothing about the rows, whatever their values suggest.",
        max_length=1000,
        group="Assumptions",
        json_schema_extra=COLUMN_HINT,
    )

    def list_named_columns(self) -> list[str]:
        """The columns that settings name, and that therefore get no role unless `columns` gives them one."""
        return list(self.ignore)
