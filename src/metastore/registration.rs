//! A partition as a catalog holds it, and what a write did to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::PATH_OPTION;
use crate::error::{Error, Result};

#[derive(Debug, Default)]
pub struct PartitionPage {
    pub registrations: Vec<Registration>,
    /// Registrations whose keys are not the table's, as text. They have no name and no directory.
    pub malformed: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Registration {
    pub name: String,
    /// Boxed, because most of a million partitions have none.
    pub details: Option<Box<Details>>,
}

impl Registration {
    pub fn new(name: String, details: Details) -> Self {
        Self { name, details: (details != Details::default()).then(|| Box::new(details)) }
    }

    /// `None` is the directory that the name gives.
    pub fn at(name: String, location: Option<String>) -> Self {
        Self::new(name, Details { location, ..Details::default() })
    }

    /// The location that the catalog stores, unless that is the table's followed by the name.
    pub fn location(&self) -> Option<&str> {
        self.details.as_ref()?.location.as_deref()
    }

    pub fn statistics(&self) -> Option<Statistics> {
        self.details.as_ref()?.statistics
    }

    /// A Paimon partition's `path`, which a repair leaves alone.
    pub fn custom_location(&self) -> Option<&str> {
        self.details.as_ref()?.options.get(PATH_OPTION).map(String::as_str)
    }
}

/// The history stores this as JSON, so its field names are part of the data directory's format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Details {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub statistics: Option<Statistics>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// The catalog's whole record, from which it can make the partition again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<serde_json::Value>,
}

/// A negative figure is unknown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Statistics {
    pub record_count: i64,
    pub file_size_in_bytes: i64,
    pub file_count: i64,
    pub last_file_creation_time: i64,
}

impl Default for Statistics {
    fn default() -> Self {
        Self { record_count: -1, file_size_in_bytes: -1, file_count: -1, last_file_creation_time: -1 }
    }
}

/// What a write did to one partition of its batch.
#[derive(Debug, Clone)]
pub enum Outcome {
    Changed,
    /// Added, and the catalog measured it unasked.
    Measured(Statistics),
    /// It was already so.
    Unchanged,
    Failed(Error),
}

impl Outcome {
    pub fn of(changed: bool) -> Self {
        if changed { Self::Changed } else { Self::Unchanged }
    }

    /// How many changed, unless one failed.
    pub fn count(outcomes: Vec<Self>) -> Result<usize> {
        outcomes.into_iter().try_fold(0, |count, outcome| match outcome {
            Self::Changed | Self::Measured(_) => Ok(count + 1),
            Self::Unchanged => Ok(count),
            Self::Failed(error) => Err(error),
        })
    }
}
