//! Plans the changes that undo a run. It does no I/O.

use std::collections::HashSet;

use super::apply::ChangeKind;
use super::report::Change;
use crate::model::{Partition, SkipReason, TableInfo, is_same_place};

#[derive(Default)]
pub struct UndoPlan {
    pub adds: Vec<Change>,
    pub moves: Vec<Change>,
    pub drops: Vec<Change>,
    pub skipped: Vec<Change>,
}

/// Reverses each change that a run `made`, unless its partition has changed since.
///
/// `registered` holds those of the changed partitions that are registered now, sorted by name. `touched` names those that later runs changed.
pub fn plan(
    table: &TableInfo,
    made: Vec<(ChangeKind, Change)>,
    registered: &[Partition],
    touched: &HashSet<String>,
) -> UndoPlan {
    let mut plan = UndoPlan::default();
    for (kind, change) in made {
        let then = change.partition();
        let now = registered.binary_search_by(|it| it.name.cmp(&then.name)).ok().map(|at| &registered[at]);
        let difference = match now {
            Some(_) if kind.unregisters() => Some("It is registered again"),
            None if !kind.unregisters() => Some("It is no longer registered"),
            _ if touched.contains(&then.name) => Some("A later run added, dropped or moved it"),
            Some(now) if has_changed(table, &then, now) => Some("Its location or its statistics have changed"),
            _ => None,
        };
        match (difference, now) {
            (Some(difference), _) => {
                let detail = format!("{difference}, so it was left alone.");
                plan.skipped.push(Change::skipped(then.name, None, SkipReason::ChangedSince, detail));
            }
            (None, None) => plan.adds.push(Change::of(then, None)),
            (None, Some(now)) if kind == ChangeKind::Move => {
                let detail = format!("It was at {}.", table.location_of(now));
                plan.moves.push(Change::moved(now.clone(), change.previous(), detail));
            }
            (None, Some(now)) => plan.drops.push(Change::of(now.clone(), None)),
        }
    }
    plan
}

/// Returns whether a partition's location or files have changed. A writer that adds files reports them in the
/// statistics, and then relies on the registration.
fn has_changed(table: &TableInfo, then: &Partition, now: &Partition) -> bool {
    // Catalogs differ in whether an unset statistic is 0 or -1.
    let files = |partition: &Partition| {
        let figures = partition.statistics().unwrap_or_default();
        (figures.file_count.max(0), figures.file_size_in_bytes.max(0))
    };
    // A write that leaves the counts unknown shows only in the time of the last file.
    let (before, after) = (then.statistics().unwrap_or_default(), now.statistics().unwrap_or_default());
    let was_written = after.file_count < 0 && after.last_file_creation_time > before.last_file_creation_time.max(0);
    was_written
        || then.custom_location() != now.custom_location()
        || !is_same_place(&table.location_of(then), &table.location_of(now))
        || files(then) != files(now)
}
