"""Renaming a column gives the same answer, or a question that names the column."""

from functools import cache, partial

import numpy as np
import pytest

from slatelab import engine
from slatelab.engine.analyses.protocol import get_analysis
from slatelab.scenarios import InputError

NAMES = (
    *("k", "COL_17", "ad_hides", "watch_later_removed", "credit_score", "account_value", "evening_watch_share"),
    *("user_signal", "device_metric", "item_fact", "ACCOUNT_HASH", "purchase_history", "x3"),
)
CASES = [(analysis, name) for analysis in ("evaluate", "screen") for name in get_analysis(analysis).samples]


@cache
def load_sample(analysis, name):
    log, settings = get_analysis(analysis).generate_sample(name)
    if analysis == "screen":
        settings = settings | {"candidates": min(settings.get("candidates", 4), 4)}
    analyze = partial(getattr(engine, analysis), workers=0)
    return log.head(15_000), settings, analyze, analyze(log.head(15_000), **settings)


def check_renaming(analysis, sample_name, renames):
    log, settings, analyze, expected = load_sample(analysis, sample_name)

    def apply_renames(value):
        if isinstance(value, dict):
            return {role: apply_renames(column) for role, column in value.items()}
        return (
            [renames.get(each, each) for each in value]
            if isinstance(value, list | tuple)
            else renames.get(value, value)
        )

    try:
        actual = analyze(log.rename(columns=renames), **{key: apply_renames(value) for key, value in settings.items()})
    except InputError as error:
        assert any(f"'{name}'" in str(error) for name in renames.values()), renames
        return
    verdicts = {apply_renames(subject): verdict for subject, verdict in expected.verdicts.items()}
    questions = [
        sentence for sentence in (actual.headline, *actual.warnings) if "?" in sentence or "not trusted" in sentence
    ]
    if not any(f"'{name}'" in question for name in renames.values() for question in questions):
        subject = next(iter(expected.verdicts))
        if "hides" in renames and renames["hides"] in getattr(actual.findings, "features", ()):
            # An outcome too rare to be told from a feature is one under another name. That acts like another seed.
            assert next(iter(actual.verdicts.values())) == expected.verdicts[subject]
            return
        assert list(actual.verdicts.items()) == list(verdicts.items()), renames
        assert actual.estimate(apply_renames(subject), "uplift") == pytest.approx(
            expected.estimate(subject, "uplift")
        ), renames


def draw_renames(rng, columns, count):
    names = rng.choice(NAMES, count, replace=False).tolist()
    return dict(zip(rng.choice(columns, count, replace=False).tolist(), names, strict=True))


@pytest.mark.parametrize(("analysis", "sample_name"), CASES)
def test_renaming_any_column_keeps_the_answer_or_asks(analysis, sample_name):
    rng = np.random.default_rng(0)
    for column in load_sample(analysis, sample_name)[0]:
        check_renaming(analysis, sample_name, {column: str(rng.choice(NAMES))})


@pytest.mark.parametrize(
    ("analysis", "sample_name", "renames"),
    [
        ("evaluate", "Sessions", {"episode": "session", "step": "position"}),
        ("evaluate", "Slates", {"slate_id": "k", "position": "n"}),
        ("evaluate", "Ranker scores", {"request_id": "k", "position": "n", "score_deep": "a", "score_simple": "b"}),
        (
            "screen",
            "A shop",
            {"age": "credit_score", "tenure_months": "account_value", "past_evening_share": "evening_watch_share"},
        ),
    ],
)
def test_renaming_related_columns_keeps_the_answer(analysis, sample_name, renames):
    log, settings, analyze, expected = load_sample(analysis, sample_name)
    targets = {"target": [renames.get(name, name) for name in settings["target"]]} if "target" in settings else {}
    actual = analyze(log.rename(columns=renames), **settings | targets)
    assert actual.select_rows("uplift")["value"].tolist() == expected.select_rows("uplift")["value"].tolist()


@pytest.mark.long
@pytest.mark.parametrize(("analysis", "sample_name"), CASES)
def test_renaming_several_columns_keeps_the_answer_or_asks(analysis, sample_name):
    rng, columns = np.random.default_rng(1), list(load_sample(analysis, sample_name)[0])
    for _ in range(60):
        check_renaming(analysis, sample_name, draw_renames(rng, columns, rng.integers(1, 5)))
