"""Messages name settings and roles in the terminal, and their labels on a page."""

import ast
import re
from pathlib import Path

import pytest

from slatelab.engine.reporting.references import replace_names_with_labels
from slatelab.scenarios.pacing import PacingScenario, ReplaySettings
from slatelab.scenarios.registry import ANALYSES, STUDIES
from slatelab.scenarios.settings import describe_settings

ROOT = Path(__file__).parents[3]
# Their messages are about links, files of settings, queries, clusters and Python arguments: users type those names.
TERMINAL_MODULES = re.compile(
    r"engine/(runtime|data/sql|api|data/sources|data/questions|reporting/references)"
    r"|engine/(ope/feedback|studies/marketplace/model|policies/(pacing/controllers|sessions/policy_set))"
    r"|scenarios/(serialization|reference|settings_file)"
)


@pytest.mark.parametrize(
    ("text", "model", "expected"),
    [
        ("Setting 'budget' is 'x': no.", PacingScenario, "“Budget” is 'x': no."),
        ("Lower the setting 'runs'.", PacingScenario, "Lower “Simulated days”."),
        ("Settings 'auctions' × 'days' are", PacingScenario, "“Simulated auctions a day” × “Length of the flight” are"),
        ("Change the setting 'auction' to 'first'.", ReplaySettings, "Change “Auction” to “First price”."),
        ("State the reward range ('reward_range').", None, "State the reward range."),
        ("No column has the role 'time'.", None, "No column has the role “Time”."),
        ("Choose one (--set demote=cost (usd), or none).", None, "Choose one."),
        ("The log's Advise (slatelab advise --log) isn't it.", None, "The log's Advise isn't it."),
    ],
)
def test_reference_becomes_label(text, model, expected):
    assert replace_names_with_labels(text, model) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Column 'budget' is not the column 'target'.",
        "Column \"setting 'budget'\" is empty.",
        "Type “a (--b)” and column 'c (--d)' are rare.",
        "Unknown setting 'budgt'. Did you mean 'budget'?",
        "One value ('x') is odd.",
    ],
)
def test_user_text_is_unchanged(text):
    assert replace_names_with_labels(text) == text


def list_messages(path):
    """The string literals of a module that are not docstrings, with X for each interpolated value."""
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    skipped = {node.value for node in nodes if isinstance(node, ast.Expr)}
    skipped |= {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in (node for node in nodes if node not in skipped):
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_no_message_leaves_a_name_or_an_option_on_a_page():
    models = [entry.load_part("settings") for entry in (STUDIES | ANALYSES).values()]
    names = {name for model in models for name in describe_settings(model)}
    names |= {role.name for entry in ANALYSES.values() for role in entry.load_part("implementation").roles}
    leak = re.compile(rf"(?<![\w-])--[a-z]{{3}}|(?<!column )(?<!named )'({'|'.join(names)})'")
    paths = [path for package in ("engine", "scenarios") for path in (ROOT / package).rglob("*.py")]
    leaks = [
        f"{path.relative_to(ROOT)}: {message}"
        for path in paths
        if not TERMINAL_MODULES.search(path.as_posix())
        for message in list_messages(path)
        if leak.search(message) and all(leak.search(replace_names_with_labels(message, model)) for model in models)
    ]
    assert not leaks, "\n".join(leaks)
