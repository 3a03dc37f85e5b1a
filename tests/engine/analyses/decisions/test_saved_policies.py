"""Policy files from `screen` as target policies."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from slatelab.engine import load_policy, screen
from slatelab.engine.analyses.protocol import run_analysis
from slatelab.engine.datasets.decisions import SCREEN_SAMPLES
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.scenarios import InputError
from slatelab.scenarios.evaluate import EvaluateSettings

POLICY_DIRECTORY = Path(__file__).parents[3] / "data" / "policies"


def generate_noise_log(seed, row_count=4000, feature_count=12, action_count=6):
    """Nothing affects the reward, so every policy has the uplift 0."""
    rng = np.random.default_rng(seed)
    features = {f"x{index}": rng.normal(size=row_count).round(3) for index in range(feature_count)}
    columns = {"action": rng.integers(action_count, size=row_count), "reward": (rng.random(row_count) < 0.3) * 1}
    return pd.DataFrame(features | columns | {"propensity": 1 / action_count})


def screen_earlier_half(log, key, **settings):
    """The text of the best policy from the rows whose `key` is in its lower half, and the other rows."""
    is_earlier = log[key].rank(method="dense") <= log[key].nunique() / 2
    result = screen(log[is_earlier], candidates=4, shortlist=1, workers=0, **settings)
    return next(iter(result.files.values())), log[~is_earlier].reset_index(drop=True)


def select_logged(probabilities, actions):
    return probabilities.to_numpy()[np.arange(len(actions)), probabilities.columns.get_indexer(actions.astype(str))]


def assert_same_uplift(actual, expected):
    assert actual.estimate("target", "uplift") == pytest.approx(expected.estimate("target", "uplift"), rel=1e-4)
    assert actual.verdicts == expected.verdicts == {"target": "better"}


@pytest.fixture(scope="module")
def shop():
    return screen_earlier_half(SCREEN_SAMPLES["A shop"]()[0].drop(columns=["hides", "past_evening_share"]), "date")


def test_path_text_and_object_give_the_estimate_of_the_policys_probabilities(evaluate, shop, tmp_path):
    text, log = shop
    (path := tmp_path / "a, b.json").write_text(text)
    logged = select_logged(load_policy(text).probabilities(log), log["item"])
    expected = evaluate(log.assign(target_propensity=logged), features=())
    for target in (str(path), [path], text, load_policy(text)):
        assert_same_uplift(actual := evaluate(log, target=target, features=()), expected)
    assert actual.labels.get_label("target") == load_policy(text).name and "dr" in actual.summary["metric"].values


def test_sessions_are_weighted_step_by_step(evaluate):
    text, log = screen_earlier_half(SCREEN_SAMPLES["Sessions"]()[0].iloc[:, :-1].head(40_000), "session_id")
    saved = json.loads(text)
    saved["screened_rows"]["hashes"] = [0]  # Without dates, rows with so few distinct values recur by chance.
    logged = select_logged(load_policy(text).probabilities(log), log["action"])
    assert_same_uplift(evaluate(log, target=json.dumps(saved)), evaluate(log.assign(target_propensity=logged)))


def test_slate_probabilities_are_conditional_on_the_items_above(evaluate):
    log = SCREEN_SAMPLES["Slates"]()[0]
    text, log = screen_earlier_half(
        log.assign(date=np.where(log["slate_id"] > 10_000, "2026-03-03", "2026-03-02")), "date"
    )
    first = pd.Series(select_logged(load_policy(text).probabilities(log), log["item"]))
    conditional = first / (1 - first.groupby(log["slate_id"]).cumsum() + first)
    settings = {"browsing": "top_down", "features": ()}
    expected = evaluate(log.assign(target_propensity=conditional), **settings).estimate("target", "uplift")
    actual = evaluate(log.sample(frac=1, random_state=0), target=text, **settings).estimate("target", "uplift")
    assert actual == pytest.approx(expected, rel=1e-3)


def test_scorer_ranks_as_a_column_of_its_scores_does(evaluate):
    text, log = screen_earlier_half(SCREEN_SAMPLES["Sorted results"]()[0], "date")
    expected = evaluate(log.assign(score_new=load_policy(text).score_items(log)), target="score_new")
    assert_same_uplift(evaluate(log, target=text, temperature=5), expected)
    with pytest.raises(InputError, match="scores the items of a request"):
        evaluate(generate_noise_log(0), target=text)


def test_softmax_policy_draws_among_the_items_that_a_request_lists(evaluate):
    log = SCREEN_SAMPLES["Slates"]()[0].head(3000)[["slate_id", "position", "age", "item", "click", "propensity"]]
    items, terms = sorted(log["item"].unique()), [{"column": "age", "mean": 45, "spread": 8}]
    saved = {"format": "slatelab linear policy", "version": 1, "name": "A", "recipe": "", "slate_size": 3}
    saved |= {"actions": items, "terms": terms, "intercepts": [0.3] + [0] * 7, "coefficients": [[0]] * 7 + [[0.4]]}
    requests = log[["slate_id", "age"]].drop_duplicates().merge(pd.DataFrame({"item": items}), how="cross")
    listed, shown = (
        evaluate(each, target=json.dumps(saved), browsing="top_down").estimate("target", "rips")
        for each in (requests.merge(log, how="left"), log)
    )
    assert listed == pytest.approx(shown)


@pytest.mark.parametrize("log_count", [1, pytest.param(100, marks=pytest.mark.long)])
def test_fitted_noise_is_not_called_better_on_its_own_log(evaluate, log_count, tmp_path):
    naive_verdicts = []
    for seed in range(log_count):
        log = generate_noise_log(seed)
        for text in screen(log, candidates=10, shortlist=1, holdout=0.3, workers=0).files.values():
            logged = select_logged(load_policy(text).probabilities(log), log["action"])
            naive_verdicts.append(evaluate(log.assign(target_propensity=logged), features=()).verdicts["target"])
            released = json.dumps({key: each for key, each in json.loads(text).items() if key != "screened_rows"})
            log.sample(frac=1, random_state=0).iloc[:, ::-1].to_csv(tmp_path / "again.csv", index=False)
            for source, target in ((tmp_path / "again.csv", text), (log, released)):
                result = evaluate(source, target=target, segment="x0")
                assert result.estimate("target", "uplift").low < 0 and result.verdicts["target"] != "better"
                assert "better" not in set(result.tables["segments"]["verdict"])
            assert (
                screen(log, target=text, candidates=0, workers=0).estimate(json.loads(text)["name"], "bound").value < 0
            )
    assert naive_verdicts.count("better") > len(naive_verdicts) / 2


def test_overlap_follows_the_rows_that_are_evaluated(evaluate, shop, get_diagnostics):
    text, log = shop[0], SCREEN_SAMPLES["A shop"]()[0]
    evaluate = partial(evaluate, features=())
    shares = [
        get_diagnostics(evaluate(log, target=text, date_from=day)).get("decisions.screened_rows", {"share": 0})["share"]
        for day in ("2026-03-02", "2026-03-06", "2026-03-09")
    ]
    assert shares == [1, pytest.approx(3 / 7, abs=0.1), 0]
    assert get_diagnostics(evaluate(log.drop(columns="date"), target=text))["decisions.screened_rows"]["share"] is None


def test_stored_sketch_still_recognizes_its_log(evaluate, get_diagnostics):
    """The hashes are part of the file format."""
    result = evaluate(POLICY_DIRECTORY / "sketched-log.csv", target=POLICY_DIRECTORY / "sketched-v1.json")
    assert get_diagnostics(result)["decisions.screened_rows"]["share"] == 1


def test_released_file_with_a_large_gain_is_better_without_a_sketch(evaluate):
    policy, rng = load_policy(path := POLICY_DIRECTORY / "linear-v1.json"), np.random.default_rng(0)
    columns = list({term.column for term in policy.terms})
    log = pd.read_csv(POLICY_DIRECTORY / "linear-v1-probabilities.csv")[columns].sample(
        20_000, replace=True, random_state=0
    )
    log = log.assign(action=rng.choice(policy.actions, len(log)), propensity=1 / len(policy.actions))
    log["reward"] = (rng.random(len(log)) < select_logged(policy.probabilities(log), log["action"])) * 1
    result, truth = evaluate(log, target=path), (policy.probabilities(log) ** 2).sum(axis=1).mean()
    assert result.verdicts["target"] == "better"
    assert result.estimate("target", "recommended").value == pytest.approx(truth, abs=0.02)


def test_screen_gives_a_saved_policy_its_name_and_merges_its_copy(shop):
    text, log = shop
    name, copy = load_policy(text).name, json.dumps(json.loads(text) | {"recipe": "A copy"})
    result = screen(log, target=[text, "uniform", copy], candidates=4, workers=0)
    assert {name, f"{name} (2)", f"{name} (new)", "uniform"} <= result.verdicts.keys()
    assert result.findings.merged[f"{name} (2)"] == result.findings.merged.get(name, name)


def test_command_keeps_its_policy_file_and_repeats_without_it(call_command, shop, tmp_path):
    shop[1].to_csv(log_path := tmp_path / "log.csv", index=False)
    options = [str(log_path), "--workers", "0", "--format", "json"]
    call_command("screen", *options, "--set", "candidates=1", "--out", str(directory := tmp_path / "out"), check=True)
    first = call_command(
        "evaluate", *options, "--target", str(directory / "policy-1.json"), "--out", str(directory), check=True
    )
    (directory / "policy-1.json").unlink()
    second = call_command("evaluate", *options, "--settings", str(directory / "settings.json"))
    assert json.loads(first.stdout)["summary"] == json.loads(second.stdout)["summary"]


def test_settings_never_name_a_file_to_read(evaluate, shop, tmp_path):
    text, log = shop
    (path := tmp_path / "policy.json").write_text(text)
    (tmp_path / "settings.json").write_text(json.dumps({"target": [str(path)]}))
    with pytest.raises(InputError, match="column"):
        evaluate(log, settings=tmp_path / "settings.json")
    with pytest.raises(InputError, match="column"):
        run_analysis("evaluate", log, EvaluateSettings.create({"target": [str(path)]}), ExecutionContext())
    with pytest.raises(InputError, match="'policies'"):
        EvaluateSettings.create({"policies": {"A": str(path)}})


@pytest.mark.parametrize(
    ("change_log", "changes", "message"),
    [
        (lambda log: log.drop(columns="age"), {}, "reads 'age', which the log lacks"),
        (lambda log: log.assign(age="old"), {}, "needs numbers in column 'age'"),
        (lambda log: log.assign(item="x" + log["item"]), {}, "column 'item' holds none of them"),
        (lambda log: log, {"slate_size": 2}, "fills slates of 2"),
        (lambda log: log, {"terms": [{"column": "click", "mean": 0, "spread": 1}]}, "not known before the action"),
        (lambda log: log, {"format": "other"}, "is not a policy from a screen"),
    ],
)
def test_policy_that_cannot_run_on_the_log_raises_with_its_cause(evaluate, shop, change_log, changes, message):
    saved = json.loads(shop[0]) | {"terms": [{"column": "age", "mean": 40, "spread": 8}], "coefficients": [[0]] * 8}
    with pytest.raises(InputError, match=message):
        evaluate(change_log(shop[1].head(2000)), target=json.dumps(saved | changes))


def test_policy_whose_actions_left_the_catalog_is_not_judged(evaluate, shop):
    text, log = shop
    result = evaluate(log.replace({"item": {"books": "comics"}}), target=text)
    assert result.verdicts["target"] == "unjudged" and "never has the action 'books'" in " ".join(result.warnings)
