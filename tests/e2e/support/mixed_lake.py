"""A lake of 30 tables, as four writers leave them in five formats and three layouts."""

from itertools import cycle

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import orc

CITIES = ["plain", "New York", "São Paulo"]
NOTES = ["a", "é, with a comma", 'a "quoted" word', None]
ROWS = pa.Table.from_pylist(
    [{"id": n, "note": NOTES[n % 4], "price": n + 0.5, "part": n % 3} for n in range(2**40, 2**40 + 24)]
)
FORMATS = {
    "spark": ["parquet", "orc", "avro", "json", "csv"],
    "pyarrow": ["parquet", "orc", "csv"],
    "duckdb": ["parquet", "json", "csv"],
    "polars": ["parquet", "avro", "json", "csv"],
}
# Each layout gives the directory of the nth partition, and the values of its keys.
LAYOUTS = {
    "keyed": lambda n: (f"city={CITIES[n]}", {"city": CITIES[n]}),
    "firehose": lambda n: (f"2026/12/2{n}/0{n}", {"dt": f"2026-12-2{n}", "hour": f"0{n}"}),
    "cloudtrail": lambda n: (
        f"AWSLogs/123456789012/CloudTrail/eu-west-{n + 1}/2026/12/2{n}",
        {"account": "123456789012", "region": f"eu-west-{n + 1}", "dt": f"2026-12-2{n}"},
    ),
}


def write(writer, kind, rows, directory, spark, key=None):
    """Write rows into a directory. With `key`, the writer itself names a directory for each of its values."""
    directory.mkdir(parents=True)
    file = directory / f"data.{kind}"
    match writer, kind:
        case "spark", _:
            source = directory.parent / "_source"
            ds.write_dataset(rows, source, format="parquet")
            using = "STORED AS AVRO" if kind == "avro" else f"USING {kind} OPTIONS ('header' = 'true')"
            target = f"{using} {f'PARTITIONED BY ({key})' if key else ''} LOCATION 'file:{directory}'"
            spark.sql(f"CREATE TABLE default.writing {target} AS SELECT * FROM parquet.`file:{source}/part-0.parquet`")
            spark.sql("DROP TABLE default.writing")
            (source / "part-0.parquet").unlink()
        case "pyarrow", "orc":
            orc.write_table(rows, file)
        case "pyarrow", _:
            ds.write_dataset(
                rows, directory, format=kind, **({"partitioning": [key], "partitioning_flavor": "hive"} if key else {})
            )
        case "duckdb", _:
            target = f"'{directory}' (FORMAT {kind}, PARTITION_BY ({key}))" if key else f"'{file}'"
            duckdb.from_arrow(rows).query("source", f"COPY source TO {target}")
        case "polars", "parquet" if key:
            pl.from_arrow(rows).write_parquet(directory, partition_by=key)
        case "polars", "avro":
            pl.from_arrow(rows).write_avro(file, name="row")
        case "polars", _:
            getattr(pl.from_arrow(rows), "write_ndjson" if kind == "json" else f"write_{kind}")(file)


def partitions_itself(writer, kind):
    return writer == "spark" or kind == "parquet" or (kind == "csv" and writer != "polars")


def write_lake(root, spark):
    """Write the tables under `root`, and return the rows of each by its name."""
    expected, dated = {}, cycle(["firehose", "cloudtrail"])
    for writer, kind in [(writer, kind) for writer, kinds in FORMATS.items() for kind in kinds]:
        for layout in ("keyed", next(dated)):
            name, place = f"{writer}_{kind}_{layout}", LAYOUTS[layout]
            parts = ROWS["part"].to_pylist()
            expected[name] = [
                row | place(n)[1] for row, n in zip(ROWS.drop_columns("part").to_pylist(), parts, strict=True)
            ]
            if layout == "keyed" and partitions_itself(writer, kind):
                write(writer, kind, pa.Table.from_pylist(expected[name]), root / name, spark, key="city")
                continue
            for n in range(3):
                write(
                    writer,
                    kind,
                    ROWS.filter(ds.field("part") == n).drop_columns("part"),
                    root / name / place(n)[0],
                    spark,
                )
    return expected


def upload(root, s3, prefix):
    client = s3.client()
    for path in root.rglob("*"):
        if path.is_file():
            client.put_object(Bucket="lake", Key=f"{prefix}/{path.relative_to(root)}", Body=path.read_bytes())
