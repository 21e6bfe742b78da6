//! Chooses the directories and files that a query reads.

use std::sync::Arc;

use crate::error::{Error, Result, bail, err};
use crate::lake::{Directory, Files, Table};
use crate::metastore::Registration;
use crate::partition::{Layout, Reason, Row, Scope, Selection, Verdict, name};
use crate::storage::DataFile;
use crate::storage::walk::{Guide, HintSource, level_of, walk};
use crate::text::sql_string;

pub struct Chosen {
    pub table: Table,
    pub layout: Layout,
    files: Files,
    /// Each with its directory below the root, if that was found by listing and may be spelled in any way.
    partitions: Vec<(Registration, Option<String>)>,
}

impl Chosen {
    pub async fn new(table: Table, layout: Layout, scope: Option<Scope>) -> Result<Self> {
        let wanted = Selection::of(&layout, scope.map(Arc::new).as_ref());
        let files = table.files().await?;
        let mut partitions = if !table.info.is_partitioned() {
            vec![(Registration { name: String::new(), details: None }, Some(String::new()))]
        } else if table.info.unmanaged.is_some() {
            let mut leaves = Leaves { layout: &layout, paths: Vec::new() };
            leaves.walk(&*files.root, table.lake.storage.concurrency).await?;
            let named = |path: String| {
                (Registration { name: layout.name_of_path(&path).into_owned(), details: None }, Some(path))
            };
            leaves.paths.into_iter().map(named).collect()
        } else {
            let listed = table.partitions(&wanted).await?;
            if let Some(spec) = listed.malformed.first() {
                bail!(
                    Refused,
                    "{} has a registration, {spec}, that lacks its keys. Remove it with the catalog's own tools.",
                    table.name()
                );
            }
            listed.registrations.into_iter().map(|partition| (partition, None)).collect()
        };
        wanted.narrow_by_values(&mut partitions, |(partition, _)| &partition.name);
        Ok(Self { table, layout, files, partitions })
    }

    pub fn count(&self) -> usize {
        self.partitions.len()
    }

    /// A partition's directory, files and values. If it has files, all its values parse.
    pub async fn list(&self, index: usize) -> Result<(Directory, Vec<DataFile>, Row)> {
        let (partition, path) = &self.partitions[index];
        let directory = match path {
            Some(path) => self.files.at(path),
            None => self.files.of(&self.layout, partition)?,
        };
        let mut files = directory.store.data_files(&directory.path).await?;
        // Glue's crawlers make tables of single files.
        let may_be_a_file = partition.location().is_some() || partition.name.is_empty();
        if files.is_empty() && may_be_a_file && self.layout.conventions.stores_locations {
            self.files.refuse_a_file(&directory).await?;
        }
        // Hive leaves empty files, which are not valid in any format with a footer.
        files.retain(|file| file.bytes > 0);
        let row = self.layout.row(&partition.name);
        if !files.is_empty() && row.contains(&None) {
            return Err(self.unparseable(&partition.name, &directory));
        }
        Ok((directory, files, row))
    }

    fn unparseable(&self, partition: &str, directory: &Directory) -> Error {
        let spec: Vec<String> = name::split(partition)
            .map(|(key, value)| format!("{} = {}", crate::text::sql_name(&key), sql_string(&value)))
            .collect();
        err!(
            Refused,
            "partition {partition} of {} holds files, but a value is not of its column's type. Rename {}, or \
             unregister it with ALTER TABLE {} DROP PARTITION ({}).",
            self.table.name(),
            directory.location,
            self.table.name().sql(),
            spec.join(", ")
        )
    }
}

/// Finds the partition directories of a table that registers none. Their spelling does not matter then.
pub struct Leaves<'a> {
    pub layout: &'a Layout,
    pub paths: Vec<String>,
}

impl Leaves<'_> {
    pub async fn walk(&mut self, store: &dyn crate::storage::Store, concurrency: usize) -> Result<()> {
        let (_, mut no_hints) = HintSource::new(0);
        walk(store, self, &[String::new()], concurrency, &mut no_hints).await?;
        self.paths.sort();
        self.paths.dedup();
        Ok(())
    }
}

impl Guide for Leaves<'_> {
    fn depth(&self) -> usize {
        self.layout.keys.len()
    }

    fn name_start(&self, _: usize) -> &'static str {
        ""
    }

    fn directories(&mut self, parent: &str, names: &[&str]) -> Result<Vec<bool>> {
        let level = level_of(parent);
        let has_value = |name: &&str| {
            matches!(
                self.layout.judge(level, name),
                Verdict::Usable(_) | Verdict::Unusable(Reason::BadEscape | Reason::BadValue, _)
            )
        };
        let wanted: Vec<bool> = names.iter().map(has_value).collect();
        if level + 1 == self.depth() {
            self.paths.extend(
                names.iter().zip(&wanted).filter(|(_, wanted)| **wanted).map(|(name, _)| [parent, name].concat()),
            );
        }
        Ok(wanted)
    }

    fn file(&mut self, _: &str, _: &str) {}

    fn dangling_link(&mut self, _: &str, _: &str) {}
}
