"""Creating, changing and dropping databases and tables on every catalog."""

import pytest

from support.adapters.catalog_apis import on_catalogs
from support.servers.moto_glue import glue_error

on_hive_and_glue = on_catalogs("hive", "glue")
on_all = on_catalogs("embedded", "hive", "glue")
CREATE = "CREATE EXTERNAL TABLE $DB.t (id BIGINT) PARTITIONED BY (dt STRING) STORED AS PARQUET LOCATION '$DIR/t'"


@on_hive_and_glue
def test_a_database_is_dropped_only_when_it_is_empty(folder):
    folder.write("t/dt=1/f", id=[1])
    folder.rows("CREATE DATABASE $DB_new")
    folder.rows("CREATE DATABASE IF NOT EXISTS $DB_new")
    assert "already exists" in folder.error("CREATE DATABASE $DB_new")
    folder.rows(CREATE.replace("$DB", "$DB_new"))
    assert "table" in folder.error("DROP DATABASE $DB_new")
    folder.rows("DROP TABLE $DB_new.t")
    folder.rows("DROP DATABASE $DB_new")
    assert (folder.expand("$DB_new"),) not in [row[-1:] for row in folder.tuples("SHOW DATABASES")]
    assert "t/dt=1/f" in folder.contents()


@on_catalogs("hive")
def test_dropping_a_database_leaves_the_files_in_its_directory(folder, hms):
    folder.rows("CREATE DATABASE $DB_new")
    directory = hms.call("get_database", folder.expand("$DB_new")).locationUri.removeprefix("file:")
    with open(f"{directory}/kept", "w") as file:
        folder.rows("DROP DATABASE $DB_new")
    with open(file.name) as kept:
        assert kept.read() == ""


@on_hive_and_glue
@pytest.mark.parametrize("kind", ["EXTERNAL_TABLE", "MANAGED_TABLE"])
def test_dropping_a_table_deletes_no_file(db, kind):
    table = db.table(kind=kind, parameters={"external.table.purge": "true"})
    table.write_and_register("dt=1")
    before = db.contents()
    assert "PURGE" in db.server.error(f"DROP TABLE {table.name} PURGE")
    db.server.rows(f"DROP TABLE {table.name}")
    assert db.server.rows(f"SHOW TABLES IN {db.name}") == []
    assert db.contents() == before


@on_hive_and_glue
def test_a_table_of_another_kind_is_neither_changed_nor_dropped(db):
    table = db.table(parameters={"table_type": "ICEBERG"})
    for statement in [
        "DROP TABLE {}",
        "ALTER TABLE {} ADD COLUMNS (x INT)",
        "ALTER TABLE {} SET TBLPROPERTIES ('a' = 'b')",
    ]:
        assert "iceberg" in db.server.error(statement.format(table.name)).lower()


@on_hive_and_glue
def test_names_have_no_letter_case(folder):
    folder.write("t/dt=1/f", Id=[1])
    folder.rows(CREATE.replace("$DB.t (id", '$DB."Events" ("Id"').replace("(dt", '("DT"'))
    assert folder.tables() == ["events"]
    assert folder.repaired_rows('"EVENTS"') == [(1, "1")]
    assert folder.tuples(f'SELECT "ID" FROM "{folder.database.name.upper()}".events WHERE "Dt" = \'1\'') == [(1,)]
    assert folder.rows('SELECT "ID" + 1 AS "Next" FROM $DB.events ORDER BY "Next"') == [{"Next": 2}]
    # In ORDER BY this name is the alias, so it cannot be taken for the column everywhere.
    assert "Valid fields" in folder.error('SELECT -"ID" AS "ID" FROM $DB.events ORDER BY "ID"')


@on_all
def test_an_added_column_is_null_in_older_files(folder):
    folder.write("t/dt=1/f", id=[1])
    folder.write("t/dt=2/f", id=[2], note=["b"])
    folder.rows(CREATE)
    folder.rows("MSCK REPAIR TABLE $DB.t")
    folder.rows("ALTER TABLE $DB.t ADD COLUMNS (note STRING COMMENT 'free text', tags array<string>)")
    assert folder.tuples("SELECT id, note, tags, dt FROM $DB.t ORDER BY id") == [
        (1, None, None, "1"),
        (2, "b", None, "2"),
    ]
    assert "already has a column" in folder.error("ALTER TABLE $DB.t ADD COLUMNS (extra INT, DT INT)")
    assert "extra" not in folder.columns()


@on_all
def test_properties_are_set_shown_and_unset(folder):
    folder.write("t/dt=1/f", id=[1])
    folder.rows(CREATE)
    folder.rows("ALTER TABLE $DB.t SET TBLPROPERTIES ('team' = 'it''s ours', 'repair.max-drops' = '5')")
    assert folder.properties().items() >= {"team": "it's ours", "repair.max-drops": "5"}.items()
    folder.rows("ALTER TABLE $DB.t UNSET TBLPROPERTIES ('team')")
    assert "team" not in folder.properties()
    assert "no property team" in folder.error("ALTER TABLE $DB.t UNSET TBLPROPERTIES ('team')")
    folder.rows("ALTER TABLE $DB.t UNSET TBLPROPERTIES IF EXISTS ('team')")


