//! Holds the rows of a finished statement until they are fetched. Rows beyond the memory limit go to a file.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use futures::{StreamExt, TryStreamExt, stream};
use tempfile::{NamedTempFile, TempPath};
use tokio::task::spawn_blocking;

use crate::batches::Batches;
use crate::config::Limits;
use crate::error::{Error, Result, err};
use crate::quota::{Allocation, Holder, Quota};

pub struct Spool {
    directory: PathBuf,
    memory: Quota,
    disk: Quota,
}

pub struct SpooledResult {
    pub schema: SchemaRef,
    pub rows: usize,
    /// The first rows, which are in memory. The rest are in `file`.
    batches: Vec<RecordBatch>,
    file: Option<TempPath>,
    memory: Allocation,
    disk: Allocation,
}

fn disk_error(error: impl std::fmt::Display) -> Error {
    err!(
        Exhausted,
        "the statement has run, but its rows cannot be spooled: {error}. system.repair.changes has what a repair changed."
    )
}

impl Spool {
    pub fn new(directory: &Path, limits: &Limits) -> Self {
        let (memory, disk) = (Quota::new(limits.result_memory_bytes), Quota::new(limits.spool_bytes));
        Self { directory: directory.to_owned(), memory, disk }
    }

    /// Stores all the batches. When a limit is reached, `make_room` is called once before the store spills or fails.
    /// Its argument is true for the disk limit and false for the memory limit.
    pub async fn store(
        &self,
        holder: &Holder,
        schema: SchemaRef,
        mut batches: Batches,
        make_room: impl Fn(bool),
    ) -> Result<SpooledResult> {
        let (memory, disk) = (self.memory.open(holder), self.disk.open(holder));
        let mut stored = SpooledResult { schema, rows: 0, batches: Vec::new(), file: None, memory, disk };
        let mut writer = None;
        let take = |allocation: &mut Allocation, on_disk: bool, bytes: usize| {
            allocation.try_grow(bytes).or_else(|_| {
                make_room(on_disk);
                allocation.try_grow(bytes)
            })
        };
        while let Some(batch) = batches.try_next().await? {
            let bytes = batch.get_array_memory_size();
            stored.rows += batch.num_rows();
            if writer.is_none() && take(&mut stored.memory, false, bytes).is_ok() {
                stored.batches.push(batch);
                continue;
            }
            take(&mut stored.disk, true, bytes).map_err(|shortage| {
                disk_error(format!("{shortage} of disk space (limits.spool_bytes = {})", self.disk.capacity()))
            })?;
            let mut open = if let Some(open) = writer.take() {
                open
            } else {
                let (file, path) = NamedTempFile::new_in(&self.directory).map_err(disk_error)?.into_parts();
                stored.file = Some(path);
                StreamWriter::try_new(BufWriter::new(file), &stored.schema).map_err(disk_error)?
            };
            writer = Some(spawn_blocking(move || open.write(&batch).map(|()| open)).await?.map_err(disk_error)?);
        }
        if let Some(writer) = writer {
            writer.into_inner().map_err(disk_error)?.flush().map_err(disk_error)?;
        }
        Ok(stored)
    }
}

impl SpooledResult {
    pub fn is_on_disk(&self) -> bool {
        self.file.is_some()
    }

    pub fn read(&self) -> Result<Batches> {
        let open = |path: &TempPath| {
            let file = std::fs::File::open(path).map_err(|error| Error::io("cannot read the spooled rows", &error))?;
            Ok::<_, Error>(StreamReader::try_new_buffered(file, None)?)
        };
        let spooled = stream::try_unfold(self.file.as_ref().map(open).transpose()?, |reader| async move {
            let Some(mut reader) = reader else { return Ok::<_, Error>(None) };
            let (batch, reader) = spawn_blocking(move || (reader.next(), reader)).await?;
            Ok(batch.transpose()?.map(|batch| (batch, Some(reader))))
        });
        Ok(stream::iter(self.batches.clone()).map(Ok).chain(spooled).boxed())
    }
}
