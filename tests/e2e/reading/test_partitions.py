"""Which directories and files a query reads, in which format, and the rows that ANALYZE counts in them."""

from datetime import date

import pytest

from support.adapters.catalog_apis import TEXT
from support.file_formats import MARKED_CODECS, encode
from support.reading import (
    CLASSES,
    Error,
    always_everywhere,
    always_on_hive,
    create,
    everywhere,
    on_paimon,
    read,
    with_cases,
    with_file,
)

FORMATS = ["parquet", "orc", "avro", "csv", "json", "text"]
NOTE, DT = {"note": "string"}, {"dt": "string"}


def analyze(table, clause="COMPUTE STATISTICS"):
    rows = table.server.rows(f"ANALYZE TABLE {table.name} {clause}")
    return {row["partition_name"]: (row["file_count"], row["size_bytes"], row["row_count"]) for row in rows}


@everywhere
@pytest.mark.parametrize("kind", FORMATS)
def test_hidden_empty_and_half_copied_files_are_left_out(db, kind):
    data = ["000000_0", "a b+é%41#?.txt", "b._COPYING_.bak", "sub/deeper/c"]
    table = create(db, kind, NOTE, keys=DT)
    for name in [*data, "_hidden", ".hidden", "_temporary/0/d", ".staging/e", "f._COPYING_", "sub/g.gz._COPYING_"]:
        table.put(f"dt=1/{name}", encode(kind, {"note": [name]}))
    table.put("dt=1/empty")
    table.repair()
    assert read(table, "note") == [(name,) for name in data]
    assert read(table, "count(*)") == [(len(data),)]
    assert analyze(table)["dt=1"][2] == len(data)


@always_everywhere
def test_a_missing_directory_has_no_rows_but_a_missing_root_is_an_error(t):
    t.write_and_register("dt=1", "dt=2")
    t.remove("dt=1")
    assert (read(t, "note"), read(t, "note", "dt = '1'")) == ([("dt=2",)], [])
    t.remove("dt=2")
    assert read(t, "count(*)") == [(0,)]
    t.remove("")
    assert [read(t), read(t, "count(*)"), read(t, "note", "dt = '1'")] == [Error(t.key(""))] * 3


@always_everywhere
def test_the_missing_root_of_an_unpartitioned_table_is_an_error(db):
    table = with_file(db, "csv", b"1,a\n")
    table.remove("data")
    assert read(table) == []
    table.remove("")
    assert [read(table), read(table, "count(*)")] == [Error(table.key(""))] * 2


@on_paimon
@pytest.mark.parametrize("keys", ["", "PARTITIONED BY (dt)"], ids=["flat", "partitioned"])
def test_a_new_table_is_empty(db, catalog, keys):
    catalog.owner.rows(f"CREATE TABLE {db.name}.t (id BIGINT, dt STRING) {keys}")
    assert db.server.column(f"SELECT count(*) FROM {db.name}.t") == [0]


@always_on_hive
def test_a_partition_elsewhere_is_read_although_the_root_is_gone(t):
    t.write("../elsewhere")
    t.register_at("1", t.url("../elsewhere"))
    t.remove("")
    assert read(t, "note") == [("../elsewhere",)]


PROJECTION = {"projection.enabled": "true", "projection.dt.type": "enum", "projection.dt.values": "a,b"}
PROJECTION |= {"projection.hr.type": "integer", "projection.hr.range": "0,23"}
SPARK = {"spark.sql.sources.provider": "parquet"}


@always_on_hive
@pytest.mark.parametrize(
    ("engine", "parameters"),
    [("Athena", PROJECTION), ("Spark", SPARK), ("Spark", SPARK | {"spark.sql.partitionProvider": "filesystem"})],
    ids=["projection", "spark", "spark_filesystem"],
)
def test_a_table_whose_engine_lists_directories_is_read_so_and_its_repair_warns(db, engine, parameters):
    table = db.table(keys={"dt": "string", "hr": "int"}, parameters=parameters)
    directories = ["dt=a/hr=1", "dt=a/hr=10", "dt=c%3A/hr=02"]
    table.write(*directories, "_temporary/dt=a/hr=3", "../elsewhere")
    table.register_at("b/1", table.url("../elsewhere"))
    expected = [("dt=a/hr=1", "a", 1), ("dt=a/hr=10", "a", 10), ("dt=c%3A/hr=02", "c:", 2)]
    assert read(table, "note, dt, hr") == expected
    assert table.notes("dt = 'a' AND hr > 2") == ["dt=a/hr=10"]
    added = table.repair()
    assert [(row["action"], engine in row["detail"]) for row in added] == [("added", True)] * 3
    assert read(table, "note, dt, hr") == expected
    table.remove("")
    assert read(table, "count(*)") == Error(table.key(""))


@always_on_hive
@pytest.mark.parametrize(
    "parameters",
    [PROJECTION | {"projection.enabled": "false"}, SPARK | {"spark.sql.partitionProvider": "catalog"}],
    ids=["projection_off", "spark_catalog"],
)
def test_a_table_whose_engine_asks_the_catalog_is_read_so(db, parameters):
    table = db.table(parameters=parameters)
    table.write("dt=a")
    assert table.notes() == []
    assert [(row["action"], row["detail"]) for row in table.repair()] == [("added", None)]
    assert table.notes() == ["dt=a"]


