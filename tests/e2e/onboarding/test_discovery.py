"""`sys.discover_tables`, and the inference behind it."""

import gzip
from datetime import date

import pyarrow as pa
import pytest

from support.adapters.catalog_apis import on_catalogs
from support.file_formats import encode
from support.servers.moto_glue import glue_error

on_all = on_catalogs("embedded", "hive", "glue")
on_one = on_catalogs("embedded", slow=["hive", "glue"])


def actions(found):
    return {name: row["action"] for name, row in found.items()}


@on_all
def test_every_format_is_taken_on_and_a_second_call_changes_nothing(folder):
    kinds = ["avro", "csv", "json", "orc", "parquet"]
    for day in (1, 2):
        folder.put(f"csv/dt={day}/f", f"id,note\n{day},a\n")
        for kind in set(kinds) - {"csv"}:
            folder.write(f"{kind}/dt={day}/f", kind, id=[day], note=["a"])
    before = folder.contents()
    preview = folder.discover(", dry_run => true")
    assert (actions(preview), folder.tables()) == (dict.fromkeys(kinds, "would_create"), [])

    created = folder.discover()
    assert list(created["csv"]) == ["action", "table_name", "location", "definition", "detail"]
    assert actions(created) == dict.fromkeys(kinds, "created")
    assert [row["definition"] for row in created.values()] == [row["definition"] for row in preview.values()]
    for kind in kinds:
        assert folder.tuples(f"SELECT * FROM $DB.{kind} ORDER BY id") == [(1, "a", "1"), (2, "a", "2")], kind
    assert folder.contents() == before

    folder.write("parquet/dt=3/f", id=[3], more=[3])
    assert actions(folder.discover()) == dict.fromkeys(kinds, "exists")
    assert folder.tuples("SELECT * FROM $DB.parquet ORDER BY id") == [(1, "a", "1"), (2, "a", "2")]


@on_all
def test_folders_of_firehose_cloudtrail_and_pyarrow(folder):
    folder.put("firehose/2026/12/24/03/stream-1.gz", gzip.compress(b'{"id": 1}\n'))
    folder.put("firehose/processing-failed/2026/12/24/03/stream-1", '{"rawData": "x"}\n')
    folder.write("trail/AWSLogs/123456789012/CloudTrail/eu-west-1/2026/12/24/f", "json", id=[2])
    folder.write("cities/city=S%C3%A3o%20Paulo/f", id=[3])
    found = folder.discover()
    assert (
        "processing-failed" in found["firehose"]["detail"] and "${dt:%Y/%m/%d}/${hour}" in found["firehose"]["detail"]
    )
    assert folder.tuples("SELECT id, dt, hour FROM $DB.firehose") == [(1, "2026-12-24", "03")]
    assert folder.tuples("SELECT id, account, region, dt FROM $DB.trail") == [
        (2, "123456789012", "eu-west-1", "2026-12-24")
    ]
    assert folder.tuples("SELECT * FROM $DB.cities") == [(3, "São Paulo")]


@on_one
def test_a_directory_that_would_need_a_guess_is_skipped_with_the_reason(folder):
    parquet = encode("parquet", {"id": [1]})
    cases = {
        "formats": ({"dt=1/f": parquet, "dt=2/f": '{"id": 2}\n'}, "several formats"),
        "types": ({"dt=1/f": parquet, "dt=2/f": encode("parquet", {"id": ["x"]})}, "id"),
        "headers": ({"a.csv": "id,n\n1,2\n", "b.csv": "n,id\n2,1\n"}, "by position"),
        "delta": ({"_delta_log/0.json": "{}", "f": parquet}, "Delta"),
        "iceberg": ({"metadata/v1.metadata.json": "{}", "data/f": parquet}, "Iceberg"),
        "streamed": ({"_spark_metadata/0": "v1", "f": parquet}, "Spark streaming"),
        "cases": ({"f.json": '{"a": 1, "A": 2}\n'}, "'a' and 'A'"),
        "several": ({"orders/f": parquet, "people/f": encode("parquet", {"name": ["x"]})}, "several tables"),
        "markers": ({"_SUCCESS": ""}, "no file"),
        "damaged": ({"f": parquet[:-20]}, "damaged/f"),
        "pretty": ({"f.json": '{\n  "id": 1\n}\n'}, "one whole object on each line"),
        "_temporary": ({"f": parquet}, "starts with _"),
    }
    for name, (files, _) in cases.items():
        for path, content in files.items():
            folder.put(f"{name}/{path}", content)
    found = folder.discover()
    for name, (_, cause) in cases.items():
        assert found[name]["action"] == "skipped" and cause in found[name]["detail"], found[name]
    assert folder.tables() == []


