"""What a repair does about columns that a writer has added."""

import pyarrow as pa
import pytest

from support.adapters.catalog_apis import on_catalogs
from support.file_formats import encode
from support.reading import create

on_all = on_catalogs("embedded", "hive", "glue")
ADD = "WITH (on_new_columns = 'add')"


def table_with(db, files, kind="parquet", **more):
    table = create(db, kind, {"id": "bigint"}, keys={"dt": "string"}, **more)
    for value, content in files.items():
        table.put(f"dt={value}/f", content if isinstance(content, bytes) else encode(kind, content))
    return table


def names(table):
    return sorted(table.server.sql(f"SELECT * FROM {table.name} LIMIT 0").schema.names)


def outline(rows):
    return sorted((row["action"], row["reason"] or "", row["partition_name"]) for row in rows)


@on_catalogs("embedded", "rest", "hive", "glue")
def test_a_new_column_is_reported_previewed_or_added(db):
    table = table_with(db, {1: {"id": [1]}, 2: {"id": [2], "note": ["b"]}})
    reported = table.repair("DRY RUN WITH (on_new_columns = 'report')")
    assert outline(reported)[0] == ("skipped", "new_column", "dt=2")
    assert ("would_add_column", "", "dt=2") in outline(table.repair(f"DRY RUN {ADD}"))
    assert names(table) == ["dt", "id"]
    assert outline(table.repair(ADD)) == [("added", "", "dt=1"), ("added", "", "dt=2"), ("added_column", "", "dt=2")]
    assert db.server.column(f"SELECT note FROM {table.name} ORDER BY id") == [None, "b"]


@on_all
@pytest.mark.parametrize("kind", ["orc", "avro", "json"])
def test_the_tables_default_applies_to_each_format(db, kind):
    table = table_with(db, {1: {"id": [1], "note": ["a"]}}, kind, options={"repair.on-new-columns": "add"})
    table.repair()
    assert table.notes() == ["a"]


@on_all
def test_only_the_partitions_being_added_are_read(db):
    table = table_with(db, {1: {"id": [1], "old": [1]}, 2: b"not a data file"})
    table.repair()
    table.put("dt=3/f", encode("parquet", {"id": [3]}))
    assert outline(table.repair(ADD)) == [("added", "", "dt=3")]


@on_all
def test_a_conflict_is_reported_and_no_column_changes(db):
    table = table_with(db, {1: {"id": ["x"], "a": [1], "b": pa.array([1], pa.int32())}, 2: {"a": ["x"], "b": [2**40]}})
    rows = table.repair(ADD)
    assert [row["reason"] for row in rows if row["action"] == "skipped"] == ["column_conflict"] * 2
    assert names(table) == ["b", "dt", "id"]
    assert db.server.column(f"SELECT b FROM {table.name} ORDER BY b") == [1, 2**40]


@on_catalogs("embedded")
def test_a_csv_column_is_added_only_at_the_end(db):
    at_the_end = table_with(db, {1: b"id,note\n1,a\n"}, "csv", options={"csv.include-header": "true"})
    at_the_end.repair(ADD)
    assert at_the_end.notes() == ["a"]
    in_front = table_with(db, {1: b"note,id\na,1\n"}, "csv", options={"csv.include-header": "true"})
    assert ("skipped", "column_conflict", "dt=1") in outline(in_front.repair(ADD))
    assert names(in_front) == ["dt", "id"]


@on_catalogs("embedded")
def test_a_csv_header_with_another_name_is_a_conflict(db):
    table = table_with(db, {1: b"I D\n1\n", 2: b"price,note\n2,a\n"}, "csv", options={"csv.include-header": "true"})
    assert outline(table.repair(ADD))[2:] == [("skipped", "column_conflict", "dt=2")]
    assert names(table) == ["dt", "id"]


@on_catalogs("hive", "glue")
def test_a_column_that_the_catalog_cannot_hold_keeps_nothing_else_out(db):
    table = table_with(db, {1: {"id": [1], "clock": pa.array([1], pa.time32("ms")), "": [1], "note": ["a"]}})
    assert outline(table.repair(ADD))[2:] == [("skipped", "column_conflict", "dt=1")] * 2
    assert table.notes() == ["a"]
