"""The Python ADBC driver: browsing, parameters, repairs, sessions and result types."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from adbc_driver_manager import AdbcStatusCode, Error
from pyarrow import flight

from support.client import COOKIES, REPAIR_COLUMNS
from support.config import limits
from support.gateway import serve
from support.mocks.services import mock_services
from support.paths import REPOSITORY
from support.processes import wait_until
from support.sample_tables import create_logs_table, partitions, run_count, tuples, write_parquet

HEADER = "adbc.flight.sql.rpc.call_header."


@pytest.fixture
def connection(gateway, lake):
    """A connection to a gateway whose table `logs` needs a repair."""
    create_logs_table(gateway, lake)
    with gateway.connect() as opened:
        yield opened


@pytest.fixture
def cursor(connection):
    with connection.cursor() as opened:
        yield opened


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A gateway for tests that change no table. `default.logs` is repaired, and `other.logs` holds the id 99."""
    with serve(tmp_path_factory.mktemp("shared")) as gateway:
        create_logs_table(gateway, gateway.directory / "lake")
        for statement in (
            "MSCK REPAIR TABLE logs",
            "CREATE DATABASE other",
            "CREATE TABLE other.logs (id BIGINT NOT NULL)",
            "INSERT INTO other.logs VALUES (99)",
        ):
            gateway.sql(statement)
        yield gateway


def ask(connection, sql, parameters=None):
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall()


def highest(connection):
    return ask(connection, "SELECT max(id) FROM logs")[0][0]


def tables(connection, **filters):
    return {
        (catalog["catalog_name"], schema["db_schema_name"], table["table_name"]): table
        for catalog in connection.adbc_get_objects(**filters).read_all().to_pylist()
        for schema in catalog["catalog_db_schemas"]
        for table in schema["db_schema_tables"]
    }


def test_get_objects_lists_tables_and_typed_columns(shared):
    with shared.connect() as connection:
        found = tables(connection)
        assert {("paimon", "default", "logs"), ("paimon", "other", "logs"), ("system", "repair", "runs")} <= set(found)
        columns = found["paimon", "default", "logs"]["table_columns"]
        assert [(it["column_name"], it["xdbc_type_name"]) for it in columns] == [
            ("id", "BIGINT"),
            ("note", "VARCHAR"),
            ("dt", "VARCHAR"),
        ]
        assert set(tables(connection, depth="tables")) == set(found)
        assert list(tables(connection, db_schema_filter="o%", table_name_filter="l_gs")) == [
            ("paimon", "other", "logs")
        ]
        assert tables(connection, table_name_filter="absent") == {}
        assert {it["table_type"] for it in found.values()} <= set(connection.adbc_get_table_types())
        assert connection.adbc_get_info()["vendor_name"] == "lakemend"


def test_get_table_schema(shared):
    with shared.connect() as connection:
        schema = connection.adbc_get_table_schema("logs", catalog_filter="paimon", db_schema_filter="other")
        assert schema == pa.schema([pa.field("id", pa.int64(), nullable=False)])
        assert schema.field("id").metadata[b"ARROW:FLIGHT:SQL:TABLE_NAME"] == b"logs"
        with pytest.raises(Error) as caught:
            connection.adbc_get_table_schema("absent")
        assert caught.value.status_code == AdbcStatusCode.NOT_FOUND


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT 1", [(1,)]),
        ("SELECT * FROM logs WHERE 1=0", []),
        ("SELECT * FROM logs LIMIT 0", []),
        ('\ufeff-- a remark\r\nSELECT /* ? */ MAX(`id`)\r\nFROM "paimon".`other`.LOGS;', [(99,)]),
        ('DESCRIBE "other"."logs"', [("id", "BIGINT", "NO")]),
        ("SHOW DATABASES LIKE 'o%'", [("other",)]),
        ("SHOW TABLES IN OTHER", [("paimon", "other", "logs", "BASE TABLE")]),
        ("SELECT column_name FROM information_schema.columns WHERE table_schema = 'other'", [("id",)]),
        ("SELECT table_name FROM information_schema.tables WHERE table_schema = 'other'", [("logs",)]),
        ("SELECT dt, count(*), sum(id) FROM logs GROUP BY dt ORDER BY dt LIMIT 1", [("a", 2, 3)]),
    ],
)
def test_what_tools_send(shared, sql, expected):
    with shared.connect() as connection:
        assert ask(connection, sql) == expected


