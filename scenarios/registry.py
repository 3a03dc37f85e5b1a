"""The one list of studies, analyses and derived results.

An entry names its parts as "module:object" strings, so that looking one up imports only the part that is needed. It
lives below the engine because links and scenario files are resolved against it.
"""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal, cast

from slatelab.scenarios.base import Scenario
from slatelab.scenarios.errors import InputError, format_unknown_name

type Part = Literal["settings", "implementation", "reporter", "view"]

_PACKAGES: dict[Part, str] = {
    "settings": "slatelab.scenarios",
    "implementation": "slatelab.engine",
    "reporter": "slatelab.engine.reporting",
    "view": "slatelab.dashboard.charts",
}


@dataclass(frozen=True, kw_only=True)
class Entry:
    """The parts of one `Result.kind`. A part that the kind lacks is the empty string."""

    settings: str = ""  # Its settings model. A `Scenario` also estimates its own cost.
    implementation: str = ""  # Its `Study` or `Analysis`.
    reporter: str = ""  # Its `Reporter`.
    view: str = ""  # Its `View`.
    page: str = ""  # The dashboard path on which a study's links open.
    tracked_metrics: tuple[str, ...] = ()  # What a rerun of an analysis compares, the most important first.

    def load_part(self, part: Part) -> Any:
        """Import and return the object that the field `part` names, or None if the field is empty."""
        name = getattr(self, part)
        return resolve_name(f"{_PACKAGES[part]}.{name}") if name else None


# Monte Carlo studies, by the name that links and scenario files carry.
STUDIES = {
    "session": Entry(
        settings="session:SessionScenario",
        implementation="studies.sessions.two_item:STUDY",
        reporter="sessions:TWO_ITEM_REPORTER",
        view="sessions:VIEW",
        page="sessions",
    ),
    "slate": Entry(
        settings="slate:SlateScenario",
        implementation="studies.sessions.slate:STUDY",
        reporter="sessions:SLATE_REPORTER",
        view="slate:VIEW",
        page="sessions",
    ),
    "choc-kale": Entry(
        settings="choc_kale:ChocKaleScenario",
        implementation="studies.sessions.choc_kale:STUDY",
        reporter="sessions:CHOC_KALE_REPORTER",
        view="sessions:CHOC_KALE_VIEW",
        page="sessions",
    ),
    "calibrated": Entry(
        settings="calibrated:CalibratedScenario",
        implementation="studies.sessions.calibrated:STUDY",
        reporter="sessions:CALIBRATED_REPORTER",
        view="slate:CALIBRATED_VIEW",
        page="sessions",
    ),
    "pacing": Entry(
        settings="pacing:PacingScenario",
        implementation="studies.pacing.study:STUDY",
        reporter="pacing:REPORTER",
        view="pacing:VIEW",
        page="pacing",
    ),
    "marketplace": Entry(
        settings="marketplace:MarketplaceScenario",
        implementation="studies.marketplace.study:STUDY",
        reporter="marketplace:REPORTER",
        view="marketplace:VIEW",
        page="marketplace",
    ),
    "ope": Entry(
        settings="ope:OpeScenario",
        implementation="studies.ope.study:STUDY",
        reporter="ope:REPORTER",
        view="ope:VIEW",
        page="ope",
    ),
    "screening": Entry(
        settings="screening:ScreeningScenario",
        implementation="studies.screening:STUDY",
        reporter="screening_study:REPORTER",
        view="screening_study:VIEW",
        page="screening",
    ),
}

# Analyses of a user's log, by the name of their command.
ANALYSES = {
    "evaluate": Entry(
        settings="evaluate:EvaluateSettings",
        implementation="analyses.decisions.evaluate:ANALYSIS",
        reporter="evaluate:REPORTER",
        view="evaluate:VIEW",
        tracked_metrics=("uplift", "recommended"),
    ),
    "replay": Entry(
        settings="pacing:ReplaySettings",
        implementation="analyses.auctions.analysis:ANALYSIS",
        reporter="replay:REPORTER",
        view="replay:VIEW",
        tracked_metrics=("extra_cpa", "extra_value", "saving"),
    ),
    "calibrate": Entry(
        settings="calibrate:CalibrateSettings",
        implementation="analyses.calibration.analysis:ANALYSIS",
        reporter="calibration:REPORTER",
        view="calibrate:VIEW",
        tracked_metrics=("effect", "appeal"),
    ),
    "screen": Entry(
        settings="screening:ScreenSettings",
        implementation="analyses.decisions.screen:ANALYSIS",
        reporter="screen:REPORTER",
        view="screen:VIEW",
        tracked_metrics=("uplift",),
    ),
    "experiment": Entry(
        settings="experiment:ExperimentSettings",
        implementation="analyses.experiments.analysis:ANALYSIS",
        reporter="experiment:REPORTER",
        view="experiment:VIEW",
        tracked_metrics=("relative_uplift",),
    ),
    "advise": Entry(
        settings="advise:AdviseSettings",
        implementation="analyses.decisions.advise:ANALYSIS",
        reporter="advise:REPORTER",
        view="advise:VIEW",
        tracked_metrics=("requests", "cost"),
    ),
}

# Results that are computed from a study's scenario: what-ifs, and the tabs that run their own computation.
DERIVED = {
    "sweep": Entry(reporter="sweep:REPORTER", view="sweep:VIEW"),
    "comparison": Entry(reporter="comparison:REPORTER", view="comparison:VIEW"),
    "sensitivity": Entry(reporter="sensitivity:REPORTER", view="sensitivity:VIEW"),
    # Pacing
    "pacing-budgets": Entry(reporter="pacing:BUDGET_GRID_REPORTER"),
    "pacing-disturbances": Entry(reporter="pacing:DISTURBANCE_GRID_REPORTER"),
    # Off-policy evaluation
    "ope-advice": Entry(reporter="ope:ADVICE_REPORTER", view="ope:ADVICE_VIEW"),
    "ope-exploration": Entry(reporter="ope:EXPLORATION_REPORTER"),
    "ope-robustness": Entry(reporter="ope:ROBUSTNESS_REPORTER"),
    "ope-slates": Entry(reporter="ope:SLATE_REPORTER"),
    "ope-sessions": Entry(reporter="ope:SESSION_REPORTER"),
    "ope-rankings": Entry(reporter="ranking_experiment:REPORTER"),
    # `evaluate` through a click model
    "evaluate-rankings": Entry(
        reporter="evaluate_rankings:REPORTER",
        view="rankings:VIEW",
    ),
    # Screening
    "screening-grid": Entry(reporter="screening_study:GRID_REPORTER"),
}

ENTRIES = STUDIES | ANALYSES | DERIVED


def find_analysis_name(settings: object) -> str:
    """The name of the analysis whose settings model `settings` is an instance of."""
    return next(name for name, entry in ANALYSES.items() if entry.load_part("settings") is type(settings))


def get_scenario_model(study: object) -> type[Scenario]:
    """The settings model of the study named `study`. The name is only looked up, so a link cannot point at code."""
    if not isinstance(study, str) or study not in STUDIES:
        raise InputError(format_unknown_name("study", study, STUDIES))
    return cast(type[Scenario], STUDIES[study].load_part("settings"))
