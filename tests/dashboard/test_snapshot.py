"""Saved results open whole, whichever release saved them, and hold no row of their log."""

import json
import re
import shutil
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

from slatelab.dashboard.charts.track_record import build_track_record_card
from slatelab.dashboard.charts.view import build_vega_lite_spec
from slatelab.dashboard.components.prediction_picker import read_saved_predictions
from slatelab.dashboard.export import collect_result_files
from slatelab.dashboard.report import render_png
from slatelab.dashboard.snapshot import Snapshot, create_snapshot
from slatelab.dashboard.state import saved_database, saved_store
from slatelab.dashboard.state.rerun import load_rerun
from slatelab.engine.analyses.protocol import get_analysis
from slatelab.engine.api import analyze_log
from slatelab.engine.core.run_record import RunRecord
from slatelab.engine.reporting.run_changes import describe_changes
from slatelab.engine.whatif.track_record import list_tested_predictions
from slatelab.scenarios import load
from slatelab.scenarios.registry import ANALYSES, ENTRIES

FIXTURES = sorted(Path(__file__).with_name("stored").glob("*.sqlite3"))
MARKER = "qzx"


def read_rows(path):
    """The stored entries, read without the product."""
    with closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as database:
        database.row_factory = sqlite3.Row
        rows = database.execute("SELECT *, (SELECT * FROM pragma_user_version) AS version FROM analyses").fetchall()
    return [dict(row) | {"snapshot": json.loads(zlib.decompress(row["snapshot"]))} for row in rows]


ROWS = [(path, row) for path in FIXTURES for row in read_rows(path)]


@pytest.fixture(params=ROWS, ids=[f"{path.stem}-{row['title']}" for path, row in ROWS])
def stored_row(request, data_directory):
    path, row = request.param
    saved_database.get_database_path().parent.mkdir(parents=True)
    shutil.copy(path, saved_database.get_database_path())
    return row


def extract_words(text):
    return re.findall(r"[^\W_]+", text)


def test_fixtures_cover_every_kind_in_the_current_formats():
    """If this fails, add a file with stored/write_fixture.py."""
    current = [
        row
        for _, row in ROWS
        if (row["version"], row["snapshot"]["version"]) == (len(saved_database.MIGRATIONS), Snapshot.get_version())
        and (not row["record"] or json.loads(row["record"])["version"] == RunRecord.get_version())
    ]
    terminal_only = {"ope-advice"}
    assert {row["title"] for row in current} >= {kind for kind, entry in ENTRIES.items() if entry.view} - terminal_only


def test_stored_entry_opens_whole(stored_row, open_app):
    stored = stored_row["snapshot"]
    assert stored["tiles"] or stored["sections"]
    for section in stored["sections"]:
        app = open_app("saved", id=stored_row["id"], tab=section["title"])
        words = " ".join(extract_words(" ".join(each.value for each in app.markdown)))
        for text in (stored["headline"], *stored["details"], section["text"], *(c["title"] for c in section["cards"])):
            assert " ".join(extract_words(text)) in words
        assert [extract_words(each.value) for each in app.metric] == [
            extract_words(t["value"]) for t in stored["tiles"]
        ]
        assert len(app.get("vega_lite_chart")) == sum(card["chart"] is not None for card in section["cards"])
        assert len(app.get("download_button")) >= len(stored["files"])
        assert len(app.error) == ("untrusted" in stored["messages"].values())


def test_stored_entry_can_be_repeated(stored_row):
    if not stored_row["record"]:
        assert load(f"http://localhost/{stored_row['link']}").study == stored_row["kind"]
        return
    rerun = load_rerun(stored_row["id"])
    assert rerun.pending_values["columns"].items() >= rerun.record.roles.items()
    changes = describe_changes(rerun.record, rerun.record)
    assert changes.table and changes.headline.endswith("No estimate changed.")
    if stored_row["kind"] in ("evaluate", "screen"):
        assert read_saved_predictions(rerun.entry)
    if stored_row["kind"] == "experiment":
        tested = list_tested_predictions([("test", rerun.record)])
        assert len(build_track_record_card(tested).data) == 2


def test_stored_charts_reach_the_renderer_unchanged(stored_row):
    snapshot = Snapshot.parse_document(saved_store.read_snapshot(stored_row["id"]))
    for card in (card for section in snapshot.sections for card in section.cards if card.chart):
        spec, _ = build_vega_lite_spec(card.to_card().chart)
        assert spec["datasets"].items() >= card.chart["datasets"].items()
        assert (spec | {"datasets": None}).items() >= (card.chart | {"datasets": None}).items()
        # A new major version of Vega-Lite may need a migration.
        assert re.findall(r"/v\d+", card.chart["$schema"]) == re.findall(r"/v\d+", spec["$schema"])


@pytest.mark.long
def test_stored_charts_render(stored_row):
    snapshot = Snapshot.parse_document(saved_store.read_snapshot(stored_row["id"]))
    for card in (card for section in snapshot.sections for card in section.cards if card.chart):
        assert len(render_png(card.to_card())) > 5000


def list_samples():
    for analysis in ANALYSES:
        for index, sample in enumerate(get_analysis(analysis).samples):
            is_quick = index == 0 and analysis in ("evaluate", "experiment")
            yield pytest.param(analysis, sample, marks=() if is_quick else pytest.mark.long)


@pytest.mark.parametrize(("analysis", "sample"), list(list_samples()))
def test_saved_result_holds_no_identifier_text_or_time_of_a_row(analysis, sample):
    log, settings = get_analysis(analysis).generate_sample(sample)
    identifiers = [name for name in log if re.fullmatch(r"(user|session|request|slate)_id|episode", name)]
    log = log.assign(**{name: MARKER + log[name].astype(str) for name in identifiers})
    log["comment"] = [f"{MARKER} wrote {index}" for index in range(len(log))]
    result = analyze_log(analysis, log, workers=0, **settings)
    snapshot = create_snapshot(result, {}, collect_result_files(result))
    text = snapshot.dump_document()
    assert MARKER not in text
    if "time" in log:
        times = set(pd.to_datetime(log["time"]).dt.strftime("%Y-%m-%dT%H:%M:%S"))
        assert all(each.endswith("T00:00:00") for each in times & set(re.findall(r"[\d-]{10}T[\d:]{8}", text)))
    assert max(len(card.rows) for section in snapshot.sections for card in section.cards) < len(log) / 20
