//! Decodes one data file with the `paimon` crate's readers.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use paimon::catalog::Identifier;
use paimon::io::{FileIOBuilder, FileIOProvider};
use paimon::spec::{BinaryRow, DataField, Schema, TableSchema};
use paimon::{DataSplitBuilder, Table};
use serde_json::json;

use super::Batches;
use crate::error::{Error, Result, err};
use crate::lake::Directory;
use crate::metastore::{MANAGED_OPTION, PATH_OPTION, TableInfo};
use crate::storage::DataFile;

const COMPRESSIONS: [&str; 6] = ["gz", "bz2", "deflate", "snappy", "lz4", "zst"];
/// The crate picks a reader by a file's extension, so it is given every file under a made-up name that has one.
const ALIAS: &str = "lakemend://table";

/// Leads every path to the one real file.
#[derive(Debug)]
struct OneFile(opendal::Operator, String);

#[async_trait]
impl FileIOProvider for OneFile {
    async fn create(&self, _: &str) -> paimon::Result<(opendal::Operator, String)> {
        Ok((self.0.clone(), self.1.clone()))
    }
}

pub struct Reader {
    /// The table's, less its partition columns.
    schema: TableSchema,
    wanted: Vec<DataField>,
    format: String,
}

impl Reader {
    /// `columns` are the names of the data columns to read.
    pub fn new(table: &TableInfo, columns: &[&str]) -> Result<Self> {
        let stored = table
            .schema
            .fields()
            .iter()
            .filter(|field| !table.schema.partition_keys().iter().any(|key| key == field.name()));
        let mut options = table.schema.options().clone();
        options.retain(|key, _| ![PATH_OPTION, MANAGED_OPTION].contains(&key.as_str()) && !key.starts_with("blob"));
        let schema =
            json!({"fields": stored.collect::<Vec<_>>(), "partitionKeys": [], "primaryKeys": [], "options": options});
        let schema: Schema =
            serde_json::from_value(schema).map_err(|error| err!(Internal, "cannot describe the files: {error}"))?;
        let wanted = columns
            .iter()
            .filter_map(|name| schema.fields().iter().find(|field| field.name() == *name))
            .cloned()
            .collect();
        Ok(Self { schema: TableSchema::new(0, &schema), wanted, format: table.file_format() })
    }

    pub fn read(&self, directory: &Directory, file: &DataFile) -> Result<Batches> {
        let (location, format) =
            (format!("{}/{}", directory.location.trim_end_matches('/'), file.path), self.format.clone());
        let explain = move |error: paimon::Error| {
            let error = Error::from(error).context(format!("cannot read {location} as {format}"));
            error.then("If it is not one of the table's files, move it away, or start its name with _.")
        };
        let (operator, path) = directory.store.locate(&format!("{}{}", directory.path, file.path))?;
        let extension = file.path.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
        let is_compressed_text =
            matches!(self.format.as_str(), "csv" | "json" | "text") && COMPRESSIONS.contains(&extension.as_str());
        let alias = if is_compressed_text {
            format!("file.{}.{extension}", self.format)
        } else {
            format!("file.{}", self.format)
        };
        // The type of a file's statistics is private to the crate, so its description can only be deserialized.
        let no_row = BinaryRow::new(0).to_serialized_bytes();
        let no_statistics = json!({"_MIN_VALUES": no_row, "_MAX_VALUES": no_row, "_NULL_COUNTS": []});
        let description = serde_json::from_value(json!({
            "_FILE_NAME": alias, "_FILE_SIZE": file.bytes, "_ROW_COUNT": -1, "_MIN_KEY": [], "_MAX_KEY": [],
            "_KEY_STATS": no_statistics, "_VALUE_STATS": no_statistics, "_MIN_SEQUENCE_NUMBER": 0, "_MAX_SEQUENCE_NUMBER": 0,
            "_SCHEMA_ID": 0, "_LEVEL": 0, "_EXTRA_FILES": [], "_DELETE_ROW_COUNT": 0, "_EMBEDDED_FILE_INDEX": null,
        }));
        let description = description.map_err(|error| err!(Internal, "cannot describe a file: {error}"))?;
        let open = || {
            let io = FileIOBuilder::new("lakemend").with_provider(Arc::new(OneFile(operator, path))).build()?;
            let table =
                Table::new(io, Identifier::new("lakemend", "file"), ALIAS.to_owned(), self.schema.clone(), None);
            let split = DataSplitBuilder::new()
                .with_snapshot(0)
                .with_partition(BinaryRow::new(0))
                .with_bucket(0)
                .with_bucket_path(ALIAS.to_owned())
                .with_total_buckets(1)
                .with_data_files(vec![description])
                .with_raw_convertible(true)
                .build()?;
            let mut builder = table.new_read_builder();
            builder.with_read_type(self.wanted.clone());
            builder.new_read()?.to_arrow(&[split])
        };
        Ok(open().map_err(&explain)?.map_err(explain).boxed())
    }
}
