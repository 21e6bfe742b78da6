//! Makes a run's changes in the catalog, batch by batch, and records each. A dry run only records.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, stream};

use crate::error::{Error, Kind, Result};
use crate::history::Journal;
use crate::lake::Table;
use crate::metastore::{BATCH, Registration};
use crate::progress::{Progress, Stop};
use crate::report::{Action, Change};

/// What a run has done to one table.
#[derive(Default)]
pub struct Changes {
    pub added: Vec<Change>,
    pub dropped: Vec<Change>,
    /// A write failed with no word on whether it took effect.
    pub in_doubt: bool,
}

pub struct Writer<'a> {
    pub table: &'a Table,
    pub journal: &'a Journal,
    pub progress: &'a Progress,
    pub stop: &'a Stop,
    pub concurrency: usize,
    pub dry_run: bool,
}

pub fn in_batches<T>(items: Vec<T>) -> impl Iterator<Item = Vec<T>> {
    let mut items = items.into_iter();
    std::iter::from_fn(move || Some(items.by_ref().take(BATCH).collect::<Vec<_>>()).filter(|batch| !batch.is_empty()))
}

fn keep_changed(batch: &mut Vec<Change>, changed: Vec<bool>) {
    let mut changed = changed.into_iter();
    batch.retain(|_| changed.next().unwrap_or(false));
}

impl Changes {
    fn note(&mut self, error: Error) -> Error {
        self.in_doubt |= error.kind == Kind::Unavailable;
        error
    }
}

impl Writer<'_> {
    /// Several batches are in flight. After a failure or a stop no more are sent, and those on their way are awaited,
    /// so that the count is true.
    pub async fn add(&self, partitions: Vec<Change>, changes: &mut Changes) -> Result<()> {
        let failed = AtomicBool::new(false);
        let batches =
            stream::iter(in_batches(partitions)).take_while(|_| std::future::ready(!failed.load(Ordering::Relaxed)));
        let mut sent = batches.map(|batch| self.add_batch(batch, &failed)).buffered(self.concurrency);
        let mut outcome = Ok(());
        while let Some((added, result)) = sent.next().await {
            changes.added.extend(added);
            outcome = outcome.and(result.map_err(|error| changes.note(error)));
        }
        outcome
    }

    async fn add_batch(&self, mut batch: Vec<Change>, failed: &AtomicBool) -> (Vec<Change>, Result<()>) {
        let send = async {
            self.stop.check()?;
            if !self.dry_run {
                let partitions: Vec<Registration> = batch.iter().map(Change::registration).collect();
                let added = self.table.catalog.metastore.add_partitions(&self.table.info, &partitions).await;
                keep_changed(&mut batch, added.map_err(|error| error.context("cannot register partitions"))?);
                self.progress.update(|progress| progress.added += batch.len());
            }
            Ok(())
        };
        let (added, outcome) = match send.await {
            Ok(()) => {
                let recorded =
                    self.journal.record(if self.dry_run { Action::WouldAdd } else { Action::Added }, &batch).await;
                (batch, recorded)
            }
            Err(error) => (Vec::new(), Err(error)),
        };
        failed.fetch_or(outcome.is_err(), Ordering::Relaxed);
        (added, outcome)
    }

    /// At most [`BATCH`] partitions.
    pub async fn drop_batch(&self, mut batch: Vec<Change>, changes: &mut Changes) -> Result<()> {
        self.stop.check()?;
        if batch.is_empty() {
            return Ok(());
        }
        let recorded = if self.dry_run {
            self.journal.record(Action::WouldDrop, &batch).await
        } else {
            let intent = self.journal.intend_drops(&batch).await?;
            let names: Vec<&str> = batch.iter().map(|change| change.0.as_str()).collect();
            match self.table.catalog.metastore.drop_partitions(&self.table.info, &names).await {
                Ok(dropped) => keep_changed(&mut batch, dropped),
                Err(error) => return Err(changes.note(error).context("cannot unregister partitions")),
            }
            self.progress.update(|progress| progress.dropped += batch.len());
            self.journal.confirm_drops(intent, &batch).await
        };
        changes.dropped.extend(batch);
        recorded
    }
}
