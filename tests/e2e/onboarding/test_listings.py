"""`SHOW PARTITIONS` with clauses, and the tables `t$partitions`, `t$files` and `t$snapshots`."""

from support.adapters.catalog_apis import on_catalogs
from support.sample_tables import tuples

everywhere = on_catalogs("embedded", "rest", "hive", "glue")


def select(table, columns, suffix, more=""):
    return tuples(table.server.sql(f'SELECT {columns} FROM {table.database.name}."{table.short_name}${suffix}" {more}'))


@everywhere
def test_show_partitions_filters_and_sorts_by_typed_values(db):
    table = db.table(keys={"n": "int"})
    table.write_and_register("n=7", "n=10", "n=20", "n=100")
    show = f"SHOW PARTITIONS {table.name}"
    assert db.server.column(f"{show} WHERE n > 7 ORDER BY n DESC LIMIT 2") == ["n=100", "n=20"]
    assert db.server.column(f"{show} ORDER BY n LIMIT 1") == ["n=7"]
    assert db.server.sql(f"{show} LIMIT 1").schema == db.server.sql(show).schema
    assert "note" in db.server.error(f"{show} WHERE note = 'x'")


@everywhere
def test_small_files_and_empty_partitions_are_one_query_away(t):
    t.write("dt=1", "dt=2")
    t.put("dt=2/tiny", b"abc")
    t.put("dt=2/_SUCCESS")
    t.put("dt=3/")
    t.repair("WITH (collect_statistics = false)")
    t.write("dt=unregistered")
    assert select(t, "dt, location, size_bytes", "files", "WHERE size_bytes < 100") == [("2", t.url("dt=2/tiny"), 3)]
    assert select(t, "dt, count(*)", "files", "GROUP BY dt ORDER BY dt") == [("1", 1), ("2", 2)]
    files = f'{t.database.name}."t$files"'
    assert select(t, "partition_name, location", "partitions", f"WHERE dt NOT IN (SELECT dt FROM {files})") == [
        ("dt=3", t.url("dt=3"))
    ]


@everywhere
def test_partitions_has_the_stored_statistics(t):
    t.write("dt=1")
    t.repair("WITH (collect_statistics = true)")
    assert select(t, "file_count, size_bytes", "partitions") == [t.stored()["1"].stats[:2]]
    assert "snapshots" in t.server.error(f'SELECT * FROM {t.database.name}."t$snapshots"')


def test_a_paimon_table_lists_its_snapshots_and_their_files(warehouse_server, copy_of, lake):
    copy_of("partitioned")
    root = lake / "db.db/partitioned"
    written = sorted(int(path.name.removeprefix("snapshot-")) for path in root.glob("snapshot/snapshot-*"))
    assert sorted(warehouse_server.column('SELECT snapshot_id FROM db."partitioned$snapshots"')) == written
    files = warehouse_server.rows('SELECT * FROM db."partitioned$files"')
    sizes = {path.name: path.stat().st_size for path in root.glob("pt=*/bucket-*/*")}
    assert {row["location"].rpartition("/")[2]: row["size_bytes"] for row in files} == sizes
    partitions = warehouse_server.column('SELECT partition_name FROM db."partitioned$partitions"')
    assert sorted(partitions) == sorted(path.name for path in root.glob("pt=*"))
