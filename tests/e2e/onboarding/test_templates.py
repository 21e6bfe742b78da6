"""Tables whose directories are named by a path template, or as other writers than Paimon name them."""

import random
import re
from datetime import date, datetime, timedelta

import pytest

from support.adapters.catalog_apis import on_catalogs
from support.http_client import fetch

on_all = on_catalogs("embedded", "hive", "glue")
DAYS = {"repair.path-template": "${dt:%Y/%m/%d}"}


@on_all
def test_date_folders_are_registered_and_the_rest_is_reported(db):
    table = db.table(parameters=DAYS)
    table.write("2026/01/02", "2026/02/30", "2026/1/3", "processing-failed/2026/01/02", "2026/03", "_temporary/0")
    rows = table.repair()
    assert [(row["partition_name"], table.relative(row["location"])) for row in rows if row["action"] == "added"] == [
        ("dt=2026-01-02", "2026/01/02")
    ]
    assert table.skipped(rows) == {
        "2026/02/30": "bad_value", "2026/1": "off_layout", "processing-failed": "off_layout", "2026/03": "too_shallow",
    }  # fmt: skip
    assert table.notes("dt = '2026-01-02'") == ["2026/01/02"]
    assert table.changes("SYNC PARTITIONS") == []


@on_all
def test_only_a_partition_whose_folder_is_gone_is_dropped(db):
    table = db.table(parameters=DAYS)
    table.write("2026/01/01", "2026/01/02", "2026/01/03")
    table.repair()
    table.remove("2026/01/02")
    rows = table.repair("SYNC PARTITIONS")
    assert [(row["action"], row["partition_name"]) for row in rows] == [("dropped", "dt=2026-01-02")]
    table.write("2026/01/02")
    table.undo(rows)
    assert table.notes() == ["2026/01/01", "2026/01/02", "2026/01/03"]


@on_all
def test_setting_a_template_drops_no_partition_that_has_files(db):
    table = db.table(
        parameters={"repair.keep-paths": "true"} if db.catalog.null != "__HIVE_DEFAULT_PARTITION__" else {}
    )
    table.write("dt=2026-01-01", "2026/01/02")
    table.repair()
    db.server.rows(f"ALTER TABLE {table.name} SET TBLPROPERTIES ('repair.path-template' = '${{dt:%Y/%m/%d}}')")
    assert table.changes("SYNC PARTITIONS") == [("added", "dt=2026-01-02")]
    assert table.notes() == ["2026/01/02", "dt=2026-01-01"]


def set_template(table, template):
    return f"ALTER TABLE {table.name} SET TBLPROPERTIES ('repair.path-template' = '{template}')"


@on_all
@pytest.mark.parametrize(("old", "new"), [("%Y/%m", "%Y/%m/%d"), ("%Y/%m/%d", "%Y/%m"), ("%Y/%d/%m", "%Y/%m/%d")])
def test_a_changed_template_never_shows_a_row_twice(db, old, new):
    old, new = (f"${{dt:{form}}}" for form in (old, new))
    table = db.table(parameters={"repair.path-template": old})
    table.write("2026/01/02")
    table.repair()
    assert "register again" in db.server.error(set_template(table, new))
    db.server.rows(f"ALTER TABLE {table.name} DROP PARTITION (dt > '2')")
    dropping = db.server.runs(f"table_name = '{table.name}'")[-1]
    db.server.rows(set_template(table, new))
    assert len(table.changes()) == 1
    assert [row["reason"] for row in table.undo([dropping])] == ["changed_since"]
    assert table.notes() == ["2026/01/02"]


@on_all
def test_a_template_is_unset_only_if_no_row_would_show_twice(db):
    joined, apart = db.table("joined", parameters={"repair.path-template": "dt=${dt:%Y/%m}"}), db.table(parameters=DAYS)
    joined.write("dt=2026/01")
    apart.write("2026/01/02")
    assert len(joined.changes() + apart.changes()) == 2
    unset = "ALTER TABLE {} UNSET TBLPROPERTIES ('repair.path-template')"
    assert "register again" in db.server.error(unset.format(joined.name))
    db.server.rows(unset.format(apart.name))
    assert (apart.changes("SYNC PARTITIONS"), apart.notes()) == ([], ["2026/01/02"])


@on_catalogs("hive", "glue")
def test_a_directory_inside_another_partition_is_a_duplicate(db):
    table = db.table(parameters=DAYS)
    table.write("2026/01/02", "2026/02/03")
    table.register_at("january", table.url("2026/01"))
    assert table.skipped(table.repair()) == {"2026/01/02": "duplicate"}
    assert table.notes() == ["2026/01/02", "2026/02/03"]


@on_all
def test_fixed_levels_and_typed_keys(db):
    template = {"repair.path-template": "AWSLogs/${region}/${dt:%Y/%m/%d}/h${hour}"}
    table = db.table(keys={"region": "string", "dt": "date", "hour": "int"}, parameters=template)
    table.write(
        "AWSLogs/eu-west-1/2026/12/24/h03", "AWSLogs/us-east-1/2026/12/25/h14", "AWSLogs/us-east-1/2026/12/25/hx"
    )
    assert table.skipped(table.repair()) == {"AWSLogs/us-east-1/2026/12/25/hx": "bad_value"}
    assert db.server.rows(f"SELECT region, dt, hour FROM {table.name} WHERE hour = 3") == [
        {"region": "eu-west-1", "dt": date(2026, 12, 24), "hour": 3}
    ]


