"""Compile the simulations' kernels before they are needed, by running each study briefly in another process.

    python -m slatelab.cli.precompile [PRESET ...]

This module imports the engine only in those processes, so that they start while the dashboard is still being imported.
"""

import hashlib
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

# Settings that make each preset quick, in the order in which a new user is likely to need them.
PRESET_SETTINGS = {
    "session": {"runs": 4096},
    "pacing": {"runs": 2},
    "slate": {"runs": 100, "rounds": 1},
    "marketplace": {"runs": 2},
    "ope": {"runs": 2},
    "screening": {"runs": 1},
}
_MAX_PROCESSES = 3  # Each takes about 300 MB.


@contextmanager
def compile_in_background(reserved_cores: int = 1) -> Iterator[list[subprocess.Popen[bytes]]]:
    """Compile what this installation has not yet, on all cores but `reserved_cores`, until the block ends."""
    presets = [preset for preset in PRESET_SETTINGS if not _get_marker_path(preset).exists()]
    process_count = min(max((os.process_cpu_count() or 1) - reserved_cores, 1), _MAX_PROCESSES, len(presets))
    with ExitStack() as cleanup:
        processes = []
        for index in range(process_count):
            # A failure is not reported, because the same compilation is repeated where the kernel is needed.
            command = [sys.executable, "-P", "-m", "slatelab.cli.precompile", *presets[index::process_count]]
            processes.append(cleanup.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)))
            cleanup.callback(processes[-1].terminate)
        yield processes


def compile_presets(presets: Sequence[str]) -> None:
    """Run each of `presets` in this process, and record that its kernels are in the cache."""
    from slatelab.engine import run
    from slatelab.scenarios import load

    for preset in presets:
        marker_path = _get_marker_path(preset)
        run(load(preset, **PRESET_SETTINGS[preset]), workers=0)
        with suppress(OSError):
            marker_path.parent.mkdir(parents=True, exist_ok=True)
            marker_path.touch()


def _get_marker_path(preset: str) -> Path:
    return user_cache_path("slatelab") / "kernels" / "compiled" / f"{_hash_installation()}-{preset}"


@cache
def _hash_installation() -> str:
    """Of the engine's source and the versions of Python and numba, which select the cached kernels."""
    root = Path(__file__).parents[1]
    sources = [path.read_bytes() for path in sorted([*root.glob("engine/**/*.py"), *root.glob("scenarios/*.py")])]
    return hashlib.sha256(b"".join([*sources, f"{sys.version_info[:2]} {version('numba')}".encode()])).hexdigest()[:16]


if __name__ == "__main__":
    if sys.argv[1:]:
        compile_presets(sys.argv[1:])
    else:
        with compile_in_background(reserved_cores=0) as compilers:
            if compilers:
                print("Compiling the simulations. This is needed only once.", file=sys.stderr)
            for compiler in compilers:
                compiler.wait()
