"""A query stops when nobody wants its rows, and is refused before it builds what cannot fit."""

import grpc
import pytest

from support.client import STATEMENT_ERRORS
from support.config import limits
from support.costly_statements import ENDLESS, PAST_MEMORY, PAST_VALUE_BYTES, commas, nested
from support.flight import RawFlight, action, query
from support.gateway import serve
from support.processes import wait_until
from support.protobuf import field, read_field

HTTP = ("--http-listen", "127.0.0.1:0")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("costly"), flags=HTTP, config=limits(query_memory_bytes=256 << 20)) as running:
        yield running


def start_computing(server, ticket):
    before, call = server.cpu_seconds(), RawFlight(server).start("DoGet", ticket)
    wait_until(lambda: call.done() or server.cpu_seconds() > before + 1.5)
    assert not call.done(), call.details()
    return call


@pytest.mark.parametrize("name", ENDLESS)
def test_a_query_holds_up_no_other_and_stops_when_its_client_leaves(server, name):
    call = start_computing(server, RawFlight(server).ticket(ENDLESS[name]))
    assert server.column("SELECT count(*) FROM system.repair.runs") == [0]
    assert server.column("SELECT 1") == [1] and server.metrics()["lakemend_statements"] >= 1
    call.cancel()
    wait_until(server.is_idle, 30)


def test_a_query_stops_when_it_is_cancelled(server):
    raw = RawFlight(server)
    info = raw.call("GetFlightInfo", query(ENDLESS["join without keys"]))[0]
    call = start_computing(server, read_field(info, 3, 1))
    raw.call("DoAction", action("CancelFlightInfo", field(1, info)))
    wait_until(server.is_idle, 30)
    with pytest.raises(grpc.RpcError):
        list(call)
    assert call.code().name == "CANCELLED" and "by its client" in call.details()


def test_a_query_an_insert_and_the_filter_of_a_repair_stop_at_run_time(tmp_path):
    for value in range(200):
        (tmp_path / f"lake/t/dt={value}").mkdir(parents=True)
    with serve(tmp_path, config=limits(run_time="2s")) as server:
        server.create("t", tmp_path / "lake/t")
        for statement in (
            ENDLESS["join without keys"],
            f"INSERT INTO t SELECT *, 'a' FROM ({ENDLESS['join without keys']})",
            "MSCK REPAIR TABLE t WHERE levenshtein(repeat('a', 4000) || dt, repeat('b', 4000))"
            + " + levenshtein(repeat('c', 4000) || dt, repeat('d', 4000))" * 20
            + " > 0",
        ):
            assert "limits.run_time" in server.error(statement)
            wait_until(server.is_idle, 30)
        assert server.partitions("t") == []


@pytest.mark.parametrize("name", PAST_VALUE_BYTES)
def test_a_value_that_is_too_costly_is_refused(tmp_path, name):
    with serve(tmp_path) as server:
        assert "limits.value_bytes" in server.error(PAST_VALUE_BYTES[name], "RESOURCE_EXHAUSTED")
        assert server.peak_mib() < 1000


@pytest.mark.parametrize("name", PAST_MEMORY)
def test_values_that_do_not_fit_together_are_refused(tmp_path, name):
    with serve(tmp_path, config=limits(query_memory_bytes=256 << 20)) as server:
        assert "limits.query_memory_bytes" in server.error(PAST_MEMORY[name], "RESOURCE_EXHAUSTED")
        assert server.peak_mib() < 1000


