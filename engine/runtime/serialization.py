"""Values as they pass between a job and its workers: a pickle, with large buffers kept out of band and uncopied.

Users' own modules are pickled by value, because a node has neither their files nor their latest edits.
"""

import copyreg
import io
import pickle
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from threading import Lock
from types import FunctionType, ModuleType
from typing import IO, Any

import cloudpickle  # Not Ray's own copy, which would not hand a user's classes back as themselves.
import numpy as np
from numpy.typing import NDArray

# A pickle, followed by its out-of-band buffers. Large ones are byte arrays, which Ray passes on without pickling them.
type Payload = Sequence[bytes | NDArray[np.uint8]]
type Message = tuple[tuple[Any, ...], Payload]  # Its fields, of which the first is its kind, and its payload.

_MIN_OUT_OF_BAND_BYTES = 2**16
_PICKLE_LOCK = Lock()  # cloudpickle keeps one list of by-value modules for the whole process.


class _ValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BaseException) and _has_custom_constructor(type(value)):
            # By default `args` is passed to the constructor, whose parameters may mean something else.
            return copyreg.__newobj__, (type(value), *value.args), vars(value)  # type: ignore[attr-defined]
        if isinstance(value, getattr(sys.modules.get("pyarrow"), "Array", ())):
            return _compact_arrow_array(value).__reduce__()
        return super().reducer_override(value)


class _UserCodePickler(_ValuePickler):
    def reducer_override(self, value: Any) -> Any:
        module = sys.modules.get(value.__module__) if isinstance(value, FunctionType | type) else value
        if isinstance(module, ModuleType) and _is_user_module(module):
            cloudpickle.register_pickle_by_value(module)
        return super().reducer_override(value)


def serialize_input(value: Any) -> Payload:
    """`value` for a worker, with the user's code that it refers to. The payload shares memory with its arrays."""
    with _PICKLE_LOCK:
        registered = cloudpickle.list_registry_pickle_by_value()
        try:
            return _serialize_value(value, _UserCodePickler)
        finally:
            for name in cloudpickle.list_registry_pickle_by_value() - registered:
                cloudpickle.unregister_pickle_by_value(sys.modules[name])


def serialize_output(value: Any) -> Payload:
    """`value` for the job that a worker computed it for. The payload shares memory with its arrays."""
    return _serialize_value(value, _ValuePickler)


def deserialize_payload(payload: Payload) -> Any:
    """The value of `payload`. Read-only buffers, such as Ray's, are copied so that writable arrays stay writable."""
    data, *buffers = payload
    return pickle.loads(data, buffers=[np.require(buffer, requirements="W") for buffer in buffers])


def count_payload_bytes(payload: Payload) -> int:
    """The size of `payload` in bytes."""
    return sum(map(len, payload))


def write_message(stream: IO[bytes], message: Message) -> None:
    """Write `message` to `stream`. The buffers of its payload are written from their own memory."""
    fields, payload = message
    pickle.dump((fields, list(map(len, payload))), stream)
    stream.writelines(payload)
    stream.flush()


def read_message(stream: IO[bytes]) -> Message:
    """The next message of `stream` and its payload. Raises EOFError at the end, even within a message."""
    try:
        fields, sizes = pickle.load(stream)
    except pickle.UnpicklingError as error:
        raise EOFError from error
    buffers = [np.empty(size, np.uint8) for size in sizes]  # NumPy asks for huge pages, which fault far less often.
    if any(stream.readinto(buffer) < len(buffer) for buffer in buffers):  # type: ignore[attr-defined]
        raise EOFError
    return fields, [buffer if len(buffer) >= _MIN_OUT_OF_BAND_BYTES else buffer.tobytes() for buffer in buffers]


def _serialize_value(value: Any, pickler: type[_ValuePickler]) -> Payload:
    buffers: list[NDArray[np.uint8]] = []

    def select_in_band(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= _MIN_OUT_OF_BAND_BYTES:
            buffers.append(np.frombuffer(buffer.raw(), np.uint8))
        return not is_large

    with io.BytesIO() as stream:
        pickler(stream, buffer_callback=select_in_band).dump(value)
        return [stream.getvalue(), *buffers]


def _has_custom_constructor(error_type: type[BaseException]) -> bool:
    return isinstance(error_type.__init__, FunctionType) and error_type.__reduce__ is BaseException.__reduce__


def _compact_arrow_array(array: Any) -> Any:
    """`array`, copied if it is a slice: Arrow pickles the whole of the buffers that a slice points into."""
    import pyarrow as pa

    with suppress(pa.ArrowNotImplementedError, pa.ArrowTypeError):
        if array.get_total_buffer_size() > 1.25 * array.nbytes:
            return pa.concat_arrays([array])
    return array


def _is_user_module(module: ModuleType) -> bool:
    file = getattr(module, "__file__", None) or ""
    is_installed = "site-packages" in file or "dist-packages" in file or file.startswith(sysconfig.get_path("stdlib"))
    is_slatelab = module.__name__.startswith("slatelab.")
    return file.endswith(".py") and not is_installed and not is_slatelab and module.__name__ in sys.modules
