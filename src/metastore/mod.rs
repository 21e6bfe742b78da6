//! What a catalog has registered. There is one file for each kind of catalog, behind [`Metastore`].

mod filesystem;
mod rest;
mod types;
pub mod wire;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
pub use filesystem::FilesystemMetastore;
use paimon::catalog::Identifier;
use paimon::spec::Schema;
pub use rest::RestMetastore;
use serde::{Deserialize, Serialize};
pub use types::{has_blob, sql_type};

use crate::error::{Error, Result, err};
use crate::metrics::Traffic;
use crate::partition::Layout;
use crate::storage::Options;
use crate::text::sql_name;

pub const MANAGED_OPTION: &str = "metastore.partitioned-table";
pub const FORMAT_OPTION: &str = "file.format";
pub const PATH_OPTION: &str = "path";
/// The most partitions that one call may add or drop.
pub const BATCH: usize = 1000;

#[async_trait]
pub trait Metastore: Send + Sync {
    async fn databases(&self) -> Result<Vec<String>>;

    async fn create_database(&self, database: &str) -> Result<()>;

    async fn drop_database(&self, database: &str) -> Result<()>;

    async fn tables(&self, database: &str) -> Result<Vec<String>>;

    /// Later calls about the table count towards `traffic` too.
    async fn describe(&self, name: &TableName, traffic: &Arc<Traffic>) -> Result<TableInfo>;

    async fn create_table(&self, name: &TableName, schema: Schema) -> Result<()>;

    async fn drop_table(&self, name: &TableName) -> Result<()>;

    /// Whether dropping a table deletes its files.
    fn drop_deletes_files(&self) -> bool;

    /// How to reach files: the catalog's options, and any credentials that it vends for the table.
    async fn storage_options(&self, table: Option<&TableInfo>) -> Result<Options>;

    /// The table as the `paimon` crate reads and writes it.
    async fn load(&self, table: &TableInfo) -> Result<paimon::Table>;

    /// One page of partitions. `prefix`, the name of some leading levels, is a hint: others may come too.
    async fn partitions(&self, table: &TableInfo, prefix: Option<&str>, token: Option<&str>) -> Result<PartitionPage>;

    /// Registers those that are missing, replaces any statistics given, and says which it added.
    async fn add_partitions(&self, table: &TableInfo, batch: &[Registration]) -> Result<Vec<bool>>;

    /// Unregisters those that are there, and says which. It deletes no file.
    async fn drop_partitions(&self, table: &TableInfo, names: &[&str]) -> Result<Vec<bool>>;
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl TableName {
    pub fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self { database: database.into(), table: table.into() }
    }

    fn identifier(&self) -> Identifier {
        Identifier::new(&self.database, &self.table)
    }

    /// As a statement must spell it.
    pub fn sql(&self) -> String {
        format!("{}.{}", sql_name(&self.database), sql_name(&self.table))
    }

    pub fn not_found(&self) -> Error {
        err!(
            NotFound,
            "table {self} does not exist. SHOW TABLES FROM {} lists those that do; a name with capitals needs quotes.",
            sql_name(&self.database)
        )
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

pub fn database_not_found(database: &str) -> Error {
    err!(NotFound, "database {database} does not exist. SHOW DATABASES lists those that do.")
}

/// Names become segments of URLs and paths.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let forbidden = |c: char| matches!(c, '/' | '\\') || c.is_control();
    if name.trim().is_empty() || matches!(name, "." | "..") || name.contains(forbidden) || name.len() > 250 {
        return Err(err!(
            Invalid,
            "'{name}' cannot name a {what}. Use 1 to 250 bytes, with no slash or control character."
        ));
    }
    Ok(())
}

#[derive(Debug, Clone)]
pub struct TableInfo {
    pub name: TableName,
    pub id: String,
    /// As the catalog spells it.
    pub location: String,
    pub schema: Schema,
    pub schema_id: i64,
    pub external: bool,
    /// Why the catalog does not decide which partitions the table reads, if it does not.
    pub unmanaged: Option<String>,
    pub traffic: Arc<Traffic>,
}

impl TableInfo {
    pub fn option(&self, key: &str) -> Option<&str> {
        self.schema.options().get(key).map(String::as_str)
    }

    pub fn is_set(&self, key: &str) -> bool {
        self.option(key).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    pub fn is_format_table(&self) -> bool {
        self.option("type").is_some_and(|kind| kind.eq_ignore_ascii_case("format-table"))
    }

    pub fn is_partitioned(&self) -> bool {
        !self.schema.partition_keys().is_empty()
    }

    pub fn file_format(&self) -> String {
        self.option(FORMAT_OPTION).unwrap_or("parquet").to_ascii_lowercase()
    }

    /// The layout of a table whose partitions the catalog manages.
    pub fn managed_layout(&self) -> Result<Layout> {
        match &self.unmanaged {
            Some(reason) => Err(err!(Refused, "{reason}")),
            None => Layout::new(&self.schema),
        }
    }
}

#[derive(Debug, Default)]
pub struct PartitionPage {
    pub registrations: Vec<Registration>,
    /// Registrations whose keys are not the table's, as text. They have no name and no directory.
    pub malformed: Vec<String>,
    pub next: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Registration {
    pub name: String,
    /// Boxed, because most of a million partitions have none.
    pub details: Option<Box<Details>>,
}

impl Registration {
    pub fn new(name: String, details: Details) -> Self {
        Self { name, details: (details != Details::default()).then(|| Box::new(details)) }
    }

    pub fn custom_location(&self) -> Option<&str> {
        self.details.as_ref()?.options.get(PATH_OPTION).map(String::as_str)
    }
}

/// The history stores this as JSON, so its field names are part of the data directory's format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Details {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub statistics: Option<Statistics>,
}

/// A negative figure is unknown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Statistics {
    pub record_count: i64,
    pub file_size_in_bytes: i64,
    pub file_count: i64,
    pub last_file_creation_time: i64,
}

impl Default for Statistics {
    fn default() -> Self {
        Self { record_count: -1, file_size_in_bytes: -1, file_count: -1, last_file_creation_time: -1 }
    }
}
