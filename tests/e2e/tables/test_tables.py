"""Reading, writing and defining tables, and the places that a statement may name."""

import gzip
import json
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from adbc_driver_manager import Error
from pyarrow import orc

from support.client import COOKIES
from support.engines.paimon_rust import PaimonRust
from support.gateway import serve
from support.sample_tables import create_logs_table, partitions, tuples, write_parquet

FORMATS = ["parquet", "orc", "csv", "json"]
KEYS = {
    "STRING": {"a%3Ab": "a:b", "é x": "é x"},
    "INT": {"01": 1, "-7": -7},
    "BIGINT": {"9000000000": 9_000_000_000, "0": 0},
    "BOOLEAN": {"true": True, "false": False},
    "DATE": {"2024-02-29": date(2024, 2, 29), "1969-12-31": date(1969, 12, 31)},
}


def write_as(kind, path, ids):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({"id": ids, "note": [f"n{n}" for n in ids]})
    if kind in ("parquet", "orc"):
        (pq if kind == "parquet" else orc).write_table(table, path)
        return
    line = json.dumps if kind == "json" else "{0[id]},{0[note]}".format
    text = "".join(f"{line(row)}\n" for row in table.to_pylist()).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)


def create(gateway, root, kind="parquet", key="STRING", name="t"):
    gateway.sql(
        f"CREATE EXTERNAL TABLE {name} (id BIGINT, note STRING) PARTITIONED BY (k {key}) "
        f"STORED AS {kind} LOCATION '{root}'"
    )


def rows(gateway, sql):
    return tuples(gateway.sql(sql))


def ids(gateway, name="t"):
    return gateway.sql(f"SELECT id FROM {name} ORDER BY id")["id"].to_pylist()


@pytest.mark.parametrize("kind", FORMATS)
def test_select_returns_every_row_for_each_key_type(gateway, lake, kind):
    for key, values in KEYS.items():
        name, expected = f"by_{key.lower()}", []
        for number, (spelled, value) in enumerate(values.items()):
            for n in (2 * number, 2 * number + 1):
                write_as(kind, lake / name / f"k={spelled}" / f"{n}.{kind}", [n])
                expected.append((n, f"n{n}", value))
        create(gateway, lake / name, kind, key, name)
        assert ids(gateway, name) == []
        assert gateway.sql(f"MSCK REPAIR TABLE {name}")["action"].to_pylist() == ["added", "added"]
        assert rows(gateway, f"SELECT * FROM {name} ORDER BY id") == expected
        assert rows(gateway, f"SELECT count(*) FROM {name}") == [(4,)]
        first = f"CAST('{expected[0][2]}' AS {key})"
        assert rows(gateway, f"SELECT note FROM {name} WHERE k = {first} ORDER BY 1") == [("n0",), ("n1",)]


@pytest.mark.parametrize("kind", FORMATS)
def test_files_without_an_extension_are_read_and_hidden_ones_are_not(gateway, lake, kind):
    for n, name in enumerate(["000000_0", "000000_0_copy_1", f"part.c000.snappy.{kind}", "_hidden", ".hidden"]):
        write_as(kind, lake / "k=a" / name, [n])
    (lake / "k=a" / "000001_0").touch()
    create(gateway, lake, kind)
    gateway.sql("MSCK REPAIR TABLE t")
    assert ids(gateway) == [0, 1, 2]


@pytest.mark.parametrize("kind", ["csv", "json"])
def test_gzip_text_is_read(gateway, lake, kind):
    for n, name in enumerate([f"a.{kind}.gz", "000000_0.gz", f"b.{kind}"]):
        write_as(kind, lake / "k=a" / name, [n])
    create(gateway, lake, kind)
    gateway.sql("MSCK REPAIR TABLE t")
    assert ids(gateway) == [0, 1, 2]


@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_of_many_batches_is_read_to_its_end(gateway, lake, kind):
    write_as(kind, lake / "k=a" / "big", list(range(20_000)))
    create(gateway, lake, kind)
    gateway.sql("MSCK REPAIR TABLE t")
    assert rows(gateway, "SELECT count(*), sum(id), count(note) FROM t") == [(20_000, sum(range(20_000)), 20_000)]


