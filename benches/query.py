"""Time queries on lakemend and on DuckDB, as each reads the same Parquet files on a local disk."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from support.gateway import Server, serve
from thresholds import exit_code

MAX_RATIO = 1.5
# A query of a few milliseconds is repeated until DuckDB has spent this long on it, or its median would be mostly noise.
MIN_SECONDS = 1
# The larger table has COPIES times the files, and may take MAX_GROWTH times the memory.
COPIES = 4
MAX_GROWTH = 1.25
# A peak depends on when the allocator returns memory, so it is the median over this many servers.
SERVERS = 3
DAYS, ROWS_A_DAY = 6, 1_500_000
SMALL_PARTITIONS = 30_000
COUNTRIES = pa.array(["BR", "CA", "CN", "DE", "ES", "FR", "GB", "IN", "IT", "JP", "MX", "US"])
COLUMNS = "id BIGINT, user_id BIGINT, seen_at TIMESTAMP, country STRING, cents BIGINT, score DOUBLE, url STRING"
QUERIES = {
    "Count": "SELECT count(*) FROM events",
    "One row by id": f"SELECT * FROM events WHERE id = {DAYS * ROWS_A_DAY * 5 // 8}",
    "Group by": "SELECT country, count(*), sum(cents) FROM events GROUP BY country ORDER BY country",
    f"Count of {SMALL_PARTITIONS:,} partitions": "SELECT count(*) FROM small",
}
# No footer can answer this, so it decodes every column of every row.
WHOLE_TABLE = (
    "SELECT country, sum(id), sum(user_id), max(seen_at), sum(cents), sum(score), sum(length(url)), count(*) AS n "
    "FROM {} GROUP BY country"
)

Rows = list[tuple[object, ...]]
# An engine returns a query's rows, and the seconds until it had the last of them.
Engine = Callable[[str], tuple[Rows, float]]


def events(first_id: int, rows: int) -> pa.Table:
    """Return rows whose ids ascend and whose other values are random, but the same in each run."""

    def below(limit: int, seed: int) -> pa.Array:
        return pc.floor(pc.multiply(pc.random(rows, initializer=first_id + seed), limit)).cast(pa.int64())

    start_of_2026 = 1_767_225_600_000_000
    page = below(10**9, 1).cast(pa.string())
    return pa.table({
        "id": pa.arange(first_id, first_id + rows),
        "user_id": below(10**9, 2),
        "seen_at": pc.add(below(86_400_000_000, 3), start_of_2026).cast(pa.timestamp("us")),
        "country": COUNTRIES.take(below(len(COUNTRIES), 4)),
        "cents": below(100_000, 5),
        "score": pc.random(rows, initializer=first_id + 6),
        "url": pc.binary_join_element_wise("https://example.com/items", page, "/"),
    })  # fmt: skip


def file_in(data: Path, table: str, partition: int) -> Path:
    directory = data / table / f"part={partition:05}"
    directory.mkdir(parents=True, exist_ok=True)
    return directory / "part-0.parquet"


def write_tables(data: Path) -> None:
    """Write `events`, `larger` and `small`, unless an earlier run has."""
    if (data / "complete").exists():
        return
    for day in range(DAYS):
        pq.write_table(events(day * ROWS_A_DAY, ROWS_A_DAY), file := file_in(data, "events", day))
        for copy in range(COPIES):
            link = file_in(data, "larger", copy * DAYS + day)
            link.unlink(missing_ok=True)
            link.hardlink_to(file)
    rows = events(0, SMALL_PARTITIONS * 10)
    for partition in range(SMALL_PARTITIONS):
        pq.write_table(rows.slice(partition * 10, 10), file_in(data, "small", partition))
    (data / "complete").touch()
    os.sync()


@contextmanager
def serve_tables(data: Path, *tables: str) -> Iterator[Server]:
    with serve(flags=["--allow-root", data], timeout=0) as gateway:
        for table in tables:
            gateway.sql(
                f"CREATE EXTERNAL TABLE {table} ({COLUMNS}) PARTITIONED BY (part STRING) "
                f"STORED AS PARQUET LOCATION '{data / table}'"
            )
            gateway.sql(f"MSCK REPAIR TABLE {table}")
        yield gateway


@contextmanager
def lakemend_engine(gateway: Server) -> Iterator[Engine]:
    with gateway.connect() as connection:

        def run(query: str) -> tuple[Rows, float]:
            start = time.perf_counter()
            # Closing the cursor is not timed. It comes after the last row, and the driver collects its garbage then.
            with connection.cursor() as cursor:
                cursor.execute(query)
                rows = [tuple(row.values()) for row in cursor.fetch_arrow_table().to_pylist()]
                return rows, time.perf_counter() - start

        yield run


@contextmanager
def duckdb_engine(data: Path) -> Iterator[Engine]:
    with duckdb.connect() as connection:

        def run(query: str) -> tuple[Rows, float]:
            for table in "events", "small":
                options = "hive_partitioning = true, hive_types = {'part': VARCHAR}"
                query = query.replace(f"FROM {table}", f"FROM read_parquet('{data / table}/*/*.parquet', {options})")
            start = time.perf_counter()
            return connection.execute(query).fetchall(), time.perf_counter() - start

        yield run


def median_seconds(engines: list[Engine], query: str, runs: int) -> list[float]:
    """Return each engine's median time, over runs in which the engines take turns."""
    seconds: list[list[float]] = [[] for _ in engines]
    while len(seconds[0]) < runs or sum(seconds[0]) < MIN_SECONDS:
        for engine, times in zip(engines, seconds, strict=True):
            times.append(engine(query)[1])
    return [statistics.median(times) for times in seconds]


