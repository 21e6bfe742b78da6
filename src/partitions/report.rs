//! Defines the rows that a repair returns, and that the history keeps.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use crate::batches::text_schema;
use crate::error::Result;
use crate::model::{
    PATH_OPTION, Partition, PartitionMetadata, SkipReason, Statistics, TablePath, join, partition_name,
};

const BATCH_BYTES: usize = 2 << 20;

pub static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    text_schema(&["action", "table_name", "partition_name", "location", "reason", "detail", "catalog_name", "run_id"])
});

/// The value of a row's `action` column. Rows are sorted in the order of these variants.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Added,
    WouldAdd,
    Dropped,
    WouldDrop,
    Expired,
    WouldExpire,
    Moved,
    WouldMove,
    AddedColumn,
    WouldAddColumn,
    /// A compaction removed a file.
    Removed,
    WouldRemove,
    Skipped,
    WouldFail,
    Failed,
}

impl Action {
    pub fn code(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::WouldAdd => "would_add",
            Self::Dropped => "dropped",
            Self::WouldDrop => "would_drop",
            Self::Expired => "expired",
            Self::WouldExpire => "would_expire",
            Self::AddedColumn => "added_column",
            Self::WouldAddColumn => "would_add_column",
            Self::Moved => "moved",
            Self::WouldMove => "would_move",
            Self::Removed => "removed",
            Self::WouldRemove => "would_remove",
            Self::Skipped => "skipped",
            Self::WouldFail => "would_fail",
            Self::Failed => "failed",
        }
    }
}

/// One row of a result, without the columns that all the rows of its table share.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    /// The partition's name. It is empty if the row is not about a partition.
    pub name: String,
    /// The row's optional details. They are boxed because a run can have a million rows, and most have none.
    pub note: Option<Box<Note>>,
}

/// The history stores a change as the JSON array `[name, note]`, which is part of the data directory's format.
impl Serialize for Change {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.name, &self.note).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Change {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(deserializer).map(|(name, note)| Self { name, note })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    /// The directory below the table's root, where the partition's name does not give it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Cow<'static, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The metadata that the catalog holds for the partition, which an undo needs to reverse a drop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "definition")]
    pub metadata: Option<Box<PartitionMetadata>>,
    /// The metadata that the catalog held before a move.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Box<PartitionMetadata>>,
}

impl Change {
    pub fn of(partition: Partition, detail: Option<String>) -> Self {
        let note = Note { detail, metadata: partition.metadata, ..Note::default() };
        Self { name: partition.name, note: (note != Note::default()).then(|| Box::new(note)) }
    }

    pub fn moved(from: Partition, to: Partition, detail: String) -> Self {
        let note = Note { detail: Some(detail), metadata: to.metadata, previous: from.metadata, ..Note::default() };
        Self { name: to.name, note: Some(Box::new(note)) }
    }

    pub fn skipped(partition: String, path: Option<String>, reason: SkipReason, detail: String) -> Self {
        let note = Note { path, reason: Some(reason.code().into()), detail: Some(detail), ..Note::default() };
        Self { name: partition, note: Some(Box::new(note)) }
    }

    #[must_use]
    pub fn with_reason(mut self, reason: SkipReason) -> Self {
        self.note.get_or_insert_default().reason = Some(reason.code().into());
        self
    }

    /// Returns a row about the whole table.
    pub fn remark(detail: String) -> Self {
        Self { name: String::new(), note: Some(Box::new(Note { detail: Some(detail), ..Note::default() })) }
    }

    pub fn partition(&self) -> Partition {
        Partition { name: self.name.clone(), metadata: self.note.as_ref().and_then(|note| note.metadata.clone()) }
    }

    /// Returns the partition as it was before its move.
    pub fn previous(&self) -> Partition {
        Partition { name: self.name.clone(), metadata: self.note.as_ref().and_then(|note| note.previous.clone()) }
    }

    /// Records the partition's statistics, which an undo compares to tell whether files have been added since.
    pub fn set_statistics(&mut self, statistics: Statistics) {
        self.note.get_or_insert_default().metadata.get_or_insert_default().statistics = Some(statistics);
    }

    pub fn path(&self) -> Option<&str> {
        self.note.as_ref()?.path.as_deref()
    }

    pub fn reason(&self) -> Option<&str> {
        self.note.as_ref()?.reason.as_deref()
    }

    pub fn detail(&self) -> Option<&str> {
        self.note.as_ref()?.detail.as_deref()
    }
}

/// The values that all the rows of one table in one run share.
#[derive(Debug, Clone)]
pub struct ReportHeader {
    pub run_id: String,
    pub table: TablePath,
    pub location: Option<String>,
    pub value_only: bool,
}

impl ReportHeader {
    fn location_of(&self, change: &Change) -> Option<String> {
        let metadata = change.note.as_ref().and_then(|note| note.metadata.as_ref());
        let custom =
            metadata.and_then(|metadata| metadata.location.as_ref().or_else(|| metadata.options.get(PATH_OPTION)));
        let path = || change.path().map(Cow::Borrowed).or_else(|| partition_name::path(&change.name, self.value_only));
        custom.cloned().or_else(|| Some(join(self.location.as_ref()?, &path().unwrap_or_default())))
    }

    pub fn batch(&self, action: &str, changes: &[Change]) -> Result<RecordBatch> {
        let same = |text: &str| StringArray::from_iter_values(std::iter::repeat_n(text, changes.len()));
        let columns = [
            same(action),
            same(&self.table.name.to_string()),
            changes.iter().map(|change| Some(&change.name).filter(|name| !name.is_empty())).collect(),
            changes.iter().map(|change| self.location_of(change)).collect(),
            changes.iter().map(Change::reason).collect(),
            changes.iter().map(Change::detail).collect(),
            same(&self.table.catalog),
            same(&self.run_id),
        ];
        let columns = columns.into_iter().map(|column| Arc::new(column) as ArrayRef).collect();
        Ok(RecordBatch::try_new(Arc::clone(&SCHEMA), columns)?)
    }
}

/// The rows of one table in one run.
#[derive(Debug)]
pub struct Report {
    pub header: ReportHeader,
    pub sections: Vec<(Action, Vec<Change>)>,
}

impl Report {
    /// Returns the rows in batches of about 2 MiB, each built on demand.
    pub fn into_batches(mut self) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        self.sections.sort_by_key(|(action, _)| *action);
        let header = self.header;
        let shared = 120 + header.location.as_ref().map_or(0, String::len);
        self.sections.into_iter().flat_map(move |(action, changes)| {
            let (header, mut changes) = (header.clone(), changes.into_iter());
            std::iter::from_fn(move || {
                let (mut rows, mut bytes) = (Vec::new(), 0);
                while let Some(change) = (bytes < BATCH_BYTES).then(|| changes.next()).flatten() {
                    bytes += shared + 2 * change.name.len() + change.detail().map_or(0, str::len);
                    rows.push(change);
                }
                (!rows.is_empty()).then(|| header.batch(action.code(), &rows))
            })
        })
    }
}