@pytest.mark.parametrize("kind", FORMATS)
def test_an_unreadable_file_is_an_error_that_names_it(gateway, lake, kind):
    write_as(kind, lake / "k=a" / "good", [1])
    write_as(kind, lake / "k=b" / "good", [2])
    (lake / "k=b" / "broken").write_bytes(b"\xff\xfe this is no table\n")
    create(gateway, lake, kind)
    gateway.sql("MSCK REPAIR TABLE t")
    assert f"{lake}/k=b/broken" in gateway.error("SELECT * FROM t")
    assert rows(gateway, "SELECT id FROM t WHERE k = 'a'") == [(1,)]


def repaired_with(gateway, lake, kind, **columns):
    (lake / "k=a").mkdir()
    (pq if kind == "parquet" else orc).write_table(pa.table(columns), lake / "k=a" / "odd")
    create(gateway, lake, kind)
    gateway.sql("MSCK REPAIR TABLE t")


@pytest.mark.parametrize("kind", ["parquet", "orc"])
def test_a_column_stored_in_another_case_is_read_and_an_absent_one_is_null(gateway, lake, kind):
    repaired_with(gateway, lake, kind, Id=[1])
    assert rows(gateway, "SELECT * FROM t") == [(1, None, "a")]
    assert rows(gateway, "SELECT note FROM t") == [(None,)]


@pytest.mark.parametrize("kind", ["parquet", "orc"])
def test_a_file_with_none_of_the_columns_is_an_error(gateway, lake, kind):
    repaired_with(gateway, lake, kind, other=[1])
    assert f"{lake}/k=a/odd" in gateway.error("SELECT * FROM t")


@pytest.mark.parametrize("kind", ["parquet", "orc"])
def test_a_stored_value_that_does_not_fit_is_an_error(gateway, lake, kind):
    repaired_with(gateway, lake, kind, id=["1", "x"])
    assert f"{lake}/k=a/odd" in gateway.error("SELECT * FROM t")


@pytest.mark.parametrize("kind", FORMATS)
def test_insert_with_keys_last_and_in_another_order(gateway, kind):
    gateway.sql(
        f"CREATE TABLE t (id BIGINT, hr INT, note STRING, dt STRING) PARTITIONED BY (dt, hr) "
        f"WITH ('file.format' = '{kind}')"
    )
    gateway.sql("INSERT INTO t VALUES (1, 7, 'x', 'a'), (2, 8, 'y', 'b')")
    gateway.sql("INSERT INTO t (dt, hr, id) VALUES ('a', 7, 3)")
    assert partitions(gateway, "t") == ["dt=a/hr=7", "dt=b/hr=8"]
    assert rows(gateway, "SELECT * FROM t ORDER BY id") == [(1, 7, "x", "a"), (2, 8, "y", "b"), (3, 7, None, "a")]
    assert rows(gateway, "MSCK REPAIR TABLE t SYNC PARTITIONS") == []


def test_inserted_dates_booleans_and_nulls_read_back(gateway):
    gateway.sql("CREATE TABLE t (id BIGINT, d DATE, b BOOLEAN) PARTITIONED BY (d, b)")
    gateway.sql("INSERT INTO t VALUES (1, DATE '2024-02-29', true), (2, NULL, NULL)")
    assert rows(gateway, "SELECT * FROM t ORDER BY id") == [(1, date(2024, 2, 29), True), (2, None, None)]
    assert rows(gateway, "SELECT id FROM t WHERE d IS NULL") == [(2,)]
    assert rows(gateway, "MSCK REPAIR TABLE t SYNC PARTITIONS") == []


@pytest.mark.parametrize(
    "overwrite",
    [
        "INSERT OVERWRITE logs VALUES (10, 'x', 'a')",
        "INSERT OVERWRITE TABLE logs PARTITION (dt = 'a') VALUES (10, 'x')",
        "INSERT OVERWRITE logs PARTITION (dt) SELECT 10, 'x', 'a'",
    ],
)
def test_an_overwritten_partition_stays_an_ordinary_one(gateway, lake, overwrite):
    create_logs_table(gateway, lake)
    write_parquet(lake / "dt=a" / "000000_0", id=[0], note=["old"])
    gateway.sql("MSCK REPAIR TABLE logs")
    gateway.sql(overwrite)
    assert ids(gateway, "logs") == [3, 4, 5, 6, 10]
    gateway.sql("INSERT INTO logs VALUES (11, 'y', 'a')")
    assert ids(gateway, "logs") == [3, 4, 5, 6, 10, 11]
    assert gateway.sql("ANALYZE TABLE logs")["row_count"].to_pylist() == [2, 2, 2]
    shutil.rmtree(lake / "dt=a")
    assert [row[:3] for row in rows(gateway, "MSCK REPAIR TABLE logs SYNC PARTITIONS")] == [
        ("dropped", "default.logs", "dt=a")
    ]


