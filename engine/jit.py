"""The decorators for numba kernels and their helpers, with a disk cache that cannot go stale.

numba's cache misses a change in a helper from another file. So a kernel's cache directory is named by a hash of the
source of its module and of every Slatelab module that this imports, directly or not. The source's path is no part of
the name, so a reinstall, another environment and the code that is shipped to Ray's workers all find the same cache.

Both decorators take `allocates=False` for a function that creates no array. It is then compiled without reference
counting, which makes it faster both to compile and to call.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from threading import Lock
from typing import Any, cast

import numba
from filelock import FileLock
from numba.core.caching import UserProvidedCacheLocator
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable
from platformdirs import user_cache_path

_ROOT = Path(__file__).parent.parent
_IMPORT_PATTERN = re.compile(rb"^(?:from|import) slatelab\.([\w.]+)", re.MULTILINE)
_CONFIG_LOCK = Lock()  # Jobs import their kernels in threads, and numba has one configuration for all.
_LOCK_TIMEOUT_SECONDS = 30  # The process that holds a lock may have been suspended.


class _PathIndependentLocator(UserProvidedCacheLocator):  # type: ignore[misc]
    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        return f"numba-{numba.__version__}"


# numba's own locators follow, for a cache directory that cannot be written.
_LOCATORS = f"{__name__}.{_PathIndependentLocator.__name__},InTreeCacheLocator,UserWideCacheLocator"


def compile_kernel[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """Compile a function that Python calls, on first use. `options` go to `numba.njit`, such as `fastmath`."""

    def compile_function(function: Function) -> Function:
        cache_directory = (
            user_cache_path("slatelab") / "kernels" / _hash_sources(function.__module__.removeprefix("slatelab."))
        )
        # numba reads the settings while it decorates. They are restored for the user's own kernels.
        with _CONFIG_LOCK:
            previous_settings = numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES
            numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES = str(cache_directory), _LOCATORS
            try:
                kernel = numba.njit(function, cache=True, nogil=True, **_complete_options(**options))
            finally:
                numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES = previous_settings
        kernel.compile = partial(_compile_exclusively, kernel.compile, cache_directory / f"{function.__name__}.lock")
        return cast(Function, kernel)

    return compile_function


def compile_helper[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """Compile a function as part of each kernel that calls it, with `options` as in `compile_kernel`.

    It gets no wrapper for Python, which would take longer to compile than most helpers do. So a call from Python runs
    the function uncompiled, and a formula written with NumPy's functions serves whole arrays too.
    """
    decorator: Callable[[Function], Function] = register_jitable(**_complete_options(**options))
    return decorator


def _compile_exclusively(compile_signature: Callable[[Any], Any], lock_path: Path, signature: Any) -> Any:
    """Load or compile a kernel for `signature` under a file lock, so that one process compiles while the others wait.

    The lock also keeps two processes from giving the same cache file to different signatures.
    """
    # numba's own lock comes first, so that threads cannot take the two in different orders.
    with global_compiler_lock, ExitStack() as stack:
        with suppress(OSError):  # A timeout, or a cache directory that cannot be written.
            stack.enter_context(FileLock(lock_path, timeout=_LOCK_TIMEOUT_SECONDS))
        return compile_signature(signature)


def _complete_options(allocates: bool = True, **options: Any) -> dict[str, Any]:
    # `_nrt` is a private numba option, and this is its only use.
    return {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": allocates} | options


@cache
def _hash_sources(module: str) -> str:
    sources: dict[Path, bytes] = {}
    pending_modules = [module]
    while pending_modules:
        path = _ROOT.joinpath(*pending_modules.pop().split("."))
        for file in path.glob("*.py") if path.is_dir() else [path.with_suffix(".py")]:
            if file not in sources:
                sources[file] = file.read_bytes()
                pending_modules += [name.decode() for name in _IMPORT_PATTERN.findall(sources[file])]
    return hashlib.sha256(b"".join(sources[file] for file in sorted(sources))).hexdigest()[:16]
