"""The manual's examples run and print results, its links resolve, and it stays short and complete."""

import math
import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from slatelab.cli.main import app
from slatelab.cli.reference import format_reference, format_role_sections
from slatelab.engine.runtime import placement
from slatelab.scenarios.reference import format_settings_sections

MAX_WORD_COUNT = 16_000
ROOT = Path(__file__).parents[1]
GENERATED_PAGE = ROOT / "docs" / "settings.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def list_examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [page for page in PAGES if list_examples(page, "python")], ids=get_page_id)
def test_every_print_in_a_python_example_shows_a_defined_result(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(placement, "MIN_SECONDS_FOR_RAY", math.inf)
    outputs, examples = [], list_examples(page, "python")
    namespace = {"__name__": "example", "print": lambda *values: outputs.append(" ".join(map(str, values)))}
    for example in examples:
        exec(compile(example, get_page_id(page), "exec"), namespace)
    placement.close_pools()
    assert len(outputs) == "".join(examples).count("print(") > 0
    for output in outputs:
        assert re.search(r"\d", output) and not re.search(r"Empty DataFrame|value=nan|undefined", output), output


def list_commands(page):
    return [
        line for example in list_examples(page, "sh") for line in example.splitlines() if line.startswith("slatelab ")
    ]


@pytest.mark.parametrize("page", [page for page in PAGES if list_commands(page)], ids=get_page_id)
def test_shell_examples_succeed_and_print_the_quoted_answer(page, call_command):
    for command in list_commands(page):
        match shlex.split(command)[1:]:
            case [*arguments, ">", output_path]:
                Path(output_path).write_text(call_command(*arguments, check=True).stdout, "utf-8")
            case arguments:
                output = call_command(*arguments, check=True).stdout
                assert output, command
    for quotation in re.findall(r"^> (.*)", page.read_text("utf-8"), re.MULTILINE):
        assert quotation in " ".join(output.split())


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=get_page_id)
def test_links_and_source_paths_resolve(page):
    text = page.read_text("utf-8")
    for file, heading in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)", text):
        target = page.parent / (file or page.name)
        assert target.exists()
        assert not heading or heading in list_anchors(target)
    paths = re.findall(r"[` ]((?:benchmarks|cli|dashboard|engine|scenarios|tests)/[\w/.]*[\w/])[` ]", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_handwritten_pages_stay_under_the_word_limit():
    pages = set((ROOT / "docs").rglob("*.md")) - {GENERATED_PAGE}
    assert sum(len(page.read_text("utf-8").split()) for page in pages) < MAX_WORD_COUNT


def test_readme_links_every_page():
    links = re.findall(r"\]\((docs/[^)#]*)", (ROOT / "README.md").read_text("utf-8"))
    assert {get_page_id(page) for page in PAGES} - set(links) == {"README.md"}


def test_reference_names_every_command_and_option():
    root = get_command(app)
    commands = [root, *root.commands.values()]
    options = {name for command in commands for option in command.params for name in option.opts if name[:2] == "--"}
    documented = re.findall(r"`([\w-]+)", (ROOT / "docs" / "reference.md").read_text("utf-8"))
    assert (set(root.commands) | options) - set(documented) == set()


def test_generated_page_has_the_current_settings_and_roles():
    text = GENERATED_PAGE.read_text("utf-8")
    for blocks in (format_settings_sections(), format_role_sections()):
        assert "\n\n".join(blocks) + "\n\n## " in text, "Run: make docs"


@pytest.mark.long
def test_generated_page_has_the_current_metrics():
    assert GENERATED_PAGE.read_text("utf-8") == format_reference() + "\n", "Run: make docs"