def test_value_bytes_is_the_limit_for_one_value_and_not_for_a_batch(tmp_path):
    with serve(tmp_path, config=limits(value_bytes=1000)) as server:
        assert server.column("SELECT sum(length(repeat('x', 1000 - value % 2))) FROM range(10000)") == [9_995_000]
        assert "repeat would build" in server.error("SELECT repeat('x', 1001)")
        assert "repeat would build" in server.error("SELECT repeat('x', value) FROM range(1002)")
        assert server.column("SELECT CASE WHEN value > 1 THEN repeat('x', 1001) END FROM range(2)") == [None, None]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("repeat('ab', n)", lambda n: "ab" * n),
        ("'<' || lpad(n::TEXT, 40, '.') || NULL::TEXT", lambda _: None),
        ("'<' || lpad(n::TEXT, 40, '.')", lambda n: "<" + str(n).rjust(40, ".")),
        ("replace(repeat('a', n), 'aa', 'xyz')", lambda n: ("a" * n).replace("aa", "xyz")),
        ("range(n) || [n]", lambda n: list(range(n + 1))),
        ("n::TEXT LIKE (n % 10)::TEXT || '%'", lambda n: str(n)[0] == str(n)[-1]),
        ("n::TEXT !~ ('^' || (n % 10))", lambda n: str(n)[0] != str(n)[-1]),
        ("array_agg(n) OVER (ORDER BY n ROWS 1 PRECEDING)", lambda n: [n - 1, n] if n else [0]),
        ("sum(n) OVER (ORDER BY n ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)", lambda n: sum(range(n, 100))),
    ],
)
def test_a_guarded_expression_keeps_its_values_when_its_rows_are_computed_in_pieces(tmp_path, expression, expected):
    with serve(tmp_path, config=limits(value_bytes=5000)) as server:
        rows = server.rows(f"SELECT n, {expression} AS it FROM (SELECT value AS n FROM range(100)) ORDER BY n")
    assert [row["it"] for row in rows] == [expected(n) for n in range(100)]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("n IN (SELECT value * 2 FROM range(2))", [0, 2]),
        ("n IN (SELECT value * 2 FROM range(2)) OR n = 3", [0, 2, 3]),
        ("n NOT IN (SELECT nullif(value, 9) FROM range(2))", [2, 3]),
        ("n NOT IN (SELECT nullif(value, 0) FROM range(2))", []),
        ("NOT EXISTS (SELECT 1 FROM range(3) r WHERE r.value > t.n)", [2, 3]),
    ],
)
def test_a_guarded_join_keeps_its_rows(server, condition, expected):
    assert server.column(f"SELECT n FROM (SELECT value AS n FROM range(4)) t WHERE {condition} ORDER BY n") == expected


def test_a_select_list_that_equals_the_one_below_it_is_applied_again(server):
    assert server.column(nested("SELECT a + 1 AS a FROM ({})", "SELECT value AS a FROM range(1)", 5)) == [5]
    swapped = nested("SELECT b AS a, a AS b FROM ({})", "SELECT value AS a, value + 1 AS b FROM range(1)", 4)
    assert server.rows(swapped) == [{"a": 0, "b": 1}]
    renamed = "SELECT w + w AS v FROM (SELECT v AS w FROM (SELECT max(value) AS v FROM range(9)))"
    assert server.column(f"SELECT v + v AS v FROM ({renamed})") == [32]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("SELECT value || 'x' AS k FROM range(2) GROUP BY ROLLUP (value || 'x') ORDER BY k", ["0x", "1x", None]),
        ("SELECT count(*) FROM range(2) GROUP BY CUBE (value || 'x', value::TEXT LIKE value::TEXT)", [1] * 4 + [2] * 2),
        ("SELECT count(*) FROM range(1000000) a JOIN (SELECT unnest(range(400000)) i) ON value = i", [400_000]),
        ("SELECT count(*) FROM range(9) a JOIN (SELECT unnest(range(1000000)) i) ON value = i", [9]),
        ("SELECT count(*) FROM range(9) JOIN (SELECT unnest(range(max(value))) i FROM range(50000)) ON value = i", [9]),
        (
            "SELECT length(concat(x, x, x)) FROM (SELECT string_agg('abcd', '') x FROM range(500) a, range(100) b)",
            [600_000],
        ),
        ("SELECT length(regexp_replace(repeat('a', 60000), 'a', repeat('b', 2000)))", [61_999]),
        (
            "SELECT a FROM (SELECT array_agg(value) OVER (ORDER BY value) a, row_number() OVER (ORDER BY value DESC) n"
            " FROM (SELECT value % 5 AS value FROM range(3))) WHERE n = 1",
            [[0, 1, 2]],
        ),
    ],
)
def test_an_ordinary_query_with_large_values_or_guarded_parts_is_answered(server, statement, expected):
    assert sorted(server.column(statement), key=lambda value: (value is None, value)) == expected


