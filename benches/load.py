"""A bounded load test on loopback: many clients mix queries and repairs, and some hang up half way.

It fails on any error but a refusal that names its limit, and if the server's memory is not level in the second half.
Run it with tests/lab on the PYTHONPATH. It reads /proc, so it needs Linux.
"""

import argparse
import random
import re
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import flight

import harness

TABLES, PARTITIONS = 8, 50
STATEMENTS_A_CONNECTION = 20
SHARE_THAT_HANGS_UP = 0.1
#: Level means that the last quarter's median is within this share, and this many MiB, of the third's.
GROWTH, SLACK_MIB = 0.1, 16
#: Each with its weight, and the rows that it must give if that is known.
MIX: list[tuple[str, int, int | None]] = [
    ("SELECT * FROM {table} WHERE dt = '{day}'", 4, 100),
    ("SELECT dt, sum(id) FROM {table} WHERE dt IN ('1', '2', '3') GROUP BY dt", 2, 3),
    ("SHOW PARTITIONS {table}", 2, None),
    ("SELECT * FROM partition_drift('{table}')", 1, None),
    ("MSCK REPAIR TABLE {table} SYNC PARTITIONS", 3, None),
]


@dataclass
class Tally:
    done: int = 0
    hung_up: int = 0
    refusals: Counter[str] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)


def descriptor(statement: str) -> flight.FlightDescriptor:
    """A CommandStatementQuery. Each length fits the one byte that it is given."""
    kind, text = b"type.googleapis.com/arrow.flight.protocol.sql.CommandStatementQuery", statement.encode()
    assert len(text) < 126
    command = bytes([10, len(kind)]) + kind + bytes([18, len(text) + 2, 10, len(text)]) + text
    return flight.FlightDescriptor.for_command(command)


def make_lake(gateway: harness.Gateway, lake: Path) -> None:
    rows = pa.table({"id": range(100)})
    for number in range(TABLES):
        for day in range(PARTITIONS):
            directory = lake / f"t{number}" / f"dt={day}"
            directory.mkdir(parents=True)
            pq.write_table(rows, directory / "part.parquet")
        columns = "(id BIGINT) PARTITIONED BY (dt STRING)"
        gateway.sql(f"CREATE EXTERNAL TABLE t{number} {columns} STORED AS PARQUET LOCATION '{lake}/t{number}'")
    gateway.sql("MSCK REPAIR DATABASE default")


def drift(table: Path, chance: random.Random) -> None:
    """Makes or removes one of a few spare directories, so that repairs have work."""
    directory = table / f"dt=spare{chance.randrange(8)}"
    with suppress(FileExistsError, FileNotFoundError):
        directory.rmdir() if directory.exists() else directory.mkdir()


def hang_up(connection: flight.FlightClient, statement: str, chance: random.Random) -> None:
    """Leaves during the first call, before the fetch, or during the fetch."""
    with suppress(flight.FlightTimedOutError):
        patience = flight.FlightCallOptions(timeout=chance.choice([0.005, 120]))
        try:
            info = connection.get_flight_info(descriptor(statement), patience)
        except flight.FlightCancelledError as error:
            # The server may notice the deadline first.
            if "Timeout expired" not in str(error):
                raise
            return
        if chance.random() < 0.5:
            connection.do_get(info.endpoints[0].ticket).cancel()


def use_connection(url: str, lake: Path, chance: random.Random, stop: threading.Event, tally: Tally) -> None:
    patience = flight.FlightCallOptions(timeout=120)
    # Without a pool of its own, gRPC would put all clients on one socket.
    with flight.connect(url, generic_options=[("grpc.use_local_subchannel_pool", 1)]) as connection:
        for _ in range(STATEMENTS_A_CONNECTION):
            template, _, expected = chance.choices(MIX, [weight for _, weight, _ in MIX])[0]
            table = f"t{chance.randrange(TABLES)}"
            statement = template.format(table=table, day=chance.randrange(PARTITIONS))
            if statement.startswith("MSCK"):
                drift(lake / table, chance)
            if chance.random() < SHARE_THAT_HANGS_UP:
                hang_up(connection, statement, chance)
                tally.hung_up += 1
                return
            info = connection.get_flight_info(descriptor(statement), patience)
            rows = connection.do_get(info.endpoints[0].ticket, patience).read_all().num_rows
            if expected not in (None, rows):
                raise ValueError(f"{template} gave {rows} rows, not {expected}")
            tally.done += 1
            if stop.is_set():
                return


def client(url: str, lake: Path, seed: int, stop: threading.Event, tally: Tally) -> None:
    chance = random.Random(seed)
    while not stop.is_set():
        try:
            use_connection(url, lake, chance, stop, tally)
        except Exception as error:
            if (limit := re.search(r"limits\.\w+", str(error))) and "resource exhausted" in str(error):
                tally.refusals[limit[0]] += 1
            else:
                tally.errors[str(error)[:200]] += 1
            stop.wait(0.05)


def resident_mib(pid: int) -> float:
    """Zero once the process has died."""
    found = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def median_resident_mib(pid: int, seconds: float) -> float:
    samples, end = [resident_mib(pid)], time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(0.1)
        samples.append(resident_mib(pid))
    return statistics.median(samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=256)
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--config", help="a config file for the server, to try other [limits]")
    arguments = parser.parse_args()
    flags = ["--config", arguments.config] if arguments.config else []
    with tempfile.TemporaryDirectory() as scratch, harness.gateway({}, "--allow-root", scratch, *flags) as gateway:
        make_lake(gateway, Path(scratch))
        stop, tallies = threading.Event(), [Tally() for _ in range(arguments.clients)]
        threads = [
            threading.Thread(target=client, args=(gateway.url, Path(scratch), seed, stop, tally), daemon=True)
            for seed, tally in enumerate(tallies)
        ]
        started = time.monotonic()
        for thread in threads:
            thread.start()
        memory = [median_resident_mib(gateway.pid, arguments.seconds / 4) for _ in range(4)]
        stop.set()
        for thread in threads:
            thread.join()
        elapsed, peak = time.monotonic() - started, gateway.peak_mib()
        done, errors = sum(it.done for it in tallies), sum((it.errors for it in tallies), Counter[str]())
        # A run whose client hung up has no one else to tell of its failure.
        failed = "SELECT error FROM system.repair.runs WHERE status IN ('failed', 'refused')"
        errors.update(f"in the history: {error[:200]}" for error in gateway.sql(failed)["error"].to_pylist())

    refusals = sum((it.refusals for it in tallies), Counter[str]())
    print(f"clients: {arguments.clients}, for {elapsed:.0f} s")
    print(f"statements done: {done} ({done / elapsed:.0f} a second)")
    print(f"hang-ups: {sum(it.hung_up for it in tallies)}")
    for title, counted in (("stated refusals", refusals), ("other errors", errors)):
        print(f"{title}: {counted.total()}")
        for text, count in counted.most_common(5):
            print(f"  {count} x {text}")
    print(f"resident MiB, median of each quarter: {', '.join(f'{mib:.0f}' for mib in memory)}; peak {peak:.0f}")
    if errors or not done:
        sys.exit("failed: there were errors, or no statement was done")
    if memory[3] > memory[2] * (1 + GROWTH) + SLACK_MIB:
        sys.exit("failed: memory is not level in the second half")


if __name__ == "__main__":
    main()
