"""The small table that the client tests share."""

import pyarrow as pa
import pyarrow.parquet as pq


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def drifted(gateway, root, name="logs"):
    """Makes a table with the ids 1 to 6, two to a directory: `dt=a`, `dt=b` and `dt=c`. None is registered."""
    for first, day in ((1, "a"), (3, "b"), (5, "c")):
        write(root / f"dt={day}" / "part.parquet", id=[first, first + 1], note=[f"n{first}", None])
    gateway.sql(
        f"CREATE EXTERNAL TABLE {name} (id BIGINT, note STRING) PARTITIONED BY (dt STRING) "
        f"STORED AS PARQUET LOCATION '{root}'"
    )


def partitions(gateway, name="logs"):
    return gateway.sql(f"SHOW PARTITIONS {name}")["partition"].to_pylist()


def tuples(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def runs(gateway):
    return gateway.sql("SELECT * FROM system.repair.runs").num_rows
