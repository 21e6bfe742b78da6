//! Describes a table as its catalog reports it.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};

use super::format::FileFormat;
use super::{Column, Conventions, Layout, Options, Partition, TableName};
use crate::error::{Result, err};
use crate::metrics::RequestCounters;

pub const MANAGED_OPTION: &str = "metastore.partitioned-table";
pub const FORMAT_OPTION: &str = "file.format";
pub const PATH_OPTION: &str = "path";
pub const NOT_PARTITIONED: &str = "it is not partitioned, so it reads its whole directory and needs no repair.";

/// The columns, keys and options that `CREATE TABLE` declares.
#[derive(Debug, Clone, Default)]
pub struct TableSchema {
    /// All the columns, including the partition columns.
    pub columns: Vec<Column>,
    pub partition_keys: Vec<String>,
    pub primary_keys: Vec<String>,
    pub options: Options,
    pub comment: Option<String>,
}

impl TableSchema {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn column_in_any_case(&self, name: &str) -> Option<&Column> {
        self.column(name).or_else(|| self.columns.iter().find(|it| it.name.to_lowercase() == name.to_lowercase()))
    }

    /// Returns the columns that the table's files hold, which are all but the partition keys.
    pub fn data_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| !self.partition_keys.contains(&column.name))
    }

    pub fn to_arrow(&self) -> SchemaRef {
        Arc::new(Schema::new(self.columns.iter().map(Column::to_arrow).collect::<Vec<_>>()))
    }
}

/// How a query finds a table's files.
#[derive(Debug, Clone)]
pub enum ScanKind {
    /// A Paimon table's snapshots list its files.
    Snapshots,
    /// The files are those in the table's directories.
    Directories,
    /// The table cannot be queried, for this reason.
    Unsupported(String),
}

#[derive(Debug, Clone)]
pub struct TableInfo {
    pub name: TableName,
    /// An identifier that distinguishes the table from an earlier one with the same name.
    pub id: String,
    /// The table's root, as the catalog spells it.
    pub location: String,
    pub schema: TableSchema,
    pub external: bool,
    /// If the catalog does not decide which partitions the table reads, this says why.
    pub unmanaged: Option<String>,
    pub scan: ScanKind,
    /// The format of the files in the table's directories, unless a partition has its own.
    pub format: Arc<FileFormat>,
    /// If the table's own engine lists its directories and ignores the registered partitions, this warns of that.
    pub registration_warning: Option<&'static str>,
    pub conventions: Conventions,
    /// The catalog's own record of the table, in a type that only the code for that catalog knows.
    pub native: Arc<dyn Any + Send + Sync>,
    /// Every later request about the table is counted here.
    pub counters: Arc<RequestCounters>,
}

impl TableInfo {
    pub fn option(&self, key: &str) -> Option<&str> {
        self.schema.options.get(key).map(String::as_str)
    }

    pub fn is_set(&self, key: &str) -> bool {
        self.option(key).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    pub fn is_format_table(&self) -> bool {
        is_format_table(&self.schema.options)
    }

    pub fn is_partitioned(&self) -> bool {
        !self.schema.partition_keys.is_empty()
    }

    /// Returns a partition's directory as a catalog that stores locations spells it.
    pub fn location_of(&self, partition: &Partition) -> String {
        partition.location_under(&self.location)
    }

    pub fn format_of<'a>(&'a self, partition: &'a Partition) -> &'a FileFormat {
        partition.metadata.as_ref().and_then(|metadata| metadata.format.as_ref()).unwrap_or(&self.format)
    }

    pub fn layout(&self) -> Result<Layout> {
        Layout::new(&self.schema, self.conventions)
    }

    /// Returns the layout with its path template. Reading the registered partitions needs none, so a bad template does not
    /// fail [`Self::layout`].
    pub fn templated_layout(&self) -> Result<Layout> {
        self.layout()?.with_template(&self.schema.options)
    }

    /// Returns the layout by which a query finds the partitions, which has the template if it lists their directories.
    pub fn scan_layout(&self) -> Result<Layout> {
        if self.registration_warning.is_some() { self.templated_layout() } else { self.layout() }
    }

    /// Returns the layout, or fails with the reason if the catalog does not manage the table's partitions.
    pub fn managed_layout(&self) -> Result<Layout> {
        match &self.unmanaged {
            Some(reason) => Err(err!(Refused, "{reason}")),
            None => self.templated_layout(),
        }
    }
}

/// Returns whether a Paimon table with these options is one of plain directories.
pub fn is_format_table(options: &Options) -> bool {
    options.get("type").is_some_and(|kind| kind.eq_ignore_ascii_case("format-table"))
}
