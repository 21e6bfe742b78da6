//! Turns the definition of a new table, which may be in Hive's words, into Paimon's options.

use std::sync::Arc;

use super::{NativeTable, file_format, normalize_format_options, paimon_schema};
use crate::catalog::hive_model::{Serde, of_serde, plan_record};
use crate::error::{Result, bail};
use crate::model::format::{FileFormat, RowSyntax, TextFormat};
use crate::model::{
    Conventions, FORMAT_OPTION, HIVE_NULL_NAME, KEEP_PATHS_OPTION, Layout, NOT_PARTITIONED, NULL_NAME_OPTION, Options,
    PATH_OPTION, PartitionKey, TEMPLATE_OPTION, TableDefinition, TableInfo, TableName, TableSchema,
};

/// The class of the SerDe that reads a table's text. Each of its properties is an option under this name and a dot.
pub const SERDE_OPTION: &str = "lakemend.serde";
/// The `CLUSTERED BY` clause of a table whose files Hive or Spark has bucketed.
pub const BUCKETS_OPTION: &str = "lakemend.buckets";
/// The formats that only Hive's DDL has.
const HIVE_FORMATS: [&str; 4] = ["textfile", "jsonfile", "sequencefile", "rcfile"];

/// Returns the option for which Paimon's engines would misread a table of the embedded catalog, if it has one.
pub fn why_not_paimons(options: &Options) -> Option<&'static str> {
    let keeps_paths = Conventions::of_embedded(options).stores_locations;
    keeps_paths.then_some(KEEP_PATHS_OPTION).or(options.contains_key(SERDE_OPTION).then_some(SERDE_OPTION))
}

pub fn format_of_serde(options: &Options) -> Option<Result<FileFormat>> {
    let library = options.get(SERDE_OPTION)?.clone();
    let own = |(key, value): (&String, &String)| {
        Some((key.strip_prefix(SERDE_OPTION)?.strip_prefix('.')?.to_owned(), value.clone()))
    };
    let serde = Serde { input_format: String::new(), library, parameters: options.iter().filter_map(own).collect() };
    Some(of_serde(&serde, &[].into(), &options.clone().into_iter().collect()))
}

pub fn plan_table(name: &TableName, definition: TableDefinition, is_embedded: bool) -> Result<TableInfo> {
    let TableDefinition { schema, storage } = &definition;
    let format = schema.options.get(FORMAT_OPTION).map(|format| format.to_ascii_lowercase()).unwrap_or_default();
    let is_hives = storage.serde.is_some()
        || storage.file_classes.is_some()
        || !storage.serde_options.is_empty()
        || HIVE_FORMATS.contains(&format.as_str());
    let buckets = storage.buckets.as_ref().map(|buckets| (BUCKETS_OPTION.to_owned(), buckets.to_string()));
    let mut schema = if is_hives { from_hive(name, definition)? } else { definition.schema };
    schema.options.extend(buckets);
    schema.options = normalize_format_options(std::mem::take(&mut schema.options))?;
    if is_embedded && needs_paths(&schema, is_hives)? {
        schema.options.entry(KEEP_PATHS_OPTION.to_owned()).or_insert_with(|| "true".to_owned());
    }
    let own_option = why_not_paimons(&schema.options).or(schema.options.get(BUCKETS_OPTION).map(|_| BUCKETS_OPTION));
    if let Some(option) = own_option.filter(|_| !is_embedded) {
        let what = match option {
            SERDE_OPTION => "the ROW FORMAT of this table",
            BUCKETS_OPTION => "CLUSTERED BY",
            other => other,
        };
        bail!(Unsupported, "Paimon's engines cannot honour {what}. Use the embedded catalog, Hive Metastore or Glue.");
    }
    Ok(TableInfo {
        name: name.clone(),
        id: String::new(),
        location: schema.options.get(PATH_OPTION).cloned().unwrap_or_default(),
        external: false,
        unmanaged: schema.partition_keys.is_empty().then(|| NOT_PARTITIONED.to_owned()),
        scan: super::scan_kind(&schema.options),
        format: super::described_format(&schema.options),
        registration_warning: None,
        conventions: Conventions::of_embedded(&schema.options),
        native: Arc::new(NativeTable { schema: paimon_schema(&schema)?, schema_id: 0 }),
        counters: Arc::default(),
        schema,
    })
}

/// Returns whether the table has a template, or is one of Hive's with a key of a type that Paimon cannot read.
fn needs_paths(schema: &TableSchema, is_hives: bool) -> Result<bool> {
    let layout = Layout::new(schema, Conventions::HIVE)?.with_template(&schema.options)?;
    Ok(layout.template.is_some() || (is_hives && !layout.keys.iter().all(PartitionKey::is_readable)))
}

fn from_hive(name: &TableName, mut definition: TableDefinition) -> Result<TableSchema> {
    let mut schema = definition.schema.clone();
    // Only the storage is interpreted as Hive would. The columns and the other options are Paimon's business.
    let is_paimons = |key: &str| [NULL_NAME_OPTION, KEEP_PATHS_OPTION, TEMPLATE_OPTION].contains(&key);
    definition.schema.options.retain(|key, _| !is_paimons(key));
    definition.schema.options.entry(PATH_OPTION.to_owned()).or_insert_with(|| "/".to_owned());
    let record = plan_record(name, definition)?;
    let format = of_serde(&record.serde, &[].into(), &record.parameters)?;
    let format_name = match &format {
        FileFormat::Text(TextFormat { syntax, .. }) => {
            let properties =
                record.serde.parameters.into_iter().map(|(key, value)| (format!("{SERDE_OPTION}.{key}"), value));
            schema.options.extend(properties.chain([(SERDE_OPTION.to_owned(), record.serde.library)]));
            if matches!(syntax, RowSyntax::Json(_)) { "json" } else { "csv" }
        }
        columnar => {
            let by_position =
                record.serde.parameters.into_iter().filter(|(key, _)| key.ends_with(".column.index.access"));
            schema.options.extend(by_position);
            columnar.name()
        }
    };
    schema.options.insert(FORMAT_OPTION.to_owned(), format_name.to_owned());
    schema.options.insert("type".to_owned(), "format-table".to_owned());
    if !schema.partition_keys.is_empty() {
        schema.options.entry(NULL_NAME_OPTION.to_owned()).or_insert_with(|| HIVE_NULL_NAME.to_owned());
    }
    if file_format(&schema.options)? != format {
        bail!(Unsupported, "this catalog cannot honour the SERDEPROPERTIES of a {format_name} table. Leave them out.");
    }
    Ok(schema)
}
