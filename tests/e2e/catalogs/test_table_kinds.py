"""The kinds of table and statement that lakemend accepts or refuses on Hive Metastore and Glue."""

from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from support.adapters.catalog_apis import ORC, PARQUET, QL, TEXT, on_catalogs
from support.file_formats import encode
from support.sample_tables import parquet_bytes

pytestmark = on_catalogs("hive", "glue")
HUDI = ("org.apache.hudi.hadoop.HoodieParquetInputFormat", *PARQUET[1:])
RC_FILE = (f"{QL}.RCFileInputFormat", f"{QL}.RCFileOutputFormat", TEXT[2])
ACID = {"parameters": {"transactional": "true"}, "kind": "MANAGED_TABLE", "classes": ORC, "buckets": ["id"]}
# Each entry has a word of the refusal, and the settings with which engines mark such a table.
FOREIGN = [
    ("view", {"kind": "VIRTUAL_VIEW"}),
    ("transactional", ACID),
    ("iceberg", {"parameters": {"table_type": "ICEBERG"}}),
    ("iceberg", {"parameters": {"storage_handler": "org.apache.iceberg.mr.hive.HiveIcebergStorageHandler"}}),
    ("delta", {"parameters": {"spark.sql.sources.provider": "delta"}}),
    ("delta", {"parameters": {"table_type": "DELTA"}}),
    ("hudi", {"parameters": {"spark.sql.sources.provider": "hudi"}}),
    ("hudi", {"classes": HUDI}),
    ("paimon", {"parameters": {"table_type": "PAIMON"}}),
    ("paimon", {"parameters": {"storage_handler": "org.apache.paimon.hive.PaimonStorageHandler"}}),
]
UNION = {"id": "bigint", "either": "uniontype<int,string>"}


@pytest.mark.parametrize(("word", "marks"), FOREIGN, ids=[word for word, _ in FOREIGN])
def test_a_table_that_is_more_than_its_directories_is_refused_by_name(db, word, marks):
    table = db.table(**marks)
    table.write("dt=1")
    for statement in ("MSCK REPAIR TABLE {}", "SELECT * FROM {}", "ALTER TABLE {} ADD PARTITION (dt = '1')"):
        # The default catalog is called paimon too.
        assert word in db.server.error(statement.format(table.name)).replace("paimon.", "").lower(), statement
    assert table.registered() == []


@pytest.fixture
def mixed(db):
    """The names of the `FOREIGN` tables, in a database that also has an unpartitioned one and two repairable ones."""
    foreign = [db.table(f"foreign{n}", **marks) for n, (_, marks) in enumerate(FOREIGN)]
    db.table("flat", keys={}, parameters={"table_type": "ICEBERG"})
    db.table("plain").write("dt=1")
    db.table("united", columns=UNION).write("dt=1")
    return [table.short_name for table in foreign]


def test_a_database_run_reports_the_partitioned_ones_and_repairs_the_rest(db, mixed):
    rows = db.server.rows(f"MSCK REPAIR DATABASE {db.name} SYNC PARTITIONS")
    assert {row["table_name"].partition(".")[2]: (row["action"], row["reason"]) for row in rows} == {
        name: ("skipped", "not_repairable") for name in mixed
    } | dict.fromkeys(["plain", "united"], ("added", None))


def test_no_table_breaks_a_listing(db, mixed):
    names = ["flat", *mixed, "plain", "united"]
    assert db.server.column(f"SHOW TABLES FROM {db.name}", "table_name") == names
    for view in ("tables", "columns"):
        listed = f"SELECT DISTINCT table_name FROM information_schema.{view} WHERE table_schema = '{db.name}'"
        assert "plain" in db.server.column(listed)
    with db.server.connect() as connection:
        objects = connection.adbc_get_objects(catalog_filter="paimon", db_schema_filter=db.name).read_all()
    tables = {it["table_name"]: it for it in objects.to_pylist()[0]["catalog_db_schemas"][0]["db_schema_tables"]}
    assert sorted(tables) == names
    assert [it["column_name"] for it in tables["plain"]["table_columns"]] == ["id", "note", "dt"]


