"""Every registered study and analysis keeps the contracts of the registry, the Result and its Reporter."""

import ast
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest

import slatelab.engine
from slatelab.dashboard.charts.view import View, get_view, group_tabs
from slatelab.dashboard.snapshot import Snapshot, create_snapshot
from slatelab.engine.analyses.protocol import Analysis, get_analysis, run_analysis
from slatelab.engine.core.labels import Labels
from slatelab.engine.core.study import Study
from slatelab.engine.reporting.reporter import Reporter, describe_result
from slatelab.engine.runtime.executor import ExecutionContext
from slatelab.engine.whatif.sensitivity import run_sensitivity
from slatelab.engine.whatif.sweep import run_what_ifs
from slatelab.scenarios import load
from slatelab.scenarios.registry import ANALYSES, ENTRIES, STUDIES

FITTED_SCENARIO = Path(__file__).parents[2] / "scenarios" / "stored" / "v1" / "calibrated.toml"
SMALL_SETTINGS = {
    "session": {"runs": 200},
    "slate": {"runs": 200, "rounds": 2},
    "choc-kale": {"runs": 20, "rounds": 2},
    "calibrated": {"runs": 200, "sweep": {}, "baseline": None},
    "pacing": {"runs": 2, "auctions": 5000},
    "marketplace": {"runs": 2, "auctions": 5000},
    "ope": {"runs": 2, "log_size": 1000, "sequences": 200},
    "screening": {"runs": 1, "candidates": 6, "log_size": 2000},
}
TABS = {
    f"{study}: {section.title}": (study, section)
    for study in STUDIES
    for section in get_view(study).sections
    if section.compute
}
CASES = [*STUDIES, *ANALYSES, *TABS, "rankings", "sweep", "baseline", "sensitivity"]


def load_small(study, **settings):
    return load(FITTED_SCENARIO if study == "calibrated" else study, **SMALL_SETTINGS[study] | settings)


@cache
def compute_result(case):
    context = ExecutionContext()
    if case in ANALYSES or case == "rankings":
        name, sample = ("evaluate", "Sorted results") if case == "rankings" else (case, "")
        log, settings = get_analysis(name).generate_sample(sample)
        return run_analysis(name, log, get_analysis(name).settings.create(settings), context)
    if case in TABS:
        study, section = TABS[case]
        return section.compute(load_small(study), context)
    if case == "sensitivity":
        return run_sensitivity(load_small("session"), context)
    what_ifs = {"sweep": {"sweep": {"erosion": [0.1, 1]}}, "baseline": {"baseline": {"erosion": 0.5}}}
    return run_what_ifs(load_small("session", **what_ifs[case]) if case in what_ifs else load_small(case), context)


@pytest.mark.parametrize("kind", ENTRIES)
def test_registered_parts_have_their_types(kind):
    entry = ENTRIES[kind]
    assert isinstance(entry.load_part("reporter"), Reporter)
    if kind in STUDIES | ANALYSES:
        assert isinstance(entry.load_part("implementation"), Study if kind in STUDIES else Analysis)
        assert isinstance(entry.load_part("view"), View)


def test_cases_cover_every_kind():
    assert {compute_result(case).kind for case in CASES} | {"comparison"} == set(ENTRIES)


@pytest.mark.parametrize("case", CASES)
def test_only_reporting_adds_text(case):
    result = compute_result(case)
    assert (result.headline, result.warnings, result.source, result.basis) == ("", [], {}, "")
    assert result.labels == Labels()
    described = describe_result(result)
    assert bool(described.basis) != bool(described.source)
    assert described.headline.endswith(".") and len(described.headline.split()) <= 32
    assert not ENTRIES[result.kind].view or len(group_tabs(result.kind, result.scenario)) <= 4
    assert set(described.summary["metric"]) <= set(described.labels.metrics)
    assert described.summary.equals(result.summary)


@pytest.mark.parametrize("case", [case for case in CASES if case not in TABS])
def test_snapshot_holds_the_answer_and_survives_its_format(case):
    snapshot = create_snapshot(describe_result(compute_result(case)), {}, {})
    assert snapshot.headline and snapshot.sections
    assert Snapshot.parse_document(snapshot.dump_document()).dump_document() == snapshot.dump_document()


def test_every_diagnostic_code_in_the_source_has_a_message():
    codes = {
        node.args[0].value
        for path in Path(slatelab.engine.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", "") in ("create_note", "create_warning", "Diagnostic")
        and node.args
        and isinstance(node.args[0], ast.Constant)
    }
    assert "sampling.single_run" in codes
    for code in codes:
        module_name, name = code.split(".")
        assert name in import_module(f"slatelab.engine.reporting.{module_name}").MESSAGES, code