def test_a_large_constant_is_returned_for_every_row_in_small_batches(server):
    with server.connect() as connection, connection.cursor() as cursor:
        cursor.execute("SELECT repeat('x', 1000000) FROM range(600)")
        assert sum(batch.nbytes for batch in cursor.fetch_record_batch()) >= 600_000_000


@pytest.mark.parametrize("call", ["cast({} AS INT)", "position({})", "not({})", "ARRAY[{}]", "CASE ({}) END"])
def test_a_syntax_error_inside_nested_calls_is_refused(server, call):
    statement = nested(call, "1 +", 30)
    assert "steps of parsing" in server.error(f"SELECT {statement}", "RESOURCE_EXHAUSTED")
    assert server.error(f"CALL sys.repair_partitions(table => 't', filter => '{statement}')")
    assert server.column("SELECT " + nested("cast({} AS INT)", "1", 30)) == [1]


def test_a_large_bound_value_that_is_used_very_often_is_refused(server):
    with server.connect() as connection, connection.cursor() as cursor:
        cursor.execute("SELECT length($1) + length($1)", ["x" * 3_000_000])
        assert cursor.fetchall() == [(6_000_000,)]
        with pytest.raises(STATEMENT_ERRORS, match="each use of its parameter"):
            cursor.execute(f"SELECT {commas('length($1) AS c{}', 100)}", ["x" * 3_000_000])


# The operands have several types, so that each operator needs a cast.
CHAIN = "n" + " + 1.5 + n::INT + (SELECT 1)" * 2 + " + n::SMALLINT - 0.5 + CASE WHEN n > 0 THEN 1 END" * 70
CHAIN_VALUES = [None, 1 + 3.5 * 2 + 1.5 * 70]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        (f"SELECT {CHAIN} FROM numbers ORDER BY n", CHAIN_VALUES),
        (f"SELECT {CHAIN} FROM numbers GROUP BY {CHAIN} ORDER BY 1 NULLS FIRST", CHAIN_VALUES),
        (f"SELECT count(*) FROM numbers GROUP BY ROLLUP (n{' + 0.5' * 70}) ORDER BY 1", [1, 1, 2]),
        (f"SELECT sum(n{' + 0.5' * 70}) FILTER (WHERE n = 9{' OR n + 0.5 > 1' * 70}) FROM numbers", [36]),
        (f"SELECT sum(n{' + 0.5' * 70}) OVER (ORDER BY n{' + 0.5' * 70}) FROM numbers ORDER BY n", [35, 71]),
        (f"SELECT n FROM numbers a WHERE EXISTS (SELECT 1 FROM range(37) WHERE value = 1 + a.n{' + 0.5' * 70})", [0]),
        (f"SELECT n FROM numbers WHERE {' OR '.join(f'n = {n}' for n in range(1, 200))}", [1]),
    ],
    ids=["select list", "group", "grouping set", "aggregate", "window", "subquery", "filter"],
)
def test_a_long_chain_of_operators_keeps_its_value(server, statement, expected):
    assert server.column(f"WITH numbers AS (SELECT value AS n FROM range(2)) {statement}") == expected


@pytest.mark.parametrize(
    "expression", [f"greatest({commas('1' + ' + 1' * 1900, 3)})", f"abs(1{' + 1' * 900}){' + 1' * 900}"], ids=len
)
@pytest.mark.parametrize("statement", ["SELECT {}", "INSERT INTO t SELECT {}", "MSCK REPAIR TABLE t WHERE {} > 0"])
def test_chains_that_would_take_minutes_to_type_are_refused(server, statement, expression):
    assert "steps of typing" in server.error(statement.format(expression), "RESOURCE_EXHAUSTED")