def test_overwriting_a_named_partition_with_no_rows_empties_it(gateway, lake):
    create_logs_table(gateway, lake)
    gateway.sql("MSCK REPAIR TABLE logs")
    gateway.sql("INSERT OVERWRITE logs PARTITION (dt = 'a') SELECT 1, 'x' WHERE false")
    assert ids(gateway, "logs") == [3, 4, 5, 6]


def test_truncate_deletes_the_data_of_registered_partitions_only(gateway, lake):
    create_logs_table(gateway, lake)
    (lake / "dt=a" / "_SUCCESS").touch()
    gateway.sql("MSCK REPAIR TABLE logs WHERE dt < 'c'")
    gateway.sql("TRUNCATE TABLE logs PARTITION (dt = 'a')")
    assert ids(gateway, "logs") == [3, 4]
    gateway.sql("TRUNCATE TABLE logs")
    assert ids(gateway, "logs") == []
    assert partitions(gateway) == ["dt=a", "dt=b"]
    left = sorted(str(path.relative_to(lake)) for path in lake.rglob("*") if path.is_file())
    assert left == ["dt=a/_SUCCESS", "dt=c/part.parquet"]


def test_an_unparseable_registration_can_be_listed_passed_and_dropped(mocks, mock_gateway, lake):
    write_parquet(lake / "n=1" / "f.parquet", payload=[7])
    mocks.load({"columns": {"n": "INT"}, "location": str(lake), "registered": [{"n": "1"}, {"n": "oops"}]})
    assert partitions(mock_gateway, "db.t") == ["n=1", "n=oops"]
    assert rows(mock_gateway, "SELECT * FROM db.t") == [(7, 1)]
    write_parquet(lake / "n=oops" / "f.parquet", payload=[8])
    assert "DROP PARTITION (n = 'oops')" in mock_gateway.error("SELECT * FROM db.t")
    mock_gateway.sql("ALTER TABLE db.t DROP PARTITION (n = 'oops')")
    assert mocks.state()["registered"] == ["n=1"]
    assert rows(mock_gateway, "SELECT * FROM db.t") == [(7, 1)]
    assert (lake / "n=oops" / "f.parquet").exists()


def infer(gateway, root):
    [(definition, repair, _)] = rows(gateway, f"CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{root}'")
    gateway.sql(repair)
    return definition, repair


def test_inference_finds_columns_keys_and_the_hive_null_name(gateway, lake):
    write_parquet(lake / "dt=a" / "hr=01" / "000000_0", id=[1])
    write_parquet(lake / "dt=__HIVE_DEFAULT_PARTITION__" / "hr=02" / "f.parquet", id=[2], later=["x"])
    definition, _ = infer(gateway, lake)
    assert "'partition.default-name' = '__HIVE_DEFAULT_PARTITION__'" in definition
    assert rows(gateway, "SELECT id, later, dt, hr FROM t ORDER BY id") == [(1, None, "a", "01"), (2, "x", None, "02")]


MOMENT = datetime(2024, 2, 29, 1, 2, 3, 4000)
COLUMNS = {
    "large_string": pa.array(["x"], pa.large_string()),
    "large_binary": pa.array([b"x"], pa.large_binary()),
    "string_view": pa.array(["x"], pa.string_view()),
    "fixed_binary": pa.array([b"ab"], pa.binary(2)),
    "dictionary": pa.array(["x"]).dictionary_encode(),
    "list": pa.array([[1, None]]),
    "large_list": pa.array([["x"]], pa.large_list(pa.large_string())),
    "struct": pa.array([{"a": 1, "Upper": ["x"]}]),
    "map": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int32())),
    "timestamp_ms": pa.array([MOMENT], pa.timestamp("ms")),
    "timestamp_us": pa.array([MOMENT], pa.timestamp("us")),
    "timestamp_ns": pa.array([MOMENT], pa.timestamp("ns")),
    "timestamp_utc": pa.array([MOMENT.replace(tzinfo=UTC)], pa.timestamp("us", "UTC")),
    "timestamp_zoned": pa.array([MOMENT.replace(tzinfo=UTC)], pa.timestamp("us", "Europe/Paris")),
    "date": pa.array([MOMENT.date()]),
    "time": pa.array([MOMENT.time()], pa.time32("ms")),
    "decimal": pa.array([Decimal("12.34")], pa.decimal128(9, 2)),
    "wide_decimal": pa.array([Decimal("1.5")], pa.decimal128(38, 10)),
    "int8": pa.array([-1], pa.int8()),
    "float32": pa.array([1.5], pa.float32()),
    "uint32": pa.array([2**32 - 1], pa.uint32()),
    "uint64": pa.array([2**64 - 1], pa.uint64()),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_an_inferred_column_is_readable_and_its_definition_makes_the_table_again(gateway, lake, kind):
    write_parquet(lake / "dt=a" / "f.parquet", **{"The Value": COLUMNS[kind]})
    definition, repair = infer(gateway, lake)
    inferred = gateway.sql("SELECT * FROM t")
    assert inferred.to_pydict() == {"The Value": COLUMNS[kind].to_pylist(), "dt": ["a"]}
    for statement in ("DROP TABLE t", definition, repair):
        gateway.sql(statement)
    assert gateway.sql("SELECT * FROM t") == inferred
    assert gateway.sql("SHOW CREATE TABLE t")["definition"].to_pylist() == [definition]


