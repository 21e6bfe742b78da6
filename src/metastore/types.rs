//! Paimon's types as SQL spells them.

use paimon::spec::{DataType, VarCharType};

use crate::text::sql_name;

/// Without `NOT NULL`.
pub fn sql_type(data_type: &DataType) -> String {
    match data_type {
        DataType::VarChar(text) if text.length() == VarCharType::string_type().length() => "STRING".to_owned(),
        DataType::LocalZonedTimestamp(instant) => format!("TIMESTAMP({}) WITH TIME ZONE", instant.precision()),
        DataType::Array(array) => format!("ARRAY<{}>", sql_type(array.element_type())),
        DataType::Map(map) => format!("MAP({}, {})", sql_type(map.key_type()), sql_type(map.value_type())),
        DataType::Row(row) => {
            let fields =
                row.fields().iter().map(|field| format!("{} {}", sql_name(field.name()), sql_type(field.data_type())));
            format!("STRUCT<{}>", fields.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string().trim_end_matches(" NOT NULL").to_owned(),
    }
}

/// A BLOB value may describe any file or URL, which the `paimon` crate would then open as the server.
pub fn has_blob(data_type: &DataType) -> bool {
    match data_type {
        DataType::Blob(_) => true,
        DataType::Array(array) => has_blob(array.element_type()),
        DataType::Multiset(set) => has_blob(set.element_type()),
        DataType::Map(map) => has_blob(map.key_type()) || has_blob(map.value_type()),
        DataType::Row(row) => row.fields().iter().any(|field| has_blob(field.data_type())),
        _ => false,
    }
}
