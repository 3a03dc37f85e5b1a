"""CPU time and memory of `replay` on shuffled Parquet parts: `python benchmarks/replay.py ROWS [--bids RULE]`."""

import argparse
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from slatelab.engine import replay

_PART_ROWS = 2_000_000
_WEEK_MILLISECONDS = 7 * 86_400_000


def write_part(path: Path, row_count: int, seed: int, rule: str | None) -> None:
    """Write `row_count` auctions of three campaigns, at random times of one week, to `path`. A `rule` adds bids."""
    rng = np.random.default_rng(seed)
    (quality, price_noise, bid_noise), campaigns = rng.standard_normal((3, row_count)), rng.integers(3, size=row_count)
    values = (0.002 * np.exp(quality + 0.2 * campaigns)).round(7)
    prices = (0.003 * np.exp(0.35 * quality + 0.6 * price_noise)).round(6)
    offsets = rng.integers(_WEEK_MILLISECONDS, size=row_count).astype("timedelta64[ms]")
    columns = {
        "time": np.datetime64("2026-03-02", "ms") + offsets,
        "campaign": pa.array(["a", "b", "c"]).take(campaigns),
        "value": values,
        "price": prices,
    }
    if rule:
        bids = (0.7 * values * np.exp(0.15 * bid_noise)).round(6)
        payments = pa.array(bids if rule == "first" else prices, mask=prices > bids)
        columns |= {"price": payments, "bid": bids, "won": (prices <= bids).astype("int8")}
    pq.write_table(pa.table(columns), path, row_group_size=500_000, use_dictionary=["campaign"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row_count", type=int)
    parser.add_argument("--bids", choices=["second", "first"], help="a bidder's log of payments under this rule")
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        for index, start in enumerate(range(0, arguments.row_count, _PART_ROWS)):
            row_count = min(_PART_ROWS, arguments.row_count - start)
            write_part(Path(directory, f"part-{index:03}.parquet"), row_count, index, arguments.bids)
        start_seconds = time.process_time()
        replay(directory, workers=0)
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux reports kilobytes.
    print(f"{time.process_time() - start_seconds:.1f} CPU seconds, {peak_gigabytes:.2f} GB")


if __name__ == "__main__":
    main()
