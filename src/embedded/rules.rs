//! Checks the tables and the names that the embedded catalog is asked to store.

use std::collections::HashMap;

use paimon::spec::{DataField, Schema};

use crate::catalog::paimon::{has_blob, table_schema};
use crate::error::{Result, bail};
use crate::model::{
    Conventions, FORMAT_OPTION, KEEP_PATHS_OPTION, Layout, MANAGED_OPTION, PATH_OPTION, TEMPLATE_OPTION,
    VALUE_ONLY_OPTION, check_name,
};

const FORMATS: [&str; 6] = ["parquet", "orc", "csv", "json", "avro", "text"];

/// Checks a schema and returns the form to store, which has the catalog's defaults. The location is removed, because it
/// is stored separately.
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
    if let Some(field) = schema.fields().iter().find(|field| field.default_value().is_some()) {
        bail!(
            Unsupported,
            "column {} has a default value, which lakemend would not apply. Leave it out.",
            field.name()
        );
    }
    // The built schema is what is checked, because building turns some options into keys and some comments into types.
    let built = build(schema.fields(), schema.partition_keys(), options, schema.comment().map(str::to_owned))?;
    if !schema.primary_keys().is_empty() || !built.primary_keys().is_empty() {
        bail!(Invalid, "a format table has no primary key. Leave it out, or use a rest or filesystem catalog.");
    }
    if built.partition_keys() != schema.partition_keys() {
        bail!(Invalid, "the option partition is not supported. Give the partition keys in the schema.");
    }
    check_columns(&built).map(|()| built)
}

fn check_columns(schema: &Schema) -> Result<()> {
    if schema.fields().len() <= schema.partition_keys().len() {
        bail!(Invalid, "the table needs a column that is not a partition key, because its files hold only those.");
    }
    if let Some(blob) = schema.fields().iter().find(|field| has_blob(field.data_type())) {
        bail!(Invalid, "column {} is a BLOB, which a format table cannot hold. Use BINARY.", blob.name());
    }
    let layout = layout_of(schema)?;
    if layout.conventions.stores_locations && layout.value_only {
        bail!(
            Invalid,
            "{KEEP_PATHS_OPTION} cannot go with {VALUE_ONLY_OPTION}. Use {TEMPLATE_OPTION} in place of that."
        );
    }
    if let Some(key) = layout.keys.iter().find(|key| !key.is_readable() && !layout.conventions.stores_locations) {
        bail!(
            Invalid,
            "Paimon cannot read a format table whose partition key {} is {}. Declare it as STRING, or set \
             {KEEP_PATHS_OPTION} if no Paimon engine needs the table.",
            key.name,
            key.column_type
        );
    }
    Ok(())
}

pub fn layout_of(schema: &Schema) -> Result<Layout> {
    Layout::new(&table_schema(schema), Conventions::of_embedded(schema.options()))
}

/// Builds a schema, and gives its fields new ids.
pub fn build(
    fields: &[DataField],
    partition_keys: &[String],
    options: impl IntoIterator<Item = (String, String)>,
    comment: Option<String>,
) -> Result<Schema> {
    let columns = fields.iter().fold(Schema::builder(), |builder, field| {
        builder.column_with_description(field.name(), field.data_type().clone(), field.description().map(str::to_owned))
    });
    Ok(columns.partition_keys(partition_keys.iter().cloned()).options(options).comment(comment).build()?)
}

pub fn check_new_name(what: &str, name: &str) -> Result<()> {
    check_name(what, name)?;
    // Paimon reads `t$x` as a system table of `t`, and cannot open a path with `?`, `#` or outer spaces.
    if name.contains(['$', '?', '#']) || name.trim() != name {
        bail!(Invalid, "'{name}' cannot name a {what}. Leave out $, ?, # and outer spaces.");
    }
    Ok(())
}
