//! Gives DataFusion the tables that one statement names.
//!
//! The tables are loaded before planning. That way no thread blocks on a catalog, an outage is an error and not a
//! missing table, and the caller's table patterns apply however a table is named.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::catalog::information_schema::INFORMATION_SCHEMA;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider,
    SchemaProvider,
};
use datafusion::common::TableReference;
use datafusion::execution::SessionState;

use super::letter_case::ColumnNames;
use super::{Context, Engine};
use crate::error::Result;
use crate::model::{Name, Namespace};

impl Engine {
    /// Registers the tables that `references` name in `state`, and returns the names of their columns.
    pub(super) async fn resolve(
        &self,
        state: &mut SessionState,
        references: &[TableReference],
        context: &Context,
    ) -> Result<ColumnNames> {
        let (browser, catalogs) = (self.browser_for(context), MemoryCatalogProviderList::new());
        // DataFusion looks a table up as the statement spells it.
        let as_written = Namespace { caseless: Arc::default(), ..context.session.namespace() };
        let mut paths = BTreeSet::new();
        for reference in references.iter().filter(|reference| reference.schema() != Some(INFORMATION_SCHEMA)) {
            let is_function = reference.schema().is_none() && state.table_functions().contains_key(reference.table());
            let name = Name(reference.to_vec());
            paths.insert((as_written.table(&name)?, context.session.table(&name)?, is_function));
        }
        let (mut columns, caseless) = (ColumnNames::default(), context.session.namespace().caseless);
        for (path, in_catalog, is_function) in paths {
            let provider = match browser.provider(&in_catalog).await {
                // The name may be that of a table function, so it need not exist as a table.
                Err(_) if is_function => continue,
                provider => provider?,
            };
            if !caseless.is_empty() {
                columns.add(&provider.schema(), caseless.contains(&path.catalog));
            }
            database_in(&catalogs, &path.catalog, &path.name.database)?.register_table(path.name.table, provider)?;
        }
        state.register_catalog_list(Arc::new(catalogs));
        Ok(columns)
    }
}

pub fn database_in(
    catalogs: &MemoryCatalogProviderList,
    catalog: &str,
    database: &str,
) -> Result<Arc<dyn SchemaProvider>> {
    let databases = catalogs.catalog(catalog).unwrap_or_else(|| {
        let new: Arc<dyn CatalogProvider> = Arc::new(MemoryCatalogProvider::new());
        catalogs.register_catalog(catalog.to_owned(), Arc::clone(&new));
        new
    });
    let tables = databases.schema(database).unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
    databases.register_schema(database, Arc::clone(&tables))?;
    Ok(tables)
}
