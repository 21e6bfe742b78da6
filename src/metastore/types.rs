//! Paimon's types as SQL spells them.

use paimon::spec::{
    BinaryType, CharType, DataType, DecimalType, LocalZonedTimestampType, TimeType, TimestampType, VarBinaryType,
    VarCharType,
};

use crate::error::{Result, err};
use crate::text::sql_name;

/// A type with no fields, from Paimon's own spelling. The crate's parser checks no bounds; its constructors do.
pub fn plain_type(spelled: &str) -> Result<DataType> {
    let parsed = serde_json::from_value(spelled.into()).map_err(|error| err!(Invalid, "{error}"))?;
    match &parsed {
        DataType::Decimal(it) => DecimalType::new(it.precision(), it.scale()).map(drop),
        DataType::Char(it) => CharType::new(it.length()).map(drop),
        DataType::VarChar(it) => VarCharType::new(it.length()).map(drop),
        DataType::Binary(it) => BinaryType::new(it.length()).map(drop),
        DataType::VarBinary(it) => VarBinaryType::new(it.length()).map(drop),
        DataType::Time(it) => TimeType::new(it.precision()).map(drop),
        DataType::Timestamp(it) => TimestampType::new(it.precision()).map(drop),
        DataType::LocalZonedTimestamp(it) => LocalZonedTimestampType::new(it.precision()).map(drop),
        _ => Ok(()),
    }?;
    Ok(parsed)
}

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
