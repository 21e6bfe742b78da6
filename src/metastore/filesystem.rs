//! Paimon's filesystem catalog. It registers no partitions, so its tables can be queried but need no repair.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use paimon::spec::Schema;
use paimon::{Catalog, FileSystemCatalog};
use serde_json::json;

use super::{Capabilities, Metastore, Outcome, Pages, Reader, Registration, TableInfo, TableName};
use crate::error::{Error, Result, err};
use crate::metrics::Traffic;
use crate::partition::Selection;
use crate::storage::Options;

const UNMANAGED: &str = "it is in a filesystem catalog, which registers no partitions. \
                         Repair applies to the format tables of a REST catalog or the embedded one, and to \
                         Hive Metastore and Glue.";

pub struct FilesystemMetastore {
    catalog: FileSystemCatalog,
    options: Options,
}

impl FilesystemMetastore {
    pub fn new(options: Options) -> Result<Self> {
        Ok(Self { catalog: FileSystemCatalog::new(paimon::Options::from_map(options.clone()))?, options })
    }
}

#[async_trait]
impl Metastore for FilesystemMetastore {
    fn capabilities(&self) -> Capabilities {
        Capabilities::PAIMON
    }

    async fn databases(&self) -> Result<Vec<String>> {
        let mut names = self.catalog.list_databases().await?;
        names.sort();
        Ok(names)
    }

    async fn create_database(&self, database: &str) -> Result<()> {
        Ok(self.catalog.create_database(database, false, HashMap::new()).await?)
    }

    async fn drop_database(&self, database: &str) -> Result<()> {
        Ok(self.catalog.drop_database(database, false, false).await?)
    }

    async fn tables(&self, database: &str) -> Result<Vec<String>> {
        let mut names = self.catalog.list_tables(database).await?;
        names.sort();
        Ok(names)
    }

    async fn describe(&self, name: &TableName, traffic: &Arc<Traffic>) -> Result<TableInfo> {
        let table = self.catalog.get_table(&name.identifier()).await.map_err(|error| match error {
            paimon::Error::TableNotExist { .. } | paimon::Error::DatabaseNotExist { .. } => name.not_found(),
            other => Error::from(other),
        })?;
        let stored = table.schema();
        let schema = serde_json::from_value(json!({
            "fields": stored.fields(), "partitionKeys": stored.partition_keys(), "primaryKeys": stored.primary_keys(),
            "options": stored.options(), "comment": stored.comment(),
        }));
        Ok(TableInfo {
            name: name.clone(),
            id: String::new(),
            location: table.location().to_owned(),
            schema: schema.map_err(|error| err!(Internal, "cannot describe {name}: {error}"))?,
            schema_id: stored.id(),
            external: false,
            unmanaged: Some(UNMANAGED.to_owned()),
            reader: Reader::Paimon,
            capabilities: self.capabilities(),
            descriptor: bytes::Bytes::new(),
            traffic: Arc::clone(traffic),
        })
    }

    async fn create_table(&self, name: &TableName, schema: Schema) -> Result<()> {
        Ok(self.catalog.create_table(&name.identifier(), schema, false).await?)
    }

    async fn drop_table(&self, name: &TableName) -> Result<()> {
        Ok(self.catalog.drop_table(&name.identifier(), false).await?)
    }

    fn drop_deletes_files(&self) -> bool {
        true
    }

    async fn storage_options(&self, _: Option<&TableInfo>) -> Result<Options> {
        Ok(self.options.clone())
    }

    async fn load(&self, table: &TableInfo) -> Result<paimon::Table> {
        Ok(self.catalog.get_table(&table.name.identifier()).await?)
    }

    fn partitions<'a>(&'a self, _: &'a TableInfo, _: &'a Selection) -> Pages<'a> {
        futures::stream::iter([Err(err!(Refused, "{UNMANAGED}"))]).boxed()
    }

    async fn add_partitions(&self, _: &TableInfo, _: &[Registration]) -> Result<Vec<Outcome>> {
        Err(err!(Refused, "{UNMANAGED}"))
    }

    async fn drop_partitions(&self, _: &TableInfo, _: &[&str]) -> Result<Vec<Outcome>> {
        Err(err!(Refused, "{UNMANAGED}"))
    }
}
