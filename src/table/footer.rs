//! Reads the footers of Parquet and ORC files.

use std::ops::Range;

use bytes::Bytes;
use datafusion::parquet::arrow::async_reader::MetadataFetch;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};

use crate::error::{Error, Result, err};
use crate::lake::Directory;
use crate::storage::DataFile;

/// Most footers fit, so that one request reads them.
const TAIL_BYTES: usize = 64 << 10;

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

    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.operator.read_with(&self.path).range(range).await.map_err(|error| Error::from(&error))?.to_bytes())
    }

    pub async fn parquet(self) -> Result<ParquetMetaData> {
        let bytes = self.bytes;
        let metadata =
            ParquetMetaDataReader::new().with_prefetch_hint(Some(TAIL_BYTES)).load_and_finish(self, bytes).await;
        metadata.map_err(|error| err!(Refused, "{error}"))
    }

    /// `None` if the format keeps no count.
    pub async fn rows(mut self, format: &str) -> Result<Option<i64>> {
        match format {
            "parquet" | "orc" if self.bytes == 0 => Ok(Some(0)),
            "parquet" => Ok(Some(self.parquet().await?.file_metadata().num_rows())),
            "orc" => {
                let metadata = orc_rust::reader::metadata::read_metadata_async(&mut self).await;
                Ok(i64::try_from(metadata.map_err(|error| err!(Refused, "{error}"))?.number_of_rows()).ok())
            }
            _ => Ok(None),
        }
    }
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
