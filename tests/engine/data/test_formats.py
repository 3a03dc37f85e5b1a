"""Files that are easy to misread, files that are costly to parse, and files that do not fit in memory."""

import csv
import io
import json
import tempfile
from datetime import timedelta

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.engine.data import Upload, files, open_log, open_table, spool
from slatelab.engine.data.formats import json_records
from slatelab.engine.data.tables import to_text
from slatelab.engine.reporting.reporter import format_diagnostic
from slatelab.scenarios.errors import InputError
from slatelab.scenarios.evaluate import EvaluateSettings

LONG_IDS = [12_345_678_901_234_567_000 + index for index in range(100)]


def format_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def build_workbook(visible_rows, hidden_rows=()):
    book = openpyxl.Workbook()
    for sheet, rows in ((book.active, visible_rows), (book.create_sheet("old"), hidden_rows)):
        for row in rows:
            sheet.append(row)
    book["old"].sheet_state = "hidden" if hidden_rows else "visible"
    book.save(data := io.BytesIO())
    return data.getvalue()


def format_queries(delimiter, queries):
    return f"query{delimiter}reward\n" + "".join(f"{queries.get(row, 'q')}{delimiter}{row}\n" for row in range(1000))


@pytest.mark.parametrize("queries", [{100: '"star wars', 900: 'tv 55"'}, {5: '"a', 6: 'b"'}, {999: '"a'}])
def test_stray_quotes_in_a_tsv_are_text(open_source, queries):
    log = open_source(format_queries("\t", queries))
    assert log.read_numbers("reward").tolist() == list(range(1000))
    assert set(log.read_labels("query").names) == {"q", *queries.values()}


def test_stray_quotes_in_a_csv_are_rejected(open_source):
    with pytest.raises(InputError, match=r"Row 102 has a quote that is not closed.* 801 lines"):
        open_source(format_queries(",", {100: '"star wars', 900: 'tv 55"'}))


@pytest.mark.parametrize(
    "source",
    [
        format_lines({"id": value} for value in [*LONG_IDS, None]),
        format_lines({"id": value} for value in [*[None] * 3000, 0.5, *[None] * 3000, *LONG_IDS[1:]]),
        pd.DataFrame({"id": pd.array([*LONG_IDS, None], "UInt64")}),
        pd.DataFrame({"id": [*LONG_IDS, None]}, dtype=object),
        pd.DataFrame({"id": [*range(10**18, 10**18 + 100), np.nan]}, dtype=object),
    ],
    ids=["json", "json after a fraction", "nullable integers", "objects", "objects with NaN"],
)
def test_long_ids_stay_distinct(open_source, source):
    assert open_source(source).read_labels("id", needed=False).count == 100