def compare_times(data: Path, runs: int) -> dict[str, bool]:
    checks = {}
    print("| Query | DuckDB | lakemend | Ratio | Peak memory so far |\n|---|--:|--:|--:|--:|")
    with (
        serve_tables(data, "events", "small") as gateway,
        lakemend_engine(gateway) as ours,
        duckdb_engine(data) as theirs,
    ):
        for name, query in QUERIES.items():
            # This run is also the warm-up.
            expected, actual = theirs(query)[0], ours(query)[0]
            baseline, seconds = median_seconds([theirs, ours], query, runs)
            ratio, peak = seconds / baseline, gateway.peak_mib()
            print(f"| {name} | {baseline * 1000:,.1f} ms | {seconds * 1000:,.1f} ms | {ratio:.2f}x | {peak:.0f} MiB |")
            checks[f"the same rows ({name})"] = bool(expected) and actual == expected
            checks[f"ratio <= {MAX_RATIO} ({name})"] = ratio <= MAX_RATIO
    return checks


def compare_memory(data: Path) -> dict[str, bool]:
    rows, peaks = {}, {}
    print("\n| Table read in full | Rows | Peak memory of a new server |\n|--:|--:|--:|")
    for table in "events", "larger":
        each = []
        for _ in range(SERVERS):
            with serve_tables(data, table) as gateway:
                rows[table] = sum(gateway.column(WHOLE_TABLE.format(table), "n"))
                each.append(gateway.peak_mib())
        peaks[table] = statistics.median(each)
        size = sum(file.stat().st_size for file in (data / table).rglob("*.parquet"))
        print(f"| {size / 10**6:,.0f} MB | {rows[table]:,} | {peaks[table]:.0f} MiB |")
    return {
        "every row read": rows == {"events": DAYS * ROWS_A_DAY, "larger": COPIES * DAYS * ROWS_A_DAY},
        f"memory growth <= {MAX_GROWTH}": peaks["larger"] <= MAX_GROWTH * peaks["events"],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="keep the generated files here, and reuse them")
    parser.add_argument("--runs", type=int, default=7, help="the fewest timed runs (default: %(default)s)")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be 1 or more")
    with tempfile.TemporaryDirectory() as scratch:
        data = (arguments.data or Path(scratch)).resolve()
        write_tables(data)
        checks = compare_times(data, arguments.runs) | compare_memory(data)
    return exit_code(checks)


if __name__ == "__main__":
    sys.exit(main())
