//! Describes a table that is to be created, and a change to one that exists.

use std::collections::BTreeMap;

use super::{Column, TableSchema};

#[derive(Debug, Clone, Default)]
pub struct TableDefinition {
    pub schema: TableSchema,
    pub storage: StorageClauses,
}

/// What the DDL of Hive, Athena or Spark says of a table's files.
#[derive(Debug, Clone, Default)]
pub struct StorageClauses {
    /// The classes that `STORED AS INPUTFORMAT ... OUTPUTFORMAT ...` names.
    pub file_classes: Option<[String; 2]>,
    /// The class that `ROW FORMAT` names or stands for.
    pub serde: Option<String>,
    pub serde_options: BTreeMap<String, String>,
    pub buckets: Option<Buckets>,
    /// Whether the format was named with `USING`, as that of a Spark data source is.
    pub is_data_source: bool,
    /// The keys of the table's options that were given in `OPTIONS`, which Spark passes to its reader.
    pub reader_options: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Buckets {
    pub count: i32,
    pub columns: Vec<String>,
    /// The columns by which each bucket is sorted, each with whether it ascends.
    pub order: Vec<(String, bool)>,
}

#[derive(Debug, Clone)]
pub enum TableChange {
    AddColumns(Vec<Column>),
    SetOptions(Vec<(String, String)>),
    UnsetOptions(Vec<String>),
    /// The location is spelled as the catalog is to store it.
    SetLocation(String),
}

/// Writes the clause as `CREATE TABLE` takes it.
impl std::fmt::Display for Buckets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let columns: Vec<String> = self.columns.iter().map(|name| crate::text::hive_name(name)).collect();
        write!(f, "CLUSTERED BY ({})", columns.join(", "))?;
        let sorted = |(name, ascends): &(String, bool)| {
            format!("{} {}", crate::text::hive_name(name), if *ascends { "ASC" } else { "DESC" })
        };
        if !self.order.is_empty() {
            write!(f, " SORTED BY ({})", self.order.iter().map(sorted).collect::<Vec<_>>().join(", "))?;
        }
        write!(f, " INTO {} BUCKETS", self.count)
    }
}
