"""The CPU time and peak memory of `slatelab calibrate` on a long log in Parquet parts with string ids.

python benchmarks/calibration_scale.py [ROWS] [WORKERS]

The log repeats one simulated week of 20,000 users under new ids. Each part holds every 30th row of it, so that all
users and sessions span files.
"""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from slatelab.engine.datasets.sessions import create_feed_scenario, generate_session_log

PART_COUNT = 30


def write_parts(directory, min_row_count):
    week = pa.Table.from_pandas(generate_session_log(create_feed_scenario(), user_count=20_000, day_count=7))
    copy_count = -(-min_row_count // len(week))
    for index in range(PART_COUNT):
        rows = np.arange(index, len(week), PART_COUNT)
        part, copy = week.take(np.tile(rows, copy_count)), np.repeat(np.arange(copy_count), len(rows))
        for name in ("session_id", "user_id"):
            ids = pc.binary_join_element_wise(name[0], pc.cast(part[name].to_numpy() + 10**6 * copy, pa.string()), "-")
            part = part.set_column(part.column_names.index(name), name, ids)
        pq.write_table(part, directory / f"part-{index:02}.parquet")
    return copy_count * len(week)


if __name__ == "__main__":
    min_row_count, workers = [*sys.argv[1:], *["30000000", "0"][len(sys.argv) - 1 :]]
    with TemporaryDirectory() as directory:
        (log := Path(directory, "log")).mkdir()
        with ProcessPoolExecutor(1) as writer:  # The command would inherit the peak memory of this process.
            print(f"{writer.submit(write_parts, log, int(min_row_count)).result():,} rows", flush=True)
        command = [Path(sys.executable).with_name("slatelab"), "calibrate", log, "--workers", workers]
        with subprocess.Popen(command, cwd=directory) as process:
            _, status, usage = os.wait4(process.pid, 0)
    print(f"{usage.ru_utime + usage.ru_stime:.1f} CPU seconds, {usage.ru_maxrss * 1024 / 1e9:.2f} GB")  # Linux has KiB.
    sys.exit(os.waitstatus_to_exitcode(status))
