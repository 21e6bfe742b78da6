//! Decides which partitions move to a directory under the table because their own location is gone.

use std::collections::{HashMap, HashSet};

use super::Probes;
use crate::model::{Partition, join};
use crate::partitions::diff::{Conflict, Diff, DuplicateDirectory, Relocated, partition_at};

#[derive(Debug)]
pub struct Move {
    pub from: Partition,
    pub to: Partition,
    /// Whether the old location is gone. If it is not, the move takes its files out of the table.
    pub is_gone: bool,
}

/// Returns the moves, and updates the diff's duplicate directories to what they will be after the moves.
pub fn select(diff: &mut Diff, root_text: &str, probes: &Probes, from_anywhere: bool) -> Vec<Move> {
    let (mut moves, mut refused) = (Vec::new(), Vec::new());
    for Relocated { partition, target, .. } in &diff.relocated {
        let name = &partition.name;
        let is_gone = probes.location_gone.contains(name);
        let Some(path) = target.as_ref().filter(|_| is_gone || from_anywhere) else { continue };
        // A partition must not move to where it would read other versions of its rows, or another partition's.
        let conflict = if probes.target_has_versions.contains(name) {
            Some(Conflict::Version(partition.location_under(root_text)))
        } else {
            diff.owners.of(path).filter(|owner| *owner != name).cloned().map(Conflict::Partition)
        };
        match conflict {
            Some(conflict) => refused.push(DuplicateDirectory { name: name.clone(), path: path.clone(), conflict }),
            None => {
                moves.push(Move { from: partition.clone(), to: partition_at(root_text, name.clone(), path), is_gone });
            }
        }
    }
    let refused_paths: HashSet<&str> = refused.iter().map(|duplicate| duplicate.path.as_str()).collect();
    diff.duplicates.retain(|duplicate| !refused_paths.contains(duplicate.path.as_str()));
    diff.duplicates.extend(refused);
    follow_moves(&mut diff.duplicates, &moves, root_text);
    moves
}

/// The directory that a partition moves to is no longer a duplicate, and its other directories now conflict with it.
fn follow_moves(duplicates: &mut Vec<DuplicateDirectory>, moves: &[Move], root_text: &str) {
    let new_locations: HashMap<&str, String> =
        moves.iter().map(|Move { to, .. }| (to.name.as_str(), to.location_under(root_text))).collect();
    duplicates.retain_mut(|DuplicateDirectory { name, path, conflict }| {
        let (Some(new), Conflict::Location(old)) = (new_locations.get(name.as_str()), conflict) else { return true };
        old.clone_from(new);
        *new != join(root_text, path)
    });
}
