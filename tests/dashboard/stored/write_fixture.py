"""Save one small result of every kind with the current code: `write_fixture.py NAME.sqlite3`.

Run it when a format version changes or a kind is added. Keep the earlier files: they stand for what users have saved.
"""

import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from slatelab import engine
from slatelab.dashboard.charts.view import get_view, list_presentations
from slatelab.dashboard.export import collect_result_files
from slatelab.dashboard.snapshot import create_snapshot
from slatelab.dashboard.state import saved_store
from slatelab.dashboard.state.saved_database import get_database_path
from slatelab.engine.analyses.protocol import get_analysis
from slatelab.engine.api import analyze_log
from slatelab.engine.reporting.reporter import describe_result
from slatelab.engine.reporting.run_changes import create_run_record
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.scenarios import load, to_link
from slatelab.scenarios.registry import ANALYSES

SCENARIOS = [
    load("session", runs=200),
    load("session", runs=200, sweep={"erosion": [0.1, 1]}),
    load("session", runs=200, baseline={"erosion": 0.5}),
    load("slate", runs=200, rounds=2),
    load("choc-kale", runs=20, rounds=2),
    load(Path(__file__).parents[2] / "scenarios/stored/v1/calibrated.toml", runs=200, sweep={}, baseline=None),
    load("pacing", runs=2, auctions=5000),
    load("marketplace", runs=2, auctions=5000),
    load("ope", runs=2, log_size=1000, sequences=200),
    load("screening", runs=1, candidates=6, log_size=2000),
]


def analyze_sample(analysis, sample="", **values):
    log, settings = get_analysis(analysis).generate_sample(sample)
    return analyze_log(analysis, log, workers=0, **settings | values)


def save_result(result):
    """Save `result` with the title of the kind that its page displays, and with its first computed section."""
    kind = list_presentations(result)[0].kind
    computed = [each for each in get_view(kind).sections if each.compute and each.applies_to(result.scenario)][:1]
    sections = {each.title: describe_result(each.compute(result.scenario, ExecutionContext())) for each in computed}
    snapshot = create_snapshot(result, sections, collect_result_files(result))
    record = create_run_record(result) if result.log else None
    link = "" if record else to_link(result.scenario, "").removeprefix("/")
    name = record.analysis if record else result.scenario.study
    entry = saved_store.create_entry(kind, name, saved_store.OPERATOR, headline=snapshot.headline, link=link)
    saved_store.save_entry(entry, snapshot.dump_document(), record)


with TemporaryDirectory() as directory:
    os.environ["XDG_DATA_HOME"] = directory
    assert get_database_path().is_relative_to(directory)
    for scenario in SCENARIOS:
        save_result(engine.run(scenario, workers=0))
    save_result(engine.sensitivity(SCENARIOS[0], workers=0))
    save_result(analyze_sample("evaluate", "Sorted results"))
    save_result(analyze_sample("experiment", prediction=analyze_sample("evaluate")))
    for analysis in ANALYSES:
        if analysis != "experiment":
            save_result(analyze_sample(analysis))
    with Path(sys.argv[1]).open("xb") as target, get_database_path().open("rb") as source:
        shutil.copyfileobj(source, target)
