//! The rows that a compaction returns, one for each file.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::commit::Swaps;
use super::files::{Bucket, File, Span};
use super::plan::Task;
use crate::error::Result;
use crate::history::Journal;
use crate::metastore::TableName;
use crate::report::{Action, Change, Note};

pub static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let texts =
        ["action", "table_name", "partition_name", "file_name"].map(|name| Field::new(name, DataType::Utf8, true));
    let numbers = ["first_row_id", "row_count", "size_bytes"].map(|name| Field::new(name, DataType::Int64, true));
    Arc::new(Schema::new([&texts[..], &numbers].concat()))
});

pub struct FileRow {
    action: Action,
    partition: String,
    bucket: i32,
    span: Span,
    /// Its name and size, which a file that is only planned lacks.
    file: Option<(String, i64)>,
}

fn row(action: Action, bucket: &Bucket, span: Span, file: Option<&File>) -> FileRow {
    let file = file.map(|file| (file.name().to_owned(), file.meta.file_size));
    FileRow { action, partition: bucket.partition_name.clone(), bucket: bucket.number, span, file }
}

/// Removed files first, and then by partition and row id.
fn sorted(mut rows: Vec<FileRow>) -> Vec<FileRow> {
    rows.sort_by_cached_key(|row| {
        (matches!(row.action, Action::Added | Action::WouldAdd), row.partition.clone(), row.span, row.file.clone())
    });
    rows
}

pub fn planned(tasks: &[Task]) -> Vec<FileRow> {
    let mut rows = Vec::new();
    for Task { bucket, inputs, outputs, .. } in tasks {
        rows.extend(inputs.iter().map(|file| row(Action::WouldRemove, bucket, file.span, Some(file))));
        rows.extend(outputs.iter().map(|span| row(Action::WouldAdd, bucket, *span, None)));
    }
    sorted(rows)
}

pub fn committed(swaps: &Swaps) -> Vec<FileRow> {
    let mut rows = Vec::new();
    for (bucket, swap) in swaps {
        rows.extend(swap.removed.iter().map(|file| row(Action::Removed, bucket, file.span, Some(file))));
        rows.extend(swap.added.iter().map(|file| row(Action::Added, bucket, file.span, Some(file))));
    }
    sorted(rows)
}

pub fn batch(table: &TableName, rows: &[FileRow]) -> Result<RecordBatch> {
    let texts =
        |text: fn(&FileRow) -> Option<&str>| Arc::new(rows.iter().map(text).collect::<StringArray>()) as ArrayRef;
    let numbers =
        |number: fn(&FileRow) -> Option<i64>| Arc::new(rows.iter().map(number).collect::<Int64Array>()) as ArrayRef;
    let columns = vec![
        texts(|row| Some(row.action.code())),
        Arc::new(StringArray::from(vec![table.to_string(); rows.len()])),
        texts(|row| Some(row.partition.as_str()).filter(|name| !name.is_empty())),
        texts(|row| Some(&row.file.as_ref()?.0)),
        numbers(|row| Some(row.span.first)),
        numbers(|row| Some(row.span.rows())),
        numbers(|row| Some(row.file.as_ref()?.1)),
    ];
    Ok(RecordBatch::try_new(Arc::clone(&SCHEMA), columns)?)
}

/// In the history, a row's location is its file.
pub async fn record(journal: &Journal, rows: &[FileRow]) -> Result<()> {
    let change = |FileRow { partition, bucket, span, file, .. }: &FileRow| {
        let path = file
            .as_ref()
            .map(|(name, _)| format!("{partition}/bucket-{bucket}/{name}").trim_start_matches('/').to_owned());
        let note = Note { path, detail: Some(format!("Row ids {} to {}.", span.first, span.last)), ..Note::default() };
        Change(partition.clone(), Some(Box::new(note)))
    };
    for alike in rows.chunk_by(|left, right| left.action == right.action) {
        journal.record_files(alike[0].action, &alike.iter().map(change).collect::<Vec<_>>()).await?;
    }
    Ok(())
}
