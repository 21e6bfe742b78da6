//! Exposes a table of plain directories to DataFusion.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result, ScalarValue, project_schema};
use datafusion::datasource::TableType;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};

use super::commit::ReadViews;
use super::formats::ReadRequest;
use super::scan::TableSource;
use super::snapshots::SnapshotTable;
use super::write::Sink;
use crate::error::err;
use crate::model::format::FileFormat;
use crate::model::{Layout, PartitionPredicate, ScanKind};
use crate::table::Table;
use crate::table::scan::PrunedPartitions;

/// Rows that are only counted take no memory, so this bounds only how long a text file is read without a pause.
const COUNTED_ROWS: usize = 1 << 20;

/// Returns the provider through which DataFusion queries the table and inserts into it.
pub async fn table_provider(table: Table) -> crate::error::Result<Arc<dyn TableProvider>> {
    Ok(match (&table.info.scan, &*table.info.format) {
        (ScanKind::Snapshots, _) => Arc::new(SnapshotTable::load(table).await?),
        (ScanKind::Unsupported(reason), _) | (_, FileFormat::Unsupported(reason)) => {
            return Err(err!(Unsupported, "cannot query {}: {reason}", table.name()));
        }
        (ScanKind::Directories, _) => Arc::new(FormatTable::new(table)?),
    })
}

#[derive(Clone)]
pub struct FormatTable {
    pub table: Table,
    pub layout: Layout,
    schema: SchemaRef,
    /// The values that an INSERT's `PARTITION` clause gives the leading keys.
    pub fixed_values: Vec<ScalarValue>,
    counts_rows: bool,
}

impl FormatTable {
    pub fn new(table: Table) -> crate::error::Result<Self> {
        let (layout, schema) = (table.info.scan_layout()?, table.info.schema.to_arrow());
        Ok(Self { table, layout, schema, fixed_values: Vec::new(), counts_rows: false })
    }

    /// Returns a provider of only these columns, in which text may have the type `Utf8View`.
    pub(super) fn with_fields(&self, fields: Fields) -> Self {
        Self { schema: Arc::new(Schema::new(fields)), ..self.clone() }
    }

    /// Makes each row stand for many. The columns must be partition keys, followed by [`super::scan::ROW_COUNT`].
    pub(super) fn counting_rows(self) -> Self {
        Self { counts_rows: true, ..self }
    }

    async fn plan(
        &self,
        state: &dyn Session,
        schema: SchemaRef,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let on_keys = conjunction_opt(filters_on(state, filters, self.layout.key_schema())?);
        let scope = on_keys.map(|predicate| PartitionPredicate::new(&self.layout, predicate));
        let views = state.config().get_extension::<ReadViews>().unwrap_or_default();
        let partitions = PrunedPartitions::new(self.table.clone(), self.layout.clone(), scope, &views).await?;

        let batch_rows = if self.counts_rows { COUNTED_ROWS } else { state.config().batch_size() };
        let mut request = ReadRequest::new(&self.table.info.schema, schema.fields(), batch_rows);
        (request.filters, request.limit) = (filters_on(state, filters, Arc::clone(request.schema()))?, limit);
        let source =
            TableSource::new(partitions, request, schema, self.counts_rows, state.config().target_partitions());
        Ok(DataSourceExec::from_data_source(source))
    }
}

/// Plans those of the filters that use only the columns of `schema`.
pub fn filters_on(state: &dyn Session, filters: &[Expr], schema: SchemaRef) -> Result<Vec<Arc<dyn PhysicalExpr>>> {
    let schema = DFSchema::try_from(schema)?;
    let filters = filters.iter().filter(|filter| !filter.column_refs().is_empty());
    Ok(filters.filter_map(|filter| state.create_physical_expr(filter.clone(), &schema).ok()).collect())
}

/// Takes every filter that gives the same answer each time, and has DataFusion apply it again.
pub fn unless_volatile(filters: &[&Expr]) -> Vec<TableProviderFilterPushDown> {
    use TableProviderFilterPushDown::{Inexact, Unsupported};
    filters.iter().map(|filter| if filter.is_volatile() { Unsupported } else { Inexact }).collect()
}

impl fmt::Debug for FormatTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FormatTable({})", self.table.name())
    }
}

#[async_trait]
impl TableProvider for FormatTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(unless_volatile(filters))
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Box::pin(self.plan(state, project_schema(&self.schema, projection)?, filters, limit)).await
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        kind: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        super::check_writable(&self.table)?;
        if kind == InsertOp::Replace {
            return Err(err!(Unsupported, "REPLACE is not supported. Use INSERT INTO or INSERT OVERWRITE.").into());
        }
        let sink =
            Sink { target: self.clone(), schema: Arc::clone(&self.schema), overwrite: kind == InsertOp::Overwrite };
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(sink), None)))
    }
}
