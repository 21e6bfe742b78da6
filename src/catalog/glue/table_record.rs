//! Converts between a table's JSON and its record.

use serde_json::{Value, json};

use super::wire::{self, DESCRIPTOR, text};
use crate::catalog::hive_model::{HiveColumn, TableEdit, TableRecord};
use crate::error::Result;
use crate::model::{Buckets, TableName};

/// The members of a `Table` that Glue sets itself, and refuses in a `TableInput`.
const READ_ONLY: [&str; 11] = [
    "CatalogId",
    "CreateTime",
    "CreatedBy",
    "DatabaseName",
    "FederatedTable",
    "IsMaterializedView",
    "IsMultiDialectView",
    "IsRegisteredWithLakeFormation",
    "Status",
    "UpdateTime",
    "VersionId",
];

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// `asked` is the name by which the table was asked for.
pub fn read(table: &Value, asked: &TableName) -> TableRecord {
    let storage = &table[DESCRIPTOR];
    // The record of a resource link has the names of its target, so the requested names are kept in that case.
    let own = |member: &str, asked: &str| {
        table[member].as_str().filter(|own| own.to_lowercase() == asked.to_lowercase()).unwrap_or(asked).to_owned()
    };
    let column = |column: &Value| HiveColumn {
        name: text(&column["Name"]),
        type_name: text(&column["Type"]),
        comment: Some(text(&column["Comment"])).filter(|comment| !comment.is_empty()),
    };
    let buckets = Buckets {
        count: storage["NumberOfBuckets"].as_i64().and_then(|count| count.try_into().ok()).unwrap_or_default(),
        columns: items(&storage["BucketColumns"]).map(text).collect(),
        order: items(&storage["SortColumns"]).map(|order| (text(&order["Column"]), order["SortOrder"] == 1)).collect(),
    };
    TableRecord {
        name: TableName::new(own("DatabaseName", &asked.database), own("Name", &asked.table)),
        created: table["CreateTime"].to_string(),
        kind: text(&table["TableType"]),
        location: text(&storage["Location"]),
        serde: wire::serde(storage),
        output_format: text(&storage["OutputFormat"]),
        buckets: Some(buckets).filter(|buckets| buckets.count > 0 && !buckets.columns.is_empty()),
        parameters: wire::parameters(table),
        columns: items(&storage["Columns"]).map(column).collect(),
        keys: items(&table["PartitionKeys"]).map(column).collect(),
        descriptor: storage.to_string().into(),
    }
}

fn column(HiveColumn { name, type_name, comment }: &HiveColumn) -> Value {
    let mut column = json!({"Name": name, "Type": type_name});
    if let Some(comment) = comment {
        column["Comment"] = comment.as_str().into();
    }
    column
}

/// Builds the `TableInput` of a new table.
pub fn new(record: &TableRecord) -> Value {
    let Buckets { count, columns, order } =
        record.buckets.clone().unwrap_or(Buckets { count: -1, ..Buckets::default() });
    let sorted = |(name, ascends): (String, bool)| json!({"Column": name, "SortOrder": u8::from(ascends)});
    json!({
        "Name": record.name.table,
        "TableType": record.kind,
        "Parameters": record.parameters,
        "PartitionKeys": record.keys.iter().map(column).collect::<Value>(),
        DESCRIPTOR: {
            "Columns": record.columns.iter().map(column).collect::<Value>(),
            "Location": record.location,
            "InputFormat": record.serde.input_format,
            "OutputFormat": record.output_format,
            "SerdeInfo": {"SerializationLibrary": record.serde.library, "Parameters": record.serde.parameters},
            "NumberOfBuckets": count,
            "BucketColumns": columns,
            "SortColumns": order.into_iter().map(sorted).collect::<Value>(),
        },
    })
}

/// Builds the `TableInput` of a table with the changes that `edit` makes to its record.
pub fn edited(table: &Value, name: &TableName, edit: TableEdit<'_>) -> Result<Value> {
    let before = read(table, name);
    let mut record = before.clone();
    edit(&mut record)?;
    let mut input = table.as_object().cloned().unwrap_or_default();
    input.retain(|member, value| !READ_ONLY.contains(&member.as_str()) && !value.is_null());
    input.insert("Parameters".to_owned(), json!(record.parameters));
    if let Some(storage) = input.get_mut(DESCRIPTOR).and_then(Value::as_object_mut) {
        let added = record.columns[before.columns.len()..].iter().map(column);
        storage.insert("Columns".to_owned(), items(&table[DESCRIPTOR]["Columns"]).cloned().chain(added).collect());
        storage.insert("Location".to_owned(), record.location.into());
        if let Some(serde) =
            storage.get_mut("SerdeInfo").and_then(Value::as_object_mut).filter(|_| record.serde != before.serde)
        {
            serde.insert("Parameters".to_owned(), json!(record.serde.parameters));
        }
    }
    Ok(input.into())
}
