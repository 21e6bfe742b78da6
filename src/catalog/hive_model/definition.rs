//! Writes a table's record as the `CREATE TABLE` that Hive, Athena and lakemend all take.

use super::create::EXTERNAL;
use super::{HiveColumn, TableRecord, statistics, types};
use crate::secrets::is_secret;
use crate::text::{hive_name, hive_string};

fn columns<'a>(columns: impl Iterator<Item = &'a HiveColumn>) -> String {
    let column = |HiveColumn { name, type_name, comment }: &HiveColumn| {
        // The record has the names of fields without quotes.
        let quoted = types::parse(type_name).and_then(|kind| types::spell(&kind, &hive_name).ok());
        let comment = comment.as_ref().map(|text| format!(" COMMENT {}", hive_string(text))).unwrap_or_default();
        format!("{} {}{comment}", hive_name(name), quoted.as_ref().unwrap_or(type_name))
    };
    columns.map(column).collect::<Vec<_>>().join(", ")
}

fn properties<'a>(pairs: impl Iterator<Item = (&'a String, &'a String)>) -> String {
    let pair = |(key, value): (&String, &String)| {
        format!("{} = {}", hive_string(key), hive_string(if is_secret(key) { "***" } else { value }))
    };
    pairs.map(pair).collect::<Vec<_>>().join(", ")
}

pub fn of(record: &TableRecord) -> String {
    let TableRecord { name, serde, parameters, keys, .. } = record;
    let list = |start: &str, items: String| (!items.is_empty()).then(|| format!("{start} ({items})"));
    // Glue's crawlers list a key among the columns too, which no DDL allows.
    let data_columns =
        record.columns.iter().filter(|it| !keys.iter().any(|key| key.name.eq_ignore_ascii_case(&it.name)));
    let is_shown = |key: &str| ![EXTERNAL, "comment"].contains(&key) && !statistics::describes_files(key);
    let (input, output) = (hive_string(&serde.input_format), hive_string(&record.output_format));
    let clauses = [
        Some(format!("CREATE EXTERNAL TABLE {}.{}", hive_name(&name.database), hive_name(&name.table))),
        Some(format!("({})", columns(data_columns))),
        parameters.get("comment").map(|comment| format!("COMMENT {}", hive_string(comment))),
        list("PARTITIONED BY", columns(keys.iter())),
        record.buckets.as_ref().map(ToString::to_string),
        Some(format!("ROW FORMAT SERDE {}", hive_string(&serde.library))),
        list("WITH SERDEPROPERTIES", properties(serde.parameters.iter())),
        Some(format!("STORED AS INPUTFORMAT {input} OUTPUTFORMAT {output}")),
        Some(format!("LOCATION {}", hive_string(record.root()))),
        list("TBLPROPERTIES", properties(parameters.iter().filter(|(key, _)| is_shown(key)))),
    ];
    clauses.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
