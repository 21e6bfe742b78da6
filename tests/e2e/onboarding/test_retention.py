"""The ways to unregister or move a partition that has data: each is asked for, capped, journalled and undoable."""

import pytest

from support.adapters.catalog_apis import on_catalogs
from support.adapters.catalog_tables import actions
from support.servers.moto_glue import glue_error

on_all = on_catalogs("embedded", "hive", "glue")
RETAIN = {"repair.retain": "dt >= '2026-01-03'"}
DAYS = [f"dt=2026-01-0{day}" for day in range(1, 6)]


def alter(table, clauses):
    return table.server.rows(f"ALTER TABLE {table.name} {clauses}")


def last_run(table):
    return table.server.runs(f"table_name = '{table.name}'")[-1]


@on_all
def test_add_leaves_out_what_is_not_retained_and_gives_no_row(db):
    table = db.table(parameters=RETAIN)
    table.write(*DAYS)
    assert [row["partition_name"] for row in table.repair()] == DAYS[2:]


@on_all
def test_sync_expires_partitions_and_deletes_no_file(db):
    table = db.table(parameters=RETAIN)
    table.write_and_register(*DAYS, f"dt={db.catalog.null}")
    before = db.contents()
    assert table.changes() == []
    assert table.changes("SYNC PARTITIONS DRY RUN") == [("would_expire", day) for day in DAYS[:2]]
    assert "above the limit of 1" in table.error("SYNC PARTITIONS WITH (max_drops = 1)")
    assert table.changes("DROP PARTITIONS WHERE dt > '2026-01-01'") == [("expired", DAYS[1])]
    rows = table.repair("SYNC PARTITIONS")
    assert actions(rows) == [("expired", DAYS[0])]
    assert (last_run(table)["expired"], last_run(table)["dropped"]) == (1, 0)
    assert table.repair("SYNC PARTITIONS") == []
    assert db.contents() == before
    table.undo(rows)
    assert table.notes() == [DAYS[0], *DAYS[2:], f"dt={db.catalog.null}"]


@on_all
def test_a_value_that_does_not_parse_is_retained(db):
    table = db.table(parameters={"repair.retain": "TRY_CAST(dt AS DATE) > current_date - INTERVAL '30 days'"})
    table.write_and_register("dt=2001-01-01", "dt=2999-01-01", "dt=latest")
    assert table.changes("SYNC PARTITIONS") == [("expired", "dt=2001-01-01")]


@on_all
def test_a_predicate_that_fails_on_a_value_expires_nothing(db):
    table = db.table(parameters={"repair.retain": "CAST(dt AS INT) > 5"})
    table.write_and_register("dt=1", "dt=x")
    assert "repair.retain" in table.error("SYNC PARTITIONS")
    assert table.registered() == ["1", "x"]


@on_all
def test_a_doubtful_retention_is_refused_when_it_is_set(db):
    table = db.table(keys={"dt": "date", "k": "string", "n": "int"})
    for key, predicate, cause in [
        ("repair.retain", "dt >= 20260601", "compares dt with a number"),
        ("repair.retain", "n > 1 AND k BETWEEN 7 AND 10", "compares k with a number"),
        ("repair.retain", "dt IN (1, 2)", "compares dt with a number"),
        ("repair.retain", "CAST(dt AS INT) >= 20260601", "days since 1970"),
        ("repair.retain", "dt >= TRY_CAST(20260601 AS DATE)", "days since 1970"),
        ("repair.retain", "dt >= to_date(20260601)", "days since 1970"),
        ("repair.retain", "count(dt) > 1", "Leave out aggregates"),
        ("repair.retain", "n IN (SELECT 1)", "Leave out aggregates"),
        ("Repair.Retain", "n > 1", "unknown table option"),
    ]:
        assert cause in db.server.error(f"ALTER TABLE {table.name} SET TBLPROPERTIES ('{key}' = '{predicate}')")
    alter(table, "SET TBLPROPERTIES ('repair.retain' = 'dt + 1 >= ''2026-06-01'' AND n > ''7''')")


@on_catalogs("hive", "glue")
def test_a_value_is_not_rounded_to_the_keys_type(db):
    table = db.table(keys={"p": "decimal(3,1)", "ts": "timestamp"})
    table.write_and_register(*(f"p={p}/ts=2026-01-01 00%3A00%3A00" for p in ("1.2", "1.3")))
    for comparison in ["p <= 1.25", "p <= 125e-2", "ts >= '2026-01-01 00:00:00.0000001'"]:
        assert "would be rounded" in db.server.error(f"ALTER TABLE {table.name} DROP PARTITION ({comparison})")
    assert "another spelling" not in db.server.error(f"ALTER TABLE {table.name} DROP PARTITION (p = 1.25)")
    alter(table, "DROP PARTITION (p <= 1.20)")
    assert table.registered() == ["1.3/2026-01-01 00:00:00"]


