//! Defines one trait for each capability that a catalog may have.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::WriteOutcome;
use crate::error::{Result, err};
use crate::metrics::RequestCounters;
use crate::model::{
    Column, Location, Partition, PartitionFilterHint, PartitionPage, TableChange, TableDefinition, TableInfo,
    TableName, sort_by_name,
};
use crate::storage::StorageAccess;

/// Lists and describes tables.
#[async_trait]
pub trait TableCatalog: Send + Sync {
    async fn databases(&self) -> Result<Vec<String>>;

    async fn tables(&self, database: &str) -> Result<Vec<String>>;

    /// Lists at least the tables whose names start with `start`.
    async fn tables_starting_with(&self, database: &str, _start: &str) -> Result<Vec<String>> {
        self.tables(database).await
    }

    /// Describes a table. This call and later ones about the table are counted in `counters`.
    async fn describe(&self, name: &TableName, counters: &Arc<RequestCounters>) -> Result<TableInfo>;

    /// Returns the directories that hold a table's files, even if lakemend cannot read the table. A view has none.
    async fn directories(&self, name: &TableName) -> Result<Vec<String>> {
        let location = self.describe(name, &Arc::default()).await?.location;
        Ok(Some(location).filter(|location| !location.is_empty()).into_iter().collect())
    }

    /// Returns all of a table's properties, of which its options may be only a part.
    fn properties(&self, table: &TableInfo) -> BTreeMap<String, String> {
        table.schema.options.clone().into_iter().collect()
    }

    /// Returns the statement that would create the table, if lakemend's own syntax cannot say all of it.
    fn native_definition(&self, _: &TableInfo) -> Option<String> {
        None
    }

    /// Returns the catalog's storage options, with any credentials that it vends for the table.
    async fn storage_access(&self, table: Option<&TableInfo>) -> Result<StorageAccess>;
}

/// The most partitions that one call may take.
#[derive(Debug, Clone, Copy)]
pub struct BatchSizes {
    /// The limit for adding partitions, which also applies to moving them and to storing their statistics.
    pub add: usize,
    pub drop: usize,
}

/// A stream of pages of partitions, in any order.
pub type Pages<'a> = BoxStream<'a, Result<PartitionPage>>;

/// Lists and changes a table's partitions. Each write returns one outcome for each item of its batch, in order.
#[async_trait]
pub trait PartitionCatalog: Send + Sync {
    fn batch_sizes(&self) -> BatchSizes;

    /// Lists at least the wanted partitions. The caller filters them again.
    fn partitions<'a>(&'a self, table: &'a TableInfo, wanted: &'a PartitionFilterHint) -> Pages<'a>;

    /// Returns those of the named partitions that are registered, sorted by name.
    async fn partitions_named(&self, table: &TableInfo, names: &[&str]) -> Result<Vec<Partition>> {
        find_by_listing(self, table, names).await
    }

    /// Returns the partitions of a batch that are still registered at the same location, each with all the metadata
    /// that is needed to restore it after a drop.
    async fn reread(&self, table: &TableInfo, batch: Vec<Partition>) -> Result<Vec<Partition>>;

    /// Registers the partitions that are missing.
    async fn add_partitions(&self, table: &TableInfo, batch: &[Partition]) -> Result<Vec<WriteOutcome>>;

    /// Replaces the statistics of registered partitions. An unknown number clears the stored one, except in a REST
    /// catalog that is not lakemend's, where the protocol keeps the stored one.
    async fn store_statistics(&self, table: &TableInfo, batch: &[Partition]) -> Result<Vec<WriteOutcome>>;

    /// Points registered partitions at the locations in the batch, and replaces their statistics.
    async fn move_partitions(&self, _: &TableInfo, _: &[Partition]) -> Result<Vec<WriteOutcome>> {
        Err(err!(Unsupported, "this catalog cannot move a partition. Drop it, and add it again."))
    }

    /// Unregisters those of the named partitions that are registered. It deletes no file.
    async fn drop_partitions(&self, table: &TableInfo, names: &[&str]) -> Result<Vec<WriteOutcome>>;
}

/// Creates, changes and drops databases and tables.
#[async_trait]
pub trait DdlCatalog: Send + Sync {
    async fn create_database(&self, database: &str) -> Result<()>;

    async fn drop_database(&self, database: &str) -> Result<()>;

    /// Checks a definition, and describes the table that it would make. It sends no request.
    fn plan_table(&self, name: &TableName, definition: TableDefinition) -> Result<TableInfo>;

    /// Creates a table that [`Self::plan_table`] has described.
    async fn create_table(&self, planned: &TableInfo) -> Result<()>;

    /// Fails if [`Self::alter_table`] would refuse to add this column. It sends no request.
    fn check_new_column(&self, _: &TableInfo, _: &Column) -> Result<()> {
        Ok(())
    }

    async fn alter_table(&self, _: &TableInfo, _: &TableChange) -> Result<()> {
        Err(err!(Unsupported, "lakemend cannot alter a table of this catalog. Use Spark, Flink or the like."))
    }

    async fn drop_table(&self, name: &TableName) -> Result<()>;

    /// Returns whether the catalog itself deletes the files of a table that it drops.
    fn drop_deletes_files(&self) -> bool;
}

/// A table's root, or the custom location of one of its partitions.
pub struct StoredLocation {
    pub table: TableName,
    pub partition: Option<String>,
    pub location: String,
}

/// Lists and changes locations directly. The embedded catalog has these calls, and Paimon's REST protocol does not.
#[async_trait]
pub trait LocationCatalog: Send + Sync {
    /// Returns every table's root and every custom partition location, as they are stored.
    async fn locations(&self) -> Result<Vec<StoredLocation>>;

    /// Returns the location that a new table of this name gets if it specifies none.
    async fn default_location(&self, name: &TableName) -> Result<Location>;

    async fn set_table_location(&self, name: TableName, location: Location) -> Result<()>;
}

/// Finds the named partitions by listing a few prefixes of their names, or the whole table if there are too many.
pub(super) async fn find_by_listing<C: PartitionCatalog + ?Sized>(
    catalog: &C,
    table: &TableInfo,
    names: &[&str],
) -> Result<Vec<Partition>> {
    const MAX_PREFIXES: usize = 16;
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let prefixes = |levels: usize| -> BTreeSet<String> {
        names.iter().map(|name| name.split('/').take(levels).collect::<Vec<_>>().join("/")).collect()
    };
    let longest = (1..=table.schema.partition_keys.len()).rev().map(prefixes).find(|all| all.len() <= MAX_PREFIXES);
    let mut selection = PartitionFilterHint::default();
    selection.prefixes.extend(longest.into_iter().flatten());

    let wanted: HashSet<&str> = names.iter().copied().collect();
    let (mut pages, mut found) = (catalog.partitions(table, &selection), Vec::new());
    while let Some(page) = pages.try_next().await? {
        found.extend(page.partitions.into_iter().filter(|partition| wanted.contains(partition.name.as_str())));
    }
    sort_by_name(&mut found);
    Ok(found)
}
