"""The column roles of an A/B test's log."""

from dataclasses import replace

import numpy as np

from slatelab.engine.data import TIME_SPEC, UNIT_SPEC, ColumnSpec, Log
from slatelab.engine.data.profile import ColumnProfile
from slatelab.engine.data.role_search import RoleSearch
from slatelab.engine.data.roles import CLICK_NAMES, RoleProposal
from slatelab.scenarios.experiment import MAX_ARMS, ExperimentSettings

_MAX_UNASKED_DAYS = 366  # Dates that span more are more likely those of signups than those of a test.
_REFINEMENTS = "Ratios and variance reduction"

ROLES = (
    ColumnSpec(
        "arm",
        "Arm",
        "The variant that the user was assigned to.",
        (
            *("variant", "variation", "group", "treatment", "bucket", "cell", "condition", "version", "assignment"),
            *(f"{test}_{arm}" for test in ("ab", "test", "exp", "experiment") for arm in ("arm", "group", "variant")),
            *(f"{arm}_{label}" for arm in ("arm", "variant", "variation") for label in ("id", "name")),
        ),
        required=True,
        fits=lambda column: 1 < column.distinct_count <= MAX_ARMS and column.times is None and column.is_label,
        evidence="A few labels",
    ),
    ColumnSpec(
        "reward",
        "Reward",
        "The outcome that decides the test: a click, or any number such as revenue.",
        (*CLICK_NAMES, "conversion", "conversions", "converted", "outcome"),
        required=True,
        fits=lambda column: len(column.values) > 1 and not column.is_identifier,
        evidence="Numbers that could be an outcome",
    ),
    replace(
        UNIT_SPEC,
        help="Who was assigned to an arm. Rows of one user are not independent.",
        expected=True,
        fits=lambda column: column.is_identifier and (column.times is None or column.type == "number"),
        evidence="An id",
    ),
    TIME_SPEC,
    ColumnSpec(
        "covariate",
        "Covariate",
        "A number from before the test, such as last month's reward. It narrows the intervals (CUPED).",
        group=_REFINEMENTS,
    ),
    ColumnSpec(
        "denominator",
        "Denominator",
        "What the reward is divided by where rows hold totals, such as impressions for a click rate.",
        group=_REFINEMENTS,
    ),
    ColumnSpec(
        "impression_id",
        "Event",
        "The id of one row, which shows up rows that a join has copied.",
        ("event_id",),
        group=_REFINEMENTS,
    ),
)


def infer_roles(log: Log, settings: ExperimentSettings) -> dict[str, RoleProposal]:
    """By role name, the columns of `log` that its names, its values and `settings` propose."""
    search = RoleSearch(log, ROLES, settings)
    if unit := search.get_column("unit"):
        search.rank_suggestions("arm", lambda column: (column.varies_within(unit), _measure_imbalance(column)))
    # The date of a user's assignment is the same on all of that user's rows, and still dates the test.
    search.propose_role("time", search.find_columns(lambda column: column.has_dates, "time"), can_settle=True)
    time = search.get_column("time")
    if time and search.proposals["time"].is_inferred and np.ptp(time.days) > _MAX_UNASKED_DAYS:
        search.proposals["time"] = replace(search.proposals["time"], is_settled=False)
    return search.proposals


def _measure_imbalance(column: ColumnProfile) -> float:
    return column.distinct_count / column.effective_count
