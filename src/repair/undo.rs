//! Takes back a run: registers what it dropped, and unregisters what it added. It touches only the catalog.

use futures::FutureExt;

use super::Run;
use super::turn::{Turn, UNDO};
use super::writer::in_batches;
use crate::error::{Result, bail, err};
use crate::history::PastRun;
use crate::metastore::Registration;
use crate::partition::Reason;
use crate::progress::Phase;
use crate::report::{Action, Change, Report};

impl Run {
    pub async fn undo(&self, run_id: &str, dry_run: bool) -> Result<Vec<Report>> {
        let mut past = self.repairs.history.find(&self.call.caller, run_id).await?;
        if past.is_empty() {
            bail!(NotFound, "the history has no run {run_id}. system.repair.runs lists the runs that it still keeps.");
        }
        if past.iter().any(|run| run.is_running) {
            bail!(Refused, "run {run_id} is still running. Wait for it, or stop it with CALL sys.cancel.");
        }
        if past.iter().any(|run| run.dry_run) {
            bail!(Refused, "run {run_id} was a dry run, so there is nothing to undo");
        }
        if past.iter().any(|run| run.mode == super::COMPACT) {
            bail!(Refused, "run {run_id} was a compaction, which changes no row. Only a repair can be undone.");
        }
        // A run that never reached its table changed nothing.
        past.retain(|run| run.heading.location.is_some());
        let mut outcomes = Vec::new();
        for run in past {
            let table = run.heading.table.clone();
            outcomes.push(
                self.take_turn(table, UNDO, dry_run, |turn| async move { undo(turn, &run).await }.boxed()).await?,
            );
        }
        self.gather(outcomes, false)
    }
}

async fn undo(turn: &mut Turn<'_>, past: &PastRun) -> Result<()> {
    turn.authorize()?;
    let history = &turn.run.repairs.history;
    let (added, dropped) =
        (history.changes_of(past, Action::Added).await?, history.changes_of(past, Action::Dropped).await?);
    if added.is_empty() && dropped.is_empty() {
        return Ok(());
    }
    let table = turn.describe().await?;
    turn.layout(&table)?;
    if past.table_id.as_ref() != Some(&table.info.id) {
        return turn
            .refuse_on(Err(err!(Refused, "the table was dropped and made again since that run. Repair it instead.")));
    }
    let registered = turn.run.stop.or_stopped(table.partitions(&[])).await?.registrations;
    let now = |name: &str| registered.binary_search_by(|it| it.name.as_str().cmp(name)).ok().map(|at| &registered[at]);
    let touched = history.touched_since(past).await?;

    let (mut to_add, mut to_drop) = (Vec::new(), Vec::new());
    for (change, was_added) in
        dropped.iter().map(|change| (change, false)).chain(added.iter().map(|change| (change, true)))
    {
        let then = change.registration();
        let since = match now(&then.name) {
            Some(_) if !was_added => "It is registered again",
            None if was_added => "It is no longer registered",
            _ if touched.contains(&then.name) => "A later run added or dropped it",
            Some(current) if has_changed(&then, current) => "Its location or its statistics have changed",
            Some(current) => {
                to_drop.push(Change::of(current.clone(), None));
                continue;
            }
            None => {
                to_add.push(Change::of(then, None));
                continue;
            }
        };
        turn.skipped.push(Change::skipped(
            then.name,
            None,
            Reason::ChangedSince,
            format!("{since}, so it was left alone."),
        ));
    }
    turn.check_ceiling(to_drop.len())?;
    turn.run.call.progress.update(|progress| progress.planned += to_add.len() + to_drop.len());

    let writer = turn.writer(&table);
    turn.enter(Phase::Adding);
    writer.add(to_add, &mut turn.changes).await?;
    turn.enter(Phase::Dropping);
    for batch in in_batches(to_drop) {
        writer.drop_batch(batch, &mut turn.changes).await?;
    }
    Ok(())
}

/// A writer that adds files reports them, and then relies on the registration.
fn has_changed(then: &Registration, now: &Registration) -> bool {
    // Catalogs differ in whether a figure that they were never told is 0 or -1.
    let files = |partition: &Registration| {
        let figures = partition.details.as_ref().and_then(|details| details.statistics).unwrap_or_default();
        (figures.file_count.max(0), figures.file_size_in_bytes.max(0))
    };
    then.custom_location() != now.custom_location() || files(then) != files(now)
}
