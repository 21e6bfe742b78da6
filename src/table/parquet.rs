//! Plans a query of a Hive-style Parquet table with DataFusion's own reader, over lakemend's stores.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::memory::InMemory;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{FileMetaData, ParquetMetaData};
use datafusion::parquet::schema::types::{SchemaDescriptor, Type};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};

use super::chosen::Chosen;
use super::footer::Footer;
use crate::error::{Error, Result, err};
use crate::storage::join;

/// A scan must name a store of DataFusion's. This one is empty, and no file is read through it.
const NO_STORE: &str = "lakemend://tables";

/// `schema` is the table's, with its partition columns last.
pub async fn plan(
    chosen: &Chosen,
    state: &dyn Session,
    schema: &SchemaRef,
    projection: Option<&Vec<usize>>,
    limit: Option<usize>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let listings = stream::iter(0..chosen.count()).map(|index| chosen.list(index));
    let (mut listings, mut files) = (listings.buffered(chosen.table.lake.storage.concurrency), Vec::new());
    while let Some((directory, found, row)) = listings.try_next().await? {
        for file in found {
            let location = join(&directory.location, &file.path);
            let values = row.iter().flatten().cloned().collect();
            let planned =
                PartitionedFile::new(location.replacen("://", "/", 1), file.bytes).with_partition_values(values);
            files.push(planned.with_extension(File { bytes: Footer::of(&directory, &file)?, location }));
        }
    }
    if files.is_empty() {
        return Ok(Arc::new(EmptyExec::new(datafusion::common::project_schema(schema, projection)?)));
    }

    let (stored, keys) = schema.fields().split_at(schema.fields().len() - chosen.layout.keys.len());
    let mut options = state.table_options().parquet.clone();
    // Hive and Spark write timestamps as INT96, whose range nanoseconds do not cover.
    options.global.coerce_int96 = Some("us".to_owned());
    let source = ParquetSource::new(TableSchema::new(Arc::new(Schema::new(stored.to_vec())), keys.to_vec()))
        .with_table_parquet_options(options)
        .with_parquet_file_reader_factory(Arc::new(Readers));
    let store = ObjectStoreUrl::parse(NO_STORE)?;
    state.runtime_env().register_object_store(store.as_ref(), Arc::new(InMemory::new()));
    let scan = FileScanConfigBuilder::new(store, Arc::new(source))
        .with_file_groups(FileGroup::new(files).split_files(state.config().target_partitions()))
        .with_projection_indices(projection.cloned())?
        .with_limit(limit);
    Ok(DataSourceExec::from_data_source(scan.build()))
}

#[derive(Debug)]
struct Readers;

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        _: usize,
        planned: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> datafusion::error::Result<Box<dyn AsyncFileReader + Send>> {
        let file = planned.extension::<File>().ok_or_else(|| err!(Internal, "a scan has lost its file"))?;
        Ok(Box::new(file.clone()))
    }
}

#[derive(Clone)]
struct File {
    bytes: Footer,
    location: String,
}

impl File {
    fn explain(&self, error: Error) -> ParquetError {
        let error = error.context(format!("cannot read {} as parquet", self.location));
        ParquetError::External(Box::new(
            error.then("If it is not one of the table's files, move it away, or start its name with _."),
        ))
    }
}

impl AsyncFileReader for File {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        self.bytes.read(range).map_err(|error| self.explain(error)).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>, ParquetError>> {
        self.bytes.read_ranges(ranges).map_err(|error| self.explain(error)).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        async move {
            let stored = self.bytes.clone().parquet().await.map_err(|error| self.explain(error))?;
            as_hive_reads_it(stored).map(Arc::new)
        }
        .boxed()
    }
}

/// Hive matches names in any letter case, and keeps its own in lower case. DataFusion would give NULL for the
/// `userId` of a file. The writer's Arrow schema is left out, as it has the old names.
fn as_hive_reads_it(stored: ParquetMetaData) -> Result<ParquetMetaData, ParquetError> {
    let old = stored.file_metadata();
    let schema = Arc::new(SchemaDescriptor::new(Arc::new(renamed(old.schema(), old.schema().name())?)));
    let writer = old.created_by().map(str::to_owned);
    let new = FileMetaData::new(old.version(), old.num_rows(), writer, None, schema, old.column_orders().cloned());
    Ok(ParquetMetaData::new(new, stored.into_builder().take_row_groups()))
}

/// With all the names below it in lower case, except one that a sibling already has.
fn renamed(old: &Type, name: &str) -> Result<Type, ParquetError> {
    let about = old.get_basic_info();
    let (logical, id) = (about.logical_type_ref().cloned(), about.has_id().then(|| about.id()));
    match old {
        Type::PrimitiveType { physical_type, type_length, scale, precision, .. } => {
            Type::primitive_type_builder(name, *physical_type)
                .with_repetition(about.repetition())
                .with_converted_type(about.converted_type())
                .with_logical_type(logical)
                .with_length(*type_length)
                .with_precision(*precision)
                .with_scale(*scale)
                .with_id(id)
                .build()
        }
        Type::GroupType { fields, .. } => {
            let mut taken: std::collections::HashSet<String> =
                fields.iter().map(|field| field.name().to_owned()).collect();
            let lowered = |field: &Arc<Type>| {
                let lower = field.name().to_lowercase();
                renamed(field, if taken.insert(lower.clone()) { &lower } else { field.name() }).map(Arc::new)
            };
            let group = Type::group_type_builder(name)
                .with_converted_type(about.converted_type())
                .with_logical_type(logical)
                .with_id(id)
                .with_fields(fields.iter().map(lowered).collect::<Result<_, _>>()?);
            if about.has_repetition() { group.with_repetition(about.repetition()) } else { group }.build()
        }
    }
}
