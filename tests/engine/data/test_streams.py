"""Arrow streams from other libraries, and from a real PostgreSQL."""

import os
import shutil
import subprocess
import uuid
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from adbc_driver_postgresql import dbapi

from slatelab.engine import evaluate
from slatelab.scenarios.errors import InputError

TABLE = pa.table({"action": ["a", "b", "a"], "reward": [1, 0, 300], "user": [{"id": 7}, {"id": 8}, {"id": 7}]})
SOURCES = {
    "table": lambda: TABLE,
    "reader": lambda: TABLE.to_reader(1),
    "batches": lambda: iter(TABLE.to_batches(2)),
    "tables of changing types": lambda: [TABLE[:2].set_column(1, "reward", pa.array([1, 0], pa.int8())), TABLE[2:]],
    "string views": lambda: TABLE.set_column(0, "action", TABLE["action"].cast(pa.string_view())),
    "duckdb": lambda: duckdb.connect().from_arrow(TABLE),
}


@pytest.mark.parametrize("name", SOURCES)
def test_any_stream_gives_the_same_columns(open_source, name):
    rows = open_source(SOURCES[name]()).read_preview()
    assert rows.to_dict("list") == {"action": [*"aba"], "reward": ["1", "0", "300"], "user.id": [*"787"]}


def test_nested_views_become_plain_types(open_source):
    tags = pa.array([["x"], []], pa.large_list(pa.string_view()))
    assert open_source(pa.table({"tags": tags})).profile["tags"].labels == ["['x']", "[]"]


def test_stream_without_rows_is_rejected(open_source):
    with pytest.raises(InputError, match="no rows"):
        open_source(TABLE[:0].to_reader())


@pytest.fixture
def postgres_cursor(find_free_port):
    """A cursor on a new PostgreSQL server, which listens only on loopback."""
    installed = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    if not installed[0]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL's initdb is not installed.")
    port, user = find_free_port(), "nobody" if os.geteuid() == 0 else None  # The server refuses to run as root.
    with TemporaryDirectory() as directory:

        def run_program(name, *arguments):
            command = [Path(installed[0]).with_name(name), "-D", f"{directory}/data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL, timeout=120)

        Path(directory, "password").write_text(password := uuid.uuid4().hex)
        if user:
            shutil.chown(directory, user)
        run_program("initdb", "--no-sync", "--username=test", "--auth=scram-sha-256", "--pwfile=password")
        run_program("pg_ctl", "start", "-l", "log", "-o", f"-p {port} -h 127.0.0.1 -k '' -F")
        try:
            with dbapi.connect(f"postgresql://test:{password}@127.0.0.1:{port}/postgres") as connection:
                yield (cursor := connection.cursor())
                cursor.close()
        finally:
            run_program("pg_ctl", "stop", "-m", "immediate")


def test_postgresql_is_read_through_adbc(postgres_cursor, open_source):
    postgres_cursor.execute(
        """CREATE TABLE log AS SELECT
            md5(n::text)::uuid AS impression_id, 12345678901234567000 + n % 100 AS user_id, 'item' || n % 3 AS action,
            n % 7 < 2 AS click, (1 + n % 3) / 6.0 AS propensity, n * interval '1.5 second' AS dwell,
            timestamptz '2026-03-01 00:30+01' + n * interval '1 minute' AS time
        FROM generate_series(1, 3000) AS n"""
    )
    postgres_cursor.execute("SELECT * FROM log")
    log = open_source(postgres_cursor.fetch_record_batch())
    assert (log.read_labels("user_id").count, log.read_labels("impression_id").count) == (100, 3000)
    assert log.read_preview()["impression_id"][0] == "c4ca4238-a0b9-2382-0dcc-509a6f75849b"
    assert (log.read_numbers("dwell")[19], log.read_times("time")[0]) == (30, pd.Timestamp("2026-02-28 23:31"))

    postgres_cursor.execute("SELECT action, click, propensity FROM log")
    summary = evaluate(postgres_cursor, target="uniform", sweep={"clip": [1, 9]}, workers=0).summary
    numbers = np.arange(1, 3001)
    expected = np.average(numbers % 7 < 2, weights=1 / (1 + numbers % 3))
    assert summary.query("metric == 'snips'")["value"].tolist() == pytest.approx([expected] * 2)
