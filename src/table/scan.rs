//! Chooses the directories that a query reads, and streams their rows.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};

use super::Batches;
use super::reader::Reader;
use crate::error::{Error, Result, bail, err};
use crate::lake::{Directory, Files, Table};
use crate::metastore::Registration;
use crate::partition::{Layout, Reason, Row, Scope, Verdict, name};
use crate::storage::walk::{Guide, HintSource, level_of, walk};
use crate::text::sql_string;

const LISTINGS_AHEAD: usize = 16;
const FILES_AT_ONCE: usize = 4;

pub struct Scan {
    table: Table,
    files: Files,
    layout: Layout,
    reader: Reader,
    schema: SchemaRef,
    /// Each with its directory below the root, if that was found by listing and may be spelled in any way.
    partitions: Vec<(Registration, Option<String>)>,
}

impl Scan {
    /// `schema` holds the columns to give.
    pub async fn plan(table: Table, layout: Layout, schema: SchemaRef, scope: Option<Scope>) -> Result<Self> {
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
            let listed =
                table.partitions(&scope.as_ref().map(|scope| scope.name_prefixes(&layout)).unwrap_or_default()).await?;
            if let Some(spec) = listed.malformed.first() {
                bail!(
                    Refused,
                    "{} has a registration, {spec}, that lacks its keys. Remove it with the catalog's own tools.",
                    table.name()
                );
            }
            listed.registrations.into_iter().map(|partition| (partition, None)).collect()
        };
        if let Some(scope) = &scope {
            let mut wanted = Vec::with_capacity(partitions.len());
            for chunk in partitions.chunks(8192) {
                let rows: Vec<Row> = chunk.iter().map(|(partition, _)| layout.row(&partition.name)).collect();
                // The query applies its filters again, and so decides what an error in one means.
                let admitted = scope.admits(&rows).unwrap_or_else(|_| vec![true; rows.len()]);
                wanted.extend(
                    admitted.into_iter().zip(&rows).map(|(admitted, row)| admitted && !scope.wants_other_values(row)),
                );
            }
            let mut wanted = wanted.into_iter();
            partitions.retain(|_| wanted.next().unwrap_or(true));
        }
        let columns: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        Ok(Self { reader: Reader::new(&table.info, &columns)?, table, files, layout, schema, partitions })
    }

    pub fn partition_count(&self) -> usize {
        self.partitions.len()
    }

    /// The rows of every `step`th partition, from the `first`.
    pub fn rows(self: Arc<Self>, first: usize, step: usize) -> Batches {
        let indexes = stream::iter((first..self.partitions.len()).step_by(step));
        let listed = indexes.map(move |index| Arc::clone(&self).open_partition(index)).buffered(LISTINGS_AHEAD);
        listed.try_flatten().try_flatten_unordered(FILES_AT_ONCE).boxed()
    }

    async fn open_partition(self: Arc<Self>, index: usize) -> Result<impl futures::Stream<Item = Result<Batches>>> {
        let (partition, path) = &self.partitions[index];
        let directory = match path {
            Some(path) => self.files.at(path),
            None => self.files.of(&self.layout, partition)?,
        };
        let mut files = directory.store.data_files(&directory.path).await?;
        // Hive leaves empty files, which are not valid in any format with a footer.
        files.retain(|file| file.bytes > 0);
        let row = self.layout.row(&partition.name);
        if !files.is_empty() && row.contains(&None) {
            return Err(self.unparseable(&partition.name, &directory));
        }
        Ok(stream::iter(files).map(move |file| {
            let (scan, row, directory) = (Arc::clone(&self), row.clone(), directory.clone());
            let open = async move {
                let stored = scan.reader.read(&directory, &file).await?;
                Ok::<_, Error>(stored.map(move |batch| scan.with_keys(&batch?, &row)))
            };
            Ok(stream::once(open).try_flatten().boxed())
        }))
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

    fn with_keys(&self, stored: &RecordBatch, row: &Row) -> Result<RecordBatch> {
        let (rows, mut stored_columns) = (stored.num_rows(), stored.columns().iter());
        let mut columns = Vec::new();
        for field in self.schema.fields() {
            let level = self.layout.keys.iter().position(|key| key.name == *field.name());
            columns.extend(match level.and_then(|level| row.get(level)?.as_ref()) {
                Some(value) => Some(value.to_array_of_size(rows)?),
                None => stored_columns.next().cloned(),
            });
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?)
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
