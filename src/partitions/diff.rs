//! Compares the directories that were found with the partitions that are registered. It does no I/O.
//!
//! Compare names, not typed values: `month=01` cast to 1 no longer leads back to its directory.

use std::collections::BTreeSet;

use super::source::{DirectoryOwners, Listings, Spellings};
use crate::model::{Location, Partition, RelativeLocation, join, partition_name};

/// The differences between storage and the catalog. Every list in it is sorted by name.
#[derive(Debug, Default)]
pub struct Diff {
    /// The partitions that have a directory and are not registered.
    pub new: Vec<Partition>,
    /// The partitions that were found at their registered location.
    pub unchanged: Vec<Partition>,
    /// The partitions that are registered at their default directory, and whose values no directory has.
    pub missing: Vec<Partition>,
    pub relocated: Vec<Relocated>,
    pub duplicates: Vec<DuplicateDirectory>,
    pub owners: DirectoryOwners,
    pub blind_spots: BlindSpots,
}

/// A partition that is registered at a place where the listing did not find it. Only a probe can show that it is gone.
#[derive(Debug)]
pub struct Relocated {
    pub partition: Partition,
    /// The directory with the partition's values that it could move to.
    pub target: Option<String>,
    /// Whether any directory has the partition's values, even one that it cannot move to.
    pub has_directory: bool,
}

/// A directory that has a partition's values, and is not that partition's location.
#[derive(Debug, PartialEq, Eq)]
pub struct DuplicateDirectory {
    pub name: String,
    pub path: String,
    pub conflict: Conflict,
}

/// Why a directory cannot be the location of the partition with its values.
#[derive(Debug, PartialEq, Eq)]
pub enum Conflict {
    /// The partition is at this location instead.
    Location(String),
    /// The directory belongs to this other partition.
    Partition(String),
    /// The partition is at this location, and the directory may hold other versions of it.
    Version(String),
}

/// The paths at which a partition could hold data although the listing found no directory for it.
#[derive(Debug, Default)]
pub struct BlindSpots {
    /// The directories that exist, and that the listing did not look into.
    pub unlisted: BTreeSet<String>,
    /// The data files that lie where a partition's directory could be.
    pub files: BTreeSet<String>,
}

/// `root_text` is `root` as the catalog spells it.
pub fn diff(listings: Listings, root: &Location, root_text: &str) -> Diff {
    let Listings { found, registered, owners, .. } = listings;
    let blind_spots = BlindSpots { unlisted: found.unlisted, files: found.files };
    let diff = Diff { owners, blind_spots, ..Diff::default() };
    let mut builder = DiffBuilder { root, root_text, spellings: found.spellings, diff };

    // Both lists are sorted, so one pass merges them.
    let mut names = found.names.into_iter().peekable();
    for partition in registered {
        while let Some(name) = names.next_if(|name| *name < partition.name) {
            builder.add_unregistered(name);
        }
        let is_found = names.next_if_eq(&partition.name).is_some();
        // A repair leaves a Paimon partition with a custom location alone.
        if partition.custom_location().is_none() {
            builder.add_registered(partition, is_found);
        }
    }
    names.for_each(|name| builder.add_unregistered(name));
    builder.diff
}

/// Makes the partition that the catalog stores for the directory `path` below the root.
pub fn partition_at(root_text: &str, name: String, path: &str) -> Partition {
    let location = (path != name).then(|| join(root_text, path));
    Partition::at(name, location)
}

struct DiffBuilder<'a> {
    root: &'a Location,
    root_text: &'a str,
    spellings: Spellings,
    diff: Diff,
}

