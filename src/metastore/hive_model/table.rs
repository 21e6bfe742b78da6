//! What a table's record means: where its files are, what columns it has, and whether it is ours to repair and read.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use paimon::spec::{DataField, DataType, VarCharType};
use serde_json::json;

use super::{Parameters, types};
use crate::error::{Result, err};
use crate::metastore::{Capabilities, FORMAT_OPTION, NOT_PARTITIONED, PATH_OPTION, Reader, TableInfo, TableName};
use crate::metrics::Traffic;

const SPARK_PROVIDER: &str = "spark.sql.sources.provider";
const SPARK_SCHEMA: &str = "spark.sql.sources.schema";
/// Formats that list their own files, by a word in their tables' markers.
const TABLE_FORMATS: [(&str, &str); 5] =
    [("iceberg", "an Iceberg"), ("delta", "a Delta"), ("paimon", "a Paimon"), ("hudi", "a Hudi"), ("hoodie", "a Hudi")];

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub type_name: String,
    pub comment: Option<String>,
}

pub struct TableRecord {
    pub name: TableName,
    /// Tells the table from an earlier one of its name.
    pub created: String,
    pub kind: String,
    pub location: String,
    pub input_format: String,
    pub serde_parameters: Parameters,
    pub parameters: Parameters,
    pub columns: Vec<Column>,
    pub keys: Vec<Column>,
    pub descriptor: Bytes,
}

fn find<'a>(parameters: &'a Parameters, key: &str) -> Option<&'a str> {
    parameters.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value.as_str())
}

impl TableRecord {
    fn parameter(&self, key: &str) -> String {
        find(&self.parameters, key).unwrap_or_default().trim().to_ascii_lowercase()
    }

    /// For a format that Hive lacks, Spark fills the descriptor with stand-ins and keeps the truth in parameters.
    fn is_sparks_own(&self) -> bool {
        !self.parameter(SPARK_PROVIDER).is_empty() && self.input_format.ends_with("SequenceFileInputFormat")
    }

    fn root(&self) -> &str {
        let sparks = find(&self.serde_parameters, "path").filter(|_| !self.parameter(SPARK_PROVIDER).is_empty());
        sparks.filter(|_| self.is_sparks_own() || self.location.is_empty()).unwrap_or(&self.location)
    }

    /// Why the files under its location are not simply its rows, if they are not.
    fn why_foreign(&self) -> Option<String> {
        let (kind, handler) = (self.kind.to_ascii_uppercase(), self.parameter("storage_handler"));
        let mut markers = ["table_type", "classification", SPARK_PROVIDER].map(|key| self.parameter(key)).to_vec();
        markers.extend([handler.clone(), self.input_format.to_ascii_lowercase()]);
        let has = |word: &str| markers.iter().any(|marker| marker.split('.').any(|part| part.starts_with(word)));
        Some(if kind.ends_with("VIEW") {
            "it is a view, which has no directories of its own. Name the tables that it reads.".to_owned()
        } else if let Some((_, format)) = TABLE_FORMATS.iter().find(|(word, _)| has(word)) {
            format!("it is {format} table, whose own metadata says which files it has. Use that format's tools.")
        } else if self.parameter("transactional") == "true" || kind == "GOVERNED" {
            "it is a transactional table, whose files count only once a transaction has committed them. Use the engine that writes it."
                .to_owned()
        } else if !handler.is_empty() {
            format!("its rows are kept by the storage handler {handler}, not in directories. Use that system's tools.")
        } else if self.root().is_empty() {
            "it has no location. Give it one, or name the table that it links to.".to_owned()
        } else {
            return None;
        })
    }

    fn file_format(&self) -> String {
        if self.is_sparks_own() {
            return self.parameter(SPARK_PROVIDER);
        }
        let class = self.input_format.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
        match ["parquet", "orc", "avro"].into_iter().find(|format| class.contains(format)) {
            Some(format) => format.to_owned(),
            None if class.is_empty() => Some(self.parameter("classification"))
                .filter(|it| !it.is_empty())
                .unwrap_or_else(|| "unknown".to_owned()),
            None => class.trim_end_matches("inputformat").to_owned(),
        }
    }

    fn data_columns(&self) -> Vec<Column> {
        let parts = (0..).map_while(|part| find(&self.parameters, &format!("{SPARK_SCHEMA}.part.{part}")));
        let sparks = || {
            types::spark_columns(&find(&self.parameters, SPARK_SCHEMA).map_or_else(|| parts.collect(), str::to_owned))
        };
        self.is_sparks_own().then(sparks).flatten().unwrap_or_else(|| self.columns.clone())
    }

    pub fn describe(self, capabilities: Capabilities, traffic: &Arc<Traffic>) -> Result<TableInfo> {
        let keys: Vec<String> = self.keys.iter().map(|key| key.name.to_lowercase()).collect();
        // Glue's crawlers list a key among the columns too when the files hold it.
        let mut columns = self.data_columns();
        columns.retain(|column| !keys.contains(&column.name.to_lowercase()));
        let (mut fields, mut next_id, mut unknown_type) = (Vec::new(), 0, None);
        for column in columns.iter().chain(&self.keys) {
            // A repair needs no column's type, so the table is still described.
            let data_type = types::parse(&column.type_name, &mut next_id).unwrap_or_else(|| {
                unknown_type.get_or_insert(column);
                DataType::VarChar(VarCharType::string_type())
            });
            next_id += 1;
            fields.push(
                DataField::new(next_id, column.name.to_lowercase(), data_type).with_description(column.comment.clone()),
            );
        }

        let (foreign, format) = (self.why_foreign(), self.file_format());
        let reader = match (&foreign, unknown_type) {
            (Some(reason), _) => Reader::None(reason.clone()),
            _ if format != "parquet" => Reader::None(format!(
                "its format is {format}, and in this catalog lakemend reads only Parquet. Query it with Spark, Trino or the like."
            )),
            (_, Some(Column { name, type_name, .. })) => Reader::None(format!(
                "its column {name} has the type {type_name}, which lakemend cannot read. Query it with Spark, Trino or the like."
            )),
            _ => Reader::Parquet,
        };
        // Any other parameter could pass for a Paimon option, and change the layout.
        let ours =
            self.parameters.iter().filter(|(key, _)| key.trim_start_matches("format-table.").starts_with("repair."));
        let mut options: HashMap<&str, &str> = ours.map(|(key, value)| (key.as_str(), value.as_str())).collect();
        options.extend([(FORMAT_OPTION, format.as_str()), (PATH_OPTION, self.root())]);
        let schema = json!({
            "fields": fields, "partitionKeys": keys, "primaryKeys": [], "options": options,
            "comment": find(&self.parameters, "comment"),
        });
        Ok(TableInfo {
            schema: serde_json::from_value(schema)
                .map_err(|error| err!(Internal, "cannot describe {}: {error}", self.name))?,
            location: self.root().to_owned(),
            name: self.name,
            id: self.created,
            schema_id: 0,
            external: true,
            unmanaged: foreign.or_else(|| keys.is_empty().then(|| NOT_PARTITIONED.to_owned())),
            reader,
            capabilities,
            descriptor: self.descriptor,
            traffic: Arc::clone(traffic),
        })
    }
}
