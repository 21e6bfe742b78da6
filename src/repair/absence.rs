//! Looks at partitions' own locations. Only a clear answer, given just now, counts as gone.

use futures::{StreamExt, TryStreamExt, stream};

use crate::error::{Error, Result};
use crate::lake::Files;
use crate::metastore::Registration;
use crate::partition::Layout;
use crate::storage::Presence;

pub struct Lookout<'a> {
    pub files: &'a Files,
    pub layout: &'a Layout,
    pub concurrency: usize,
}

/// What has to be absent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Absent {
    OwnLocation,
    /// And the default directory, where a writer would put new files for the partition.
    Altogether,
}

impl Lookout<'_> {
    /// The items, in their order, whose partitions are absent.
    pub async fn keep_absent<T: Send>(
        &self,
        items: Vec<T>,
        partition_of: fn(&T) -> Registration,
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

    async fn is_absent(&self, partition: &Registration, what: Absent) -> Result<bool> {
        if let Some(location) = partition.location() {
            let Some(own) = self.files.checkable(location)? else { return Ok(false) };
            // Spark reads a partition whose location is one file.
            if own.store.probe(&own.path).await? != Presence::Absent
                || own.store.is_file(own.path.trim_end_matches('/')).await?
            {
                return Ok(false);
            }
            if what == Absent::OwnLocation {
                return Ok(true);
            }
        }
        let Some(path) = self.layout.path_of_name(&partition.name) else { return Ok(false) };
        Ok(self.files.root.probe(&format!("{path}/")).await? == Presence::Absent)
    }
}