@always_on_hive
@pytest.mark.parametrize(
    ("option", "value"),
    [("storage.location.template", "s3://lake/elsewhere/${dt}"), ("projection.dt.format", "yyyy/MMM/dd")],
)
def test_a_projection_onto_other_directories_is_refused(db, option, value):
    projection = {"projection.enabled": "true", "projection.dt.type": "date", "projection.dt.range": "2026/01/01,NOW"}
    table = db.table(parameters=projection | {option: value})
    table.write("2026/01/02")
    assert read(table) == Error(option)


@always_on_hive
def test_a_projected_date_with_slashes_is_read_as_athena_spells_it(db):
    projection = {"projection.enabled": "true", "projection.dt.type": "date", "projection.dt.format": "yyyy/MM/dd"}
    table = db.table(parameters=projection)
    table.write("dt=2026/01/02", "dt=2026/01/03")
    assert table.notes("dt = '2026/01/02'") == ["dt=2026/01/02"]


@always_on_hive
def test_a_date_that_is_registered_with_a_time_of_midnight_is_that_day(db):
    table = db.table(keys={"dt": "date"})
    table.write("midnight")
    table.write_and_register("dt=2026-01-03")
    table.catalog.register(table, {("2026-01-02 00:00:00",): table.url("midnight")})
    assert table.registered() == ["2026-01-02 00:00:00", "2026-01-03"]
    assert read(table, "dt, note") == [(date(2026, 1, 2), "midnight"), (date(2026, 1, 3), "dt=2026-01-03")]
    assert table.notes("dt = DATE '2026-01-02'") == table.notes("dt < '2026-01-03'") == ["midnight"]


@always_on_hive
def test_each_partition_is_read_and_counted_in_its_own_format(db):
    rows = {"id": [1, 2], "note": ["a", "b"]}
    partitions = {kind: (encode(kind, rows), classes, {}) for kind, classes in CLASSES.items()}
    partitions["bars"] = (b"1|a\n2|b\n", TEXT, {"field.delim": "|"})
    files = {name: content for name, (content, _, _) in partitions.items()}
    # The table's own separator is that of none of its partitions.
    table = with_cases(db, "delimited", files, serde={"field.delim": ";"})
    for name, (_, classes, serde) in partitions.items():
        table.catalog.set_format(table, [name], classes, serde)
    assert read(table, "dt, note", "id = 2") == [(name, "b") for name in sorted(files)]
    assert read(table, "count(*)") == [(2 * len(files),)]
    assert analyze(table) == {f"dt={name}": (1, len(content), 2) for name, content in files.items()}


@always_on_hive
def test_a_partition_in_an_unknown_format_fails_only_the_queries_that_reach_it(t):
    t.write_and_register("dt=1", "dt=2")
    t.catalog.set_format(t, ["2"], (*TEXT[:2], "org.apache.hadoop.hive.serde2.RegexSerDe"), {})
    assert t.notes("dt = '1'") == ["dt=1"]
    assert read(t) == Error("dt=2", "RegexSerDe")


@everywhere
@pytest.mark.parametrize("kind", FORMATS)
def test_analyze_counts_rows_unless_it_is_told_not_to_scan(db, kind):
    small, large = (encode(kind, {"note": ["a"] * count}) for count in (2, 9000))
    if kind in ("csv", "json", "text"):
        large = MARKED_CODECS["gz"](large)
    table = create(db, kind, NOTE, keys=DT)
    for name, content in {"dt=1/a": small, "dt=1/b": large, "dt=2/a": small}.items():
        table.put(name, content)
    table.repair()
    figures = {"dt=1": (2, len(small) + len(large), 9002), "dt=2": (1, len(small), 2)}
    assert analyze(table, "COMPUTE STATISTICS NOSCAN") == {name: (*it[:2], None) for name, it in figures.items()}
    assert analyze(table, "PARTITION (dt = '2') COMPUTE STATISTICS NOSCAN") == {"dt=2": (1, len(small), None)}
    assert analyze(table) == figures
    assert {f"dt={value}": it.stats for value, it in table.stored().items()} == figures


@always_everywhere
def test_analyze_counts_the_rows_of_csv_and_not_its_lines(db):
    content = b'id,note\r\n1,"a\r\nb"\r\n\r\n2,c'
    table = with_cases(db, "csv", {"1": content}, options={"skip.header.line.count": "1"})
    assert analyze(table) == {"dt=1": (1, len(content), 2)}


@everywhere
@pytest.mark.parametrize("kind", ["parquet", "avro", "json"])
def test_a_damaged_file_leaves_the_row_count_of_its_partition_unknown(db, kind):
    whole = encode(kind, {"id": [1, 2]})
    table = with_cases(db, kind, {"cut": whole[:-4], "whole": whole})
    assert analyze(table) == {"dt=cut": (1, len(whole) - 4, None), "dt=whole": (1, len(whole), 2)}
