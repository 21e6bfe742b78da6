//! Repairs one table: list, compare, check the limits, measure, add, drop.

use std::sync::Arc;

use datafusion::execution::SessionState;
use futures::{StreamExt, TryStreamExt, stream};

use super::advice::{Warnings, proper_name, why_skipped};
use super::diff::{Diff, diff};
use super::discover::{Discovery, Picture};
use super::options::TableOptions;
use super::survey::Findings;
use super::turn::Turn;
use super::writer::in_batches;
use super::{Request, Target};
use crate::error::{Error, Result, bail, err};
use crate::lake::{Files, Table};
use crate::metastore::Registration;
use crate::partition::{Layout, Reason};
use crate::progress::Phase;
use crate::report::Change;
use crate::storage::Presence;
use crate::table::statistics;
use crate::text::{counted, first_ten};

struct Repair<'a> {
    request: &'a Request,
    table: &'a Table,
    layout: Layout,
    options: TableOptions,
    files: Files,
}

pub async fn repair(turn: &mut Turn<'_>, request: &Request, state: &SessionState) -> Result<()> {
    let table = turn.describe().await?;
    if let (Target::Database { .. }, Some(reason)) = (&request.target, &table.info.unmanaged) {
        let detail = format!("The table cannot be repaired: {reason}");
        turn.skipped.push(Change::skipped(String::new(), Some(String::new()), Reason::NotRepairable, detail));
        return check_skipped(turn, request);
    }
    let layout = turn.layout(&table)?;
    let options = turn.refuse_on(request.options.for_table(table.info.schema.options()))?;
    let scope = turn.refuse_on(request.filter.as_ref().map(|filter| filter.scope(&layout, state)).transpose())?;

    let run = turn.run;
    let files = run.stop.or_stopped(table.files()).await?;
    let discovery = Discovery {
        table: &table,
        store: &*files.root,
        layout: &layout,
        scope: scope.map(Arc::new),
        progress: &run.call.progress,
        count_whole_table: options.counts_whole_table(),
    };
    let picture = run.stop.or_stopped(discovery.run()).await?;
    Repair { request, table: &table, layout, options, files }.reconcile(turn, picture).await
}

fn check_skipped(turn: &mut Turn<'_>, request: &Request) -> Result<()> {
    if !request.options.fail_on_skipped || turn.skipped.is_empty() {
        return Ok(());
    }
    let named = turn.skipped.iter().map(|row| {
        let path = row.path().or(Some(&row.0)).filter(|path| !path.is_empty()).unwrap_or("the table's root");
        format!("{path} ({})", row.reason().unwrap_or_default())
    });
    let count = counted(turn.skipped.len(), "directory was", "directories were");
    turn.object(err!(
        Refused,
        "{count} skipped, and on_skipped is 'fail': {}. DRY RUN gives the remedy for each.",
        first_ten(named)
    ))
}