@on_catalogs("hive", "glue")
def test_athenas_template_is_used_if_it_lies_under_the_root(db):
    inside = db.table(
        "inside", parameters={"storage.location.template": f"{db.catalog.store.url}/{db.name}/inside/x/${{dt}}/"}
    )
    outside = db.table("outside", parameters={"storage.location.template": "s3://other/x/${dt}"})
    for table in (inside, outside):
        table.write("x/1", "dt=2")
    assert (inside.changes(), outside.changes()) == ([("added", "dt=1")], [("added", "dt=2")])


@on_catalogs("embedded", slow=["hive", "glue"])
@pytest.mark.parametrize("form", ["%Y/%m/%d", "%d/%m/%Y", "%Y-%m/%d"])
@pytest.mark.parametrize("kind", ["string", "date"])
def test_a_scoped_run_equals_the_full_one_filtered(db, form, kind):
    chance = random.Random(f"{form} {kind}")
    days = [date(2023, 12, 25) + timedelta(days) for days in sorted(chance.sample(range(450), 30))]
    table = db.table(keys={"k": "string", "dt": kind}, parameters={"repair.path-template": f"${{k}}/${{dt:{form}}}"})
    pairs = [(chance.choice("abc"), day) for day in days]
    table.write(*(f"{k}/{day:{form}}" for k, day in pairs[:20]))
    table.repair()
    table.remove(*(f"{k}/{day:{form}}" for k, day in pairs[:20:3]))
    table.write(*(f"{k}/{day:{form}}" for k, day in pairs[20:]))
    values = {f"k={k}/dt={day}": (k, day) for k, day in pairs}
    full = table.changes("SYNC PARTITIONS DRY RUN WITH (max_drops = 100)")
    assert len(full) == 17
    for _ in range(12):
        (low, high), key = sorted(chance.sample(days, 2)), chance.choice("abc")
        for where, holds in [
            (f"dt >= '{low}'", lambda k, day, low=low: day >= low),
            (f"dt = '{high}' OR dt < '{low}'", lambda k, day, low=low, high=high: day == high or day < low),
            (
                f"k = '{key}' AND dt NOT BETWEEN '{low}' AND '{high}'",
                lambda k, day, it=(key, low, high): k == it[0] and not it[1] <= day <= it[2],
            ),
        ]:
            scoped = table.changes(f"SYNC PARTITIONS WHERE {where} DRY RUN WITH (max_drops = 100)")
            assert scoped == [change for change in full if holds(*values[change[1]])], where


@on_catalogs("embedded")
def test_a_filter_lists_only_the_folders_that_it_can_match(db):
    table = db.table(parameters=DAYS)
    table.write(
        *(f"{year}/{month:02}/{day:02}" for year in (2024, 2025, 2026) for month in range(1, 13) for day in (1, 2))
    )
    plan = db.server.rows(f"EXPLAIN ANALYZE MSCK REPAIR TABLE {table.name} WHERE dt >= '2026-12-02'")
    assert db.server.partitions(table.name) == ["dt=2026-12-02"]
    assert 0 < int(re.search(r"storage_requests=(\d+)", str(plan))[1]) < 10


@on_catalogs("embedded")
def test_keep_paths_takes_any_writers_names_and_keys_of_any_type(db):
    keys = {"city": "string", "at": "timestamp", "price": "decimal(5,2)"}
    table = db.table(keys=keys, parameters={"repair.keep-paths": "true"})
    paths = [
        "city=S%C3%A3o%20Paulo/at=2026-01-02%2003%3A04%3A05/price=1.50",
        "city=New York/at=2026-01-03 00%3A00%3A00/price=2.00",
    ]
    table.write(*paths, "city=__HIVE_DEFAULT_PARTITION__/at=2026-01-04 00%3A00%3A00/price=3.00")
    assert len(table.changes()) == 3
    assert db.server.column(f'SELECT city FROM {table.name} ORDER BY "at"') == ["São Paulo", "New York", None]
    assert db.server.column(f'SELECT "at" FROM {table.name} WHERE price = 1.5') == [datetime(2026, 1, 2, 3, 4, 5)]
    assert table.changes("SYNC PARTITIONS") == []


@on_catalogs("embedded")
def test_a_table_that_keeps_paths_is_neither_served_nor_written(db):
    table = db.table(parameters=DAYS)
    table.write("2026/01/02")
    table.repair()
    status, text = fetch(f"{db.catalog.owner.catalog_url}/v1/lakemend/databases/{db.name}/tables/t", db.catalog.token)
    assert status == 400 and "repair.keep-paths" in text
    for statement in [
        "INSERT INTO {} VALUES (1, 'a', '2026-01-03')",
        "TRUNCATE TABLE {}",
        "ALTER TABLE {} UNSET TBLPROPERTIES ('repair.keep-paths')",
    ]:
        assert "repair." in db.server.error(statement.format(table.name))
    assert table.notes() == ["2026/01/02"]


@on_catalogs("rest")
def test_a_catalog_without_stored_locations_refuses_a_template(folder):
    create = "CREATE TABLE $DB.t (id INT, dt STRING) PARTITIONED BY (dt) WITH ('repair.path-template' = '${dt}')"
    assert "repair.path-template" in folder.error(create)
