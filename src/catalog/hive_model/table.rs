//! Interprets a table's record: where its files are, what columns it has, and whether lakemend can repair and read it.

use std::sync::Arc;

use bytes::Bytes;

use super::format::{self, LINE_COUNT_OPTIONS, Serde};
use super::{HivePartition, Parameters, spark, types};
use crate::error::{Result, err};
use crate::metrics::RequestCounters;
use crate::model::format::FileFormat;
use crate::model::{
    ATHENA_TEMPLATE_OPTION, Buckets, Column, ColumnType, Conventions, FORMAT_OPTION, Layout, NOT_PARTITIONED, Options,
    PATH_OPTION, ScanKind, TableInfo, TableName, TableSchema,
};

const PROJECTION: &str = "projection.enabled";
/// The table formats that track their own files. Each has the word that marks its tables, and its name in messages.
const TABLE_FORMATS: [(&str, &str); 5] =
    [("iceberg", "an Iceberg"), ("delta", "a Delta"), ("paimon", "a Paimon"), ("hudi", "a Hudi"), ("hoodie", "a Hudi")];

#[derive(Clone)]
pub struct HiveColumn {
    pub name: String,
    pub type_name: String,
    pub comment: Option<String>,
}

#[derive(Clone)]
pub struct TableRecord {
    pub name: TableName,
    /// The creation time, which distinguishes the table from an earlier one with the same name.
    pub created: String,
    pub kind: String,
    pub location: String,
    pub serde: Serde,
    pub parameters: Parameters,
    pub columns: Vec<HiveColumn>,
    pub keys: Vec<HiveColumn>,
    pub output_format: String,
    pub buckets: Option<Buckets>,
    /// The storage descriptor in its service's own encoding. It is empty until the table has been created.
    pub descriptor: Bytes,
}

pub fn find<'a>(parameters: &'a Parameters, key: &str) -> Option<&'a str> {
    parameters.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value.as_str())
}

impl TableRecord {
    pub(super) fn parameter(&self, key: &str) -> String {
        find(&self.parameters, key).unwrap_or_default().trim().to_ascii_lowercase()
    }

    /// Returns whether the table has a Spark format that Hive lacks. Spark then fills the storage descriptor with
    /// placeholders, and keeps the real values in parameters.
    pub(super) fn has_placeholders(&self) -> bool {
        !self.parameter(spark::PROVIDER).is_empty() && self.serde.input_format.ends_with("SequenceFileInputFormat")
    }

    /// Returns whether Spark's description of the table is the one to follow. A text table that lakemend made has Hive's
    /// too, which says less.
    pub(super) fn is_sparks_own(&self) -> bool {
        let is_text = spark::TEXT_PROVIDERS.contains(&self.parameter(spark::PROVIDER).as_str());
        self.has_placeholders() || (is_text && self.serde.parameters.contains_key(spark::PATH))
    }

    pub(super) fn root(&self) -> &str {
        let sparks = find(&self.serde.parameters, "path").filter(|_| !self.parameter(spark::PROVIDER).is_empty());
        sparks.filter(|_| self.has_placeholders() || self.location.is_empty()).unwrap_or(&self.location)
    }

    /// Returns the reason why the table's rows are not simply the files under its location, or `None` if they are.
    pub fn unsupported_reason(&self) -> Option<String> {
        let (kind, handler) = (self.kind.to_ascii_uppercase(), self.parameter("storage_handler"));
        let mut markers = ["table_type", "classification", spark::PROVIDER].map(|key| self.parameter(key)).to_vec();
        markers.extend([handler.clone(), self.serde.input_format.to_ascii_lowercase()]);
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

    pub(super) fn format(&self) -> Result<FileFormat> {
        if self.is_sparks_own() {
            return format::of_spark_provider(
                &self.parameter(spark::PROVIDER),
                &self.serde.parameters,
                &self.parameters,
            );
        }
        format::of_serde(&self.serde, &Parameters::new(), &self.parameters)
    }

    fn registration_warning(&self) -> Option<&'static str> {
        let is_spark_source = !["", "hive"].contains(&self.parameter(spark::PROVIDER).as_str());
        if self.parameter(PROJECTION) == "true" {
            Some("Athena will not see this change, because the table has partition projection.")
        } else if is_spark_source && self.parameter(spark::PARTITION_PROVIDER) != "catalog" {
            Some(
                "Spark will not see this change, because it lists this table's directories itself. Its own MSCK REPAIR \
                 TABLE makes it use the catalog.",
            )
        } else {
            None
        }
    }

    /// Explains why the partitions that Athena projects cannot be listed, if the table has no template that finds them.
    fn unlistable_projection(&self) -> Option<String> {
        let is_odd = |(key, value): &(&String, &String)| {
            key.eq_ignore_ascii_case(ATHENA_TEMPLATE_OPTION)
                || (key.starts_with("projection.") && key.rsplit('.').next() == Some("format") && value.contains('/'))
        };
        let (key, _) = self.parameters.iter().find(is_odd).filter(|_| self.parameter(PROJECTION) == "true")?;
        Some(format!("it has Athena's partition projection with a {key} that lakemend cannot follow"))
    }