impl Repair<'_> {
    async fn reconcile(&self, turn: &mut Turn<'_>, picture: Picture) -> Result<()> {
        let Picture { mut findings, registered, listed, root_exists } = picture;
        let (mode, run) = (self.request.mode, turn.run);
        turn.found = Some(findings.found.len());
        *run.measures.found.lock() += findings.found.len();
        if mode.drops() && !root_exists {
            return turn.refuse_on(self.missing_root());
        }
        if mode.adds() {
            turn.skipped = self.skipped_rows(&findings, root_exists);
        }
        self.check_findings(turn, &findings)?;

        let Diff { new, kept, mut gone } = diff(std::mem::take(&mut findings.found), registered);
        if mode.drops() {
            gone = run.stop.or_stopped(self.without_unlisted(gone, &findings)).await?;
            self.check_drops(turn, gone.len(), listed)?;
        }
        let new = if mode.adds() { new } else { Vec::new() };
        let staying = kept.iter().chain(gone.iter().filter(|_| !mode.drops())).map(|partition| partition.name.as_str());
        let warnings =
            Warnings::new(&self.layout, new.iter().map(String::as_str).chain(staying.filter(|_| !new.is_empty())));
        gone.retain(|_| mode.drops());
        run.call.progress.update(|progress| progress.planned += new.len() + gone.len());

        let mut new: Vec<Registration> = new.into_iter().map(|name| Registration { name, details: None }).collect();
        let mut remeasured = Vec::new();
        if self.options.collect_statistics && !turn.dry_run {
            turn.enter(Phase::Measuring);
            new = run.stop.or_stopped(statistics::measure(self.table, &self.files, &self.layout, new)).await?;
            remeasured = run.stop.or_stopped(statistics::measure(self.table, &self.files, &self.layout, kept)).await?;
        }

        turn.enter(Phase::Adding);
        let writer = turn.writer(self.table);
        let with_warning = |partition: Registration| {
            let warning = warnings.about(&partition.name);
            Change::of(partition, warning)
        };
        writer.add(new.into_iter().map(with_warning).collect(), &mut turn.changes).await?;
        run.stop.or_stopped(statistics::store(self.table, &remeasured)).await?;

        turn.enter(Phase::Dropping);
        for batch in in_batches(gone) {
            // A writer may have made the directory since it was listed.
            let absent = run.stop.or_stopped(self.still_absent(batch)).await?;
            writer
                .drop_batch(
                    absent.into_iter().map(|partition| Change::of(partition, None)).collect(),
                    &mut turn.changes,
                )
                .await?;
        }
        check_skipped(turn, self.request)
    }

    fn missing_root(&self) -> Result<()> {
        bail!(
            Refused,
            "its root {} does not exist, so every partition would look gone. Check the location and the storage \
             options, or use ADD PARTITIONS, or ALTER TABLE ... DROP PARTITION.",
            self.table.info.location
        )
    }

    fn skipped_rows(&self, findings: &Findings, root_exists: bool) -> Vec<Change> {
        let row = |path: &str, reason, detail| Change::skipped(String::new(), Some(path.to_owned()), reason, detail);
        let detail =
            "The table's root does not exist. Write data there, or check the location and the storage options.";
        let root = (!root_exists).then(|| row("", Reason::MissingRoot, detail.to_owned()));
        let is_ignored = |path: &str| path.rsplit('/').next().is_some_and(|name| self.options.ignored.is_match(name));
        let reported = findings.skipped.iter().filter(|(path, _)| !is_ignored(path));
        root.into_iter()
            .chain(reported.map(|(path, reason)| row(path, *reason, why_skipped(&self.layout, path, *reason))))
            .collect()
    }

    fn check_findings(&self, turn: &mut Turn<'_>, findings: &Findings) -> Result<()> {
        let misspelled: Vec<&String> =
            findings.skipped.iter().filter(|(_, reason)| **reason == Reason::BadEscape).map(|(path, _)| path).collect();
        if !misspelled.is_empty() && !self.options.skip_bad_escapes {
            let named = misspelled.iter().map(|path| match proper_name(&self.layout, path) {
                Some(proper) => format!("{path} (should be {proper})"),
                None => format!("{path} (needs another value)"),
            });
            turn.refuse(err!(
                Refused,
                "readers would not find {}, whose escaping is not Paimon's: {}. Rename them, or add WITH (on_bad_escape = 'skip').",
                counted(misspelled.len(), "directory", "directories"),
                first_ten(named)
            ))?;
        }
        let least = self.request.options.min_partitions;
        if findings.found.len() < least {
            turn.refuse(err!(
                Refused,
                "it found {} in scope, fewer than min_partitions = {least}. Check that the load ran, and that it wrote under {}.",
                counted(findings.found.len(), "partition directory", "partition directories"),
                self.table.info.location
            ))?;
        }
        Ok(())
    }

    fn check_drops(&self, turn: &mut Turn<'_>, drops: usize, registered: usize) -> Result<()> {
        turn.check_ceiling(drops)?;
        let scoped = self.request.filter.is_some();
        let limit = self.options.drop_limit(registered, scoped);
        if drops <= limit {
            return Ok(());
        }
        let share = if scoped { "partitions in scope".to_owned() } else { format!("of its {registered} partitions") };
        turn.refuse(err!(
            Refused,
            "{drops} {share} would be dropped, above the limit of {limit}. Check that {} is the right location, \
             preview with DRY RUN, or add WITH (max_drops = {drops}).",
            self.table.info.location
        ))
    }

    /// The walk did not look for those under a skipped directory, so they do not count as gone until looked at.
    async fn without_unlisted(&self, mut gone: Vec<Registration>, findings: &Findings) -> Result<Vec<Registration>> {
        let is_unlisted = |partition: &mut Registration| {
            self.layout.path_of_name(&partition.name).is_none_or(|path| {
                let ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
                ends.into_iter().any(|end| findings.unlisted.contains(&path[..end]))
            })
        };
        let unlisted = gone.extract_if(.., is_unlisted).collect();
        gone.extend(self.still_absent(unlisted).await?);
        crate::lake::sort_by_name(&mut gone);
        Ok(gone)
    }

    /// Those whose own directory a listing, made now, shows to be absent.
    async fn still_absent(&self, partitions: Vec<Registration>) -> Result<Vec<Registration>> {
        let look = |partition: Registration| async move {
            let Some(path) = self.layout.path_of_name(&partition.name) else { return Ok::<_, Error>(None) };
            let presence = self.files.root.probe(&format!("{path}/")).await?;
            Ok((presence == Presence::Absent).then_some(partition))
        };
        let looks = stream::iter(partitions).map(look).buffer_unordered(self.table.lake.storage.concurrency);
        let mut absent: Vec<Registration> = looks.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        crate::lake::sort_by_name(&mut absent);
        Ok(absent)
    }
}
