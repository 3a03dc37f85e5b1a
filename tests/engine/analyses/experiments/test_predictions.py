"""Offline estimates beside the measured effects."""

import numpy as np
import pytest

from slatelab.cli.output import write_outputs
from slatelab.engine import evaluate, experiment, sample, screen
from slatelab.engine.data.questions import QuestionError
from slatelab.scenarios import InputError
from slatelab.scenarios.experiment import ExperimentSettings


@pytest.fixture(scope="module")
def offline():
    return evaluate(sample("evaluate"), target=["most_clicked", "personalised"])


@pytest.fixture(scope="module")
def test_log():
    return sample("experiment")


def test_directory_and_result_give_the_offline_estimate_and_its_error(offline, test_log, tmp_path):
    write_outputs(offline, tmp_path, "", [], [])
    result = experiment(test_log, prediction=tmp_path)
    assert result.summary.equals(experiment(test_log, prediction=offline).summary)
    predicted, measured, error = (
        result.estimate("personalised", name) for name in ("predicted_uplift", "uplift", "prediction_error")
    )
    assert predicted == offline.estimate("personalised", "uplift")
    assert error.value == pytest.approx(measured.value - predicted.value)
    assert error.margin == pytest.approx(np.hypot(measured.margin, predicted.margin), rel=0.01)
    assert result.details[-1].endswith("was consistent with the test.")


def test_wrong_prediction_is_called_wrong(offline, test_log):
    result = experiment(test_log, prediction=offline, candidates={"personalised": "most_clicked"})
    assert result.estimate("personalised", "prediction_error").high < 0
    assert result.details[-1].endswith("was too high.")


def test_arm_with_another_name_is_asked_about(offline, test_log):
    log = test_log[test_log["arm"] != "most_clicked"].replace({"personalised": "B"})
    with pytest.raises(QuestionError, match="Which ran where") as error:
        experiment(log, prediction=offline)
    result = experiment(log, prediction=offline, **error.value.questions[0].answers[0].settings)
    assert result.findings.predicted_subjects == {"B": "personalised"}
    only = evaluate(sample("evaluate"), target="personalised")
    assert experiment(log, prediction=only).estimate("B", "predicted_uplift") == only.estimate("target", "uplift")


def test_shortlist_of_screen_is_a_prediction(test_log):
    screened = screen(sample("screen", "Three rankers"), candidates=6, workers=0)
    subject = screened.summary["subject"].iloc[0]
    result = experiment(test_log.replace({"personalised": subject}), prediction=screened)
    assert result.estimate(subject, "predicted_uplift") == screened.estimate(subject, "uplift")


def test_other_sources_are_rejected(test_log, tmp_path):
    with pytest.raises(InputError, match=r"summary\.csv does not exist"):
        experiment(test_log, prediction=tmp_path)
    with pytest.raises(InputError, match="no estimated uplift"):
        experiment(test_log, prediction=experiment(test_log))
    with pytest.raises(InputError, match="only to the command or to Python"):
        ExperimentSettings.create({"prediction": str(tmp_path)})