def test_the_int96_timestamps_of_hive_and_spark_are_readable(gateway, lake):
    (lake / "dt=a").mkdir()
    pq.write_table(pa.table({"at": [MOMENT]}), lake / "dt=a" / "f", use_deprecated_int96_timestamps=True)
    infer(gateway, lake)
    assert rows(gateway, "SELECT * FROM t") == [(MOMENT, "a")]


def test_inference_with_no_file_says_so(gateway, lake):
    assert "no file with rows" in gateway.error(f"CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{lake}'")


@pytest.mark.parametrize("key", ["TIMESTAMP", "DECIMAL(9, 2)", "DOUBLE"])
def test_an_unreadable_key_type_is_refused_in_favour_of_string(gateway, key):
    assert "STRING" in gateway.error(f"CREATE TABLE t (id BIGINT, k {key}) PARTITIONED BY (k)")


@pytest.mark.parametrize("kind", ["parquet", "orc"])
def test_analyze_and_collect_statistics_agree(mocks, mock_gateway, lake, kind):
    for name, numbers in {"k=a/000000_0": [1, 2], f"k=a/f.{kind}": [3], f"k=b/f.{kind}": [4]}.items():
        write_as(kind, lake / name, numbers)
    scenario = {"columns": {"k": "STRING"}, "location": str(lake), "catalog": {"options": {"file.format": kind}}}
    mocks.load(scenario)
    mock_gateway.sql("MSCK REPAIR TABLE db.t WITH (collect_statistics = true)")
    collected = mocks.state()["statistics"]
    mocks.load(scenario | {"registered": [{"k": "a"}, {"k": "b"}]})
    analyzed = [row[:4] for row in rows(mock_gateway, "ANALYZE TABLE db.t COMPUTE STATISTICS")]
    size = {name: sum(path.stat().st_size for path in (lake / name).iterdir()) for name in ("k=a", "k=b")}
    assert analyzed == [("k=a", 2, size["k=a"], 3), ("k=b", 1, size["k=b"], 1)]
    assert mocks.state()["statistics"] == collected
    assert [(n, it["fileCount"], it["fileSizeInBytes"], it["recordCount"]) for n, it in collected.items()] == analyzed


def test_an_ordinary_paimon_table_is_read_but_not_repaired(lake):
    options = {"metastore": "filesystem", "warehouse": str(lake)}
    peer = PaimonRust(options)
    peer.sql("CREATE SCHEMA paimon.db")
    peer.sql("CREATE TABLE paimon.db.t (id INT NOT NULL, note STRING, PRIMARY KEY (id)) WITH ('bucket' = '1')")
    peer.sql("INSERT INTO paimon.db.t VALUES (1, 'old'), (2, 'two')")
    peer.sql("INSERT INTO paimon.db.t VALUES (1, 'new')")
    with serve(options=options) as gateway:
        assert rows(gateway, "SELECT * FROM db.t ORDER BY id") == [(1, "new"), (2, "two")]
        assert rows(gateway, "SELECT note FROM db.t WHERE id = 2") == [("two",)]
        assert "format table" in gateway.error("MSCK REPAIR TABLE db.t")


@pytest.fixture
def outside(lake):
    """A directory with data, beside the allowed root. Its name starts with the root's."""
    path = lake.with_name("lake-private")
    write_parquet(path / "dt=a" / "f.parquet", id=[1])
    (lake / "link").symlink_to(path)
    return path


