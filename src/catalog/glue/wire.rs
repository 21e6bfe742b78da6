//! Reads and builds Glue's JSON messages. A storage descriptor stays raw JSON, so that it is written back unchanged.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::catalog::hive_model::{HivePartition, Parameters, Serde};

/// The members that a `PartitionInput` has besides its values, parameters and storage descriptor.
const TIMES: [&str; 2] = ["LastAccessTime", "LastAnalyzedTime"];
pub const DESCRIPTOR: &str = "StorageDescriptor";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Names {
    #[serde(alias = "DatabaseList", alias = "TableList")]
    pub list: Vec<Named>,
    pub next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Named {
    pub name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Described {
    pub table: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Partitions {
    #[serde(rename = "Partitions")]
    pub list: Vec<Value>,
    pub next_token: Option<String>,
    pub unprocessed_keys: Option<Vec<Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Written {
    pub errors: Option<Vec<ItemError>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ItemError {
    #[serde(default, alias = "PartitionValueList")]
    pub partition_values: Vec<String>,
    #[serde(default)]
    pub error_detail: Value,
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn parameters(owner: &Value) -> Parameters {
    let pairs = owner["Parameters"].as_object().into_iter().flatten();
    pairs.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
}

pub fn serde(storage: &Value) -> Serde {
    Serde {
        input_format: text(&storage["InputFormat"]),
        library: text(&storage["SerdeInfo"]["SerializationLibrary"]),
        parameters: parameters(&storage["SerdeInfo"]),
    }
}

pub fn listed_entry(partition: &Value) -> HivePartition {
    HivePartition {
        values: partition["Values"].as_array().into_iter().flatten().map(text).collect(),
        location: text(&partition[DESCRIPTOR]["Location"]),
        parameters: parameters(partition),
        rest: None,
        serde: serde(&partition[DESCRIPTOR]),
    }
}

pub fn whole_entry(partition: &Value) -> HivePartition {
    let kept = TIMES.into_iter().chain([DESCRIPTOR]).filter(|key| !partition[key].is_null());
    let rest: Map<String, Value> = kept.map(|key| (key.to_owned(), partition[key].clone())).collect();
    HivePartition { rest: Some(rest.into()), ..listed_entry(partition) }
}

/// Builds a `PartitionInput`. A partition with no storage descriptor of its own gets `inherited`, the table's.
pub fn input(entry: &HivePartition, inherited: &Map<String, Value>) -> Value {
    let mut input = entry.rest.as_ref().and_then(Value::as_object).cloned().unwrap_or_default();
    let mut descriptor = input.get(DESCRIPTOR).and_then(Value::as_object).unwrap_or(inherited).clone();
    if entry.rest.is_none() {
        // The table's additional directories do not belong to the new partition.
        descriptor.remove("AdditionalLocations");
    }
    descriptor.insert("Location".to_owned(), entry.location.as_str().into());
    input.insert(DESCRIPTOR.to_owned(), descriptor.into());
    input.insert("Values".to_owned(), entry.values.as_slice().into());
    input.insert("Parameters".to_owned(), serde_json::json!(entry.parameters));
    input.into()
}
