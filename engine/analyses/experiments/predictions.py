"""Offline estimates from `evaluate` or `screen`, and their comparison with a test's measured effects."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from slatelab.engine.analyses.experiments.arms import find_arm
from slatelab.engine.core.result import SUMMARY_COLUMNS, Result
from slatelab.engine.data import Source, open_log
from slatelab.engine.data.labels import find_label_indices
from slatelab.engine.data.questions import Answer, Question, QuestionError
from slatelab.engine.stats.intervals import Estimate, subtract_independent
from slatelab.engine.text import format_list
from slatelab.scenarios.errors import InputError, format_unknown_name
from slatelab.scenarios.experiment import ExperimentSettings, Prediction
from slatelab.scenarios.settings import UNSET
from slatelab.scenarios.settings_file import read_settings_file

_MAX_SUMMARY_ROWS = 100_000
_MAX_ANSWERS = 6
_EXPECTED_ORIGIN = "A prediction comes from one run of evaluate or screen"


def extract_predictions(result: Result) -> list[Prediction]:
    """The trusted estimates in `result`, of `evaluate` or `screen`. Any other result raises InputError."""
    return _parse_summary(result.summary, result.log.roles.get("reward", "") if result.log else "")


def read_predictions(summary: Source, outcome: str = "") -> list[Prediction]:
    """As `extract_predictions`, from the file `summary`: the summary.csv of an analysis of the column `outcome`."""
    with open_log(summary) as log:
        if log.row_count > _MAX_SUMMARY_ROWS or not all(map(log.find_column, SUMMARY_COLUMNS)):
            raise InputError(f"{_EXPECTED_ORIGIN}, and {log.name} is not the summary.csv of one.")
        names = {name: log.get_column(name) for name in SUMMARY_COLUMNS}
        labels = {name: log.read_labels(names[name]) for name in ("subject", "metric")}
        columns = {name: np.array(each.names, object)[each.codes] for name, each in labels.items()}
        columns |= {name: log.read_numbers(names[name], needed=False) for name in Estimate._fields}
    return _parse_summary(pd.DataFrame(columns), outcome)


def resolve_prediction(values: Mapping[str, Any]) -> dict[str, Any]:
    """A user's setting `values`, with the estimates in `predictions` in place of a path or a Result in `prediction`."""
    resolved = dict(values)
    if isinstance(source := resolved.pop("prediction", None), Result):
        return resolved | {"predictions": extract_predictions(source)}
    if source is None or source == UNSET:
        return resolved | ({"predictions": ()} if source else {})
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Setting 'prediction' is a directory or a Result, not this {type(source).__name__}.")
    path = Path(source).expanduser()
    summary = path / "summary.csv" if path.is_dir() else path
    if not summary.is_file():
        raise InputError(f"{_EXPECTED_ORIGIN} (--out DIR), but {summary} does not exist.")
    settings = summary.with_name("settings.json")
    roles = read_settings_file(settings, "evaluate").values.get("columns", {}) if settings.is_file() else {}
    return resolved | {"predictions": read_predictions(summary, roles.get("reward", ""))}


def _parse_summary(summary: pd.DataFrame, outcome: str) -> list[Prediction]:
    if summary.duplicated(["subject", "metric"]).any():
        raise InputError(f"{_EXPECTED_ORIGIN}, and this one is a sweep.")
    rows = {metric: each.set_index("subject") for metric, each in summary.groupby("metric")}
    if not {"recommended", "uplift", "trusted"} <= rows.keys():
        raise InputError(f"{_EXPECTED_ORIGIN}, and this one has no estimated uplift.")
    table = rows["uplift"][list(Estimate._fields)].rename(columns={"value": "uplift"})
    table = table.assign(baseline=rows["recommended"]["value"] - table["uplift"])
    table = table[(rows["trusted"]["value"].reindex(table.index) == 1) & np.isfinite(table).all(axis=1)]
    if table.empty:
        raise InputError("The prediction has no trusted estimate to compare the test with.")
    return [Prediction.create({**row, "outcome": outcome}) for row in table.reset_index().to_dict("records")]  # type: ignore[dict-item]


def match_predictions(arms: list[str], control: int, settings: ExperimentSettings) -> dict[int, Prediction]:
    """By index into `arms`, the prediction that `settings` give it: by name, by statement, or as the only one."""
    if not (predictions := settings.predictions):
        return {}
    subjects, tested = [each.subject for each in predictions], [index for index in range(len(arms)) if index != control]
    indices = find_label_indices(arms, subjects)
    for arm, _, subject in (entry.partition("=") for entry in settings.candidates):
        if (index := find_label_indices([subject], subjects)[0]) < 0:
            raise InputError(format_unknown_name("trusted candidate", subject, subjects))
        indices[find_arm(arms, arm)] = index
    if matched := {arm: predictions[indices[arm]] for arm in tested if indices[arm] >= 0}:
        return matched
    if len(tested) == len(predictions) == 1:
        return {tested[0]: predictions[0]}
    arm = arms[tested[0]]
    answers = [Answer(f"{arm} ran {each}", settings={"candidates": [f"{arm}={each}"]}) for each in subjects]
    text = (
        f"No arm is named after a trusted candidate of the prediction: {format_list(subjects, 'or')}. Which ran where?"
    )
    raise QuestionError(Question(text, answers[:_MAX_ANSWERS]))


def compare_prediction(prediction: Prediction, absolute: Estimate, relative: Estimate) -> dict[str, Estimate]:
    """By metric, `prediction` and how far the measured `absolute` and `relative` uplifts are above it."""
    predicted = Estimate(prediction.uplift, prediction.low, prediction.high)
    predicted_relative = Estimate(*(end / abs(prediction.baseline or math.nan) for end in predicted))
    return {
        "predicted_uplift": predicted,
        "predicted_relative_uplift": predicted_relative,
        "prediction_error": subtract_independent(absolute, predicted),
        "relative_prediction_error": subtract_independent(relative, predicted_relative),
    }
