"""Writing a run's files to `--out` atomically, and removing those of the previous run."""

import hashlib
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import TypeAdapter, ValidationError

from slatelab.engine.core.storage import write_durably
from slatelab.scenarios import InputError

# Maps each file that Slatelab wrote in the directory to its SHA-256 digest.
MANIFEST_NAME = ".slatelab-manifest.json"
_MANIFEST = TypeAdapter(dict[str, str])


def create_output_directory(directory: Path) -> None:
    """Create `directory` and check that it is writable, so that a bad path fails before the run and not after it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        TemporaryDirectory(dir=directory).cleanup()
    except OSError as error:
        raise InputError(f"--out cannot use the directory {directory}: {error.strerror}.") from None


def replace_outputs(directory: Path, files: Mapping[str, str], inputs: Collection[Path]) -> list[str]:
    """Write `files`, and remove the files of earlier runs that this run does not replace.

    Args:
        directory: An existing directory.
        files: Text by file name.
        inputs: The run's input files, which are never replaced or removed. An output with the name of one gets the
            suffix `-result`.

    Returns:
        The names of earlier outputs that were kept because they were edited after Slatelab wrote them.
    """
    input_ids = {_get_file_id(path) for path in inputs} - {None}
    contents = {}
    for name, text in files.items():
        path = directory / name
        while _get_file_id(path) in input_ids:
            path = path.with_stem(f"{path.stem}-result")
        contents[path.name] = text.encode()
    try:
        previous = _read_manifest(directory)
        stale = [path for path in directory.iterdir() if path.name in previous.keys() - contents and path.is_file()]
        edited = [path for path in stale if _hash_content(path.read_bytes()) != previous[path.name]]
        manifest = {path.name: previous[path.name] for path in stale if _get_file_id(path) in input_ids}
        removable = {path: _get_file_id(path) for path in stale if path not in edited and path.name not in manifest}
        manifest |= {name: _hash_content(content) for name, content in contents.items()}
        write_atomically(directory, contents | {MANIFEST_NAME: _MANIFEST.dump_json(manifest, indent=2)})
        for path, file_id in removable.items():
            if _get_file_id(path) == file_id:  # Otherwise a new file whose name differs only in case replaced it.
                path.unlink()
    except OSError as error:
        raise InputError(f"Cannot update {error.filename}: {error.strerror}.") from None
    return sorted(path.name for path in edited)


def write_atomically(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Write `contents` by file name. No file in `directory` changes until every new one is complete on disk."""
    path = directory
    try:
        with TemporaryDirectory(prefix=".slatelab-", dir=directory) as staging_directory:
            for name, content in contents.items():
                path, staged_path = directory / name, Path(staging_directory, name)
                if path.is_dir():
                    raise InputError(f"Cannot write {path}: it is a directory.")
                write_durably(staged_path, content)
                if path.exists():
                    shutil.copymode(path, staged_path)
            for name in contents:
                Path(staging_directory, name).replace(path := directory / name)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def _read_manifest(directory: Path) -> dict[str, str]:
    try:
        return _MANIFEST.validate_json((directory / MANIFEST_NAME).read_bytes())
    except FileNotFoundError, ValidationError:
        return {}


def _get_file_id(path: Path) -> tuple[int, int] | None:
    """The device and inode of `path`, if it exists. Unlike names, they identify a file on any file system."""
    return (status.st_dev, status.st_ino) if path.exists() and (status := path.stat()) else None


def _hash_content(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
