//! Implements Hive's model of tables and partitions, which Hive Metastore and Glue share. The two differ only in their
//! calls, which are behind [`HiveApi`].

mod create;
mod ddl;
mod definition;
mod filter;
mod format;
mod spark;
mod statistics;
mod table;
mod types;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
pub use create::plan_record;
pub use ddl::TableEdit;
pub use filter::{Dialect, partition_filter};
pub use format::{Serde, of_serde};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
pub use statistics::statistics_in;
pub use table::{HiveColumn, TableRecord, inherited_descriptor};

use super::{BatchSizes, Catalog, Pages, PartitionCatalog, TableCatalog, WriteOutcome};
use crate::error::{Result, err};
use crate::metrics::RequestCounters;
use crate::model::{
    Conventions, Options, Partition, PartitionFilterHint, PartitionMetadata, PartitionPage, TableInfo, TableName, join,
    partition_name,
};
use crate::storage::StorageAccess;

pub type Parameters = BTreeMap<String, String>;

/// A partition's record. The history stores it as JSON, so its field names are part of the data directory's format.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HivePartition {
    pub values: Vec<String>,
    /// The partition's location, which is empty if it has none.
    pub location: String,
    pub parameters: Parameters,
    /// The rest of the record, in the service's own encoding. Listings leave it out. A partition that is created
    /// without it inherits its table's storage descriptor.
    pub rest: Option<serde_json::Value>,
    /// This is only read. What is written back is the copy in `rest`.
    #[serde(skip)]
    pub serde: Serde,
}

impl HivePartition {
    /// Returns the partition's name, or `None` unless it has exactly one value for each key.
    pub fn name(&self, table: &TableInfo) -> Option<String> {
        let keys = &table.schema.partition_keys;
        (keys.len() == self.values.len()).then(|| Conventions::HIVE.escaping.join(keys.iter().zip(&self.values)))
    }
}

pub fn by_name(table: &TableInfo, entries: impl IntoIterator<Item = HivePartition>) -> HashMap<String, HivePartition> {
    entries.into_iter().filter_map(|entry| Some((entry.name(table)?, entry))).collect()
}

/// The calls of a catalog that follows Hive's model. Each write returns an outcome for every item, in order.
#[async_trait]
pub trait HiveApi: Send + Sync + 'static {
    const BATCH_SIZES: BatchSizes;

    async fn databases(&self) -> Result<Vec<String>>;

    async fn tables(&self, database: &str) -> Result<Vec<String>>;

    async fn table(&self, name: &TableName, counters: &RequestCounters) -> Result<TableRecord>;

    async fn create_database(&self, database: &str) -> Result<()>;

    /// Drops a database that has no tables, and deletes no file.
    async fn drop_database(&self, database: &str) -> Result<()>;

    async fn create_table(&self, record: &TableRecord) -> Result<()>;

    /// Reads a table's record, and writes it back with the parameters, the location and the appended columns that `edit`
    /// gives it. Every other field stays as it was. `edit` may be called again if another client gets in between.
    async fn edit_table(&self, name: &TableName, edit: TableEdit<'_>) -> Result<()>;

    /// Drops a table, and deletes no file.
    async fn drop_table(&self, name: &TableName) -> Result<()>;

    fn list<'a>(
        &'a self,
        table: &'a TableInfo,
        wanted: &'a PartitionFilterHint,
    ) -> BoxStream<'a, Result<Vec<HivePartition>>>;

    /// Returns the full records of those of the named partitions that exist, in any order.
    async fn fetch(&self, table: &TableInfo, names: &[&str]) -> Result<Vec<HivePartition>>;

    async fn create(&self, table: &TableInfo, entries: &[HivePartition]) -> Result<Vec<WriteOutcome>>;

    async fn replace(&self, table: &TableInfo, entries: &[HivePartition]) -> Result<Vec<WriteOutcome>>;

    async fn delete(&self, table: &TableInfo, names: &[&str]) -> Result<Vec<WriteOutcome>>;
}

/// Builds a catalog on a service's calls. `storage` holds the options for its tables' stores.
pub fn catalog(name: &str, service: impl HiveApi, storage: Options) -> Catalog {
    let model = Arc::new(HiveModel { service, storage });
    Catalog { partitions: Some(model.clone()), ddl: Some(model.clone()), ..Catalog::new(name, model) }
}

struct HiveModel<S> {
    service: S,
    storage: Options,
}

fn is_at(table: &TableInfo, partition: &Partition, entry: &HivePartition) -> bool {
    crate::model::is_same_place(&table.location_of(partition), &entry.location)
}

fn to_partition(table: &TableInfo, name: String, entry: &HivePartition) -> Partition {
    let is_default = entry.location.strip_suffix('/').unwrap_or(&entry.location) == join(&table.location, &name);
    let metadata = PartitionMetadata {
        location: (!is_default).then(|| entry.location.clone()),
        statistics: statistics_in(&entry.parameters),
        record: entry.rest.as_ref().and_then(|_| serde_json::to_value(entry).ok()),
        format: table::own_format(table, entry),
        ..PartitionMetadata::default()
    };
    Partition::new(name, metadata)
}

fn entry(table: &TableInfo, partition: &Partition) -> Result<HivePartition> {
    if let Some(record) = partition.metadata.as_ref().and_then(|metadata| metadata.record.as_ref()) {
        return HivePartition::deserialize(record)
            .map_err(|error| err!(Internal, "the record of partition {} is damaged: {error}", partition.name));
    }
    let mut new = HivePartition {
        values: partition_name::values(&partition.name),
        location: table.location_of(partition),
        ..HivePartition::default()
    };
    statistics::replace(&mut new.parameters, partition.statistics());
    Ok(new)
}

