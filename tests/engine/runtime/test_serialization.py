"""Payloads and the messages that carry them."""

import io

import numpy as np
import pyarrow as pa
import pytest

from slatelab.engine.runtime.serialization import (
    count_payload_bytes,
    deserialize_payload,
    read_message,
    serialize_input,
    serialize_output,
    write_message,
)

ROW_COUNT = 100_000


def encode_message(value):
    stream = io.BytesIO()
    write_message(stream, (("task", 1), serialize_input(value)))
    return stream.getvalue()


def test_large_array_is_not_copied():
    array = np.arange(ROW_COUNT)
    assert np.shares_memory(deserialize_payload(serialize_output(array)), array)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(ROW_COUNT)[::2],
        np.arange(ROW_COUNT, dtype=float).reshape(1000, -1).T,
        np.arange(ROW_COUNT).astype("datetime64[s]"),
        np.empty((0, 3)),
    ],
)
def test_array_survives_message_and_stays_writable(array):
    fields, payload = read_message(io.BytesIO(encode_message(array)))
    for buffer in payload[1:]:
        buffer.flags.writeable = False  # As in Ray's object store.
    actual = deserialize_payload(payload)
    np.testing.assert_array_equal(actual, array, strict=True)
    assert fields == ("task", 1) and actual.flags.writeable


def test_arrow_slice_is_sent_without_its_parent():
    numbers = pa.array(np.arange(ROW_COUNT), mask=np.arange(ROW_COUNT) % 7 == 0)
    text = numbers.cast(pa.string())
    columns = {
        "number": numbers,
        "text": text,
        "label": pa.array(np.arange(ROW_COUNT) % 3).dictionary_encode(),
        "list": pa.ListArray.from_arrays(np.arange(ROW_COUNT + 1), text),
        "struct": pa.StructArray.from_arrays([numbers], ["number"]),
    }
    rows = pa.table(columns).slice(50_001, 100)
    payload = serialize_input(rows)
    assert deserialize_payload(payload).equals(rows)
    assert count_payload_bytes(payload) < 10_000


@pytest.mark.parametrize("length", [0, 5, -1])
def test_truncated_message_is_end_of_stream(length):
    with pytest.raises(EOFError):
        read_message(io.BytesIO(encode_message(np.arange(ROW_COUNT))[:length]))
