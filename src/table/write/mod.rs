//! Inserts rows into a format table. DataFusion's plan only stages the rows, and the statement commits them afterwards,
//! so that a cancellation never interrupts a commit.

mod file_table;
mod plan;
mod spelling;
mod stage;
mod values;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::datasource::sink::DataSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::TryStreamExt;
use parking_lot::Mutex;
use stage::{StagedPartition, Stager};

use super::FormatTable;
use super::commit::Write;
use crate::cancellation::Cancellation;
use crate::catalog::paimon::{BUCKETS_OPTION, NativeTable, has_blob, why_not_paimons};
use crate::error::{Error, Result, err};
use crate::table::{Principal, Table};

/// An extension of the session's configuration that carries the staged rows from the plan to the statement.
#[derive(Default)]
pub struct PendingInsert(Mutex<Option<Staged>>);

struct Staged {
    write: Write,
    sink: Sink,
    partitions: Vec<StagedPartition>,
}

impl PendingInsert {
    /// Commits the staged rows. It does nothing if the plan staged none, as for a table with snapshots.
    pub async fn commit(&self, principal: &dyn Principal, cancellation: &Cancellation) -> Result<()> {
        let Some(Staged { write, sink, partitions }) = self.0.lock().take() else { return Ok(()) };
        let commit = async {
            let intent = cancellation.or_cancelled(plan::intent(&sink, &write.files, partitions)).await?;
            write.commit(intent, principal, cancellation).await.map(drop)
        };
        commit.await.map_err(|error| sink.explain(error))
    }
}

#[derive(Debug, Clone)]
pub struct Sink {
    pub target: FormatTable,
    pub schema: SchemaRef,
    pub overwrite: bool,
}

impl DisplayAs for Sink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "table={}, overwrite={}", self.target.table.name(), self.overwrite)
    }
}

#[async_trait]
impl DataSink for Sink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> datafusion::error::Result<u64> {
        let pending = context.session_config().get_extension::<PendingInsert>();
        let pending = pending.ok_or_else(|| err!(Internal, "nothing would commit this INSERT"))?;
        let staged = Box::pin(self.stage(rows)).await.map_err(|error| self.explain(error))?;
        let count = staged.partitions.iter().map(|partition| partition.rows).sum();
        *pending.0.lock() = Some(staged);
        Ok(count)
    }
}

impl Sink {
    async fn stage(&self, mut rows: SendableRecordBatchStream) -> Result<Staged> {
        let table = &self.target.table;
        super::options::check_file_prefix(&table.info.schema.options)?;
        let write = Write::begin(table).await?;
        let mut stager = Stager::new(&self.target, &self.schema, write.create_staging().await?)?;
        while let Some(batch) = rows.try_next().await? {
            stager.write(&batch).await?;
        }
        Ok(Staged { partitions: stager.finish().await?, write, sink: self.clone() })
    }

    fn explain(&self, error: Error) -> Error {
        error.context(format!("cannot write to {}", self.target.table.name()))
    }
}

/// Refuses a table whose files would not be written or found as Paimon's are.
pub fn check_writable(table: &Table) -> Result<()> {
    table.catalog.paimon()?;
    let options = &table.info.schema.options;
    match why_not_paimons(options).or(options.get(BUCKETS_OPTION).map(|_| BUCKETS_OPTION)) {
        Some(option) => Err(err!(
            Unsupported,
            "lakemend writes and empties no table that has {option}. Change the files of {} with the tool that made them.",
            table.name()
        )),
        None => Ok(()),
    }
}

/// Refuses a table with a BLOB, because the `paimon` crate would open any file or URL that such a value names.
pub fn check_insertable(table: &Table) -> Result<()> {
    let native = NativeTable::of(&table.info);
    let has_blob_column = native.is_ok_and(|it| it.schema.fields().iter().any(|field| has_blob(field.data_type())));
    if has_blob_column || table.info.schema.options.keys().any(|key| key.starts_with("blob")) {
        return Err(err!(
            Unsupported,
            "INSERT into {} is not allowed: a BLOB value can name any file of the server. Write with another engine.",
            table.name()
        ));
    }
    Ok(())
}
