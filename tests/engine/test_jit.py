"""The kernel cache, in processes that have a copy of the engine with a kernel of the test's own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from slatelab.engine import jit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME redirects the cache only on Linux.")

HELPER_SOURCE = """
from slatelab.engine.jit import compile_helper

@compile_helper()
def get_offset():
    return {offset}
"""
KERNEL_SOURCE = """
from slatelab.engine.helper import get_offset
from slatelab.engine.jit import compile_kernel

@compile_kernel()
def add_offset(number):
    return number + get_offset()
"""
SCRIPT = "from slatelab.engine.kernel import add_offset as f; print(f(1), len(f.stats.cache_misses))"


@pytest.fixture
def start_copy(tmp_path):
    """Run a new copy of the source in a process, which prints 1 + `offset`, and 1 if it compiled the kernel, else 0."""

    def start_process(name, offset, cache_directory=tmp_path / "cache"):
        (engine := tmp_path / name / "slatelab" / "engine").mkdir(parents=True)
        for package in (engine, engine.parent):
            (package / "__init__.py").touch()
        shutil.copy(Path(jit.__file__), engine)
        (engine / "helper.py").write_text(HELPER_SOURCE.format(offset=offset))
        (engine / "kernel.py").write_text(KERNEL_SOURCE)
        environment = os.environ | {"XDG_CACHE_HOME": str(cache_directory)}
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.Popen(command, cwd=tmp_path / name, env=environment, stdout=subprocess.PIPE, text=True)

    return start_process


def test_copies_compile_once_until_a_helper_changes(start_copy):
    processes = [start_copy(name, offset=1) for name in ("first", "second")]
    assert sorted(process.communicate()[0] for process in processes) == ["2 0\n", "2 1\n"]
    assert start_copy("changed", offset=5).communicate()[0] == "6 1\n"


def test_kernel_runs_without_a_cache_directory(start_copy, tmp_path):
    (tmp_path / "file").touch()
    assert start_copy("copy", offset=1, cache_directory=tmp_path / "file").communicate()[0] == "2 1\n"
