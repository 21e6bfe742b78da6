//! Defines the partition messages of the Paimon REST protocol, for both the client and the embedded server.
//!
//! The `paimon` crate's own types hold a map for each partition, and lack the replies that say what changed. The
//! parameter `S` holds a partition's values: a [`crate::model::partition_name::Spec`] for writing, and [`Values`] for
//! reading.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::model::{PATH_OPTION, PartitionMetadata, Statistics};

pub type Values = HashMap<String, String>;

/// A header that makes an unknown statistic replace the stored one, which the protocol would otherwise keep. It is
/// lakemend's own, and other catalogs ignore it.
pub const EXACT_STATISTICS: (&str, &str) = ("lakemend-statistics", "exact");
/// The member of a `list-by-filter` in which the gateway sends its embedded catalog a list of ranges for each key.
pub const RANGES: &str = "lakemendRanges";
/// The option in which the embedded catalog holds the location of a partition whose table keeps its paths. A location under
/// the root is relative to it, so that it moves with the table. An empty one stands for the default directory.
pub const LOCATION_OPTION: &str = "lakemend.location";

/// Adds `file:` to a local path in a partition's options, because Java Paimon refuses a location with no scheme.
pub fn with_scheme(mut options: BTreeMap<String, String>) -> BTreeMap<String, String> {
    if let Some(path) = options.get_mut(PATH_OPTION).filter(|path| path.starts_with('/')) {
        path.insert_str(0, "file:");
    }
    options
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RestPartition<S> {
    pub spec: S,
    pub record_count: Option<i64>,
    pub file_size_in_bytes: Option<i64>,
    pub file_count: Option<i64>,
    pub last_file_creation_time: Option<i64>,
    pub total_buckets: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub options: Option<BTreeMap<String, String>>,
}

impl<S> RestPartition<S> {
    pub fn new(spec: S, figures: Statistics, options: Option<BTreeMap<String, String>>) -> Self {
        Self {
            spec,
            record_count: Some(figures.record_count),
            file_size_in_bytes: Some(figures.file_size_in_bytes),
            file_count: Some(figures.file_count),
            last_file_creation_time: Some(figures.last_file_creation_time),
            total_buckets: Some(-1),
            options,
        }
    }

    pub fn statistics(&self) -> Statistics {
        Statistics {
            record_count: self.record_count.unwrap_or(-1),
            file_size_in_bytes: self.file_size_in_bytes.unwrap_or(-1),
            file_count: self.file_count.unwrap_or(-1),
            last_file_creation_time: self.last_file_creation_time.unwrap_or(-1),
        }
    }

    pub fn into_metadata(self) -> PartitionMetadata {
        let statistics = Some(self.statistics()).filter(|figures| *figures != Statistics::default());
        PartitionMetadata { options: self.options.unwrap_or_default(), statistics, ..PartitionMetadata::default() }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Partitions<S> {
    pub partitions: Option<Vec<RestPartition<S>>>,
    pub next_page_token: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Create<S> {
    pub partition_specs: Vec<S>,
    pub ignore_if_exists: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_statistics: Option<Vec<RestPartition<S>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replace_statistics: Option<bool>,
    /// The options of each partition, in the order of `partition_specs`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_options: Option<Vec<BTreeMap<String, String>>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Drop<S> {
    pub partition_specs: Vec<S>,
    pub ignore_if_not_exists: Option<bool>,
}
