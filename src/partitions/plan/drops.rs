//! Decides which partitions are dropped. A partition is dropped only if storage shows that it holds nothing.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::Probes;
use crate::model::{Layout, Partition, sort_by_name};
use crate::partitions::diff::{BlindSpots, Diff, Relocated};

/// What the listing shows of a partition for which it found no directory.
#[derive(PartialEq, Eq)]
enum Evidence {
    /// The listing looked where the partition would be, and nothing is there.
    Gone,
    /// Something is there that a reader could take for the partition's data.
    MayHoldData,
    /// The listing did not look there.
    NotListed,
}

/// Returns the partitions to drop, sorted by name.
pub fn select(
    layout: &Layout,
    missing: Vec<Partition>,
    relocated: Vec<Relocated>,
    blind_spots: &BlindSpots,
    probes: &Probes,
) -> Vec<Partition> {
    let coverage = Coverage::new(layout, blind_spots);
    let mut drops = missing;
    drops.extend(relocated.into_iter().filter(|it| has_nowhere_to_go(it, probes)).map(|it| it.partition));
    drops.retain(|partition| match coverage.evidence(partition) {
        Evidence::Gone => true,
        Evidence::MayHoldData => false,
        Evidence::NotListed => probes.wholly_gone.contains(&partition.name),
    });
    sort_by_name(&mut drops);
    drops
}

/// Returns the partitions that [`select`] drops only if a probe finds them wholly gone.
pub fn unlisted_drop_candidates(layout: &Layout, diff: &Diff, probes: &Probes) -> Vec<Partition> {
    let coverage = Coverage::new(layout, &diff.blind_spots);
    let relocated = diff.relocated.iter().filter(|it| has_nowhere_to_go(it, probes)).map(|it| &it.partition);
    let candidates = diff.missing.iter().chain(relocated);
    candidates.filter(|partition| coverage.evidence(partition) == Evidence::NotListed).cloned().collect()
}

/// Returns whether the partition's own location is gone, and no directory under the table has its values.
fn has_nowhere_to_go(relocated: &Relocated, probes: &Probes) -> bool {
    probes.location_gone.contains(&relocated.partition.name) && !relocated.has_directory
}

/// A record of where the listing looked and where it did not.
struct Coverage<'a> {
    layout: &'a Layout,
    blind_spots: &'a BlindSpots,
    /// The canonical names of the unlisted directories that are spelled in another way, such as `DT=1` for `dt=1`.
    respelled: BTreeSet<String>,
}

impl<'a> Coverage<'a> {
    fn new(layout: &'a Layout, blind_spots: &'a BlindSpots) -> Self {
        let other_name = |path: &String| match layout.name_of_path(path) {
            Cow::Owned(name) if !layout.value_only => Some(name),
            _ => None,
        };
        Self { layout, blind_spots, respelled: blind_spots.unlisted.iter().filter_map(other_name).collect() }
    }

    fn evidence(&self, partition: &Partition) -> Evidence {
        // Below a respelled directory the partition could have any spelling, so no probe would know where to look.
        if is_under_any(&partition.name, &self.respelled) {
            return Evidence::MayHoldData;
        }
        // A walk by a template does not look for the directory that a partition's name gives.
        let Some(default_dir) = self.layout.path_of_name(&partition.name).filter(|_| self.layout.template.is_none())
        else {
            return Evidence::NotListed;
        };
        // Some readers take a file at the partition's location for its data.
        if partition.location().is_none() && self.blind_spots.files.contains(&*default_dir) {
            return Evidence::MayHoldData;
        }
        if is_under_any(&default_dir, &self.blind_spots.unlisted) {
            return Evidence::NotListed;
        }
        Evidence::Gone
    }
}

/// Returns whether `path` is one of the directories, or lies below one.
fn is_under_any(path: &str, directories: &BTreeSet<String>) -> bool {
    directories.contains(path) || path.match_indices('/').any(|(end, _)| directories.contains(&path[..end]))
}
