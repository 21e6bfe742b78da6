//! Lists storage and catalog, side by side and in full.

use std::sync::Arc;

use futures::future::try_join_all;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::task::AbortOnDropHandle;

use super::survey::{Findings, Survey};
use crate::error::Result;
use crate::lake::{Table, sort_by_name};
use crate::metastore::Registration;
use crate::partition::{Layout, Reason, Row, Scope, Verdict, name};
use crate::progress::Progress;
use crate::storage::walk::{Guide, HintSource, level_of, walk};
use crate::storage::{Presence, Store};

pub struct Discovery<'a> {
    pub table: &'a Table,
    pub store: &'a dyn Store,
    pub layout: &'a Layout,
    pub scope: Option<Arc<Scope>>,
    pub progress: &'a Progress,
    /// List every registration, even where the scope would let the catalog narrow them.
    pub count_whole_table: bool,
}

pub struct Picture {
    /// With `found` sorted.
    pub findings: Findings,
    /// Those in scope, sorted.
    pub registered: Vec<Registration>,
    /// How many the catalog listed, in scope or not.
    pub listed: usize,
    pub root_exists: bool,
}

impl Discovery<'_> {
    pub async fn run(self) -> Result<Picture> {
        let (hint_source, mut hints) = HintSource::new(self.layout.keys.len());
        let narrowed = self.scope.as_ref().filter(|_| !self.count_whole_table);
        let prefixes = narrowed.map(|scope| scope.name_prefixes(self.layout)).unwrap_or_default();
        let catalog = list_catalog(self.table.clone(), self.layout.clone(), self.scope.clone(), prefixes, hint_source);
        let catalog = AbortOnDropHandle::new(tokio::spawn(catalog));

        let mut survey = Survey {
            layout: self.layout,
            scope: self.scope.as_deref(),
            progress: self.progress,
            findings: Findings::default(),
        };
        let storage = async {
            let starts = self.starts(&mut survey).await?;
            walk(self.store, &mut survey, &starts, self.table.lake.storage.concurrency, &mut hints).await
        };
        let ((), (registered, listed)) = tokio::try_join!(storage, async { catalog.await? })?;
        self.revisit_hidden(&mut survey, &registered, &mut hints).await?;

        let mut findings = survey.findings;
        findings.found.sort_unstable();
        findings.found.dedup();
        let root_exists = !findings.found.is_empty() || self.store.probe("").await? == Presence::Directory;
        Ok(Picture { findings, registered, listed, root_exists })
    }

    /// Where the walk starts: below the levels whose values the scope names, which need no listing.
    async fn starts(&self, survey: &mut Survey<'_>) -> Result<Vec<String>> {
        let mut starts = vec![String::new()];
        for (level, values) in self.scope.iter().flat_map(|scope| scope.pinned()).enumerate() {
            let is_last = level + 1 == self.layout.keys.len();
            // Other writers' spellings are looked for too, so that they are reported and not passed over.
            let spellings = values
                .iter()
                .flat_map(|value| name::foreign_spellings(value).into_iter().chain([name::escape(value).into_owned()]));
            let mut directories: Vec<String> =
                spellings.map(|spelled| self.layout.directory(level, &spelled)).collect();
            directories.retain(|directory| !matches!(directory.as_str(), "" | "." | "..") && !directory.contains('\0'));
            let candidates =
                starts.iter().flat_map(|parent| directories.iter().map(move |directory| (parent, directory)));
            let looks = candidates.map(|(parent, directory)| async move {
                let will_be_listed = !is_last && matches!(self.layout.judge(level, directory), Verdict::Usable(_));
                let path = format!("{parent}{directory}/");
                let presence = if will_be_listed { Presence::Directory } else { self.store.probe(&path).await? };
                Ok::<_, crate::error::Error>((parent, directory, path, presence))
            });
            let mut below = Vec::new();
            for (parent, directory, path, presence) in try_join_all(looks.collect::<Vec<_>>()).await? {
                match presence {
                    Presence::Directory if survey.directories(parent, &[directory])? == [true] && !is_last => {
                        below.push(path);
                    }
                    Presence::Dangling => survey.dangling_link(parent, directory),
                    Presence::Directory | Presence::Absent => {}
                }
            }
            starts = below;
        }
        Ok(starts)
    }

    /// In the value-only layout, a registration shows that a hidden-looking directory is a value after all.
    /// What is registered there counts as found, and what is not is still reported.
    async fn revisit_hidden(
        &self,
        survey: &mut Survey<'_>,
        registered: &[Registration],
        hints: &mut UnboundedReceiver<String>,
    ) -> Result<()> {
        let first_from =
            |name: &str| registered.get(registered.partition_point(|it| it.name.as_str() < name)).map(|it| &it.name);
        let is_registered = |name: &str| first_from(name).is_some_and(|first| first == name);
        let leads_to_registered = |path: &String| {
            let name = self.layout.name_of_path(path);
            let above = format!("{name}/");
            is_registered(&name) || first_from(&above).is_some_and(|first| first.starts_with(&above))
        };
        loop {
            let known = survey
                .findings
                .skipped
                .extract_if(.., |path, reason| *reason == Reason::Hidden && leads_to_registered(path));
            let (leaves, starts): (Vec<String>, Vec<String>) =
                known.map(|(path, _)| path + "/").partition(|path| level_of(path) == self.layout.keys.len());
            survey
                .findings
                .found
                .extend(leaves.iter().map(|path| self.layout.name_of_path(&path[..path.len() - 1]).into_owned()));
            if starts.is_empty() {
                return Ok(());
            }
            let before = survey.findings.found.len();
            walk(self.store, survey, &starts, self.table.lake.storage.concurrency, hints).await?;
            let Findings { found, skipped, .. } = &mut survey.findings;
            for name in found.extract_if(before.., |name| !is_registered(name)) {
                skipped.extend(self.layout.path_of_name(&name).map(|path| (path.into_owned(), Reason::Hidden)));
            }
        }
    }
}

async fn list_catalog(
    table: Table,
    layout: Layout,
    scope: Option<Arc<Scope>>,
    prefixes: Vec<String>,
    mut hints: HintSource,
) -> Result<(Vec<Registration>, usize)> {
    let (mut registered, mut listed) = (Vec::new(), 0);
    let read = table.read_partitions(&prefixes, |mut page| {
        listed += page.registrations.len() + page.malformed.len();
        for spec in &page.malformed {
            tracing::warn!(table = ?table.name().to_string(), ?spec, "a registration lacks the table's keys, and is left alone");
        }
        page.registrations.iter().filter_map(|partition| layout.path_of_name(&partition.name)).for_each(|path| hints.see(&path));
        if let Some(scope) = &scope {
            // The catalog's own filter is only a hint.
            let rows: Vec<Row> = page.registrations.iter().map(|partition| layout.row(&partition.name)).collect();
            let mut in_scope = scope.admits(&rows)?.into_iter().zip(&rows).map(|(admitted, row)| admitted && !scope.is_undecidable(row));
            page.registrations.retain(|_| in_scope.next().unwrap_or(false));
        }
        registered.extend(page.registrations);
        Ok(())
    });
    read.await?;
    sort_by_name(&mut registered);
    Ok((registered, listed))
}