impl DiffBuilder<'_> {
    fn add_unregistered(&mut self, name: String) {
        let spellings = self.spellings.remove(&name);
        // Nearly every partition has one directory, spelled as its name, that nothing else uses.
        if spellings.is_none() && self.diff.owners.of(&name).is_none() {
            self.diff.new.push(Partition { name, metadata: None });
            return;
        }
        let mut free = self.without_owned(&name, spellings.unwrap_or_else(|| vec![name.clone()]));
        if !free.is_empty() {
            let best = free.remove(0);
            self.add_duplicates(&name, free, &join(self.root_text, &best));
            self.diff.new.push(partition_at(self.root_text, name, &best));
        }
    }

    fn add_registered(&mut self, partition: Partition, is_found: bool) {
        match self.spellings.remove(&partition.name) {
            Some(directories) => self.compare_location(partition, directories),
            None if partition.location().is_some() => {
                let directories = if is_found { vec![partition.name.clone()] } else { Vec::new() };
                self.compare_location(partition, directories);
            }
            None if is_found => self.diff.unchanged.push(partition),
            None => self.diff.missing.push(partition),
        }
    }

    /// Compares a partition's location with all the directories that have its values, given in order of preference.
    fn compare_location(&mut self, partition: Partition, mut directories: Vec<String>) {
        let has_directory = !directories.is_empty();
        let own_path = self.path_below_root(&partition);
        let is_at_a_directory = own_path.as_ref().is_some_and(|own| directories.contains(own));

        // The location may also lie below one of the directories, because some writers keep versions there and register
        // the newest.
        let holds_location = |path: &String| own_path.as_ref().is_some_and(|own| partition_name::is_within(own, path));
        let enclosing = directories.iter().position(holds_location).map(|at| directories.remove(at));
        let others = self.without_owned(&partition.name, directories);
        let target = enclosing.or_else(|| others.first().cloned());
        self.add_duplicates(&partition.name, others, &partition.location_under(self.root_text));

        if is_at_a_directory {
            self.diff.unchanged.push(partition);
        } else {
            self.diff.relocated.push(Relocated { partition, target, has_directory });
        }
    }

    fn path_below_root(&self, partition: &Partition) -> Option<String> {
        match partition.location().map(|text| self.root.relative(text)) {
            None => Some(partition.name.clone()),
            Some(RelativeLocation::Inside(path)) => Some(path),
            Some(RelativeLocation::Outside(_) | RelativeLocation::Unknown) => None,
        }
    }

    /// Reports and leaves out the directories of other partitions, because a second partition on one directory would
    /// show its rows twice.
    fn without_owned(&mut self, name: &str, paths: Vec<String>) -> Vec<String> {
        let mut free = Vec::new();
        for path in paths {
            match self.diff.owners.of(&path).filter(|owner| *owner != name) {
                Some(owner) => {
                    let conflict = Conflict::Partition(owner.clone());
                    self.diff.duplicates.push(DuplicateDirectory { name: name.to_owned(), path, conflict });
                }
                None => free.push(path),
            }
        }
        free
    }

    fn add_duplicates(&mut self, name: &str, paths: Vec<String>, location: &str) {
        for path in paths {
            let conflict = Conflict::Location(location.to_owned());
            self.diff.duplicates.push(DuplicateDirectory { name: name.to_owned(), path, conflict });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::partitions::source::FoundDirectories;

    const ROOT: &str = "s3://b/t";
    /// Pairs of a directory and the canonical name of its partition.
    const DIRECTORIES: [(&str, &str); 7] = [
        ("k=a", "k=a"),
        ("K=a", "k=a"),
        ("k=%61", "k=a"),
        ("k=b", "k=b"),
        ("K=b", "k=b"),
        ("K=c", "k=c"),
        ("k=d", "k=d"),
    ];

    fn path_of(partition: &Partition) -> String {
        partition.location().map_or(partition.name.as_str(), |text| text.trim_start_matches("s3://b/t/")).to_owned()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, cases: 2000, ..Default::default() })]

        #[test]
        fn each_directory_is_read_once_or_reported_and_none_loses_its_partition(
            existing in prop::sample::subsequence(&DIRECTORIES[..], 0..=7),
            registered in prop::collection::btree_map("k=[a-e]", "[kK]=([a-e]|%61)|\\.\\./x", 0..5),
        ) {
            let mut found = FoundDirectories::default();
            for &(path, name) in &existing {
                if path == name {
                    found.names.push(path.to_owned());
                } else {
                    found.spellings.entry(name.to_owned()).or_default().push(path.to_owned());
                }
            }
            found.sort();
            let is_foreign = |path: &str, name: &str| DIRECTORIES.iter().any(|it| it.0 == path && it.1 != name);
            let foreign = registered.iter().filter(|(name, path)| is_foreign(path, name));
            let owners = DirectoryOwners(foreign.map(|(name, path)| (path.clone(), name.clone())).collect());
            let partitions = registered.iter().map(|(name, path)| partition_at(ROOT, name.clone(), path)).collect();
            let root = Location::parse(ROOT).unwrap();
            let listings = Listings { found, registered: partitions, expired: Vec::new(), listed: 0, owners, root_exists: true };
            let diff = diff(listings, &root, ROOT);

            let mut accounted: Vec<String> = diff.new.iter().chain(&diff.unchanged).map(path_of).collect();
            accounted.extend(diff.duplicates.iter().map(|duplicate| duplicate.path.clone()));
            accounted.sort();
            let on_disk: BTreeSet<&str> = existing.iter().map(|(path, _)| *path).collect();
            prop_assert_eq!(accounted, Vec::from_iter(on_disk));

            let taken: Vec<&String> = registered.values().collect();
            let targets = diff.relocated.iter().filter_map(|relocated| relocated.target.clone());
            prop_assert!(diff.new.iter().map(path_of).chain(targets).all(|path| !taken.contains(&&path)));
            let droppable = diff.relocated.iter().filter(|relocated| !relocated.has_directory).map(|relocated| &relocated.partition);
            let has_directory = |partition: &Partition| existing.iter().any(|(_, name)| *name == partition.name);
            prop_assert!(!diff.missing.iter().chain(droppable).any(has_directory));
        }
    }
}