    /// Returns the format's name, as `SHOW CREATE TABLE` gives it.
    fn format_name(&self) -> String {
        if self.is_sparks_own() {
            return self.parameter(spark::PROVIDER);
        }
        let class = format::class_name(&self.serde.input_format);
        match ["parquet", "orc", "avro"].into_iter().find(|format| class.contains(format)) {
            Some(format) => format.to_owned(),
            None if class.is_empty() => Some(self.parameter("classification"))
                .filter(|it| !it.is_empty())
                .unwrap_or_else(|| "unknown".to_owned()),
            None => class.trim_end_matches("inputformat").to_owned(),
        }
    }

    fn data_columns(&self) -> Vec<HiveColumn> {
        let sparks = || types::spark_columns(&spark::schema(&self.parameters)?);
        self.is_sparks_own().then(sparks).flatten().unwrap_or_else(|| self.columns.clone())
    }

    pub fn describe(self, counters: &Arc<RequestCounters>) -> TableInfo {
        let keys: Vec<String> = self.keys.iter().map(|key| key.name.to_lowercase()).collect();
        // Glue's crawlers list a key among the columns too when the files hold it.
        let mut data_columns = self.data_columns();
        data_columns.retain(|column| !keys.contains(&column.name.to_lowercase()));
        let (mut columns, mut unknown_type) = (Vec::new(), None);
        for column in data_columns.iter().chain(&self.keys) {
            // An unknown type only prevents queries, because a repair does not need it.
            let column_type = types::parse(&column.type_name).unwrap_or_else(|| {
                unknown_type.get_or_insert(column);
                ColumnType::STRING
            });
            let comment = column.comment.clone();
            columns.push(Column { comment, ..Column::new(column.name.to_lowercase(), column_type) });
        }

        let (foreign, format) = (self.unsupported_reason(), Arc::new(FileFormat::or_unsupported(self.format())));
        let registration_warning = self.registration_warning().filter(|_| !keys.is_empty());
        let unreadable = match (&*format, unknown_type) {
            (FileFormat::Unsupported(reason), _) => Some(reason.trim_end_matches('.').to_owned()),
            (_, Some(HiveColumn { name, type_name, .. })) => {
                Some(format!("its column {name} has the type {type_name}, which lakemend cannot read"))
            }
            (FileFormat::Avro, _) if data_columns.is_empty() => {
                Some("the catalog has none of its columns, which are only in its Avro schema".to_owned())
            }
            _ => None,
        };
        // Only the options of a repair are kept, as any other parameter could pass for a Paimon option and change the
        // layout.
        let is_ours = |key: &str| {
            key.trim_start_matches("format-table.").starts_with("repair.")
                || key.starts_with("projection.")
                || key.eq_ignore_ascii_case(ATHENA_TEMPLATE_OPTION)
        };
        let mut options: Options = self.parameters.clone().into_iter().filter(|(key, _)| is_ours(key)).collect();
        options
            .extend([(FORMAT_OPTION.to_owned(), self.format_name()), (PATH_OPTION.to_owned(), self.root().to_owned())]);
        let comment = find(&self.parameters, "comment").map(str::to_owned);
        let schema = TableSchema { columns, partition_keys: keys, primary_keys: Vec::new(), options, comment };
        let lacks_template = |_: &String| {
            let layout = Layout::new(&schema, Conventions::HIVE).and_then(|it| it.with_template(&schema.options));
            layout.is_ok_and(|layout| !layout.keys.is_empty() && layout.template.is_none())
        };
        let unreadable = unreadable.or_else(|| self.unlistable_projection().filter(lacks_template));
        let unreadable = unreadable.map(|reason| format!("{reason}. Query it with Spark, Trino or the like."));
        TableInfo {
            location: self.root().to_owned(),
            name: self.name.clone(),
            id: self.created.clone(),
            external: true,
            scan: foreign.clone().or(unreadable).map_or(ScanKind::Directories, ScanKind::Unsupported),
            unmanaged: foreign.or_else(|| schema.partition_keys.is_empty().then(|| NOT_PARTITIONED.to_owned())),
            schema,
            format,
            registration_warning,
            conventions: Conventions::HIVE,
            native: Arc::new(self),
            counters: Arc::clone(counters),
        }
    }
}

pub(super) fn record_of(table: &TableInfo) -> Result<&TableRecord> {
    table.native.downcast_ref().ok_or_else(|| err!(Internal, "{} is not a Hive table", table.name))
}

/// Returns the format of a partition's files, if it is not that of its table.
pub fn own_format(table: &TableInfo, partition: &HivePartition) -> Option<Arc<FileFormat>> {
    let native: &TableRecord = table.native.downcast_ref()?;
    let has_own_serde = partition.serde != native.serde && partition.serde != Serde::default();
    let has_own_counts = LINE_COUNT_OPTIONS.iter().any(|key| partition.parameters.contains_key(*key));
    // Spark reads every partition of a data source with the table's options.
    if !(has_own_serde || has_own_counts) || native.is_sparks_own() {
        return None;
    }
    let serde = if has_own_serde { &partition.serde } else { &native.serde };
    let format = FileFormat::or_unsupported(format::of_serde(serde, &partition.parameters, &native.parameters));
    (format != *table.format).then(|| Arc::new(format))
}

/// Returns the table's storage descriptor, in its service's own encoding. A new partition inherits it.
pub fn inherited_descriptor(table: &TableInfo) -> Result<&Bytes> {
    record_of(table).map(|record| &record.descriptor)
}