def test_a_refusal_leaves_the_connection_usable(shared):
    with shared.connect() as connection:
        for sql, status in {
            "SELECT TOP 1 FROM": AdbcStatusCode.INVALID_ARGUMENT,
            "SELECT * FROM absent": AdbcStatusCode.NOT_FOUND,
            "CREATE LOCAL TEMPORARY TABLE probe (a INT)": AdbcStatusCode.NOT_IMPLEMENTED,
            "CREATE DATABASE other": AdbcStatusCode.ALREADY_EXISTS,
        }.items():
            with pytest.raises(Error) as caught:
                ask(connection, sql)
            assert caught.value.status_code == status, sql
            assert highest(connection) == 6


@pytest.mark.parametrize(
    ("sql", "values", "expected"),
    [
        ("SELECT id FROM logs WHERE dt = ? AND id > ?", ("b", 3), [(4,)]),
        ("SELECT id FROM logs WHERE id > $2 AND dt = $1 AND $1 <> 'z'", ("b", 3), [(4,)]),
        ("SELECT id FROM logs WHERE dt = ?", ("a' OR '1' = '1",), []),
        ("SELECT id FROM logs WHERE id < ?", (1.5,), [(1,)]),
        ("SELECT id FROM logs WHERE id = ?", ("2",), [(2,)]),
        ("SELECT id FROM logs WHERE id = ?", (None,), []),
        ("SELECT id FROM logs WHERE id IN (?, ?) ORDER BY id", (1, 6), [(1,), (6,)]),
        ("SELECT id FROM logs WHERE id BETWEEN ? AND ? AND note LIKE ?", (2, 4, "n%"), [(3,)]),
        ("SELECT id FROM logs ORDER BY id LIMIT ? OFFSET ?", (1, 2), [(3,)]),
        ("SELECT id FROM logs WHERE id = (SELECT max(id) FROM logs WHERE dt = ?)", ("a",), [(2,)]),
        ("SELECT '?', ?", ("x",), [("?", "x")]),
        ("SELECT ?, ?", (7, date(2024, 2, 29)), [(7, date(2024, 2, 29))]),
        ("SELECT ? + 1", (7,), [(8,)]),
        ("SELECT upper(?)", ("x",), [("X",)]),
    ],
)
def test_parameters_of_a_query(shared, sql, values, expected):
    with shared.connect() as connection:
        assert ask(connection, sql, values) == expected


def test_a_prepared_query_tells_its_parameters_and_takes_new_values(shared):
    sql = "SELECT min(id) FROM logs WHERE dt = ? AND id > ?"
    with shared.connect() as connection, connection.cursor() as cursor:
        assert cursor.adbc_prepare(sql).types == [pa.string(), pa.int64()]
        with pytest.raises(Error, match="2 parameters"):
            cursor.execute(sql)
        for day, first in (("a", 1), ("c", 5)):
            cursor.execute(sql, (day, 0))
            assert cursor.fetchall() == [(first,)]