impl<S: HiveApi> HiveModel<S> {
    /// Fetches the record of each partition of a batch, with `None` for one that is no longer registered.
    async fn current(&self, table: &TableInfo, batch: &[Partition]) -> Result<Vec<Option<HivePartition>>> {
        let names: Vec<&str> = batch.iter().map(|partition| partition.name.as_str()).collect();
        let mut entries = by_name(table, self.service.fetch(table, &names).await?);
        Ok(names.into_iter().map(|name| entries.remove(name)).collect())
    }

    /// Reads, edits and writes back each record, because these catalogs can only replace a whole one. `edit` returns
    /// whether it changed the record.
    async fn update(
        &self,
        table: &TableInfo,
        batch: &[Partition],
        edit: impl Fn(&Partition, &mut HivePartition) -> bool + Send,
    ) -> Result<Vec<WriteOutcome>> {
        let (mut positions, mut edited) = (Vec::new(), Vec::new());
        for (position, entry) in self.current(table, batch).await?.into_iter().enumerate() {
            if let Some(mut entry) = entry
                && edit(&batch[position], &mut entry)
            {
                positions.push(position);
                edited.push(entry);
            }
        }
        let mut outcomes = vec![WriteOutcome::Unchanged; batch.len()];
        if !edited.is_empty() {
            for (position, outcome) in positions.into_iter().zip(self.service.replace(table, &edited).await?) {
                outcomes[position] = outcome;
            }
        }
        Ok(outcomes)
    }
}

#[async_trait]
impl<S: HiveApi> TableCatalog for HiveModel<S> {
    async fn databases(&self) -> Result<Vec<String>> {
        let mut names = self.service.databases().await?;
        names.sort();
        Ok(names)
    }

    async fn tables(&self, database: &str) -> Result<Vec<String>> {
        let mut names = self.service.tables(database).await?;
        names.sort();
        Ok(names)
    }

    async fn describe(&self, name: &TableName, counters: &Arc<RequestCounters>) -> Result<TableInfo> {
        let record = self.service.table(name, counters).await?;
        // The catalog accepts other spellings too, but access rules, table locks and the history need a single name.
        if record.name != *name {
            return Err(err!(
                Invalid,
                "the catalog spells the name of {name} in another way. Write {}.",
                record.name.sql()
            ));
        }
        Ok(record.describe(counters))
    }

    fn properties(&self, table: &TableInfo) -> Parameters {
        table::record_of(table).map(|record| record.parameters.clone()).unwrap_or_default()
    }

    fn native_definition(&self, table: &TableInfo) -> Option<String> {
        table::record_of(table).ok().filter(|record| record.unsupported_reason().is_none()).map(definition::of)
    }

    async fn storage_access(&self, _: Option<&TableInfo>) -> Result<StorageAccess> {
        Ok(self.storage.clone().into())
    }
}

#[async_trait]
impl<S: HiveApi> PartitionCatalog for HiveModel<S> {
    fn batch_sizes(&self) -> BatchSizes {
        S::BATCH_SIZES
    }

    fn partitions<'a>(&'a self, table: &'a TableInfo, wanted: &'a PartitionFilterHint) -> Pages<'a> {
        let page = |entries: Vec<HivePartition>| {
            let mut page = PartitionPage::default();
            for entry in entries {
                match entry.name(table) {
                    Some(name) => page.partitions.push(to_partition(table, name, &entry)),
                    None => page.malformed.push(format!("{:?}", entry.values)),
                }
            }
            page
        };
        self.service.list(table, wanted).map_ok(page).boxed()
    }

    async fn reread(&self, table: &TableInfo, batch: Vec<Partition>) -> Result<Vec<Partition>> {
        let current = self.current(table, &batch).await?;
        let unmoved = |(partition, entry): (Partition, Option<HivePartition>)| {
            let entry = entry.filter(|entry| is_at(table, &partition, entry))?;
            Some(to_partition(table, partition.name, &entry))
        };
        Ok(batch.into_iter().zip(current).filter_map(unmoved).collect())
    }

    async fn add_partitions(&self, table: &TableInfo, batch: &[Partition]) -> Result<Vec<WriteOutcome>> {
        let entries = batch.iter().map(|partition| entry(table, partition)).collect::<Result<Vec<_>>>()?;
        self.service.create(table, &entries).await
    }

    async fn store_statistics(&self, table: &TableInfo, batch: &[Partition]) -> Result<Vec<WriteOutcome>> {
        self.update(table, batch, |partition, entry| {
            is_at(table, partition, entry) && statistics::replace(&mut entry.parameters, partition.statistics())
        })
        .await
    }

    async fn move_partitions(&self, table: &TableInfo, batch: &[Partition]) -> Result<Vec<WriteOutcome>> {
        self.update(table, batch, |partition, entry| {
            if is_at(table, partition, entry) {
                return false;
            }
            entry.location = table.location_of(partition);
            // The old statistics are cleared first, because they describe the files at the old location.
            statistics::replace(&mut entry.parameters, None);
            statistics::replace(&mut entry.parameters, partition.statistics());
            true
        })
        .await
    }

    async fn drop_partitions(&self, table: &TableInfo, names: &[&str]) -> Result<Vec<WriteOutcome>> {
        self.service.delete(table, names).await
    }
}
