//! The rows that a repair returns, and that the history keeps.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::lake::TablePath;
use crate::metastore::{Details, PATH_OPTION, Registration, Statistics};
use crate::partition::{Reason, name};
use crate::storage::join;

const BATCH_BYTES: usize = 2 << 20;

pub static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    text_schema(&["action", "table_name", "partition_name", "location", "reason", "detail", "catalog_name", "run_id"])
});

pub fn text_schema(columns: &[&str]) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(|name| Field::new(*name, DataType::Utf8, true)).collect::<Vec<_>>()))
}

/// In the order of the rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Added,
    WouldAdd,
    Dropped,
    WouldDrop,
    Moved,
    WouldMove,
    /// A file, by a compaction.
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

/// One row, less what its whole table shares. The history stores it as JSON: `[partition, note]`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change(
    /// Empty if the row is not about a partition.
    pub String,
    /// Boxed, because most of a million rows have none.
    pub Option<Box<Note>>,
);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    /// The directory below the table's root, where the partition's name does not give it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Cow<'static, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// What the catalog held beside the name, so that a drop can be taken back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definition: Option<Box<Details>>,
    /// What it held before a move.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Box<Details>>,
}

impl Change {
    pub fn of(partition: Registration, detail: Option<String>) -> Self {
        let note = Note { detail, definition: partition.details, ..Note::default() };
        Self(partition.name, (note != Note::default()).then(|| Box::new(note)))
    }

    pub fn moved(from: Registration, to: Registration, detail: String) -> Self {
        let note = Note { detail: Some(detail), definition: to.details, previous: from.details, ..Note::default() };
        Self(to.name, Some(Box::new(note)))
    }

    pub fn skipped(partition: String, path: Option<String>, reason: Reason, detail: String) -> Self {
        let note = Note { path, reason: Some(reason.code().into()), detail: Some(detail), ..Note::default() };
        Self(partition, Some(Box::new(note)))
    }

    /// A row about the whole table.
    pub fn remark(detail: String) -> Self {
        Self(String::new(), Some(Box::new(Note { detail: Some(detail), ..Note::default() })))
    }

    pub fn registration(&self) -> Registration {
        Registration { name: self.0.clone(), details: self.1.as_ref().and_then(|note| note.definition.clone()) }
    }

    /// The partition before its move.
    pub fn previous(&self) -> Registration {
        Registration { name: self.0.clone(), details: self.1.as_ref().and_then(|note| note.previous.clone()) }
    }

    /// An undo compares them, to tell whether files have come since.
    pub fn note_statistics(&mut self, statistics: Statistics) {
        self.1.get_or_insert_default().definition.get_or_insert_default().statistics = Some(statistics);
    }

    pub fn path(&self) -> Option<&str> {
        self.1.as_ref()?.path.as_deref()
    }

    pub fn reason(&self) -> Option<&str> {
        self.1.as_ref()?.reason.as_deref()
    }

    fn detail(&self) -> Option<&str> {
        self.1.as_ref()?.detail.as_deref()
    }
}

/// What the rows of one table in one run share.
#[derive(Debug, Clone)]
pub struct Heading {
    pub run_id: String,
    pub table: TablePath,
    pub location: Option<String>,
    pub value_only: bool,
}

impl Heading {
    fn location_of(&self, change: &Change) -> Option<String> {
        let definition = change.1.as_ref().and_then(|note| note.definition.as_ref());
        let custom =
            definition.and_then(|details| details.location.as_ref().or_else(|| details.options.get(PATH_OPTION)));
        let path = || change.path().map(Cow::Borrowed).or_else(|| name::path(&change.0, self.value_only));
        custom.cloned().or_else(|| Some(join(self.location.as_ref()?, &path().unwrap_or_default())))
    }

    pub fn batch(&self, action: &str, changes: &[Change]) -> Result<RecordBatch> {
        let same = |text: &str| StringArray::from_iter_values(std::iter::repeat_n(text, changes.len()));
        let columns = [
            same(action),
            same(&self.table.name.to_string()),
            changes.iter().map(|change| Some(&change.0).filter(|name| !name.is_empty())).collect(),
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
    pub heading: Heading,
    pub sections: Vec<(Action, Vec<Change>)>,
}

impl Report {
    /// Batches of about 2 MiB, each made when it is asked for.
    pub fn into_batches(mut self) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        self.sections.sort_by_key(|(action, _)| *action);
        let heading = self.heading;
        let shared = 120 + heading.location.as_ref().map_or(0, String::len);
        self.sections.into_iter().flat_map(move |(action, changes)| {
            let (heading, mut changes) = (heading.clone(), changes.into_iter());
            std::iter::from_fn(move || {
                let (mut rows, mut bytes) = (Vec::new(), 0);
                while let Some(change) = (bytes < BATCH_BYTES).then(|| changes.next()).flatten() {
                    bytes += shared + 2 * change.0.len() + change.detail().map_or(0, str::len);
                    rows.push(change);
                }
                (!rows.is_empty()).then(|| heading.batch(action.code(), &rows))
            })
        })
    }
}