@on_all
def test_a_bad_property_is_refused_when_it_is_set(folder):
    folder.write("t/dt=1/f", id=[1])
    folder.rows(CREATE)
    before = folder.properties()
    for key, value, cause in [
        ("repair.path-template", "${day}", "day is not a partition key"),
        ("repair.path-template", "${dt:%Y/%j}", "%j"),
        ("repair.retain", "id > 5", "id"),
        ("repair.retain", "dt >", "repair.retain is not valid"),
        ("repair.retain", "dt > 1 oops", "repair.retain is not valid"),
        ("repair.retain", "false", "the same for every partition"),
        ("repair.on-new-columns", "always", "'ignore', 'report' or 'add'"),
        ("repair.max-drops", "many", "many"),
        ("repair.retian", "x", "repair.retian"),
    ]:
        assert cause in folder.error(f"ALTER TABLE $DB.t SET TBLPROPERTIES ('{key}' = '{value}')"), key
        assert cause in folder.error(
            CREATE.replace(".t ", ".u ").replace("/t'", "/u'") + f" TBLPROPERTIES ('{key}' = '{value}')"
        ), key
    assert (folder.properties(), folder.tables()) == (before, ["t"])


@on_all
def test_a_new_location_is_checked_and_no_file_moves(folder):
    folder.write("t/f", id=[1])
    folder.write("u/f", id=[2])
    folder.rows(CREATE.replace("PARTITIONED BY (dt STRING)", ""))
    before = folder.contents()
    assert "allow" in folder.error("ALTER TABLE $DB.t SET LOCATION '/usr/share'")
    folder.rows("ALTER TABLE $DB.t SET LOCATION '$DIR/u'")
    assert folder.tuples("SELECT id FROM $DB.t") == [(2,)]
    assert folder.contents() == before


@on_hive_and_glue
def test_a_table_outside_the_allowed_roots_is_refused(folder):
    assert "allow" in folder.error(CREATE.replace("$DIR/t", "/usr/share"))
    assert "LOCATION" in folder.error("CREATE TABLE $DB.t (id BIGINT)")
    assert folder.tables() == []


EDITS = ["ADD COLUMNS (extra INT)", "SET TBLPROPERTIES ('a' = 'b')", "UNSET TBLPROPERTIES ('a')"]


@on_catalogs("hive")
def test_an_edit_keeps_the_rest_of_a_metastore_record(db, hms):
    table = db.table(buckets=["id"], parameters={"theirs": "x"}, serde={"own": "y"})
    record = hms.table(*table.path)
    record.retention, record.sd.parameters, record.sd.cols[0].comment = 7, {"k": "v"}, "the key"
    hms.call("alter_table", *table.path, record)
    before = hms.table(*table.path)
    for edit in EDITS:
        db.server.rows(f"ALTER TABLE {table.name} {edit}")
    after = hms.table(*table.path)
    assert after.sd.cols.pop().name == "extra"
    for record in (before, after):
        record.parameters.pop("transient_lastDdlTime")
    assert after == before


@on_catalogs("glue")
def test_an_edit_keeps_the_rest_of_a_glue_record(db, glue):
    columns = [{"Name": "id", "Type": "bigint", "Comment": "the key", "Parameters": {"pii": "no"}}]
    table = db.table(Columns=columns, Parameters={"k": "v"}, AdditionalLocations=["s3://lake/more"], Compressed=True)
    before = db.catalog.descriptor(table)
    for edit in EDITS:
        db.server.rows(f"ALTER TABLE {table.name} {edit}")
    assert db.catalog.descriptor(table) == before | {"Columns": [*columns, {"Name": "extra", "Type": "int"}]}
    assert all(body["VersionId"] for body in glue.bodies("UpdateTable"))


@on_catalogs("glue")
def test_an_edit_that_loses_a_race_is_made_again_on_the_new_version(db, glue, t):
    def change_first(call):
        if len(glue.bodies("UpdateTable")) > 1:
            return glue.forward(call)
        glue.client.update_table(
            DatabaseName=db.name, TableInput=call.body["TableInput"] | {"Parameters": {"theirs": "x"}}
        )
        return glue_error("ConcurrentModificationException")

    glue.on("UpdateTable", change_first)
    db.server.rows(f"ALTER TABLE {t.name} SET TBLPROPERTIES ('ours' = 'y')")
    assert glue.client.get_table(DatabaseName=db.name, Name="t")["Table"]["Parameters"] == {"theirs": "x", "ours": "y"}
    first, second = (body["VersionId"] for body in glue.bodies("UpdateTable"))
    assert first != second


@on_catalogs("glue")
def test_a_column_is_added_once_if_the_reply_is_lost(db, glue, t):
    def lose_first_reply(call):
        reply = (
            glue.forward(call)
            if len(glue.bodies("UpdateTable")) != 2
            else glue_error("ConcurrentModificationException")
        )
        return reply if len(glue.bodies("UpdateTable")) > 1 else None

    glue.on("UpdateTable", lose_first_reply)
    db.server.rows(f"ALTER TABLE {t.name} ADD COLUMNS (extra INT)")
    assert [column["Name"] for column in db.catalog.descriptor(t)["Columns"]] == ["id", "note", "extra"]
