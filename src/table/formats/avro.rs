//! Reads an Avro container file.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use arrow_avro::reader::{ReaderBuilder, read_header_info};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Fields;
use prost::encoding::decode_varint;

use super::columns::ColumnMapping;
use super::file::{BlockingReader, decode_error};
use super::{FileReader, ReadRequest};
use crate::error::Result;

/// The size of a row is not known before it is decoded, so batches are kept short.
const MAX_BATCH_ROWS: usize = 1024;
/// The header and each block end in the file's sync marker. A block starts with two numbers of variable length.
const SYNC_BYTES: u64 = 16;
const MAX_NUMBER_BYTES: u64 = 10;

pub fn open(file: FileReader, request: Arc<ReadRequest>) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
    let mut input = file.into_blocking();
    // The first chunk is fetched before the reader is cloned, so that it is fetched once.
    input.fill_buf().map_err(decode_error)?;
    let header = read_header_info(input.clone()).map_err(decode_error)?;
    let blocks = WholeBlocks { input, sync: header.sync(), unread: header.header_len().saturating_sub(SYNC_BYTES) };
    let builder = ReaderBuilder::new().with_batch_size(request.batch_rows.min(MAX_BATCH_ROWS));
    let reader = builder.build(blocks).map_err(decode_error)?;
    let mapping = ColumnMapping::new(request, reader.schema().fields(), false)?;
    Ok(reader.map(move |batch| mapping.arrange(&batch.map_err(decode_error)?.project(&mapping.projection)?)))
}

pub fn stored_fields(input: BlockingReader) -> Result<Fields> {
    Ok(ReaderBuilder::new().build(input).map_err(decode_error)?.schema().fields().clone())
}

/// Fails for a block that does not end where it says. The decoder checks no sync marker, and would silently leave out a
/// last block that is cut short.
struct WholeBlocks {
    input: BlockingReader,
    sync: [u8; 16],
    /// The number of bytes before the next sync marker.
    unread: u64,
}

impl WholeBlocks {
    /// Takes the bytes from a sync marker on, and returns the distance to the next marker or to the file's end.
    fn distance(&self, start: &[u8]) -> Option<u64> {
        let mut rest = start.strip_prefix(&self.sync)?;
        if rest.is_empty() {
            return Some(SYNC_BYTES);
        }
        // The numbers are the block's rows and its size. Avro keeps a number's sign in its lowest bit.
        let size = decode_varint(&mut rest).and_then(|_| decode_varint(&mut rest)).ok()? >> 1;
        Some((start.len() - rest.len()) as u64 + size).filter(|it| it + SYNC_BYTES <= self.input.bytes_left())
    }
}

impl BufRead for WholeBlocks {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread == 0 && !self.input.fill_buf()?.is_empty() {
            let mut start = Vec::new();
            self.input.clone().take(SYNC_BYTES + 2 * MAX_NUMBER_BYTES).read_to_end(&mut start)?;
            self.unread = self.distance(&start).ok_or_else(|| io::Error::other("a block is cut short or damaged"))?;
        }
        let available = self.input.fill_buf()?;
        Ok(&available[..available.len().min(usize::try_from(self.unread).unwrap_or(usize::MAX))])
    }

    fn consume(&mut self, count: usize) {
        self.input.consume(count);
        self.unread -= count as u64;
    }
}

impl Read for WholeBlocks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
