"""Time `sys.discover_tables` on 300 tables beside one table, on the delayed store."""

import argparse
import statistics
import sys
import time

from shapes import ENTRY_MS, REQUEST_MS, days
from support.gateway import serve
from support.mocks.services import MockServices, mock_services
from support.sample_tables import parquet_bytes
from thresholds import exit_code

PARTITIONS, RUNS = 100, 3
MAX_RATIO, MAX_MIB = 30, 512
ROOT = "s3://lake/warehouse/db.db/t"


def discover(mocks: MockServices, tables: int) -> tuple[float, int, float]:
    """Return the seconds, the store requests and the peak memory of one call on a new server."""
    objects = [f"t{table}/dt={day}/part-0.parquet" for table in range(tables) for day in days(PARTITIONS)]
    store = {"request_ms": REQUEST_MS, "entry_ms": ENTRY_MS, "content": parquet_bytes(id=[1], note=["a"]).hex()}
    mocks.load({"columns": {}, "objects": objects, "store": store})
    options = {key: value for key, value in mocks.options.items() if key.startswith("s3.")}
    with serve(flags=["--allow-root", ROOT], options=options, timeout=0) as gateway:
        start = time.perf_counter()
        rows = gateway.rows(f"CALL sys.discover_tables(location => '{ROOT}', database => 'raw')")
        seconds = time.perf_counter() - start
        assert [(row["action"], row["detail"]) for row in rows] == [
            ("created", f"Added {PARTITIONS} partitions.")
        ] * tables
        return seconds, mocks.state()["store_requests"], gateway.peak_mib()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=300)
    many = parser.parse_args().tables
    print("| Tables | Time | Store requests | Peak memory |\n|--:|--:|--:|--:|")
    medians, peak = [], 0.0
    with mock_services() as mocks:
        for tables in (1, many):
            seconds, requests, mibs = zip(*(discover(mocks, tables) for _ in range(RUNS)), strict=True)
            medians.append(statistics.median(seconds))
            peak = max(mibs)
            print(f"| {tables} | {medians[-1]:.2f} s | {max(requests):,} | {peak:.0f} MiB |", flush=True)
    ratio = medians[1] / medians[0]
    print(f"{many} tables take {ratio:.1f} times as long as one")
    return exit_code({f"ratio < {MAX_RATIO}": ratio < MAX_RATIO, f"memory <= {MAX_MIB} MiB": peak <= MAX_MIB})


if __name__ == "__main__":
    sys.exit(main())
