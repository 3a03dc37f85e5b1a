"""`sql=` and `table=`: what a query can read, how its tables are typed, and what is reported about its joins."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from slatelab.engine import evaluate
from slatelab.engine.data import QuerySource, Upload
from slatelab.engine.data.sql import query
from slatelab.scenarios.errors import InputError

LOG = Upload("log.csv", b"id,day\n1,1\n2,1\n3,2\n4,2\n5,2\n")
CLICKS = Upload("clicks.csv", b"id,model\n5,a\n2,a\n2,b\n2,c\n9,a\n")


@pytest.fixture
def run_sql(open_source):
    return lambda sql, log=LOG: open_source(QuerySource(log, sql, {"clicks": CLICKS}))


@pytest.mark.parametrize(
    ("sql", "counts"),
    [
        ("FROM log LEFT JOIN clicks USING (id)", (5, 2, 2)),
        ("FROM log l JOIN clicks c ON l.id = c.id", (5, 2, 2)),
        ("FROM clicks c RIGHT JOIN log l ON l.id = c.id", (5, 2, 2)),
        ("FROM log NATURAL JOIN clicks", (5, 2, 2)),
        ("FROM log, clicks WHERE log.id = clicks.id AND day = 1", (2, 1, 2)),
        ("FROM log JOIN clicks USING (id) WHERE model = 'a'", (5, 2, 0)),
        ("FROM log SEMI JOIN clicks USING (id)", (5, 2, 0)),
        ("SELECT id, count(model) FROM log LEFT JOIN clicks USING (id) GROUP BY id", (5, 2, 0)),
        ("SELECT DISTINCT id FROM log LEFT JOIN clicks USING (id)", (5, 2, 0)),
        ("FROM log LEFT JOIN (SELECT DISTINCT id FROM clicks) c USING (id)", (5, 2, 0)),
        ("WITH c AS (FROM clicks), j AS (FROM log LEFT JOIN c USING (id)) FROM j WHERE day = 1", (5, 2, 2)),
        ("FROM log CROSS JOIN unnest([7, 8]) u(n) LEFT JOIN clicks ON clicks.id = log.id AND model = 'a'", (10, 4, 0)),
    ],
)
def test_join_reports_rows_matches_and_repeats(run_sql, sql, counts):
    matches, *multiplies = (note.parameters for note in run_sql(sql).diagnostics)
    assert (matches["row_count"], matches["matched_count"], sum(each["extra_count"] for each in multiplies)) == counts


def test_join_keeps_the_order_of_the_log(run_sql):
    log = run_sql("SELECT * FROM clicks c RIGHT JOIN log l ON l.id = c.id")
    assert log.columns == ["id", "model", "id_1", "day"]
    assert log.read_numbers("id_1").tolist() == [1, 2, 2, 2, 3, 4, 5]
    assert run_sql("FROM log JOIN clicks USING (id) ORDER BY id DESC").read_numbers("id").tolist() == [5, 2, 2, 2]


def test_text_is_typed_without_losing_ids_or_labels(run_sql):
    log = Upload(
        "log.csv",
        b"n;price;ok;day;ts;zip;big;region\n"
        b"10;1,5;TRUE;2026-03-02;2026-03-02T01:00+02:00;007;18446744073709551617;NA\n"
        b"9;2,25;false;2026-03-01;2026-03-01T01:00+02:00;7;1;NA\n",
    )
    sql = "SELECT n, price * 2, zip, big, region, hour(ts) FROM log WHERE n > 9 AND ok AND day > '2026-03-01'"
    assert run_sql(sql, log).read_preview().to_numpy().tolist() == [["10", "3", "007", str(2**64 + 1), "NA", "23"]]


@pytest.mark.parametrize("select", ["user.geo.country AS c", '"user.geo.country" AS c', "*, user.geo.country AS c"])
def test_nested_fields_are_reached_and_lists_are_unnested(run_sql, select):
    record = {"user": {"geo": {"country": "fr"}}, "items": [{"id": "b", "p": 0.5}, {"id": "a", "p": 0.25}]}
    for data in (json.dumps(record).encode(), pd.DataFrame([record]).to_parquet()):
        log = run_sql(f"SELECT {select}, item FROM log, unnest(items) AS u(item)", Upload("log", data))
        assert log.read_preview()[["c", "item.id"]].to_numpy().tolist() == [["fr", "b"], ["fr", "a"]]
        assert ("user.geo.country." in log.columns, log.diagnostics) == (False, [])


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("FROM '{secret}'", "Unknown table"),
        ("FROM read_csv('{secret}')", "calls 'read_csv'"),
        ("SELECT (SELECT content FROM read_text('{secret}')) FROM log", "calls 'read_text'"),
        ("FROM query('FROM log')", "calls 'query'"),
        ("FROM information_schema.tables", "Unknown table"),
        ("FROM LOG_FRAME", "Unknown table"),
        ("COPY log TO '{secret}'", "one SELECT"),
        ("FROM log; FROM log", "one SELECT"),
        ("SET enable_external_access = true", "one SELECT"),
        ("WITH gone AS (DELETE FROM log RETURNING *) FROM gone", "one SELECT"),
        ('WITH "{secret}" AS (FROM "{secret}") FROM "{secret}"', "The query failed"),
        ("", "one SELECT"),
        ("SELEC 1", "not valid SQL"),
        ("FROM click", "Did you mean 'clicks'"),
        ("SELECT dey FROM log", '"dey" not found'),
        ("SELECT model::INT FROM clicks", "Could not convert"),
        ("FROM log WHERE day = 3", "returns no rows"),
    ],
)
def test_query_reads_only_its_tables_and_errors_name_the_cause(run_sql, tmp_path, sql, message):
    (secret := tmp_path / "secret.csv").write_text("password\nhunter2\n")
    with pytest.raises(InputError, match=message) as caught:
        run_sql(sql.format(secret=secret))
    assert ("hunter2" in str(caught.value), secret.read_text()) == (False, "password\nhunter2\n")


def test_rounded_ids_are_rejected_as_keys(run_sql):
    with pytest.raises(InputError, match="'id' holds ids that were rounded"):
        run_sql("FROM log JOIN clicks USING (id)", pd.DataFrame({"id": [10**18 + 1, None]}))


def test_times_and_quoted_integers_in_json_are_typed(run_sql):
    log = Upload("log", b'{"id": "10", "ts": "2026-03-01T05:00:00Z"}')
    assert run_sql("SELECT id + hour(ts) AS x FROM log; -- A comment", log).read_numbers("x").tolist() == [15]


def test_database_reads_no_file_even_without_the_syntax_check(run_sql, tmp_path, monkeypatch):
    monkeypatch.setattr(query, "check_references", lambda *_: None)
    (secret := tmp_path / "secret.csv").write_text("password\nhunter2\n")
    with pytest.raises(InputError, match="disabled"):
        run_sql(f"FROM read_csv('{secret}')")


def test_evaluate_of_a_join_equals_that_of_the_merged_frame(tmp_path):
    rng = np.random.default_rng(0)
    shown = pd.DataFrame({"request": np.arange(500), "action": rng.integers(4, size=500), "propensity": 0.25})
    clicks = shown.sample(100, random_state=0)[["request"]].assign(revenue=rng.random(100))
    shown.to_csv(tmp_path / "shown.csv", index=False)
    sql = "SELECT log.*, coalesce(revenue, 0) AS reward FROM log LEFT JOIN clicks USING (request)"
    merged = shown.merge(clicks, "left").fillna(0).rename(columns={"revenue": "reward"})
    result = evaluate(tmp_path / "shown.csv", sql=sql, table={"clicks": clicks}, target="uniform", workers=0)
    pd.testing.assert_frame_equal(result.summary, evaluate(merged, target="uniform", workers=0).summary)
    assert "The join with 'clicks' matched 100 of 500 rows (20%)." in result.warnings
    for options, message in [({}, "needs --sql"), ({"sql": sql, "tables": {"LOG": clicks}}, "Two tables are named")]:
        with pytest.raises(InputError, match=message):
            evaluate(shown, table={"clicks": clicks}, **options)


def test_reading_a_file_does_not_import_duckdb():
    code = "from slatelab.engine.data import Upload; Upload('log', b'a,b').read_table()"
    code += "; import sys; sys.exit('duckdb' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
