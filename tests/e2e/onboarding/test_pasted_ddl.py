"""The statements that Hive, Athena and Spark print for `SHOW CREATE TABLE`, and lakemend's own."""

import pyarrow as pa
import pytest

from support.adapters.catalog_apis import OPEN_CSV, ORC, PARQUET, TEXT, on_catalogs
from support.file_formats import encode

on_all = on_catalogs("embedded", "hive", "glue")
CSV_PROPERTIES = r"""WITH SERDEPROPERTIES ("separatorChar" = ";", 'quoteChar'='\"', 'escapeChar'='\\')"""
TAGS = pa.array([[("k", "v")]], pa.map_(pa.string(), pa.string()))


def stored_as(classes, serde_properties=""):
    formats = f"STORED AS INPUTFORMAT\n  '{classes[0]}'\nOUTPUTFORMAT\n  '{classes[1]}'"
    return f"ROW FORMAT SERDE\n  '{classes[2]}'\n{serde_properties}\n{formats}"


# Each case has a statement, the file of its one partition, and that file's row.
CASES = {
    "hive parquet": (
        f"""CREATE EXTERNAL TABLE `$DB.t`(
          `id` bigint COMMENT 'the customer\\'s key',
          `tags` map<string,string>,
          `who` struct<age:bigint,names:array<string>>)
        COMMENT 'events'
        PARTITIONED BY (`dt` string COMMENT 'day')
        {stored_as(PARQUET)}
        LOCATION '$DIR/t'
        TBLPROPERTIES ('bucketing_version'='2', 'transient_lastDdlTime'='1767225600');""",
        encode("parquet", {"id": [1], "tags": TAGS, "who": [{"age": 7, "names": ["a"]}]}),
        (1, [("k", "v")], {"age": 7, "names": ["a"]}),
    ),
    "hive buckets": (
        f"""CREATE EXTERNAL TABLE `$DB`.`t`(`id` bigint, `note` varchar(10)) PARTITIONED BY (`dt` string)
        CLUSTERED BY (id) SORTED BY (id ASC) INTO 4 BUCKETS {stored_as(ORC)} LOCATION '$DIR/t'""",
        encode("orc", {"id": [1], "note": ["a"]}),
        (1, "a"),
    ),
    "athena delimited": (
        f"""CREATE EXTERNAL TABLE `$DB.t`(`id` bigint, `note` string) PARTITIONED BY (`dt` string)
        ROW FORMAT DELIMITED FIELDS TERMINATED BY '\\t' LINES TERMINATED BY '\\n'
        STORED AS INPUTFORMAT '{TEXT[0]}' OUTPUTFORMAT '{TEXT[1]}' LOCATION '$DIR/t'
        TBLPROPERTIES ('skip.header.line.count'='1', 'classification'='csv')""",
        b"id\tnote\n1\ta,b\n",
        (1, "a,b"),
    ),
    "athena csv": (
        f"""CREATE EXTERNAL TABLE `$DB.t`(`id` string COMMENT 'from deserializer', `note` string)
        PARTITIONED BY (`dt` string) {stored_as(OPEN_CSV, CSV_PROPERTIES)}
        LOCATION "$DIR/t" """,
        b'1;"a;b"\n',
        ("1", "a;b"),
    ),
    "athena json": (
        """CREATE EXTERNAL TABLE $DB.t (id bigint, note string) PARTITIONED BY (dt string)
        ROW FORMAT SERDE 'org.openx.data.jsonserde.JsonSerDe' WITH SERDEPROPERTIES ('mapping.note'='Text')
        LOCATION '$DIR/t/'""",
        b'{"id": 1, "Text": "a"}\n',
        (1, "a"),
    ),
    "spark csv": (
        """CREATE TABLE spark_catalog.$DB.t (id BIGINT, note STRING COMMENT 'it\\'s text', dt STRING) USING csv
        OPTIONS ('header' = 'true', 'sep' = '|') PARTITIONED BY (dt) COMMENT 'events' LOCATION '$DIR/t'""",
        b"id|note\n1|a,b\n",
        (1, "a,b"),
    ),
    "spark parquet": (
        """CREATE TABLE spark_catalog.$DB.t (id BIGINT, tags MAP<STRING COLLATE UTF8_BINARY, STRING>,
        who STRUCT<age: BIGINT>, dt STRING COLLATE UTF8_BINARY)
        USING parquet PARTITIONED BY (dt) LOCATION '$DIR/t'""",
        encode("parquet", {"id": [1], "tags": TAGS, "who": [{"age": 7}]}),
        (1, [("k", "v")], {"age": 7}),
    ),
}


@on_all
@pytest.mark.parametrize("case", CASES)
def test_a_pasted_statement_makes_the_table_and_ours_pastes_back(folder, case):
    statement, content, row = CASES[case]
    folder.put("t/dt=1/000000_0", content)
    folder.rows(statement)
    assert folder.repaired_rows() == [(*row, "1")]

    [definition] = folder.tuples("SHOW CREATE TABLE $DB.t")
    folder.rows("DROP TABLE $DB.t")
    folder.server.rows(definition[-1])
    assert folder.tuples("SHOW CREATE TABLE $DB.t") == [definition]
    assert folder.repaired_rows() == [(*row, "1")]


@on_all
def test_a_clause_that_cannot_be_honoured_is_refused_by_name(folder):
    folder.write("t/f", id=[1])
    for columns, clause, name in [
        ("id bigint", "STORED BY 'org.apache.hadoop.hive.hbase.HBaseStorageHandler'", "STORED BY"),
        ("id bigint", "SKEWED BY (id) ON (1) STORED AS DIRECTORIES", "SKEWED BY"),
        ("id bigint", "ROW FORMAT DELIMITED LINES TERMINATED BY '|'", "LINES TERMINATED BY"),
        ("id bigint", "USING delta", "delta"),
        ("id bigint, ts timestamp", "PARTITIONED BY (days(ts))", "transform"),
        ("id string COLLATE UTF8_LCASE", "USING parquet", "COLLATE"),
        ("id uniontype<int,string>", "STORED AS ORC", "uniontype"),
        ("id bigint, CONSTRAINT k UNIQUE (id)", "STORED AS ORC", "CONSTRAINT"),
    ]:
        message = folder.error(f"CREATE EXTERNAL TABLE $DB.t ({columns}) {clause} LOCATION '$DIR/t'")
        assert name.lower() in message.lower(), message
    assert folder.tables() == []
