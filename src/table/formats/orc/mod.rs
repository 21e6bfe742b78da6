//! Reads an ORC file with `orc-rust`, in parts of whole stripes.

mod root;
mod timestamps;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use orc_rust::ArrowReaderBuilder;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::AsyncChunkReader;
use orc_rust::reader::metadata::read_metadata_async;
use orc_rust::stripe::StripeMetadata;
use timestamps::TimestampCheck;

use super::columns::{ColumnMapping, map_leaves, names};
use super::convert::SECONDS;
use super::file::decode_error;
use super::{FileReader, ReadRequest, parts};
use crate::batches::Batches;
use crate::error::Result;

pub async fn open(mut file: FileReader, by_position: bool, request: Arc<ReadRequest>) -> Result<Vec<Batches>> {
    root::check_root(&file)?;
    let metadata = read_metadata_async(&mut file).await.map_err(decode_error)?;
    let (root, stripes) = (metadata.root_data_type(), metadata.stripe_metadatas());
    let stored = root.create_arrow_schema(&HashMap::new()).fields;
    let by_position = by_position || has_only_numbered_columns(&stored, &request);
    let mapping = Arc::new(ColumnMapping::new(request, &stored, by_position)?);
    if mapping.projection.is_empty() {
        return Ok(vec![mapping.null_rows(metadata.number_of_rows())]);
    }
    let columns = mapping.projection.iter().map(|&at| root.children()[at].data_type().column_index());
    let (mask, schema) = (ProjectionMask::roots(root, columns), decoded_schema(&stored, &mapping));
    let timestamps = TimestampCheck::new(&mut file, &metadata).await?;
    let part = |run: Range<usize>| {
        // The decoder takes the stripes that start in this range.
        let offset = |at: usize| usize::try_from(stripes[at].offset()).unwrap_or(usize::MAX);
        let bytes = offset(run.start)..offset(run.end - 1).saturating_add(1);
        let (mask, schema, mapping) = (mask.clone(), Arc::clone(&schema), Arc::clone(&mapping));
        let stored = stored.clone();
        let decode = move |builder: ArrowReaderBuilder<FileReader>| {
            let builder = builder.with_projection(mask).with_schema(schema).with_file_byte_range(bytes);
            let batches = builder.with_batch_size(mapping.request().batch_rows).build_async().map_err(decode_error);
            batches.map(move |batch| {
                let batch = batch?;
                for (values, &position) in batch.columns().iter().zip(&mapping.projection) {
                    timestamps.check(&stored[position], values)?;
                }
                mapping.arrange(&batch)
            })
        };
        ArrowReaderBuilder::try_new_async(file.clone())
            .map_err(decode_error)
            .map_ok(decode)
            .try_flatten_stream()
            .boxed()
    };
    Ok(parts(stripes.iter().map(StripeMetadata::data_length)).into_iter().map(part).collect())
}

pub async fn stored_fields(mut file: FileReader) -> Result<Fields> {
    root::check_root(&file)?;
    let metadata = read_metadata_async(&mut file).await.map_err(decode_error)?;
    Ok(metadata.root_data_type().create_arrow_schema(&HashMap::new()).fields)
}

fn is_timestamp(leaf: &DataType) -> bool {
    matches!(leaf, DataType::Timestamp(..))
}

/// Hive before version 2 wrote `_col0`, `_col1` and so on in place of the names.
fn has_only_numbered_columns(stored: &Fields, request: &ReadRequest) -> bool {
    let is_numbered = |name: &str| name.strip_prefix("_col").is_some_and(|number| number.parse::<usize>().is_ok());
    names(stored).all(is_numbered) && !request.columns.iter().any(|column| is_numbered(&column.name))
}

/// The decoder fails for a timestamp that is too far off for nanoseconds, or too fine for any other unit. So it is
/// asked for seconds, which are converted afterwards.
fn decoded_schema(stored: &Fields, mapping: &ColumnMapping) -> SchemaRef {
    let field = |&position: &usize| {
        let mut targets = mapping.leaf_targets(position, &stored[position]).into_iter();
        // Seconds look like any other decimal, so they are converted only to timestamps. A leaf with no target is unused.
        map_leaves(&stored[position], &mut |leaf| {
            let as_seconds = targets.next().flatten().is_none_or(is_timestamp);
            if as_seconds && is_timestamp(leaf) { SECONDS } else { leaf.clone() }
        })
    };
    Arc::new(Schema::new(mapping.projection.iter().map(field).collect::<Fields>()))
}

impl AsyncChunkReader for FileReader {
    fn len(&mut self) -> BoxFuture<'_, std::io::Result<u64>> {
        std::future::ready(Ok(self.size)).boxed()
    }

    fn get_bytes(&mut self, start: u64, length: u64) -> BoxFuture<'_, std::io::Result<Bytes>> {
        self.read(start..start.saturating_add(length)).map_err(std::io::Error::other).boxed()
    }
}
