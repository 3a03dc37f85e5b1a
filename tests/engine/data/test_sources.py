"""Every supported format and dialect gives the same columns as a clean CSV file."""

import gzip
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatelab.engine.core.diagnostics import create_note
from slatelab.engine.data import PROPENSITY, Upload, open_log
from slatelab.engine.data import constraints as limits
from slatelab.engine.reporting.reporter import format_diagnostic
from slatelab.scenarios.errors import InputError

HEADER = "action,reward,propensity\n"
ROWS = "news,1,0.25\ncafé,0,0.5\nnews,1,0.125\nshort video,1,1\n"
CLEAN = HEADER + ROWS
FRAME = pd.read_csv(io.StringIO(CLEAN))
LAST_ROWS = FRAME[2:].to_csv(index=False)
LINES = FRAME.to_json(orient="records", lines=True)


def build_workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


def build_archive(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def create_skip_note(reason, *rows):
    return create_note("data.skipped_rows", reason=reason, row_count=len(rows), first_rows=list(rows))


EQUIVALENT_SOURCES = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": build_archive({"export/log.csv": CLEAN, "__MACOSX/export/._log.csv": bytes(99)}),
    "zip of parts": build_archive({"a.parquet": FRAME[:2].to_parquet(), "b.gz": gzip.compress(LAST_ROWS.encode())}),
    "case and spaces": " Action ,REWARD, Propensity\n NEWS ,1, 0.25\ncafé,0,0.5 \nnews,1,0.125\nshort  video,1,1",
    "empty rows": "\n" + HEADER + "\n" + ROWS.replace("0.5\n", "0.5\n,,\n  \n") + ",,\n\n",
    "trailing separators": HEADER + ROWS.replace("\n", ",\n"),
    "words and percentages": HEADER + "news,TRUE,25%\ncafé,False,50 %\nnews,yes,12.5%\nshort video,1,100%\n",
    "quotes after spaces": HEADER + ROWS.replace(",0.5", ', "0.5"'),
    "json lines": LINES,
    "json lines of mixed types": LINES.replace('"reward":0', '"reward":"false"').replace("\n", "\n\n"),
    "json list": FRAME.to_json(orient="records", indent=2),
    "parquet": FRAME.to_parquet(row_group_size=3),
    "xlsx": build_workbook(log=[list(FRAME), *FRAME.to_numpy().tolist()]),
    "frame": FRAME,
    "frame of other types": FRAME.astype({"action": "category", "reward": "boolean", "propensity": "Float32"}),
    "frame with an index": FRAME.set_index("action"),
}
SOURCES_WITH_NOTES = {
    "title": ("Export, by team, for March, 2026\n\n" + CLEAN, create_skip_note("title", 1)),
    "totals": (CLEAN + "Total,3,1.875\n", create_skip_note("footer", 6)),
    "unlabelled totals": (CLEAN + ",3,\n", create_skip_note("footer", 6)),
    "totals on top": (HEADER + "Totals,3,\n" + ROWS, create_skip_note("footer", 2)),
    "subtotal": (CLEAN.replace("0.5\n", "0.5\nSubtotal,1,0.75\n"), create_skip_note("subtotal", 4)),
    "footnote": (CLEAN + "\nSum:,3,\nExported on Monday\n", create_skip_note("footer", 7, 8)),
    "units": (HEADER + ",clicks,%\n" + ROWS, create_skip_note("footer", 2)),
    "a rule": (CLEAN + "---,---,---\n", create_skip_note("footer", 6)),
    "joined files": (CLEAN.replace("0.5\n", "0.5\n" + HEADER), create_skip_note("repeated_header", 4)),
    "two sheets": (
        build_workbook(notes=[["Read me"]], log=[[], [None, *FRAME], *([None, *row] for row in FRAME.to_numpy())]),
        create_note("data.largest_sheet", sheet="log", other_sheets=["notes"]),
    ),
}