def test_insert_binds_many_rows_and_counts_them(gateway, cursor):
    cursor.execute("CREATE TABLE t (id INT, at TIMESTAMP, price DECIMAL(9, 2), dt DATE) PARTITIONED BY (dt)")
    day = date(2024, 2, 29)
    values = [(1, datetime(2024, 1, 1, 2, 3), Decimal("1.50"), day), (2, None, None, day), (3, None, None, None)]
    cursor.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", values)
    assert cursor.rowcount == 3
    cursor.execute("INSERT INTO t (dt, id) VALUES ($2, $1), ($2, 5)", (4, day))
    assert cursor.rowcount == 2
    with pytest.raises(Error, match="does not fit"):
        cursor.executemany("INSERT INTO t (id) VALUES (?)", [(6,), (2**40,)])
    assert tuples(gateway.sql("SELECT * FROM t ORDER BY id")) == [*values, (4, None, None, day), (5, None, None, day)]


def test_a_repair_returns_its_rows_and_each_execute_is_one_run(gateway, cursor, lake):
    cursor.execute("MSCK REPAIR TABLE logs")
    assert cursor.rowcount == 3
    report = cursor.fetch_arrow_table()
    assert report.schema == pa.schema((name, pa.string()) for name in REPAIR_COLUMNS)
    assert report["partition_name"].to_pylist() == ["dt=a", "dt=b", "dt=c"]
    write_parquet(lake / "dt=d" / "f.parquet", id=[7], note=["n7"])
    cursor.execute("MSCK REPAIR TABLE logs")
    assert [row[:3] for row in cursor.fetchall()] == [("added", "default.logs", "dt=d")]
    assert run_count(gateway) == 2
    assert tuples(gateway.sql("SELECT count(*) FROM logs")) == [(7,)]


def test_preparing_runs_nothing(gateway, cursor):
    assert cursor.adbc_execute_schema("MSCK REPAIR TABLE logs").names == REPAIR_COLUMNS
    assert cursor.adbc_execute_schema("SELECT id, dt FROM logs").types == [pa.int64(), pa.string()]
    for statement in ("DROP TABLE logs", "INSERT INTO logs VALUES (9, 'x', 'z')"):
        cursor.adbc_prepare(statement)
    assert (partitions(gateway), run_count(gateway)) == ([], 0)


def test_a_client_that_never_fetches_gets_the_effect_and_the_error(gateway, lake, connection):
    for statement in ("MSCK REPAIR TABLE logs", "CREATE TABLE made (id INT)", "INSERT INTO made VALUES (1)"):
        with connection.cursor() as cursor:
            cursor.execute(statement)
    assert len(partitions(gateway)) == 3
    assert tuples(gateway.sql("SELECT * FROM made")) == [(1,)]
    shutil.rmtree(lake / "dt=a")
    with connection.cursor() as cursor, pytest.raises(Error, match="max_drops"):
        cursor.execute("MSCK REPAIR TABLE logs SYNC PARTITIONS WITH (max_drops = 0)")


@pytest.mark.parametrize("mark", ["?", "$1"])
def test_parameters_of_a_repair(gateway, connection, mark):
    sql = f"MSCK REPAIR TABLE logs WHERE dt = {mark}"
    assert ask(connection, sql, ("a' OR '1' = '1",)) == []
    assert [row[2] for row in ask(connection, sql, ("b",))] == ["dt=b"]
    assert partitions(gateway) == ["dt=b"]
    with connection.cursor() as cursor:
        cursor.executemany(sql, [("a",), ("b",), ("c",)])
        assert cursor.rowcount == 2


def test_executescript_runs_a_statement_once(gateway, cursor):
    cursor.executescript("MSCK REPAIR TABLE logs;")
    cursor.executescript("INSERT INTO logs VALUES (7, 'x', 'a')")
    assert run_count(gateway) == 1
    assert tuples(gateway.sql("SELECT count(*) FROM logs")) == [(7,)]
    with pytest.raises(Error, match="statement"):
        cursor.executescript("TRUNCATE TABLE logs; SELECT 1")
    assert tuples(gateway.sql("SELECT count(*) FROM logs")) == [(7,)]


