//! Decides which of the files and broken links that a walk met are worth a `skipped` row.

use std::collections::HashSet;

use crate::model::{Layout, Location, RelativeLocation, SkipReason};
use crate::partitions::source::{Listings, leads_to_any};
use crate::storage::walk::level_of;

pub struct StrayFiles<'a> {
    pub layout: &'a Layout,
    pub root: &'a Location,
    /// Whether the repair has a `WHERE` clause. Such a run does not report files in the root, which has no value to
    /// test.
    pub is_filtered: bool,
    pub is_ignored: &'a (dyn Fn(&str) -> bool + Sync),
}

impl StrayFiles<'_> {
    /// Adds the stray files and broken links to the skipped directories in `listings`. A path at which a partition is
    /// registered is not a stray.
    pub fn report(&self, listings: &mut Listings) {
        let Listings { found, registered, owners, .. } = listings;
        if found.files.is_empty() && found.broken_links.is_empty() {
            return;
        }
        let stored = registered.iter().filter_map(|partition| match self.root.relative(partition.location()?) {
            RelativeLocation::Inside(path) => Some(path),
            RelativeLocation::Outside(_) | RelativeLocation::Unknown => None,
        });
        let locations: HashSet<String> = stored.chain(owners.directories().cloned()).collect();
        let is_registered =
            |path: &str| locations.contains(path) || leads_to_any(registered, &self.layout.name_of_path(path));

        // A link above the last level may hide new partitions, whatever is registered below it.
        let is_a_partition = |path: &str| level_of(path) + 1 == self.layout.depth() && is_registered(path);
        for path in found.broken_links.iter().filter(|path| !is_a_partition(path)) {
            found.skipped.insert(path.clone(), SkipReason::BrokenLink);
        }
        for path in &found.files {
            let (directory, name) = path.rsplit_once('/').unwrap_or(("", path));
            let is_accounted_for = found.skipped.contains_key(directory)
                || (directory.is_empty() && self.is_filtered)
                || locations.contains(directory)
                || self.is_named_as_a_directory(level_of(path), name)
                || (self.is_ignored)(name)
                || is_registered(path);
            if !is_accounted_for {
                found.skipped.insert(directory.to_owned(), SkipReason::TooShallow);
            }
        }
    }

    /// Returns whether a file is a directory marker. Some tools mark the directory `dt=3` with a file of that name, but
    /// `dt=3.parquet` is not a marker.
    fn is_named_as_a_directory(&self, level: usize, name: &str) -> bool {
        let has_extension = name.rsplit_once('.').is_some_and(|(_, end)| end.starts_with(char::is_alphabetic));
        !self.layout.value_only
            && self.layout.template.is_none()
            && !has_extension
            && self.layout.read(level, name).is_some()
    }
}
