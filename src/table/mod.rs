//! The rows and files of format tables.
//!
//! The `paimon` crate decodes and writes the files, but which files a query reads is decided here: the crate's own
//! scan leaves out files with no extension in silence, and fails on one registration that does not parse.

mod footer;
pub mod infer;
mod provider;
mod reader;
mod scan;
pub mod statistics;
mod write;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::TryStreamExt;
use futures::stream::BoxStream;
pub use provider::{FormatTable, arrow_schema};

use crate::error::Result;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A partition of a DataFusion plan, whose rows a function gives afresh for each execution.
pub struct Source {
    pub schema: SchemaRef,
    pub open: Box<dyn Fn() -> Batches + Send + Sync>,
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Source")
    }
}

impl PartitionStream for Source {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), (self.open)().map_err(DataFusionError::from)))
    }
}
