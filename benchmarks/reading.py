"""Time the reader on each file format beside pandas, which reads the same file and checks nothing.

    python benchmarks/reading.py [ROWS ...]

Times are CPU seconds over all threads, the best of three, from a file to checked columns.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from slatelab.engine.data import PROBABILITY, PROPENSITY, open_log

MAX_XLSX_ROWS = 300_000  # Writing a larger one takes minutes.
EUROPEAN = {"sep": ";", "decimal": ",", "encoding": "cp1252"}
read_csv = partial(pd.read_csv, parse_dates=["time"])

# File name -> how pandas writes it and reads it.
FORMATS = {
    "log.csv": (partial(pd.DataFrame.to_csv, index=False), read_csv),
    "log.csv.gz": (partial(pd.DataFrame.to_csv, index=False), read_csv),
    "european.csv": (
        partial(pd.DataFrame.to_csv, index=False, date_format="%d.%m.%Y %H:%M:%S", **EUROPEAN),
        partial(read_csv, dayfirst=True, **EUROPEAN),
    ),
    "log.jsonl": (
        partial(pd.DataFrame.to_json, orient="records", lines=True, date_format="iso"),
        partial(pd.read_json, lines=True),
    ),
    "log.parquet": (pd.DataFrame.to_parquet, pd.read_parquet),
    "log.xlsx": (partial(pd.DataFrame.to_excel, index=False), partial(pd.read_excel, engine="calamine")),
}


def generate_log(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    columns = {
        "time": np.datetime64("2026-03-01") + rng.integers(30 * 86_400, size=row_count).astype("timedelta64[s]"),
        "user": np.char.add("u", rng.integers(row_count // 10, size=row_count).astype(str)),
        "action": rng.choice(["news", "video", "café", "sport"], row_count),
        "reward": rng.integers(2, size=row_count),
        "propensity": rng.uniform(0.01, 1, row_count).round(6),
        "target_propensity": rng.random(row_count).round(6),
    }
    return pd.DataFrame(columns)


def read_and_check(path: Path) -> None:
    with open_log(path) as log:
        log.read_times("time")
        log.read_labels("user")
        log.read_labels("action")
        log.read_numbers("reward")
        log.read_numbers("propensity", PROPENSITY)
        log.read_numbers("target_propensity", PROBABILITY)


def measure_seconds(read: Callable[[Path], object], path: Path) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        read(path)
        times.append(time.process_time() - start)
    return min(times)


def run_benchmark(row_counts: list[int]) -> None:
    print(f"{'file':14}{'rows':>11}{'Slatelab':>10}{'pandas':>10}")
    for row_count in row_counts:
        frame = generate_log(row_count)
        for name, (write, read) in FORMATS.items():
            if name.endswith("xlsx") and row_count > MAX_XLSX_ROWS:
                continue
            with TemporaryDirectory() as directory:
                write(frame, path := Path(directory, name))
                slatelab_seconds, pandas_seconds = measure_seconds(read_and_check, path), measure_seconds(read, path)
                print(f"{name:14}{row_count:11,}{slatelab_seconds:10.3f}{pandas_seconds:10.3f}", flush=True)


if __name__ == "__main__":
    run_benchmark([int(row_count) for row_count in sys.argv[1:]] or [100_000, 1_000_000])
