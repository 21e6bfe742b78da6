//! What the embedded catalog accepts as a table.

use std::collections::HashMap;

use paimon::spec::Schema;

use crate::error::{Result, bail};
use crate::metastore::{FORMAT_OPTION, MANAGED_OPTION, PATH_OPTION, has_blob};
use crate::partition::{Conventions, Layout};

const FORMATS: [&str; 6] = ["parquet", "orc", "csv", "json", "avro", "text"];

/// The schema to store: with the catalog's defaults, and without the location, which is kept apart.
pub fn admit(schema: &Schema) -> Result<Schema> {
    let mut options: HashMap<String, String> = schema.options().clone();
    options.remove(PATH_OPTION);
    for (key, only) in [("type", "format-table"), (MANAGED_OPTION, "true"), ("format-table.implementation", "paimon")] {
        if let Some(other) = options.get(key).filter(|value| !value.eq_ignore_ascii_case(only)) {
            bail!(
                Invalid,
                "the embedded catalog holds format tables with catalog-managed partitions, so {key} cannot be \
                 '{other}'. Leave the option out, or use a rest or filesystem catalog."
            );
        }
    }
    options.insert("type".to_owned(), "format-table".to_owned());
    // Readers refuse the option on a table with no partitions.
    if schema.partition_keys().is_empty() {
        options.remove(MANAGED_OPTION);
    } else {
        options.insert(MANAGED_OPTION.to_owned(), "true".to_owned());
    }
    let format = options.entry(FORMAT_OPTION.to_owned()).or_insert_with(|| FORMATS[0].to_owned());
    format.make_ascii_lowercase();
    if !FORMATS.contains(&format.as_str()) {
        bail!(Invalid, "'{format}' is not a known {FORMAT_OPTION}. Use one of {}.", FORMATS.join(", "));
    }
    if !schema.primary_keys().is_empty() {
        bail!(Invalid, "a format table has no primary key. Leave it out, or use a rest or filesystem catalog.");
    }
    if schema.fields().len() <= schema.partition_keys().len() {
        bail!(Invalid, "the table needs a column that is not a partition key, because its files hold only those.");
    }
    if let Some(blob) = schema.fields().iter().find(|field| has_blob(field.data_type())) {
        bail!(Invalid, "column {} is a BLOB, which a format table cannot hold. Use BINARY.", blob.name());
    }
    if let Some(key) = Layout::new(schema, Conventions::PAIMON)?.keys.iter().find(|key| !key.is_readable()) {
        bail!(
            Invalid,
            "Paimon cannot read a format table whose partition key {} is {}. Declare it as STRING, and cast it in queries.",
            key.name,
            key.type_name()
        );
    }
    let columns = schema.fields().iter().fold(Schema::builder(), |builder, field| {
        builder.column_with_description(field.name(), field.data_type().clone(), field.description().map(str::to_owned))
    });
    let keyed = columns.partition_keys(schema.partition_keys().iter().cloned());
    Ok(keyed.options(options).comment(schema.comment().map(str::to_owned)).build()?)
}
