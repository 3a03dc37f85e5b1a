"""Wall time and peak memory of whole commands on logs that do not fit in memory.

    python benchmarks/scale.py write KIND MILLIONS DIRECTORY    KIND is rows, slates or csv
    python benchmarks/scale.py run COMMAND ...                  such as: run slatelab evaluate DIRECTORY --workers 2

Memory is the largest resident size of any one process that the command starts, Ray's included.
"""

import gzip
import re
import subprocess
import sys
import time
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

PART_ROWS = 1_000_000
SLATE_SIZE, ITEM_COUNT = 5, 20


def prefix_numbers(prefix, numbers):
    return pc.binary_join_element_wise(prefix, pc.cast(pa.array(numbers), pa.string()), "")


def generate_single_rows(part, part_count):
    """Ten rows per user, spread over all parts, and a uniform logging policy."""
    rng = np.random.default_rng(part)
    item = rng.integers(ITEM_COUNT, size=PART_ROWS)
    columns = {
        "impression_id": prefix_numbers("i", rng.integers(2**62, size=PART_ROWS)),
        "user_id": prefix_numbers("u", rng.integers(part_count * PART_ROWS // 10, size=PART_ROWS)),
        "item_id": prefix_numbers("sku", item),
        "click": (rng.random(PART_ROWS) < 0.03 + 0.002 * item).astype(np.int8),
        "propensity": np.full(PART_ROWS, 1 / ITEM_COUNT),
        "target_propensity": rng.uniform(0.5, 1.5, PART_ROWS) * (item + 0.5) * 2 / ITEM_COUNT**2,
    }
    return pa.table(columns)


def generate_slate_rows(part, part_count):
    """Each part holds one position of a million slates, so that every slate spans five files."""
    block, position = divmod(part, SLATE_SIZE)
    rng = np.random.default_rng(block)
    users = rng.integers(part_count * PART_ROWS // 20, size=PART_ROWS)
    item = rng.random((PART_ROWS, ITEM_COUNT), np.float32).argsort(axis=1)[:, position]
    rng, propensity = np.random.default_rng([block, position]), 1 / (ITEM_COUNT - position)
    columns = {
        "slate_id": prefix_numbers("s", block * PART_ROWS + np.arange(PART_ROWS)),
        "user_id": prefix_numbers("u", users),
        "position": np.full(PART_ROWS, position + 1),
        "item_id": prefix_numbers("sku", item),
        "click": (rng.random(PART_ROWS) < 0.05).astype(np.int8),
        "propensity": np.full(PART_ROWS, propensity),
        "target_propensity": propensity * rng.uniform(0.5, 1.5, PART_ROWS),
    }
    return pa.table(columns)


def write_csv(part_count, path):
    """One compressed part over and over, and so without impression ids. Each row has a URL of 200 characters."""
    rng = np.random.default_rng(0)
    urls = pa.array([f"/{rng.bytes(100).hex()[1:]}" for _ in range(50_000)]).take(rng.integers(50_000, size=PART_ROWS))
    table, text = (
        generate_single_rows(0, part_count).drop_columns("impression_id").append_column("url", urls),
        BytesIO(),
    )
    pyarrow.csv.write_csv(table, text, pyarrow.csv.WriteOptions(quoting_style="none"))
    header, body = (gzip.compress(each, 1) for each in re.split(rb"(?<=\n)", text.getvalue(), maxsplit=1))
    with path.open("wb") as file:
        file.writelines([header, *[body] * part_count])


def write_log(kind, part_count, directory):
    directory.mkdir(parents=True, exist_ok=True)
    if kind == "csv":
        write_csv(part_count, directory / "log.csv.gz")
        return
    generate_part = {"rows": generate_single_rows, "slates": generate_slate_rows}[kind]
    for part in range(part_count):
        pq.write_table(generate_part(part, part_count), directory / f"part-{part:04}.parquet", row_group_size=250_000)


def measure_command(command):
    start, peak_bytes = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak_bytes = max(peak_bytes, *(each.memory_info().rss for each in (process, *process.children(True))))
        time.sleep(0.1)
    print(f"{time.perf_counter() - start:.1f} s, {peak_bytes / 1e9:.2f} GB, exit code {process.returncode}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", kind, millions, directory]:
            write_log(kind, int(millions), Path(directory))
        case ["run", *command]:
            measure_command(command)
        case _:
            sys.exit(__doc__)