@pytest.mark.parametrize(
    "place", ["{outside}", "file://{outside}", "{lake}/../lake-private", "{lake}/link", "{lake}/link/new", "{lake}/.."]
)
def test_no_statement_names_a_place_outside_the_roots(gateway, lake, outside, place):
    create_logs_table(gateway, lake / "logs")
    gateway.sql("MSCK REPAIR TABLE logs")
    place = place.format(lake=lake, outside=outside)
    for statement in (
        f"CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{place}'",
        f"CREATE TABLE t (id BIGINT, dt STRING) PARTITIONED BY (dt) WITH ('path' = '{place}')",
        f"ALTER TABLE logs SET LOCATION '{place}'",
        f"ALTER TABLE logs ADD PARTITION (dt = 'z') LOCATION '{place}'",
        f"ALTER TABLE logs PARTITION (dt = 'a') SET LOCATION '{place}'",
    ):
        error = gateway.error(statement)
        assert "outside the allowed roots" in error or "overlaps the table's root" in error, statement
    assert ids(gateway, "logs") == [1, 2, 3, 4, 5, 6]


def test_the_data_directory_is_never_a_table(lake):
    state = lake / "data"
    with serve(lake, flags=["--allow-root", lake], allow_lake=False) as gateway:
        for place in (state, state / "spool", state / "warehouse" / "..", lake):
            assert "data directory" in gateway.error(f"CREATE TABLE t (id BIGINT) WITH ('path' = '{place}')")


def test_options_that_name_files_are_refused(gateway, outside):
    for key, value in {
        "data-file.path-directory": outside,
        "data-file.external-paths": f"file://{outside}",
        "PATH": outside,
        "data-file.prefix": "../../x",
        "blob-as-descriptor": "true",
        "type": "object-table",
    }.items():
        assert "not allowed" in gateway.error(f"CREATE TABLE t (id BIGINT) WITH ('{key}' = '{value}')"), key
    assert "not allowed" in gateway.error("CREATE TABLE t (id BIGINT, b BLOB)")
    assert rows(gateway, "SHOW TABLES") == []


def test_settings_that_name_files_or_lift_limits_are_refused(gateway, outside):
    with gateway.connect(**COOKIES) as connection, connection.cursor() as cursor:
        for key in ("'paimon.path'", "datafusion.runtime.temp_directory", "datafusion.runtime.memory_limit"):
            with pytest.raises(Error, match="not allowed"):
                cursor.execute(f"SET {key} = '{outside}'")


def test_statements_that_reach_files_are_refused(gateway, lake, outside):
    create_logs_table(gateway, lake / "logs")
    before = sorted(outside.rglob("*"))
    for statement, status, words in (
        (f"COPY (SELECT 1) TO '{outside}/out.csv'", "UNIMPLEMENTED", "COPY is not allowed"),
        (f"EXPLAIN ANALYZE COPY (SELECT 1) TO '{outside}/out.csv'", "UNIMPLEMENTED", "COPY is not allowed"),
        ("SELECT 1 AS a INTO made", "UNIMPLEMENTED", "SELECT INTO is not allowed"),
        ("EXPLAIN ANALYZE SELECT 1 AS a INTO made", "UNIMPLEMENTED", "SELECT INTO is not allowed"),
        (f"SELECT * FROM '{outside}/dt=a/f.parquet'", "INVALID_ARGUMENT", "cannot name a table"),
        (
            f"CREATE EXTERNAL TABLE made STORED AS PARQUET LOCATION '{outside}' /* VERSION AS OF 1 */",
            "PERMISSION_DENIED",
            "outside the allowed roots",
        ),
        (f"ALTER TABLE logs SET TBLPROPERTIES ('path' = '{outside}')", "UNIMPLEMENTED", "path cannot be altered"),
        ("CALL sys.create_tag(table => 'default.logs', tag => 'x')", "UNIMPLEMENTED", "sys.create_tag is not allowed"),
    ):
        assert words in gateway.error(statement, status), statement
    assert sorted(outside.rglob("*")) == before
    assert gateway.sql("SHOW TABLES")["table_name"].to_pylist() == ["logs"]


def test_a_partition_value_cannot_lead_a_write_out_of_its_table(gateway, lake):
    create(gateway, lake / "t")
    gateway.sql("INSERT INTO t VALUES (1, 'x', '../../out')")
    assert [path.name for path in lake.iterdir()] == ["t"]
    assert rows(gateway, "SELECT k FROM t") == [("../../out",)]
