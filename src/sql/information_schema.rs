//! Fills the tables of `information_schema` when they are scanned, from only the catalogs, databases and tables that a
//! query's filters allow.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::information_schema::{INFORMATION_SCHEMA, InformationSchemaProvider};
use datafusion::catalog::{
    CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, SchemaProvider, Session, TableProvider,
};
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableScan};
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use datafusion::physical_plan::ExecutionPlan;
use futures::TryFutureExt;
use futures::future::try_join_all;

use super::Browser;
use super::resolve::database_in;
use crate::error::{Kind, Result};
use crate::model::{KeyValue, allowed_by};
use crate::text::sql_string;

/// Makes the plan's scans of `information_schema` ask the catalogs.
pub fn with_listings(plan: LogicalPlan, browser: &Browser) -> Result<LogicalPlan> {
    let replaced = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::TableScan(scan) if scan.table_name.schema() == Some(INFORMATION_SCHEMA) => {
            let name = scan.table_name.table().to_ascii_lowercase();
            if !matches!(name.as_str(), "schemata" | "tables" | "views" | "columns") {
                return Ok(Transformed::no(LogicalPlan::TableScan(scan)));
            }
            let source =
                provider_as_source(Arc::new(Listing { name, schema: scan.source.schema(), browser: browser.clone() }));
            Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan })))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(replaced?.data)
}

struct Listing {
    name: String,
    schema: SchemaRef,
    browser: Browser,
}

/// The filters that need only the first few names of a table's path.
struct NameFilter {
    names: SchemaRef,
    predicate: Arc<dyn PhysicalExpr>,
}

impl NameFilter {
    fn new(state: &dyn Session, filters: &[Expr], columns: &[&str]) -> Result<Self> {
        let fields = columns.iter().map(|name| Field::new(*name, DataType::Utf8, false));
        let names = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(Self { predicate: conjunction(crate::table::filters_on(state, filters, Arc::clone(&names))?), names })
    }

    /// Keeps the items that pass with their own name after `parents`. DataFusion filters again, so an error keeps all.
    fn retain<T>(&self, parents: &[&str], items: &mut Vec<T>, name_of: impl Fn(&T) -> &str) {
        let repeated = |name: &&str| StringArray::from_iter_values(std::iter::repeat_n(name, items.len()));
        let columns = parents.iter().map(repeated).chain([StringArray::from_iter_values(items.iter().map(name_of))]);
        let batch = RecordBatch::try_new(Arc::clone(&self.names), columns.map(|it| Arc::new(it) as ArrayRef).collect());
        let answers = batch.ok().and_then(|batch| self.predicate.evaluate(&batch).ok()?.into_array(items.len()).ok());
        if let Some(mut answers) = answers.as_ref().and_then(AsArray::as_boolean_opt).map(IntoIterator::into_iter) {
            items.retain(|_| answers.next() == Some(Some(true)));
        }
    }

    /// Returns the text with which every allowed name at the last level starts.
    fn common_start(&self) -> Option<String> {
        let ranges = allowed_by(&self.predicate, self.names.fields().len() - 1)?;
        let (KeyValue::Text(low), KeyValue::Text(high)) =
            (ranges.first()?.low.as_ref()?, ranges.last()?.high.as_ref()?)
        else {
            return None;
        };
        Some(low.chars().zip(high.chars()).take_while(|(low, high)| low == high).map(|(shared, _)| shared).collect())
    }
}

impl Listing {
    /// Returns the columns that hold the names of a catalog, a database and, if the rows are about one, a table.
    fn name_columns(&self) -> &'static [&'static str] {
        if self.name == "schemata" {
            &["catalog_name", "schema_name"]
        } else {
            &["table_catalog", "table_schema", "table_name"]
        }
    }

    async fn list(&self, state: &dyn Session, filters: &[Expr]) -> Result<MemoryCatalogProviderList> {
        let columns = self.name_columns();
        let levels = (1..=columns.len()).map(|depth| NameFilter::new(state, filters, &columns[..depth]));
        let (levels, found) = (levels.collect::<Result<Vec<_>>>()?, MemoryCatalogProviderList::new());
        let mut catalogs = self.browser.listed_catalogs()?;
        levels[0].retain(&[], &mut catalogs, String::as_str);
        let lists = catalogs.iter().map(|catalog| {
            self.list_catalog(catalog, &levels, &found).map_err(|error| {
                let filter = format!("add WHERE {} <> {}", columns[0], sql_string(catalog));
                self.browser.listing_failure(catalog, error, &filter)
            })
        });
        try_join_all(lists.collect::<Vec<_>>()).await?;
        Ok(found)
    }

    async fn list_catalog(
        &self,
        catalog: &str,
        levels: &[NameFilter],
        found: &MemoryCatalogProviderList,
    ) -> Result<()> {
        let mut databases = self.browser.databases(catalog).await?;
        found.register_catalog(catalog.to_owned(), Arc::new(MemoryCatalogProvider::new()));
        levels[1].retain(&[catalog], &mut databases, String::as_str);
        for database in databases {
            let tables = database_in(found, catalog, &database)?;
            let Some(names) = levels.get(2) else { continue };
            let mut paths =
                match self.browser.tables(catalog, &database, &names.common_start().unwrap_or_default()).await {
                    Err(error) if error.kind == Kind::NotFound => continue,
                    paths => paths?,
                };
            names.retain(&[catalog, &database], &mut paths, |path| &path.name.table);
            let described = if self.name == "columns" {
                self.browser.columns_of_each(paths).await?
            } else {
                paths.into_iter().map(|path| (path, Arc::new(Schema::empty()))).collect()
            };
            for (path, columns) in described {
                tables.register_table(path.name.table, Arc::new(EmptyTable::new(columns)))?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Listing({})", self.name)
    }
}

#[async_trait]
impl TableProvider for Listing {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(crate::table::unless_volatile(filters))
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let table =
            InformationSchemaProvider::new(Arc::new(self.list(state, filters).await?)).table(&self.name).await?;
        let table = table.ok_or_else(|| internal_datafusion_err!("information_schema has no table {}", self.name))?;
        table.scan(state, projection, &[], limit).await
    }
}