def assert_clean_columns(log):
    actions = log.read_labels(log.get_column("action"))
    assert actions.names == ["café", "news", "short video"]
    assert actions.codes.tolist() == [1, 0, 1, 2]
    assert log.read_numbers(log.get_column("reward")).tolist() == [1, 0, 1, 1]
    assert log.read_numbers(log.get_column("propensity"), PROPENSITY).tolist() == [0.25, 0.5, 0.125, 1]


@pytest.mark.parametrize("name", EQUIVALENT_SOURCES)
def test_every_format_gives_the_same_columns(open_source, name):
    log = open_source(EQUIVALENT_SOURCES[name])
    assert log.diagnostics == []
    assert_clean_columns(log)


@pytest.mark.parametrize("name", SOURCES_WITH_NOTES)
def test_skipped_rows_and_sheets_get_a_note(open_source, name):
    source, note = SOURCES_WITH_NOTES[name]
    log = open_source(source)
    assert_clean_columns(log)
    assert log.diagnostics == [note]


def test_note_on_one_of_several_files_names_the_file(open_source, tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN, encoding="utf-8")
    (tmp_path / "b.csv").write_text(CLEAN + HEADER * 6 + ROWS, encoding="utf-8")
    (note,) = open_source(tmp_path).diagnostics
    assert format_diagnostic(note) == "b.csv: Set aside 6 rows repeating the header: rows 6, 7, 8, 9, 10, …."


@pytest.mark.parametrize("last", ["Total Recall,1,0.5", "average,3,0.5", "news,3,0.5"])
def test_ordinary_last_row_is_not_skipped(open_source, last):
    log = open_source(CLEAN.replace("café", "average") + last)
    assert (log.row_count, log.diagnostics) == (5, [])


def test_unlabeled_row_of_sums_is_skipped(open_source):
    log = open_source("price;value\n1,5;2\n2,5;3\n1;4\n5;9\n")
    assert log.read_numbers("price").tolist() == [1.5, 2.5, 1]


