"""Which logs are judged through a click model, and the columns that only those have."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from slatelab.engine.analyses.decisions.roles import PROPENSITY_ROLES
from slatelab.engine.analyses.decisions.schema import Ranker
from slatelab.engine.arrays import Bools
from slatelab.engine.data import Log
from slatelab.engine.data.profile import MIN_EVIDENCE, ColumnProfile
from slatelab.scenarios.errors import InputError, quote_value
from slatelab.scenarios.evaluate import DecisionLogSettings

CLICK_MODEL_ROLES = ("query", "randomized")  # In any other log, such columns are spare.
_MIN_SORTED_SHARE = 0.9
_MIN_SCORE = 3  # In standard errors.


def needs_click_model(roles: Collection[str], settings: DecisionLogSettings) -> bool:
    """Whether a log with these `roles` has positions and, under `settings`, no probabilities to weight them by."""
    has_probabilities = any(role in roles for role in PROPENSITY_ROLES if role != "logger_score") or (
        "logger_score" in roles and bool(settings.logger_temperature)
    )
    is_asked = settings.browsing == "click_model" or settings.click_model != "auto"
    return {"slate_id", "position"} <= set(roles) and (is_asked or not has_probabilities)


def check_click_model_rankers(rankers: Mapping[str, Ranker]) -> list[str]:
    """The names of `rankers`. A click model needs each one's order of all items, and raises InputError without it."""
    if names := [name for name, ranker in rankers.items() if ranker.form == "probability"]:
        raise InputError(
            f"Column {quote_value(names[0])} has empty cells. Without propensities, a candidate needs a score or a "
            "rank for every item of a request."
        )
    return list(rankers)


def list_score_columns(log: Log, rankers: Mapping[str, Ranker]) -> list[str]:
    """The columns of `log` with the scores of the logging policy and of `rankers`, which a trained scorer may blend."""
    names = [log.roles.get("logger_score"), *(name for name, each in rankers.items() if each.form == "highest_first")]
    return list(dict.fromkeys(filter(None, names)))


def find_logger_direction(log: Log) -> int:
    """−1 if the logging policy of `log` shows its lowest score first, as with ranks or distances, and otherwise 1."""
    if not {"position", "logger_score"} <= log.roles.keys():
        return 1
    request, position, score = (log.profile[log.roles[role]] for role in ("slate_id", "position", "logger_score"))
    return -1 if RequestOrder(request, position).measure_sortedness(score)[0] < 0.4 else 1


class RequestOrder:
    """The shown neighbors within each `request`, along its `position`, in the profile of a log."""

    def __init__(self, request: ColumnProfile, position: ColumnProfile) -> None:
        rows = np.flatnonzero(~np.isnan(position.numbers))
        rows = rows[np.lexsort((position.numbers[rows], request.codes[rows]))]
        is_neighbor = np.diff(request.codes[rows]) == 0
        self._request, self._upper, self._lower = request, rows[:-1][is_neighbor], rows[1:][is_neighbor]

    def measure_sortedness(self, score: ColumnProfile, is_selected: Bools | None = None) -> tuple[float, float]:
        """The share of unequal neighbors whose upper one has the higher `score`, and its standard error.

        `is_selected` may restrict the rows. A score that mostly ties gets the share 0.5.
        """
        gaps = score.numbers[self._upper] - score.numbers[self._lower]
        gaps = gaps if is_selected is None else gaps[is_selected[self._upper]]
        if (count := int(np.count_nonzero(gaps))) < max(len(gaps) / 2, MIN_EVIDENCE):
            return 0.5, 0.5
        return int(np.count_nonzero(gaps > 0)) / count, 0.5 / count**0.5

    def find_sorting_columns(self, spare: Sequence[ColumnProfile]) -> list[str]:
        """Those of the `spare` columns by which nearly every request is sorted, the best first."""
        shares = {
            each.name: self.measure_sortedness(each)[0] for each in spare if each.type == "number" and each.is_complete
        }
        return sorted((name for name in shares if shares[name] >= _MIN_SORTED_SHARE), key=lambda name: -shares[name])

    def find_shuffle_flags(self, spare: Sequence[ColumnProfile], scores: Sequence[ColumnProfile]) -> list[str]:
        """Those of the `spare` columns that mark the only requests whose order is unrelated to `scores`."""

        def marks_shuffles(flag: ColumnProfile, score: ColumnProfile) -> bool:
            (marked, error), (others, _) = (self.measure_sortedness(score, flag.numbers == each) for each in (1, 0))
            return abs(marked - 0.5) < _MIN_SCORE * error < abs(others - marked)

        flags = [each for each in spare if each.is_flag and each.is_constant_within(self._request)]
        return [flag.name for flag in flags if any(marks_shuffles(flag, score) for score in scores)]
