"""Logs as other systems export them. The files in `cases/` are generated, and their values were computed with NumPy."""

import json
from pathlib import Path

import pandas as pd
import pytest

from slatelab.engine import evaluate, replay

CASES = Path(__file__).with_name("cases")
UBI_QUERY = """
    SELECT i.event_attributes.object.object_id AS action, i.event_attributes.propensity AS propensity,
           c.query_id IS NOT NULL AS reward
    FROM log i LEFT JOIN events c ON c.query_id = i.query_id AND c.action_name = 'click'
    WHERE i.action_name = 'impression'
"""


@pytest.mark.parametrize(
    ("name", "settings", "snips"),
    [
        ("dsjson_cost.json.gz", {}, 0.231081),
        ("dsjson_pdrop.json.gz", {}, 0.432166),
        ("dsjson_skip_learn.json.gz", {}, 0.307482),
        ("spark_temporary", {}, 0.280571),
        ("spark_temporary/**/*.parquet", {}, 0.280571),
        ("delta_update", {}, 0.297350),
        ("delta_update/*.parquet", {}, 0.297350),
        ("spark_empty_part", {}, 0.286403),
        ("hive_date", {"date_from": "2026-03-03"}, 0.321556),
        ("zipped_export.zip", {}, 0.290438),
    ],
)
def test_uniform_policy_has_the_expected_value(name, settings, snips):
    result = evaluate(CASES / name, target="uniform", workers=0, **settings)
    assert result.estimate("target", "snips")[0] == pytest.approx(snips, abs=1e-6)


def test_command_joins_clicks_to_impressions(run_command):
    path = CASES / "ubi_events.json.gz"
    options = [
        "--table",
        f"events={path}",
        "--sql",
        UBI_QUERY,
        "--target",
        "uniform",
        "--workers",
        "0",
        "--format",
        "json",
    ]
    printed = json.loads(run_command("evaluate", path, *options).stdout)
    (snips,) = (row["value"] for row in printed["summary"] if (row["subject"], row["metric"]) == ("target", "snips"))
    assert snips == pytest.approx(0.243094, abs=1e-6)
    assert "The join with 'events' matched 76 of 450 rows (16.9%)." in printed["warnings"]


def test_header_of_7000_columns_is_read(open_source):
    log = open_source(CASES / "wide_header.csv.gz")
    assert (log.row_count, len(log.find_column_family("target_prob_"))) == (10, 7000)


def test_columns_without_a_header_are_chosen_by_index():
    result = replay(CASES / "headerless_auctions.txt.gz", budget=35000, columns={"price": 2, "value": "3"}, workers=0)
    assert result.estimate("hindsight", "value")[0] == pytest.approx(7.138222, abs=1e-6)


def test_17_digit_times_give_the_same_replay_as_iso_times():
    frame = pd.read_csv(path := CASES / "compact_time_auctions.txt.gz", sep="\t", dtype={"timestamp": str})
    frame["timestamp"] = pd.to_datetime(frame["timestamp"], format="%Y%m%d%H%M%S%f")
    compact, iso = (replay(log, budget=26000, workers=0) for log in (path, frame))
    assert compact.log.date_range == iso.log.date_range == ("2026-03-30", "2026-04-02")
    pd.testing.assert_frame_equal(compact.summary, iso.summary, check_exact=True)
