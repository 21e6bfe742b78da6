//! Reads parts of a data file, and the footers of Parquet and ORC.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::parquet::arrow::async_reader::MetadataFetch;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use orc_rust::reader::metadata::{FileMetadata, read_metadata_async};

use crate::error::{Error, Result, err};
use crate::lake::Directory;
use crate::storage::DataFile;

/// Most footers fit, so that one request reads them.
const TAIL_BYTES: usize = 64 << 10;
const RANGES_AT_ONCE: usize = 4;

#[derive(Clone)]
pub struct Footer {
    operator: opendal::Operator,
    path: String,
    bytes: u64,
}

impl Footer {
    pub fn of(directory: &Directory, file: &DataFile) -> Result<Self> {
        let (operator, path) = directory.store.locate(&format!("{}{}", directory.path, file.path))?;
        Ok(Self { operator, path, bytes: file.bytes })
    }

    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.operator.read_with(&self.path).range(range).await.map_err(|error| Error::from(&error))?.to_bytes())
    }

    /// Ranges that lie close together are read as one.
    pub async fn read_ranges(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        let read =
            async { self.operator.reader_with(&self.path).concurrent(RANGES_AT_ONCE).await?.fetch(ranges).await };
        Ok(read.await.map_err(|error| Error::from(&error))?.iter().map(opendal::Buffer::to_bytes).collect())
    }

    pub async fn parquet(self) -> Result<ParquetMetaData> {
        let bytes = self.bytes;
        let metadata =
            ParquetMetaDataReader::new().with_prefetch_hint(Some(TAIL_BYTES)).load_and_finish(self, bytes).await;
        metadata.map_err(|error| err!(Refused, "{error}"))
    }

    async fn orc(mut self) -> Result<FileMetadata> {
        read_metadata_async(&mut self).await.map_err(|error| err!(Refused, "{error}"))
    }

    /// `None` if the format has no footer.
    pub async fn columns(self, format: &str) -> Result<Option<Schema>> {
        Ok(Some(match format {
            // Without the writer's Arrow schema, dictionaries and large types come as the plain types that they store.
            "parquet" => parquet_to_arrow_schema(self.parquet().await?.file_metadata().schema_descr(), None)
                .map_err(|error| err!(Refused, "{error}"))?,
            "orc" => self.orc().await?.root_data_type().create_arrow_schema(&HashMap::new()),
            _ => return Ok(None),
        }))
    }

    /// `None` if the format keeps no count.
    pub async fn rows(self, format: &str) -> Result<Option<i64>> {
        match format {
            "parquet" | "orc" if self.bytes == 0 => Ok(Some(0)),
            "parquet" => Ok(Some(self.parquet().await?.file_metadata().num_rows())),
            "orc" => Ok(i64::try_from(self.orc().await?.number_of_rows()).ok()),
            _ => Ok(None),
        }
    }
}

/// The Paimon type that holds every value of a stored column. Paimon has no unsigned numbers.
pub fn holding_type(stored: &DataType) -> Result<paimon::spec::DataType> {
    let signed = match stored {
        DataType::UInt8 => &DataType::Int16,
        DataType::UInt16 => &DataType::Int32,
        DataType::UInt32 => &DataType::Int64,
        DataType::UInt64 => &DataType::Decimal128(20, 0),
        other => other,
    };
    Ok(paimon::arrow::arrow_to_paimon_type(signed, true)?)
}

impl MetadataFetch for Footer {
    fn fetch(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        self.read(range).map_err(|error| ParquetError::External(Box::new(error))).boxed()
    }
}

impl orc_rust::reader::AsyncChunkReader for Footer {
    fn len(&mut self) -> BoxFuture<'_, std::io::Result<u64>> {
        std::future::ready(Ok(self.bytes)).boxed()
    }

    fn get_bytes(&mut self, start: u64, length: u64) -> BoxFuture<'_, std::io::Result<Bytes>> {
        self.read(start..start.saturating_add(length)).map_err(std::io::Error::other).boxed()
    }
}
