"""The manual's generated page, which `make docs` writes: every setting, column role and metric."""

from collections.abc import Iterable, Iterator
from typing import Any

from slatelab.engine.analyses.protocol import get_analysis
from slatelab.engine.api import advise, analyze_log, run
from slatelab.engine.core.result import Result
from slatelab.engine.data import ColumnSpec
from slatelab.scenarios import load
from slatelab.scenarios.reference import format_markdown_table, format_settings_sections
from slatelab.scenarios.registry import ANALYSES

_INTRODUCTION = """# Settings, roles and metrics

`make docs` writes this page from the code. It lists the settings of every study and analysis, then the
[roles](#roles) of a log's columns and the [metrics](#metrics) of a result."""
_ROLES_INTRODUCTION = """## Roles

`--column ROLE=NAME`, or `columns={role: name}` in Python, gives a column its role. Otherwise the role's own name and
its other names propose a column, whatever their letter case or punctuation."""
_METRICS_INTRODUCTION = """## Metrics

These are the values of `metric` in a result's summary, with the labels that they have on a preset or a sample log. A
result holds only those that apply to it. Each guardrail adds `guardrail_<column>_uplift` and, except in `screen`,
`guardrail_<column>`. In `experiment` it also adds `guardrail_<column>_relative_uplift`."""

# Labels are built from a Result, so each study is run once at a small size. `calibrated` and `choc-kale` add no metric.
_SMALL_SCENARIOS: dict[str, dict[str, Any]] = {
    "session": {"runs": 200},
    "slate": {"runs": 200, "policies": "greedy"},
    "pacing": {"runs": 2, "auctions": 5000},
    "marketplace": {"runs": 2, "auctions": 5000},
    "ope": {"runs": 2, "log_size": 1000},
    "screening": {"runs": 1, "candidates": 6, "log_size": 2000},
}
# The samples that together have all the metrics of an analysis. By default it is the first.
_SAMPLE_NAMES = {
    "evaluate": ("Three rankers", "Slates", "Sessions", "Sorted results"),
    "screen": ("Three rankers",),
    "advise": ("Shuffled results",),
}


def format_reference() -> str:
    """The Markdown of docs/settings.md."""
    sections = [_INTRODUCTION, *format_settings_sections(), _ROLES_INTRODUCTION, *format_role_sections()]
    return "\n\n".join([*sections, _METRICS_INTRODUCTION, *_format_metric_sections()])


def format_role_sections() -> Iterator[str]:
    """The Markdown blocks that list the roles of each analysis."""
    names_by_roles: dict[tuple[ColumnSpec, ...], list[str]] = {}
    for name in ANALYSES:
        names_by_roles.setdefault(get_analysis(name).roles, []).append(name)
    for roles, names in names_by_roles.items():
        yield f"### Roles of {_quote_names(names)}"
        yield format_markdown_table(("role", "meaning", "other names"), map(_format_role, roles))


def _format_role(role: ColumnSpec) -> tuple[str, str, str]:
    other_names = _quote_names(name for name in role.aliases if name != role.name)
    return f"`{role.name}`{' (required)' * role.required}", f"{role.label}. {role.help}", other_names


def _format_metric_sections() -> Iterator[str]:
    for title, results in _compute_examples():
        descriptions: dict[str, str] = {}
        for result in results:
            for name, metric in result.labels.metrics.items():
                label = metric.generic_label or metric.label
                descriptions.setdefault(name, f"{label[0].upper()}{label[1:]}. {metric.help}".strip())
        rows = [(f"`{name}`", text) for name, text in descriptions.items() if not name.startswith("guardrail_")]
        yield f"### Metrics of {title}"
        yield format_markdown_table(("metric", "meaning"), rows)


def _compute_examples() -> Iterator[tuple[str, list[Result]]]:
    """A title for each study and analysis, with the results whose labels name its metrics."""
    for preset, settings in _SMALL_SCENARIOS.items():
        yield f"`{preset}`", [run(load(preset, **settings), workers=0)]
    for name in ANALYSES:
        samples = map(get_analysis(name).generate_sample, _SAMPLE_NAMES.get(name, ("",)))
        yield f"`{name}`", [analyze_log(name, log, workers=0, **settings) for log, settings in samples]
    yield "`advise` without a log", [advise(load("ope"))]


def _quote_names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


if __name__ == "__main__":
    print(format_reference())