def test_a_result_has_one_endpoint_with_no_location_and_can_be_read_again(gateway, cursor):
    for added in (3, 0):
        [part], _ = cursor.adbc_execute_partitions("MSCK REPAIR TABLE logs")
        [endpoint] = flight.FlightInfo.deserialize(part).endpoints
        assert endpoint.locations == []
        for _ in range(2):
            cursor.adbc_read_partition(part)
            assert len(cursor.fetchall()) == added
    assert run_count(gateway) == 2


def test_incremental_mode_polls_a_slow_repair(mocks, mock_gateway):
    mocks.load({"columns": {"dt": "STRING"}, "objects": ["dt=1/f", "dt=2/f"], "catalog": {"request_ms": 250}})
    with mock_gateway.connect() as connection, connection.cursor() as cursor, connection.cursor() as reader:
        statement, added = cursor.adbc_statement, []
        statement.set_options(**{"adbc.statement.exec.incremental": "true"})
        statement.set_sql_query("MSCK REPAIR TABLE db.t")
        while parts := statement.execute_partitions()[0]:
            assert statement.get_option_float("adbc.statement.exec.progress") == 1
            for part in parts:
                reader.adbc_read_partition(part)
                added += [row[2] for row in reader.fetchall()]
    assert added == ["dt=1", "dt=2"]
    assert mocks.state()["catalog_calls"].count("create") == 1


def test_use_and_set_last_for_one_client_only(shared):
    with shared.connect(**COOKIES) as one, shared.connect(**COOKIES) as two, shared.connect() as three:
        ask(one, "USE other")
        ask(two, "SET TIME ZONE '+02:00'")
        assert [highest(it) for it in (one, two, three)] == [99, 6, 6]
        zoned = ["+02:00" in ask(it, "SELECT arrow_typeof(now())")[0][0] for it in (one, two, three)]
        assert zoned == [False, True, False]
        assert (one.adbc_current_catalog, one.adbc_current_db_schema) == ("paimon", "other")
        with pytest.raises(Error, match="absent"):
            ask(one, "USE absent")
        assert highest(one) == 99
    with shared.connect(**COOKIES) as later:
        assert highest(later) == 6


def test_a_first_use_holds_for_a_second_cursor_though_its_result_is_unread(shared):
    with shared.connect(**COOKIES) as connection, connection.cursor() as first:
        first.execute("USE other")
        assert highest(connection) == 99


def test_session_options_choose_the_catalog_and_the_database(shared):
    with shared.connect(**COOKIES) as connection:
        connection.adbc_current_db_schema = "other"
        assert highest(connection) == 99
        with pytest.raises(Error, match="INVALID_ARGUMENT.*'catalog' .invalid value"):
            connection.adbc_current_catalog = "absent"
        connection.adbc_current_catalog = "system"
        assert ask(connection, "SELECT table_name FROM repair.runs") == [("default.logs",)]


@pytest.mark.parametrize("name", ["schema", "database"])
def test_a_header_chooses_the_database(shared, name):
    with shared.connect(**{HEADER + name: "other"}) as connection:
        assert highest(connection) == 99
    with shared.connect(**{HEADER + "catalog": "system", HEADER + name: "repair"}) as connection:
        assert ask(connection, "SELECT added FROM runs") == [(3,)]
    with shared.connect(**{HEADER + name: "other"}, **COOKIES) as connection:
        ask(connection, "USE default")
        assert highest(connection) == 6


def test_a_client_with_no_session_is_told_how_to_get_one(shared):
    with shared.connect() as connection:
        for statement in ("USE other", "SET TIME ZONE '+02:00'"):
            with pytest.raises(Error, match="with_cookie_middleware"):
                ask(connection, statement)
        with pytest.raises(Error, match="with_cookie_middleware"):
            connection.adbc_current_db_schema = "other"


