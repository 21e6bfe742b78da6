//! Makes a run's changes in the catalog, batch by batch, and records each. A dry run only records.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, stream};

use super::absence::{Absent, Lookout};
use crate::error::{Error, Kind, Result};
use crate::history::Journal;
use crate::lake::Table;
use crate::metastore::{Outcome, Registration};
use crate::progress::{Progress, Stop};
use crate::report::{Action, Change};
use crate::text::{counted, first_ten};

/// The most partitions that are between their last look and their drop, which bounds how long that takes.
const MOST_AT_RISK: usize = 1000;

/// What a run has done to one table.
#[derive(Default)]
pub struct Changes {
    pub added: Vec<Change>,
    pub moved: Vec<Change>,
    pub dropped: Vec<Change>,
    /// A write failed with no word on whether it took effect.
    pub in_doubt: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Write {
    Add,
    Move,
    Drop,
}

impl Write {
    pub fn action(self, dry_run: bool) -> Action {
        match (self, dry_run) {
            (Self::Add, false) => Action::Added,
            (Self::Add, true) => Action::WouldAdd,
            (Self::Move, false) => Action::Moved,
            (Self::Move, true) => Action::WouldMove,
            (Self::Drop, false) => Action::Dropped,
            (Self::Drop, true) => Action::WouldDrop,
        }
    }

    fn verb(self) -> &'static str {
        match self {
            Self::Add => "register",
            Self::Move => "move",
            Self::Drop => "unregister",
        }
    }
}

pub struct Writer<'a> {
    pub table: &'a Table,
    pub journal: &'a Journal,
    pub progress: &'a Progress,
    pub stop: &'a Stop,
    pub dry_run: bool,
    /// Looks at storage once more before each batch of moves or drops. An undo has none.
    pub lookout: Option<&'a Lookout<'a>>,
}

/// How one batch went.
#[derive(Default)]
struct Sent {
    done: Vec<Change>,
    refused: Vec<(String, Error)>,
    in_doubt: bool,
}

fn in_batches<T>(items: Vec<T>, size: usize) -> impl Iterator<Item = Vec<T>> {
    let mut items = items.into_iter();
    std::iter::from_fn(move || Some(items.by_ref().take(size).collect::<Vec<_>>()).filter(|batch| !batch.is_empty()))
}

