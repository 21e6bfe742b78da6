"""Spark reads the tables that lakemend makes in a Hive Metastore, and lakemend takes the DDL that Spark prints."""

import pytest

from support.engines.spark_session import hive_spark_session, s3_settings
from support.gateway import serve
from support.mixed_lake import upload, write_lake

pytestmark = pytest.mark.slow
DISCOVER = "CALL sys.discover_tables(location => 's3a://lake/raw', database => 'raw')"


@pytest.fixture(scope="module")
def spark(hms, s3, tmp_path_factory):
    with hive_spark_session(hms, tmp_path_factory.mktemp("spark"), s3_settings(s3)) as running:
        yield running


@pytest.fixture
def server(hms, s3, tmp_path, lake):
    with serve(tmp_path, flags=["--allow-root", "s3://lake/raw"], options=hms.options | s3.options) as running:
        yield running


def test_one_statement_takes_on_a_mixed_bucket(spark, server, hms, s3, lake):
    expected = write_lake(lake, spark)
    assert len(expected) == 30
    upload(lake, s3, "raw")
    found = server.rows(DISCOVER)
    assert [(row["action"], row["table_name"]) for row in found] == [
        ("created", f"raw.{name}") for name in sorted(expected)
    ], found
    for engine in (server.rows, spark.sql):
        assert {name: engine(f"SELECT * FROM raw.{name} ORDER BY id") for name in expected} == expected

    def records():
        return [(hms.table("raw", name), hms.call("get_partitions", "raw", name, -1)) for name in expected], s3.keys(
            "raw"
        )

    before = records()
    assert {row["action"] for row in server.rows(DISCOVER)} == {"exists"}
    assert records() == before


@pytest.mark.parametrize(
    ("storage", "form"),
    [
        ("USING parquet", ""),
        ("USING json", ""),
        ("STORED AS ORC", ""),
        ("STORED AS ORC", "AS SERDE"),
        (r"ROW FORMAT DELIMITED FIELDS TERMINATED BY '\t' COLLECTION ITEMS TERMINATED BY '|'", "AS SERDE"),
    ],
)
def test_what_spark_prints_pastes_and_spark_sees_an_added_column(spark, server, lake, storage, form):
    columns = r"id BIGINT COMMENT 'it\'s the key', tags MAP<STRING, INT>, who STRUCT<age: INT, names: ARRAY<STRING>>"
    spark.sql(f"CREATE TABLE default.pasted ({columns}) {storage} PARTITIONED BY (dt STRING) LOCATION 'file:{lake}/t'")
    spark.sql("INSERT INTO default.pasted VALUES (1, map('k', 2), named_struct('age', 3, 'names', array('a')), 'x')")
    before = spark.sql("SELECT * FROM default.pasted")
    [printed] = spark.sql(f"SHOW CREATE TABLE default.pasted {form}")
    spark.sql("DROP TABLE default.pasted")

    server.rows(printed["createtab_stmt"])
    server.rows("MSCK REPAIR TABLE default.pasted")
    server.rows("ALTER TABLE default.pasted ADD COLUMNS (note STRING)")
    assert server.rows("SELECT id, tags['k'] AS k, who FROM default.pasted") == [
        {"id": 1, "k": 2, "who": before[0]["who"]}
    ]
    spark.sql("REFRESH TABLE default.pasted")
    assert spark.sql("SELECT * FROM default.pasted") == [before[0] | {"note": None}]
    # Spark would keep the old columns in its cache if another client dropped the table.
    spark.sql("DROP TABLE default.pasted")