@pytest.mark.parametrize(
    "source",
    [
        "Title\n\n" + HEADER + '"two\nlines",1,0.5\n\nnews,1,\n',
        "\n" * 4 + HEADER + "news,1\nnews,1,0.5\n",
        build_workbook(log=[[], ["Title"], list(FRAME), ["news", 1, 0.5], [], ["news", 1, None]]),
        LINES + '\n{"action": "news", "reward": 1}',
    ],
    ids=["quoted line break", "short row", "xlsx", "json lines"],
)
def test_rows_are_numbered_as_in_the_spreadsheet(open_source, source):
    with pytest.raises(InputError, match=r"^Column 'propensity' is missing a value in 1 row: row 6\.$"):
        open_source(source).read_numbers("propensity")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        ("1,0,0.5\n2,1\n", "no header"),
        (CLEAN + "news,1,0,5\n", "more cells than the header's 3 in 1 row: row 6"),
        ('reward,note\n1,"oops\n0,a\n1,b\n', "Row 2 has a quote that is not closed"),
        (LINES + "{oops\n", "Line 5 is not valid JSON"),
        (LINES + "3\n", "Row 5 is not a JSON object"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged or cut short"),
        (EQUIVALENT_SOURCES["zstd"][:-9], "damaged or cut short"),
        (build_archive({"inner.zip": EQUIVALENT_SOURCES["zip"]}), "inner.zip: This is a nested"),
        (build_archive({"t/_delta_log/0.json": "{}", "t/a.csv": CLEAN}), "transaction log"),
        (FRAME.to_parquet()[:-9], "damaged or cut short"),
        (EQUIVALENT_SOURCES["xlsx"][:-99], "damaged or locked workbook"),
        (b"\x89PNG\r\n" + bytes(range(256)), "not text"),
        (b"SQLite format 3" + bytes(500), "not text"),
        (build_workbook(log=[["a"], *[[]] * 9999, {"XFD": 1}]), "limit of 50,000,000 cells"),
        (Path("absent/*.csv"), "No file was found"),
        ({"a": [1]}, "not this dict"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_unreadable_files_name_the_cause(open_source, source, message):
    with pytest.raises(InputError, match=message):
        open_source(source)


def test_logs_over_the_size_limits_are_rejected(open_source, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 1000)
    for source in (CLEAN * 100, gzip.compress(CLEAN.encode() * 100), build_archive(dict.fromkeys("abc", CLEAN * 5))):
        with pytest.raises(InputError, match=r"limit of 1,000 bytes of text\. Save it as Parquet"):
            open_source(source)
    monkeypatch.setattr(limits, "MAX_ROWS", 3)
    with pytest.raises(InputError, match="limit of 3 rows"):
        open_source(EQUIVALENT_SOURCES["parquet"])


def test_globs_directories_and_lists_open_as_one_log(open_source, tmp_path):
    FRAME[:2].to_csv(tmp_path / "a.csv", index=False)
    FRAME.iloc[2:, ::-1].rename(columns=str.upper).to_parquet(tmp_path / "b.parquet")
    (tmp_path / "_SUCCESS").touch()
    for source in (tmp_path / "*.*", tmp_path, [tmp_path / "a.csv", tmp_path / "*.*"]):
        assert_clean_columns(log := open_source(source))
    assert (log.describe_source().name, log.describe_source().row_count) == ("a.csv and 1 more", 4)
    with pytest.raises(InputError, match=r"row 3 of a\.csv \('café'\), row 1 of b\.parquet"):
        log.read_numbers("action")
    FRAME[["action", "reward"]].to_csv(tmp_path / "c.csv", index=False)
    with pytest.raises(InputError, match=r"'propensity' is missing a value in 4 rows: row 2 of c\.csv"):
        open_source(tmp_path).read_numbers("propensity")
    (tmp_path / "d.csv").write_text("name,city\nx,y\n")
    with pytest.raises(InputError, match=r"'a\.csv' and 'd\.csv' have no column in common"):
        open_source(tmp_path)


def test_a_name_with_brackets_is_not_a_glob(open_source, tmp_path):
    (tmp_path / "log[1].csv").write_text(CLEAN, encoding="utf-8")
    (tmp_path / "log1.csv").write_text("a\n1\n")
    assert_clean_columns(open_source(tmp_path / "log[1].csv"))


@pytest.mark.parametrize("gap", ["", "\n"])
def test_nested_json_becomes_columns(open_source, gap):
    log = open_source(gap + json.dumps({"reward": 1, "user": {"country": "NA"}}))
    assert log.read_labels("user.country").names == ["NA"]


def test_windows_1252_is_decoded_when_its_first_accent_is_late(open_source):
    log = open_source((HEADER + "news,1,0.5\n" * 100_000 + "café €,0,0.5\n").encode("cp1252"))
    assert log.read_labels("action").names == ["café €", "news"]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.floats(-1e9, 1e9), min_size=2, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("|", ".")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_numbers_round_trip_exactly_in_every_dialect(values, dialect, encoding):
    frame = pd.DataFrame({"item": 'é, "b"; c', "share": 0.5, "value": values})
    data = frame.to_csv(sep=dialect[0], decimal=dialect[1], index=False).encode(encoding)
    with open_log(Upload("log", data)) as log:
        np.testing.assert_array_equal(log.read_numbers("value"), values)
        assert log.read_labels("item").names == ['é, "b"; c']


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.sampled_from([name for name in EQUIVALENT_SOURCES if "frame" not in name]),
    st.integers(0, 10**4),
    st.binary(max_size=4),
)
def test_damaged_file_is_read_or_raises_input_error(name, offset, noise):
    data = EQUIVALENT_SOURCES[name].encode() if isinstance(EQUIVALENT_SOURCES[name], str) else EQUIVALENT_SOURCES[name]
    offset %= len(data)
    try:
        with open_log(Upload("log", data[:offset] + noise + data[offset + 2 :])) as log:
            assert len(log.read_preview()) == log.row_count
            log.read_features(log.list_spare_columns())
    except InputError as error:
        assert str(error)


@pytest.mark.parametrize("label", ["告戒康驳" * 3, "Ã©", "É’É’"])
def test_valid_utf8_is_never_read_as_windows_1252(open_source, label):
    log = open_source((HEADER + f"{label},1,0.5\nnews,0,0.5\n" * 500).encode())
    assert label in log.read_preview()[log.columns[0]].tolist()