@pytest.mark.parametrize(
    ("classes", "content"),
    [(TEXT, b"1\x01a\n"), (ORC, encode("orc", {"id": [1], "note": ["a"]}))],
    ids=["text", "orc"],
)
def test_another_file_format_is_repaired_measured_and_read(db, classes, content):
    table = db.table(classes=classes)
    table.put("dt=1/000000_0", b"")
    assert table.changes("WITH (collect_statistics = true)") == [("added", "dt=1")]
    assert table.stored()["1"].stats == (1, 0, 0)
    assert db.server.partitions(table.name) == ["dt=1"]
    assert db.server.rows(f"SELECT * FROM {table.name}") == []
    table.put("dt=1/000001_0", content)
    assert db.server.rows(f"SELECT * FROM {table.name}") == [{"id": 1, "note": "a", "dt": "1"}]


def test_an_unknown_file_format_is_repaired_and_measured_but_not_read(db):
    table = db.table(classes=RC_FILE)
    table.put("dt=1/000000_0", b"RCF")
    assert table.changes("WITH (collect_statistics = true)") == [("added", "dt=1")]
    assert table.stored()["1"].stats == (1, 3, None)
    assert db.server.partitions(table.name) == ["dt=1"]
    assert "RCFileInputFormat" in db.server.error(f"SELECT * FROM {table.name}")


def test_an_unpartitioned_table_is_read(db):
    table = db.table(keys={})
    assert table.notes() == []
    for name in ("a.parquet", "000000_0", "_hidden", ".hidden", "_temporary/0/b.parquet"):
        table.put(name, parquet_bytes(id=[1], note=[name]))
    assert table.notes() == ["000000_0", "a.parquet"]


def test_a_location_that_is_a_file_does_not_read_as_empty(db, t):
    t.write("v1")
    t.register_at("1", t.url("v1/part.parquet"))
    assert "is a file" in db.server.error(f"SELECT * FROM {t.name}")


def test_files_with_no_extension_and_columns_in_another_case_are_read(db, t):
    t.put("dt=1/000000_0", parquet_bytes(NOTE=["upper"], Id=[1]))
    t.put("dt=1/000001_0", parquet_bytes(id=[2]))
    t.put("dt=1/000002_0", b"")
    t.put("dt=1/_SUCCESS", b"not data")
    t.repair()
    assert db.server.rows(f"SELECT * FROM {t.name} ORDER BY id") == [
        {"id": 1, "note": "upper", "dt": "1"},
        {"id": 2, "note": None, "dt": "1"},
    ]


def test_hives_column_types_are_read(db):
    typed = {
        "boolean": pa.array([True]),
        "tinyint": pa.array([-1], pa.int8()),
        "smallint": pa.array([2], pa.int16()),
        "int": pa.array([3], pa.int32()),
        "float": pa.array([1.5], pa.float32()),
        "double": pa.array([2.5]),
        "decimal(9,2)": pa.array([Decimal("12.34")], pa.decimal128(9, 2)),
        "varchar(5)": pa.array(["x"]),
        "char(1)": pa.array(["y"]),
        "binary": pa.array([b"\xff"]),
        "date": pa.array([date(2024, 2, 29)]),
        "timestamp": pa.array([datetime(2024, 2, 29, 1, 2, 3, 4)]),
        "array<bigint>": pa.array([[1, None]]),
        "map<string,int>": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int32())),
        "struct<a:bigint,b:array<string>>": pa.array([{"a": 1, "b": ["x"]}]),
    }
    columns = {f"c{n}": array for n, array in enumerate(typed.values())}
    table = db.table(keys={}, columns=dict(zip(columns, typed, strict=True)))
    table.put("f", parquet_bytes(**columns))
    assert db.server.rows(f"SELECT * FROM {table.name}") == pa.table(columns).to_pylist()


def test_statements_that_write_or_delete_a_tables_files_are_refused(db, t):
    t.write_and_register("dt=1")
    before = t.stored(), db.contents()
    for statement in (
        f"DROP TABLE {t.name} PURGE",
        f"INSERT INTO {t.name} VALUES (2, 'x', '2')",
        f"INSERT OVERWRITE {t.name} PARTITION (dt = '1') VALUES (2, 'x')",
        f"TRUNCATE TABLE {t.name}",
        f"TRUNCATE TABLE {t.name} PARTITION (dt = '1')",
    ):
        assert db.server.error(statement).startswith("NOT_IMPLEMENTED"), statement
    assert (t.stored(), db.contents()) == before
    assert db.server.column(f"SHOW TABLES FROM {db.name}", "table_name") == ["t"]