impl Writer<'_> {
    /// Several batches are in flight. After a failure or a stop no more are sent, and those on their way are awaited,
    /// so that the count is true. A partition that the catalog refuses fails the run, but does not hold up the others.
    pub async fn write(&self, write: Write, partitions: Vec<Change>, changes: &mut Changes) -> Result<()> {
        let (capabilities, calls) = (self.table.info.capabilities, self.table.lake.catalog_requests);
        let size = if write == Write::Drop { capabilities.drop_batch } else { capabilities.add_batch };
        let at_once = if write == Write::Add { calls } else { (MOST_AT_RISK / size).clamp(1, calls) };
        let failed = &AtomicBool::new(false);
        let batches = stream::iter(in_batches(partitions, size));
        let send = |batch| async move {
            let mut sent = Sent::default();
            let outcome = self.send(write, batch, &mut sent).await;
            let is_ailing = |(_, error): &(String, Error)| matches!(error.kind, Kind::Unavailable | Kind::Exhausted);
            failed.fetch_or(outcome.is_err() || sent.refused.iter().any(is_ailing), Ordering::Relaxed);
            (sent, outcome)
        };
        let mut answers =
            batches.take_while(|_| std::future::ready(!failed.load(Ordering::Relaxed))).map(send).buffered(at_once);
        let (mut outcome, mut refused) = (Ok(()), Vec::new());
        while let Some((sent, result)) = answers.next().await {
            match write {
                Write::Add => &mut changes.added,
                Write::Move => &mut changes.moved,
                Write::Drop => &mut changes.dropped,
            }
            .extend(sent.done);
            changes.in_doubt |= sent.in_doubt;
            refused.extend(sent.refused);
            outcome = outcome.and(result);
        }
        outcome?;
        let Some((_, first)) = refused.first() else { return Ok(()) };
        let (count, names) = (counted(refused.len(), "partition", "partitions"), refused.iter().map(|(name, _)| name));
        let kind = if first.kind == Kind::NotFound { Kind::Refused } else { first.kind };
        Err(Error::new(kind, &first.message).context(format!("cannot {} {count} ({})", write.verb(), first_ten(names))))
    }

    async fn send(&self, write: Write, batch: Vec<Change>, sent: &mut Sent) -> Result<()> {
        let batch = self.stop.or_stopped(self.still_due(write, batch)).await?;
        self.stop.check()?;
        let action = write.action(self.dry_run);
        if batch.is_empty() || self.dry_run {
            sent.done = batch;
            return self.journal.record(action, &sent.done).await;
        }
        let intent = if write == Write::Add { None } else { Some(self.journal.intend(action, &batch).await?) };
        let outcomes = self.call(write, &batch).await.map_err(|error| {
            sent.in_doubt = error.kind == Kind::Unavailable;
            error.context(format!("cannot {} partitions", write.verb()))
        })?;
        for (mut change, outcome) in batch.into_iter().zip(outcomes) {
            match outcome {
                Outcome::Changed => sent.done.push(change),
                Outcome::Measured(statistics) => {
                    change.note_statistics(statistics);
                    sent.done.push(change);
                }
                Outcome::Unchanged => {}
                Outcome::Failed(error) => {
                    sent.in_doubt |= error.kind == Kind::Unavailable;
                    sent.refused.push((change.0, error));
                }
            }
        }
        self.progress.update(|progress| {
            *match write {
                Write::Add => &mut progress.added,
                Write::Move => &mut progress.moved,
                Write::Drop => &mut progress.dropped,
            } += sent.done.len();
        });
        // An intent that stays unconfirmed still lets an undo restore what may have been dropped.
        match intent.filter(|_| !sent.in_doubt) {
            Some(intent) => self.journal.confirm(intent, &sent.done).await,
            None => self.journal.record(action, &sent.done).await,
        }
    }

    /// Storage is asked first. A writer that moves a partition changes the catalog and then deletes the old directory,
    /// so whoever sees the directory gone sees the new location afterwards.
    async fn still_due(&self, write: Write, mut batch: Vec<Change>) -> Result<Vec<Change>> {
        let (registered, what): (fn(&Change) -> Registration, _) = match write {
            Write::Add => return Ok(batch),
            Write::Move => (Change::previous, Absent::OwnLocation),
            Write::Drop => (Change::registration, Absent::Altogether),
        };
        if let Some(lookout) = self.lookout {
            batch = lookout.keep_absent(batch, registered, what).await?;
        }
        if batch.is_empty() || self.dry_run {
            return Ok(batch);
        }
        let current =
            self.table.catalog.metastore.reread(&self.table.info, batch.iter().map(registered).collect()).await;
        let current = current.map_err(|error| error.context("cannot read the partitions again"))?;
        if write == Write::Drop {
            return Ok(current.into_iter().map(|partition| Change::of(partition, None)).collect());
        }
        let unmoved: HashSet<String> = current.into_iter().map(|partition| partition.name).collect();
        batch.retain(|change| unmoved.contains(&change.0));
        Ok(batch)
    }

    async fn call(&self, write: Write, batch: &[Change]) -> Result<Vec<Outcome>> {
        let (metastore, table) = (&self.table.catalog.metastore, &self.table.info);
        let partitions = || batch.iter().map(Change::registration).collect::<Vec<_>>();
        match write {
            Write::Add => metastore.add_partitions(table, &partitions()).await,
            Write::Move => metastore.move_partitions(table, &partitions()).await,
            Write::Drop => {
                let names: Vec<&str> = batch.iter().map(|change| change.0.as_str()).collect();
                metastore.drop_partitions(table, &names).await
            }
        }
    }
}
