//! Probes storage for single partitions. A partition counts as gone only on a fresh and definite answer.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};

use super::Mode;
use super::diff::{Diff, Relocated};
use super::plan::{Probes, unlisted_drop_candidates};
use crate::error::{Error, Result};
use crate::model::{Layout, Partition, partition_name};
use crate::storage::Presence;
use crate::table::{Directory, TableStorage};

pub struct AbsenceChecker<'a> {
    pub storage: &'a TableStorage,
    pub layout: &'a Layout,
    pub concurrency: usize,
}

/// The places that must be absent for a partition to count as gone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Absent {
    Location,
    /// The default directory matters too, because a writer would put new files for the partition there.
    LocationAndDefaultDir,
}

impl AbsenceChecker<'_> {
    /// Finds out what the plan needs to know and the listing does not show.
    pub async fn probe(&self, diff: &Diff, mode: Mode, moves_from_elsewhere: bool) -> Result<Probes> {
        let mut probes = Probes::default();
        if !mode.drops() && !moves_from_elsewhere {
            return Ok(probes);
        }
        let relocated = diff.relocated.iter().map(|relocated| relocated.partition.clone()).collect();
        probes.location_gone = self.names_of_missing(relocated, Absent::Location).await?;
        if mode == Mode::Sync || moves_from_elsewhere {
            let movable = diff.relocated.iter();
            let movable =
                movable.filter(|it| moves_from_elsewhere || probes.location_gone.contains(&it.partition.name));
            let looks: Vec<_> = movable.map(|relocated| self.name_if_target_has_versions(relocated)).collect();
            let names: Vec<Option<String>> = stream::iter(looks).buffered(self.concurrency).try_collect().await?;
            probes.target_has_versions = names.into_iter().flatten().collect();
        }
        if mode.drops() {
            let unlisted = unlisted_drop_candidates(self.layout, diff, &probes);
            probes.wholly_gone = self.names_of_missing(unlisted, Absent::LocationAndDefaultDir).await?;
        }
        Ok(probes)
    }

    async fn names_of_missing(&self, partitions: Vec<Partition>, what: Absent) -> Result<HashSet<String>> {
        let missing = self.retain_missing(partitions, Partition::clone, what).await?;
        Ok(missing.into_iter().map(|partition| partition.name).collect())
    }

    /// Keeps the items whose partitions are absent, in their order.
    pub async fn retain_missing<T: Send>(
        &self,
        items: Vec<T>,
        partition_of: fn(&T) -> Partition,
        what: Absent,
    ) -> Result<Vec<T>> {
        let look = |(position, item): (usize, T)| {
            let partition = partition_of(&item);
            async move { Ok::<_, Error>(self.is_absent(&partition, what).await?.then_some((position, item))) }
        };
        let looks = stream::iter(items.into_iter().enumerate()).map(look).buffer_unordered(self.concurrency);
        let mut absent: Vec<(usize, T)> = looks.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        absent.sort_unstable_by_key(|(position, _)| *position);
        Ok(absent.into_iter().map(|(_, item)| item).collect())
    }

    async fn is_absent(&self, partition: &Partition, what: Absent) -> Result<bool> {
        if let Some(path) = self.layout.template_path(&partition.name).filter(|_| what == Absent::LocationAndDefaultDir)
        {
            let directory = self.storage.at(&path);
            // The template's directory is most often the partition's location too, which is looked at below.
            if partition.location() != Some(&directory.location) && !has_no_directory(&directory).await? {
                return Ok(false);
            }
        }
        let Some(location) = partition.location() else {
            let Some(default) = self.default_dir(partition) else { return Ok(false) };
            // Only the readers of a catalog that stores locations take a single file for a partition.
            let file_counts = self.layout.conventions.stores_locations;
            return if file_counts { holds_nothing(&default).await } else { has_no_directory(&default).await };
        };
        // A location in another store cannot be checked, so it is never taken for gone.
        let Some(own) = self.storage.dir_in_same_store(location)? else { return Ok(false) };
        if !holds_nothing(&own).await? {
            return Ok(false);
        }
        match (what, self.default_dir(partition)) {
            (Absent::Location, _) => Ok(true),
            _ if self.layout.template.is_some() => Ok(true),
            (Absent::LocationAndDefaultDir, Some(default)) => has_no_directory(&default).await,
            (Absent::LocationAndDefaultDir, None) => Ok(false),
        }
    }

    fn default_dir(&self, partition: &Partition) -> Option<Directory> {
        self.layout.path_of_name(&partition.name).map(|path| self.storage.at(&path))
    }

    /// Returns the partition's name if its move target may hold several versions. Some writers keep versions below a
    /// partition's directory, as `dt=1/v1` and `dt=1/v2`, and register one of them. A partition that moved up to `dt=1`
    /// would read them all.
    async fn name_if_target_has_versions(
        &self,
        Relocated { partition, target, .. }: &Relocated,
    ) -> Result<Option<String>> {
        let Some(target) = target else { return Ok(None) };
        let (level, value) = (self.layout.keys.len() - 1, partition_name::values(&partition.name).pop());
        let has_its_value = |step| self.layout.read(level, step).is_some_and(|(it, _)| Some(&*it) == value.as_deref());
        let location = partition.location().unwrap_or_default().trim_end_matches('/');
        let lies_below = location.contains(&format!("/{target}/"))
            || (self.layout.template.is_none() && location.rsplit('/').skip(1).any(has_its_value));
        if !lies_below {
            return Ok(None);
        }
        // The writer has stopped keeping versions only if there are files and all lie directly in the directory.
        let files = self.storage.root.data_files(&format!("{target}/")).await?;
        let has_versions = files.is_empty() || files.iter().any(|file| file.path.contains('/'));
        Ok(has_versions.then(|| partition.name.clone()))
    }
}

async fn has_no_directory(Directory { store, path, .. }: &Directory) -> Result<bool> {
    Ok(store.probe(path).await? == Presence::Absent)
}

/// Returns whether there is neither a directory nor a file, because Spark reads a partition whose location is one file.
async fn holds_nothing(directory: &Directory) -> Result<bool> {
    Ok(has_no_directory(directory).await? && !directory.store.is_file(directory.path.trim_end_matches('/')).await?)
}
