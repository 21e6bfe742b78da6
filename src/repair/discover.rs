//! Lists storage and catalog, side by side and in full.

use std::sync::Arc;

use futures::future::try_join_all;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::task::AbortOnDropHandle;

use super::diff::Claims;
use super::survey::{Findings, Survey};
use crate::error::Result;
use crate::lake::{Table, sort_by_name};
use crate::metastore::{PartitionPage, Registration};
use crate::partition::{Layout, Reason, Row, Scope, Selection, Verdict};
use crate::progress::Progress;
use crate::storage::walk::{Guide, HintSource, level_of, walk};
use crate::storage::{Location, Place, Presence, Store};

pub struct Discovery<'a> {
    pub table: &'a Table,
    pub store: &'a dyn Store,
    pub root: &'a Location,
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
    pub claims: Claims,
    pub root_exists: bool,
}

#[derive(Default)]
struct Listed {
    in_scope: Vec<Registration>,
    count: usize,
    claims: Claims,
}

impl Discovery<'_> {
    pub async fn run(self) -> Result<Picture> {
        let (hint_source, mut hints) = HintSource::new(self.layout.keys.len());
        let narrowed = self.scope.as_ref().filter(|_| !self.count_whole_table);
        let wanted = Selection::of(self.layout, narrowed);
        let is_whole = wanted.is_everything();
        let catalog = list_catalog(
            self.table.clone(),
            self.root.clone(),
            self.layout.clone(),
            self.scope.clone(),
            wanted,
            hint_source,
        );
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
        let ((), Listed { in_scope: registered, count: listed, mut claims }) =
            tokio::try_join!(storage, async { catalog.await? })?;
        self.revisit_hidden(&mut survey, &registered, &mut hints).await?;

        let mut findings = survey.findings;
        findings.settle();
        // Spark registers `%C3%A9` as other letters, which the scope leaves out although the directory is taken.
        let may_be_taken = |(name, paths): (&String, &Vec<String>)| {
            paths.iter().any(|path| path.contains('%')) && registered.binary_search_by(|it| it.name.cmp(name)).is_err()
        };
        if !is_whole && findings.spellings.iter().any(may_be_taken) {
            let note = |page: PartitionPage| {
                note_claims(self.root, self.layout, &page.registrations, &mut claims);
                Ok(())
            };
            self.table.read_partitions(&Selection::default(), note).await?;
        }
        let root_exists = !findings.found.is_empty() || self.store.probe("").await? == Presence::Directory;
        Ok(Picture { findings, registered, listed, claims, root_exists })
    }

    /// Where the walk starts: below the levels whose values the scope names, which need no listing.
    async fn starts(&self, survey: &mut Survey<'_>) -> Result<Vec<String>> {
        let mut starts = vec![String::new()];
        // Where any spelling is a partition, a few guesses would miss some.
        let scope = self.scope.iter().filter(|_| !self.layout.conventions.stores_locations);
        let escaping = self.layout.conventions.escaping;
        for (level, values) in scope.flat_map(|scope| scope.pinned()).enumerate() {
            let is_last = level + 1 == self.layout.keys.len();
            // Other writers' spellings are looked for too, so that they are reported and not passed over.
            let spellings = values.iter().flat_map(|value| {
                escaping.foreign_spellings(value).into_iter().chain([escaping.escape(value).into_owned()])
            });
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

fn note_claims(root: &Location, layout: &Layout, partitions: &[Registration], claims: &mut Claims) {
    for partition in partitions {
        if let Some(Place::Inside(path)) = partition.location().map(|text| root.place_of(text)) {
            let directory = path.split('/').take(layout.keys.len()).collect::<Vec<_>>().join("/");
            if layout.name_of_path(&directory) != partition.name {
                claims.insert(directory, partition.name.clone());
            }
        }
    }
}

async fn list_catalog(
    table: Table,
    root: Location,
    layout: Layout,
    scope: Option<Arc<Scope>>,
    wanted: Selection,
    mut hints: HintSource,
) -> Result<Listed> {
    let mut listed = Listed::default();
    let read = table.read_partitions(&wanted, |mut page| {
        note_claims(&root, &layout, &page.registrations, &mut listed.claims);
        listed.count += page.registrations.len() + page.malformed.len();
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
        listed.in_scope.extend(page.registrations);
        Ok(())
    });
    read.await?;
    sort_by_name(&mut listed.in_scope);
    Ok(listed)
}