def test_sessions_are_bounded_and_closing_frees_one(tmp_path):
    with serve(tmp_path, config=limits(sessions=1)) as gateway, gateway.connect(**COOKIES) as two:
        with gateway.connect(**COOKIES) as one:
            ask(one, "USE default")
            with pytest.raises(Error, match="limits.sessions"):
                ask(two, "USE default")
            assert ask(two, "SELECT 1") == [(1,)]
        ask(two, "USE default")


def test_an_abandoned_session_expires_and_its_client_is_told(tmp_path):
    with (
        serve(tmp_path, config=limits(sessions=1, session_idle_time="1s")) as gateway,
        gateway.connect(**COOKIES) as idle,
        gateway.connect(**COOKIES) as later,
    ):
        ask(idle, "USE default")
        wait_until(lambda: ask(later, "USE default") == [])
        with pytest.raises(Error, match="expired"):
            ask(idle, "SELECT 1")


@pytest.mark.parametrize(
    ("expression", "kind", "value"),
    [
        ("arrow_cast('x', 'Utf8View')", pa.string(), "x"),
        ("arrow_cast('x', 'LargeUtf8')", pa.string(), "x"),
        ("arrow_cast('x', 'BinaryView')", pa.binary(), b"x"),
        ("arrow_cast('x', 'Dictionary(Int32, Utf8)')", pa.string(), "x"),
        ("make_array(arrow_cast('x', 'Utf8View'))", pa.list_(pa.string()), ["x"]),
        ("named_struct('a', arrow_cast('x', 'Utf8View'))", pa.struct({"a": pa.string()}), {"a": "x"}),
        ("NULL", pa.string(), None),
        ("count(*)", pa.int64(), 1),
    ],
)
def test_results_have_plain_types_as_advertised(shared, expression, kind, value):
    with shared.connect() as connection, connection.cursor() as cursor:
        advertised = cursor.adbc_execute_schema(f"SELECT {expression} AS v")
        cursor.execute(f"SELECT {expression} AS v")
        result = cursor.fetch_arrow_table()
    assert result.schema == advertised == pa.schema({"v": kind})
    assert tuples(result) == [(value,)]


def test_a_result_of_wide_rows_fits_the_drivers_message_limit(shared):
    assert shared.sql("SELECT repeat('x', 4000) FROM range(8192)").num_rows == 8192


def test_a_catalog_outage_is_an_error_and_not_an_empty_list():
    def fails(sql):
        with gateway.connect() as connection, pytest.raises(Error, match="Unavailable"):
            ask(connection, sql) if sql else tables(connection)

    with ExitStack() as catalog:
        mocks = catalog.enter_context(mock_services())
        mocks.load({"columns": {"dt": "STRING"}})
        with serve(options=mocks.options) as gateway:
            with gateway.connect() as connection:
                assert list(tables(connection, catalog_filter="paimon")) == [("paimon", "db", "t")]
            catalog.close()
            # The statements run in parallel, because each waits for the gateway's retries.
            with ThreadPoolExecutor(4) as pool:
                list(
                    pool.map(
                        fails, [None, "SHOW TABLES", "SELECT * FROM information_schema.tables", "SELECT * FROM db.t"]
                    )
                )


def test_an_endless_query_streams_and_stops_when_its_client_leaves():
    def running():
        return gateway.metrics()["lakemend_statements"]

    with serve(flags=["--http-listen", "127.0.0.1:0"]) as gateway, gateway.connect() as connection:
        with connection.cursor() as cursor:
            cursor.execute("SELECT * FROM range(1000000000000000)")
            assert cursor.fetchone() == (0,)
            assert running() == 1
        wait_until(lambda: running() == 0)
        assert ask(connection, "SELECT 1") == [(1,)]


def test_the_example(gateway, lake):
    create_logs_table(gateway, lake)
    example = REPOSITORY / "examples" / "repair.py"
    printed = subprocess.check_output([sys.executable, example, gateway.url, "logs"], text=True)
    assert printed.splitlines() == ["added dt=a", "added dt=b", "added dt=c", "logs has 6 rows"]