@on_one
def test_types_are_widened_so_that_every_value_is_kept(folder):
    folder.write("ints/dt=1/f", id=pa.array([1], pa.int32()))
    folder.write("ints/dt=2/f", id=[2**40], note=["new"])
    folder.put("text/f.csv", "zip,big,day,price\n00501,123456789012345678901234567890,2026-01-02,1\n10001,1,,1.5\n")
    folder.put(
        "events/f", '{"n": 1, "who": {"age": 7}, "later": null}\n{"n": 1.5, "who": {"name": "x"}, "later": true}\n'
    )
    folder.discover()
    assert folder.tuples("SELECT id, note FROM $DB.ints ORDER BY id") == [(1, None), (2**40, "new")]
    assert folder.tuples("SELECT * FROM $DB.text ORDER BY zip") == [
        ("00501", "123456789012345678901234567890", date(2026, 1, 2), 1.0),
        ("10001", "1", None, 1.5),
    ]
    assert folder.tuples("SELECT * FROM $DB.events ORDER BY n") == [
        (1.0, {"age": 7, "name": None}, None),
        (1.5, {"age": None, "name": "x"}, True),
    ]


@on_one
def test_double_is_chosen_only_if_it_keeps_every_digit(folder):
    rows = [
        ("9007199254740993", "12345678901234567.89", "9007199254740993", "0.30000000000000004", "1e999"),
        ("1.5", "1.5", "1", "1.000000000000000056e-01", "1.5"),
    ]
    folder.put("csv/f.csv", "a,b,c,d,e\n" + "".join(",".join(row) + "\n" for row in rows))
    folder.put("json/f", "".join('{{"a": {}, "b": {}, "c": {}, "d": {}, "e": {}}}\n'.format(*row) for row in rows))
    folder.discover()
    for name in ("csv", "json"):
        assert folder.tuples(f"SELECT * FROM $DB.{name} ORDER BY c DESC") == [
            (a, b, int(c), float(d), e) for a, b, c, d, e in rows
        ]


@on_one
def test_a_first_row_is_not_lost_in_silence(folder):
    folder.put("nulls/f.csv", "NULL,NA,a\n1,2,b\n")
    folder.put("doubt/f.csv", "unknown,7\n1,2\n")
    found = folder.discover()
    assert folder.tuples("SELECT col2 FROM $DB.nulls ORDER BY 1") == [("a",), ("b",)]
    assert "could also be a row" in found["doubt"]["detail"]


@on_one
def test_only_the_failures_of_firehose_are_left_out(folder):
    for id, name in enumerate(["payments-ok", "payments-failed"]):
        folder.write(f"t/{name}/f", id=[id])
    folder.discover()
    assert folder.tuples("SELECT * FROM $DB.t ORDER BY id") == [(0, "payments-ok"), (1, "payments-failed")]


@on_one
def test_csv_as_people_save_it_gives_the_same_table(folder):
    clean = "id,note\n1,é\n"
    saved = {
        "clean": clean,
        "crlf": clean.replace("\n", "\r\n"),
        "bom": "\ufeff" + clean,
        "upper": clean.replace("id,note", "ID,Note"),
    }
    saved |= {"semicolon": clean.replace(",", ";"), "tab": clean.replace(",", "\t"), "unended": clean.strip()}
    saved["spaces"] = clean + "  \n"
    for name, text in saved.items():
        folder.put(f"{name}/f.csv", text)
    folder.discover()
    for name in saved:
        assert folder.tuples(f"SELECT * FROM $DB.{name}") == [(1, "é")], name
        assert [column.lower() for column in folder.columns(name)] == ["id", "note"], name


@on_all
def test_a_later_csv_value_that_does_not_fit_is_an_error(folder):
    folder.put("t/a.csv", "id,note\n1,a\n")
    folder.discover()
    folder.put("t/b.csv", "id,note\n2,b\nx7,c\n")
    assert "x7" in folder.error("SELECT id FROM $DB.t")


@on_one
def test_a_missing_database_is_made_and_names_need_no_quotes(folder):
    folder.write("Web-Logs/f", id=[1])
    folder.write("web_logs/f", id=[2])
    folder.write("Sales 2026/f", id=[3])
    rows = folder.rows("CALL sys.discover_tables(location => '$DIR', database => '$DB_new')")
    assert [(row["action"], row["location"].rpartition("/")[2]) for row in rows] == [
        ("created", "Sales 2026"), ("skipped", "Web-Logs"), ("created", "web_logs"),
    ]  # fmt: skip
    assert folder.tuples("SELECT id FROM $DB_new.web_logs UNION ALL SELECT id FROM $DB_new.sales_2026 ORDER BY 1") == [
        (2,),
        (3,),
    ]


@on_one
@pytest.mark.parametrize(("location", "cause"), [("/usr/share", "allow"), ("$DIR/missing", "does not exist")])
def test_a_wrong_location_is_an_error(folder, location, cause):
    assert cause in folder.error(f"CALL sys.discover_tables(location => '{location}', database => '$DB')")


@on_catalogs("glue")
def test_a_table_whose_repair_fails_is_not_left_half_made(folder, glue):
    folder.write("t/dt=1/f", id=[1])
    glue.on("BatchCreatePartition", lambda call: glue_error("AccessDeniedException"))
    assert "dropped again" in folder.discover()["t"]["detail"]
    assert folder.tables() == []
    glue.reset()
    assert actions(folder.discover()) == {"t": "created"}
    assert folder.tuples("SELECT * FROM $DB.t") == [(1, "1")]
