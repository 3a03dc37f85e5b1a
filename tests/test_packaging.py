"""What users install."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from slatelab.engine import run
from slatelab.scenarios import load

ROOT = Path(__file__).parents[1]
UV = [sys.executable, "-m", "uv", "--offline", "--no-cache"]
PARTS = ["cli", "dashboard", "engine", "scenarios"]
SOURCES = [path.relative_to(ROOT) for part in PARTS for path in (ROOT / part).rglob("*.*") if path.suffix != ".pyc"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    directory = tmp_path_factory.mktemp("source")
    for path in [*SOURCES, Path("pyproject.toml"), Path("README.md")]:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / path).is_file():
            shutil.copy(ROOT / path, directory / path)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Source"]):
        subprocess.run([*git, *arguments], cwd=directory, check=True)
    return directory


@pytest.fixture(scope="module")
def wheel(repository):
    subprocess.run([*UV, "build", "--wheel", "--no-build-isolation", "-p", sys.executable], cwd=repository, check=True)
    return next((repository / "dist").glob("*.whl"))


def test_the_wheel_holds_every_source_file(wheel):
    expected = {f"slatelab/{path.as_posix()}" for path in SOURCES if (ROOT / path).is_file()}
    assert expected - set(zipfile.ZipFile(wheel).namelist()) == set()


@pytest.mark.browser
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_install_runs_on_ray_outside_the_checkout(source, wheel, repository, start_server, open_page, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv" / "bin" / "python"
    requirement = wheel if source == "wheel" else f"git+{repository.as_uri()}"
    install = [*UV, "pip", "install", "--python", python, "--no-deps", "--no-build-isolation", requirement]
    subprocess.run(install, cwd=tmp_path, env=os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")}, check=True)
    # Dependencies are added as a plain directory, through which the editable install cannot be seen.
    packages = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "venv"}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    location = subprocess.check_output([python, "-c", "import slatelab.engine as e; print(e.__file__)"], cwd=tmp_path)
    assert Path(location.decode()).is_relative_to(packages)
    expected = run(load("session"), workers=0)
    command = [python.with_name("slatelab"), "run", "session", "--workers", "1", "--format", "json"]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path))["summary"] == expected.summary.to_dict("records")
    with start_server("--workers", "0", executable=python.with_name("slatelab")) as server:
        expect(open_page(f"{server.url}/sessions").locator("h4").first).to_have_text(expected.headline)
