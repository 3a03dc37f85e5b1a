"""Directories as Spark, Hive and Delta Lake write them."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest

from slatelab.engine.data import open_log
from slatelab.scenarios.errors import InputError
from slatelab.scenarios.evaluate import EvaluateSettings


def write_part(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pa.parquet.write_table(pa.table(columns), path)


def write_commit(root, version, *actions):
    (root / "_delta_log").mkdir(exist_ok=True)
    (root / "_delta_log" / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def read_values(source, **settings):
    with open_log(source, EvaluateSettings.create(settings)) as log:
        return log.read_numbers("x").tolist()


def test_partition_keys_become_columns(open_source, tmp_path):
    table = pa.table({"x": [1, 2, 3], "region": ["a/b c", "été", None], "_hour": [7, 7, 7]})
    pa.dataset.write_dataset(
        table, tmp_path, format="parquet", partitioning=["_hour", "region"], partitioning_flavor="hive"
    )
    for source in (tmp_path, tmp_path / "_hour=7", tmp_path / "*" / "*" / "*.parquet"):
        rows = open_source(source).read_preview().sort_values("x").fillna("")
        assert rows.to_dict("list") == {"x": [*"123"], "_hour": [*"777"], "region": ["a/b c", "été", ""]}


@pytest.mark.parametrize("layout", ["dt=2026-03-0{}", "ds=2026030{}/hour=01", "year=2026/month=3/day={}"])
def test_partitions_outside_the_dates_are_never_opened(tmp_path, layout):
    for day in range(1, 5):
        write_part(tmp_path / layout.format(day) / "part.parquet", x=[day])
    for day in (1, 4):
        (tmp_path / layout.format(day) / "part.parquet").write_bytes(b"PAR1 damaged")
    assert read_values(tmp_path, date_from="2026-03-02", date_to="2026-03-03") == [2, 3]
    with pytest.raises(InputError, match="damaged"):
        read_values(tmp_path, date_from="2026-03-02")


def test_pruning_keeps_a_partition_whose_own_times_pass_the_filter(tmp_path):
    for day, hours in {1: [0, 5], 2: [30, 49], 3: [50, 60], 4: [73]}.items():
        times = pd.Timestamp("2026-03-01") + pd.to_timedelta(hours, "h")
        write_part(tmp_path / f"dt=2026-03-0{day}" / "part.parquet", x=hours, timestamp=times)
    assert read_values(tmp_path, date_from="2026-03-03", date_to="2026-03-03") == [30, 49, 50, 60, 73]
    assert read_values(tmp_path, date_from="2026-03-03", columns={"time": "dt"}) == [50, 60, 73]


def test_uncommitted_and_empty_parts_are_skipped(tmp_path):
    for name, value in {"a-tid-1-0": 1, "a-tid-2-0": 2, "a-tid-3-0": 3, "_temporary/0/b": 4, ".staging/c": 5}.items():
        write_part(tmp_path / f"{name}.parquet", x=[value])
    write_part(tmp_path / "no-rows.parquet", other=pa.nulls(0))
    for name in ("_SUCCESS", "_started_1", "_started_2", "_started_3", "empty.csv"):
        (tmp_path / name).touch()
    (tmp_path / "_committed_1").write_text('{"added": ["a-tid-1-0.parquet"], "removed": []}')
    (tmp_path / "_committed_2").write_text('{"added": ["a-tid-2-0.parquet"], "removed": ["a-tid-1-0.parquet"]}')
    for source in (tmp_path, tmp_path / "**" / "*", sorted(tmp_path.glob("[!.]*"))):
        assert read_values(source) == [2]


def test_parts_may_differ_in_columns_and_types(open_source, tmp_path):
    write_part(tmp_path / "a.parquet", user=[10**15, 12345678901], x=[1, 2])
    write_part(tmp_path / "b.parquet", user=[1e15, 12345678901.0], x=[0.5, 4], debug=["p", "q"])
    (tmp_path / "c.csv").write_text("USER,X\n1000000000000000,5\n")
    for source in (tmp_path / "*.parquet", tmp_path):
        log = open_source(source)
        assert log.read_labels("user").names == ["12345678901", "1000000000000000"]
        assert log.read_numbers("x")[:4].tolist() == [1, 2, 0.5, 4]
        assert log.read_labels("debug", needed=False).codes[:4].tolist() == [-1, -1, 0, 1]
        assert [note.parameters["columns"] for note in log.diagnostics] == [["debug"]]


def test_id_that_one_part_has_rounded_is_rejected(open_source, tmp_path):
    write_part(tmp_path / "a.parquet", user=[10**18 + 1])
    write_part(tmp_path / "b.parquet", user=[float(10**18 + 1)])
    with pytest.raises(InputError, match=r"has rounded in 1 row: row 1 of b\.parquet"):
        open_source(tmp_path).read_labels("user")


def test_delta_table_is_read_from_its_checkpoint_and_later_commits(open_source, tmp_path):
    for name, value in {"a": 1, "b c": 2, "d": 3, "orphan": 4}.items():
        write_part(tmp_path / "Xy" / f"{name}.parquet", x=[value])
    write_commit(tmp_path, 8, {"remove": {"path": "Xy/a.parquet"}})
    write_commit(tmp_path, 9, {"add": {"path": "Xy/d.parquet", "partitionValues": {"region": "us"}}})
    additions = pa.array(
        [{"path": path, "partitionValues": [("region", "eu")]} for path in ("Xy/a.parquet", "Xy/b%20c.parquet")],
        pa.struct({"path": pa.string(), "partitionValues": pa.map_(pa.string(), pa.string())}),
    )
    write_part(tmp_path / "_delta_log" / f"{7:020}.checkpoint.parquet", add=additions)
    assert open_source(tmp_path).read_preview().to_dict("list") == {"x": ["2", "3"], "region": ["eu", "us"]}
    with pytest.raises(InputError, match="was removed from its table"):
        open_source(tmp_path / "Xy" / "a.parquet")


@pytest.mark.parametrize(
    ("version", "action", "message"),
    [
        (1, {"add": {"path": "a.parquet", "deletionVector": {"cardinality": 1}}}, "uses deletion vectors"),
        (1, {"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "uses column mapping"),
        (1, {"add": {"path": "../b.parquet"}}, "files outside its directory"),
        (1, {"add": {"path": "b.parquet"}}, r"lacks its file b\.parquet"),
        (1, {"add": 3}, "is damaged"),
        (2, {}, "lacks version 1"),
    ],
)
def test_delta_table_that_cannot_be_read_exactly_is_rejected(open_source, tmp_path, version, action, message):
    write_part(tmp_path / "a.parquet", x=[1])
    write_commit(tmp_path, 0, {"add": {"path": "a.parquet"}})
    write_commit(tmp_path, version, action)
    with pytest.raises(InputError, match=message):
        open_source(tmp_path)


@pytest.mark.parametrize(("marker", "message"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x", "Hudi")])
def test_other_table_formats_are_rejected(open_source, tmp_path, marker, message):
    for name in ("data/a.parquet", marker):
        write_part(tmp_path / name, x=[1])
    with pytest.raises(InputError, match=message):
        open_source(tmp_path / "data")