@on_catalogs("glue")
def test_a_value_is_not_rounded_to_a_float(db):
    table = db.table(keys={"k": "float"})
    table.write_and_register("k=0.1", "k=16777216")
    assert "would be rounded" in db.server.error(f"ALTER TABLE {table.name} DROP PARTITION (k >= 16777217)")
    alter(table, "DROP PARTITION (k <= 0.10)")
    assert table.registered() == ["16777216"]


@on_all
def test_drop_by_comparison_is_typed_and_undoable(db):
    table = db.table(keys={"n": "int", "k": "string"})
    table.write_and_register("n=7/k=a", "n=7/k=b", "n=10/k=a", "n=20/k=a", f"n={db.catalog.null}/k=a")
    before = (db.contents(), table.notes())
    assert actions(alter(table, "DROP PARTITION (n < 10) DRY RUN")) == [
        ("would_drop", "n=7/k=a"),
        ("would_drop", "n=7/k=b"),
    ]
    alter(table, "DROP PARTITION (n < 10, k != 'a'), PARTITION (n >= 20)")
    assert table.registered() == ["10/a", "7/a", f"{db.catalog.null}/a"]
    assert last_run(table)["dropped"] == 2
    table.undo([last_run(table)])
    assert (db.contents(), table.notes()) == before


@on_all
def test_a_doubtful_comparison_drops_nothing(t):
    t.write_and_register(*DAYS)
    for clauses, cause in [
        ("(dt < '2026-01-04') WITH (max_drops = 2)", "above the limit of 2"),
        ("(dt < 20260104)", "in quotes"),
        ("(day < '2026-01-04')", "not a partition key"),
        ("(dt < NULL)", "holds for no partition"),
        ("(dt < '2026-01-02'), PARTITION (dt > '2027')", "no partition with dt > '2027'"),
    ]:
        assert cause in t.server.error(f"ALTER TABLE {t.name} DROP PARTITION {clauses}")
    alter(t, "DROP IF EXISTS PARTITION (dt > '2027')")
    assert t.notes() == DAYS


@on_all
def test_a_partition_that_was_added_by_hand_can_be_undone(t):
    t.write("dt=1")
    alter(t, "ADD PARTITION (dt = '1')")
    assert (last_run(t)["mode"], last_run(t)["added"]) == ("ALTER", 1)
    t.undo([last_run(t)])
    assert (t.registered(), t.files()) == ([], ["dt=1/part.parquet"])


@on_catalogs("hive", "glue")
def test_a_table_that_moved_takes_its_partitions_along_only_when_asked(t):
    t.write("dt=1", "dt=2", "../old/dt=1", "../old/dt=2", "../old/dt=3")
    for value in "123":
        t.register_at(value, t.url(f"../old/dt={value}"))
    assert t.changes("SYNC PARTITIONS") == []
    assert "above the limit of 1" in t.error("SYNC PARTITIONS WITH (on_elsewhere = 'move', max_drops = 1)")
    rows = t.repair("SYNC PARTITIONS WITH (on_elsewhere = 'move')")
    assert actions(rows) == [("moved", "dt=1"), ("moved", "dt=2")]
    assert t.notes() == ["../old/dt=3", "dt=1", "dt=2"]
    t.undo(rows)
    assert t.notes() == ["../old/dt=1", "../old/dt=2", "../old/dt=3"]


@on_catalogs("glue")
@pytest.mark.parametrize(
    ("operation", "statement"),
    [
        ("BatchDeletePartition", "MSCK REPAIR TABLE {} SYNC PARTITIONS WITH (max_drops = 200)"),
        ("BatchDeletePartition", "ALTER TABLE {} DROP PARTITION (dt < '9')"),
        ("BatchUpdatePartition", "MSCK REPAIR TABLE {} WITH (on_elsewhere = 'move', max_drops = 200)"),
    ],
    ids=["expiry", "comparison", "move"],
)
def test_a_run_that_fails_half_way_keeps_every_file_and_can_be_undone(db, glue, operation, statement):
    table = db.table(parameters={"repair.retain": "dt >= '9'"} if "SYNC" in statement else {})
    # Glue takes at most 25 partitions to delete in one call, and 100 to update.
    for value in range(100, 210 if operation == "BatchUpdatePartition" else 130):
        table.write(f"dt={value}", f"../old/dt={value}")
        table.register_at(str(value), table.url(f"../old/dt={value}"))
    files, locations = db.contents(), table.locations()

    def refuse_all_but_the_first_batch(call):
        return glue.forward(call) if "['100']" in str(call.body) else glue_error("AccessDeniedException")

    glue.on(operation, refuse_all_but_the_first_batch)
    db.server.error(statement.format(table.name))
    glue.reset()
    run, changed = last_run(table), set(locations.items()) - set(table.locations().items())
    assert run["status"] == "failed" and 0 < run["expired"] + run["dropped"] + run["moved"] == len(changed)
    assert len(changed) < len(locations)
    table.undo([run])
    assert (db.contents(), table.locations()) == (files, locations)
