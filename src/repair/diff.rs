//! Compares the directories found with the partitions registered.
//!
//! It compares names, not typed values: `month=01` cast to 1 no longer leads back to its directory.

use crate::metastore::Registration;

#[derive(Debug, Default)]
pub struct Diff {
    /// Found and not registered.
    pub new: Vec<String>,
    /// Found, and registered at their default directory.
    pub kept: Vec<Registration>,
    /// Registered at their default directory, which was not found.
    pub gone: Vec<Registration>,
}

/// Both lists are sorted by name, and so are the results.
pub fn diff(found: Vec<String>, registered: Vec<Registration>) -> Diff {
    let (mut diff, mut found) = (Diff::default(), found.into_iter().peekable());
    for partition in registered {
        diff.new.extend(std::iter::from_fn(|| found.next_if(|name| *name < partition.name)));
        let has_directory = found.next_if_eq(&partition.name).is_some();
        if partition.custom_location().is_none() {
            if has_directory { &mut diff.kept } else { &mut diff.gone }.push(partition);
        }
    }
    diff.new.extend(found);
    diff
}