@pytest.mark.parametrize(
    "source",
    [
        pd.DataFrame({"id": [*(value // 2 for value in LONG_IDS), None]}),
        pd.DataFrame({"id": np.arange(20_000_000, 20_000_100, dtype=np.float32)}),
        pd.DataFrame({"id": np.array(LONG_IDS, float)}).to_csv(index=False),
        build_workbook([["id"], *([value] for value in LONG_IDS)]),
        build_workbook([["id"], *([float(f"{1234567890123456 + value:.15g}")] for value in range(100))]),
    ],
    ids=["frame with a null", "float32", "csv of floats", "xlsx", "xlsx with 16 digits"],
)
def test_rounded_ids_are_rejected(open_source, source):
    with pytest.raises(InputError, match="has rounded"):
        open_source(source).read_labels("id", needed=False)


def test_durations_are_seconds(open_source):
    frame = pd.DataFrame({"dwell": [timedelta(seconds=30), timedelta(days=1, milliseconds=500), None]})
    intervals = pa.table(
        {"dwell": pa.array([None, (0, 0, 30 * 10**9), (0, 1, 5 * 10**8), None], pa.month_day_nano_interval())}
    )
    for source in (frame, frame.astype("timedelta64[ms]").to_parquet(), intervals[1:]):
        np.testing.assert_array_equal(open_source(source).read_numbers("dwell", needed=False), [30, 86400.5, np.nan])


def test_hidden_sheet_is_not_read(open_source):
    log = open_source(build_workbook([["x"], [1]], [["x"], [2], [3]]))
    assert log.read_numbers("x").tolist() == [1]
    assert format_diagnostic(*log.diagnostics) == "Read the sheet 'Sheet', and not the hidden 'old'."


def test_parquet_structs_become_columns(open_source):
    users = [{"id": 7, "geo": {"country": "NA"}}, None, {"id": 9, "geo": None}]
    rows = open_source(pd.DataFrame({"user": users, "x": [1, 2, 3]}).to_parquet(row_group_size=2)).read_preview()
    assert rows.fillna("").to_dict("list") == {
        "user.id": ["7", "", "9"],
        "user.geo.country": ["NA", "", ""],
        "x": [*"123"],
    }


def test_parquet_is_read_in_any_order():
    data = pd.DataFrame({"x": np.arange(1000)}).to_parquet(row_group_size=64)
    with open_table(Upload("log", data)) as (_, table):
        for start, length in np.random.default_rng(0).integers([0, 1], [1000, 200], (100, 2)).tolist():
            stop = min(start + length, 1000)
            assert table.read_cells("x", start, stop).to_pylist() == list(range(start, stop))


@pytest.mark.parametrize("dtype", [str, "int64", "float64"])
def test_17_digit_times_are_read(open_source, dtype):
    log = open_source(pd.DataFrame({"t": [20260401000000000, 20260401120530141]}).astype(dtype))
    expected = np.array(["2026-04-01T00:00", "2026-04-01T12:05:30.141"], "datetime64[us]")
    assert np.abs(log.read_times("t") - expected).max() <= np.timedelta64(2 * (dtype == "float64"), "ms")


@pytest.mark.parametrize(
    ("text", "first_row"),
    [
        ("1,0,0.5\n2,1,0.5\n", ["1", "0", "0.5"]),
        ("1;0,5;2\n2;0,25;3\n", ["1", "0,5", "2"]),
        ("news\t1\t7\nsport\t0\t8\nnews\t1\t9\n", ["news", "1", "7"]),
        ("a3f9,2026-03-01T10:00:00Z,57\nb410,2026-03-01T10:00:01Z,3\n", ["a3f9", "2026-03-01T10:00:00Z", "57"]),
        ("0,1,2\n5,6,7\n", ["5", "6", "7"]),
        (build_workbook([[4, 0.5, 1], [5, 0.5, 0]]), ["4", "0.5", "1"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_file_without_a_header_has_numbered_columns(open_source, text, first_row):
    assert open_source(text).read_preview().iloc[0].to_dict() == dict(zip("123", first_row, strict=True))


def test_choosing_an_index_settles_whether_the_first_row_is_a_header(tmp_path):
    (path := tmp_path / "log.csv").write_text("item,page,site,2026\nnews,top,web,0\n")
    for columns, names in (({}, ["item", "page", "site", "2026"]), ({"reward": 4}, [*"1234"])):
        with open_log(path, EvaluateSettings.create({"columns": columns})) as log:
            assert log.columns == names


def test_dsjson_gives_features_and_one_row_for_each_slot(open_source):
    slots = [{"_label_cost": -2, "_a": [1, 0], "_p": [0.75, 0.25]}, {"_label_cost": 0, "_a": [0], "_p": [1]}]
    event = {"EventId": "e", "c": {"user": [{"tier": "a"}], "_multi": [{}, {}]}, "_outcomes": slots, "pdrop": 0.5}
    log = open_source(format_lines([event, {"RewardValue": 1, "EventId": "f"}, event | {"_skipLearn": True}]))
    assert log.read_preview().to_dict("list") == {
        "action": ["1", "0"],
        "reward": ["2", "0"],
        "propensity": ["0.75", "1"],
        "action_count": ["2", "1"],
        "position": ["1", "2"],
        "sample_weight": ["2", "2"],
        "context.user.tier": ["a", "a"],
        "slate_id": ["e", "e"],
    }
    assert "Left out 1 event marked _skipLearn and 1 line with only a reward" in format_diagnostic(*log.diagnostics)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a":' * 100_000 + "1" + "}" * 100_000, "Row 1 .* nested more than 100"),
        ('{"a": [1]}\n' * 9999 + '{"a":' + "[" * 100_000 + "]" * 100_000 + "}", "Row 10000 .* nested more than 100"),
        ("[" * 100_000 + "]" * 100_000, "nested more than 100"),
        ('{"a":' * 5000 + "1" + "}" * 5000, "nested more than 100"),
        (format_lines({"x": 1, f"key_{index}": 1} for index in range(15_000)), "distinct keys, and each row has few"),
        (format_lines([dict.fromkeys(map(str, range(9000)))]) + "{}\n" * 20_000, "distinct keys, and each row has few"),
    ],
    ids=["objects", "late lists", "lists", "within Python's limit", "a key for each row", "one wide row"],
)
def test_costly_json_is_rejected(open_source, text, message):
    with pytest.raises(InputError, match=message):
        open_source(text)


def test_list_of_objects_with_distinct_keys_stays_text(open_source):
    with open_table(Upload("log", format_lines([{"a": [{str(key): 1} for key in range(15_000)]}]).encode())) as opened:
        assert opened[1].get_arrow_type("a") == pa.string()


def read_in_small_blocks(text, encoding="utf-8"):
    """The cells, row locations and diagnostics of `text`, read in 64-byte blocks through a temporary file."""
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as directory:
        patch.setattr(files, "_CHUNK_BYTES", 64)
        patch.setattr(spool, "MAX_MEMORY_BYTES", 0)
        patch.setattr(json_records, "_FIRST_BLOCK_BYTES", 1)
        with open(path := f"{directory}/log", "wb") as file:  # noqa: PTH123
            file.write(text.encode(encoding))
        with open_table(path) as (_, table):
            cells = {
                name: to_text(table.read_cells(name, 0, table.row_count)).to_pylist() for name in table.column_names
            }
            return cells, list(map(table.format_location, range(table.row_count))), table.diagnostics


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.text('é",\t\nx', max_size=40).map("a{}".format), min_size=1, max_size=12),
    st.sampled_from(",\t"),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
    st.booleans(),
)
def test_quoted_cells_survive_any_block_boundary(notes, delimiter, encoding, is_last):
    notes = ["a", "a", *notes]
    rows = [["key", "note"], *(["k", note] for note in notes)]
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(row if is_last else row[::-1] for row in rows)
    cells, locations, _ = read_in_small_blocks(text.getvalue(), encoding)
    assert (cells["note"], locations[-1]) == (notes, f"row {len(rows)}")


def test_rows_that_are_not_data_are_found_across_blocks():
    cells, locations, notes = read_in_small_blocks("a,x\n" + "p,2\n" * 40 + "a,x\n\n" + "q,3\n" * 40 + ",200\n")
    assert (cells["x"], locations[40]) == (["2"] * 40 + ["3"] * 40, "row 44")
    assert [note.parameters["first_rows"] for note in notes] == [[42], [84]]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.dictionaries(st.sampled_from("ab"), st.sampled_from([None, 1, 2.5, 2**64 + 1, True, "2026-03-01"]))))
def test_json_values_survive_any_change_of_type(records):
    records = [{"a": 1, "b": 1}, *records]
    cells, locations, _ = read_in_small_blocks(format_lines({"user": record} for record in records))
    for key in "ab":
        assert cells[f"user.{key}"] == [each.get(key) and str(each[key]).lower() for each in records]
    assert locations[-1] == f"row {len(records)}"


def test_temporary_files_are_private_and_removed_after_an_interrupt(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MAX_MEMORY_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with open_log(Upload("log", b"a,b\nx,1\n")):
        assert list(tmp_path.iterdir()) == []
    with pytest.raises(KeyboardInterrupt), open_log(pa.table({"x": [1]})):
        assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o700]
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []
