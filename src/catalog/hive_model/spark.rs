//! Reads and writes the parameters in which Spark keeps its own description of a table.

use serde_json::{Value, json};

use super::table::find;
use super::{Parameters, types};
use crate::error::{Result, bail, err};
use crate::model::{Buckets, Column, TableSchema};

/// The parameters that describe a data source all start with this.
pub const PREFIX: &str = "spark.sql.sources.";
pub const PROVIDER: &str = "spark.sql.sources.provider";
pub const PARTITION_PROVIDER: &str = "spark.sql.partitionProvider";
/// The SerDe's parameter that Spark takes for the location of a data source.
pub const PATH: &str = "path";
pub const TEXT_PROVIDERS: [&str; 3] = ["csv", "json", "text"];
const SCHEMA: &str = "spark.sql.sources.schema";
/// Older metastores hold no longer value.
const PART_CHARS: usize = 4000;

pub fn schema(parameters: &Parameters) -> Option<String> {
    let parts = (0..).map_while(|part| find(parameters, &format!("{SCHEMA}.part.{part}")));
    Some(find(parameters, SCHEMA).map_or_else(|| parts.collect(), str::to_owned)).filter(|schema| !schema.is_empty())
}

/// Stores a list as Spark does, with its length under `count` and each item under `item` and its number.
fn set_list(parameters: &mut Parameters, count: &str, item: &str, items: Vec<String>) {
    parameters.retain(|key, _| !key.starts_with(&format!("{SCHEMA}.{item}.")));
    if !items.is_empty() {
        parameters.insert(format!("{SCHEMA}.{count}"), items.len().to_string());
    }
    parameters.extend(items.into_iter().enumerate().map(|(at, text)| (format!("{SCHEMA}.{item}.{at}"), text)));
}

fn set_schema(parameters: &mut Parameters, schema: &Value) {
    let characters: Vec<char> = schema.to_string().chars().collect();
    parameters.remove(SCHEMA);
    set_list(parameters, "numParts", "part", characters.chunks(PART_CHARS).map(String::from_iter).collect());
}

/// Describes a table as a data source of Spark.
pub fn describe(
    parameters: &mut Parameters,
    provider: &str,
    table: &TableSchema,
    buckets: Option<Buckets>,
) -> Result<()> {
    let keys = table.partition_keys.iter().filter_map(|key| table.column(key));
    let fields = table.data_columns().chain(keys).map(types::spark_field).collect::<Result<Vec<_>>>()?;
    set_schema(parameters, &json!({"type": "struct", "fields": fields}));
    set_list(parameters, "numPartCols", "partCol", table.partition_keys.clone());
    parameters.insert(PROVIDER.to_owned(), provider.to_owned());
    parameters.insert(PARTITION_PROVIDER.to_owned(), "catalog".to_owned());
    // Spark hashes in another way than Hive, so its buckets must not pass for Hive's.
    if let Some(Buckets { count, columns, order }) = buckets {
        if order.iter().any(|(_, ascends)| !ascends) {
            bail!(Unsupported, "a Spark data source cannot be SORTED BY a column in descending order");
        }
        parameters.insert(format!("{SCHEMA}.numBuckets"), count.to_string());
        set_list(parameters, "numBucketCols", "bucketCol", columns);
        set_list(parameters, "numSortCols", "sortCol", order.into_iter().map(|(name, _)| name).collect());
    }
    Ok(())
}

/// Adds a column to Spark's schema, if the table has one. It goes before the partition keys, which come last.
pub fn add_column(parameters: &mut Parameters, column: &Column, keys: usize) -> Result<()> {
    let Some(text) = schema(parameters) else { return Ok(()) };
    let mut schema: Value = serde_json::from_str(&text).unwrap_or_default();
    let fields = schema.get_mut("fields").and_then(Value::as_array_mut);
    let fields =
        fields.ok_or_else(|| err!(Refused, "its parameter {SCHEMA} is damaged. Add the column with Spark."))?;
    fields.insert(fields.len().saturating_sub(keys), types::spark_field(column)?);
    set_schema(parameters, &schema);
    Ok(())
}
