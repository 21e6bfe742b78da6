//! Stores the embedded catalog's partitions.

use std::collections::HashSet;

use rusqlite::{Row, Transaction, params};

use super::claims::{Claims, Owner};
use super::filter::Filter;
use super::pattern::Pattern;
use super::secrets::{self, Options};
use super::statistics::StatisticsUpdate;
use super::tables::{StoredTable, find_table};
use super::{Embedded, LocationSettings, sort_key};
use crate::catalog::paimon::wire::{Create, Drop, LOCATION_OPTION, Values};
use crate::error::{Resource, Result, bail, err};
use crate::model::{
    Conventions, KeyRange, KeyValue, Layout, Location, PATH_OPTION, Partition, PartitionMetadata, Statistics,
    TableName, join, partition_name,
};
use crate::sqlite::{from_json, to_json};

const COLUMNS: &str = "name, record_count, file_bytes, file_count, last_file_time, options";
/// A page ends after this many names, however few matched, so that one request does not hold up the catalog.
const MAX_NAMES_SCANNED: usize = 20_000;

/// The names of the partitions that a call changed, and of those that needed no change.
pub type ChangedPartitions = (Vec<String>, Vec<String>);

pub struct PageRequest {
    pub pattern: Pattern,
    /// A predicate in Java Paimon's JSON form.
    pub filter: Option<String>,
    pub after: String,
    pub limit: usize,
}

impl Embedded {
    /// Returns a page of partitions in name order, and the name after which the next page starts.
    pub(super) async fn partitions(
        &self,
        table: TableName,
        PageRequest { pattern, filter, after, limit }: PageRequest,
    ) -> Result<(Vec<Partition>, Option<String>)> {
        self.transact(move |transaction, places| {
            let stored = find_table(transaction, places, &table)?;
            let filter = filter.map(|json| Filter::new(&json, &stored.schema)).transpose()?;
            let mut query = transaction.prepare_cached(&format!(
                "SELECT {COLUMNS} FROM partitions
                 WHERE table_number = ?1 AND name >= max(?2, ?3) AND name <> ?2 ORDER BY name"
            ))?;
            let mut rows = query.query(params![stored.number, after, pattern.start()])?;
            let (mut found, mut scanned) = (Vec::new(), 0);
            while let Some(row) = rows.next()? {
                let name: String = row.get(0)?;
                if pattern.ends_before(&name) {
                    break;
                }
                if pattern.matches(&name) && filter.as_ref().is_none_or(|filter| filter.may_match(&name)) {
                    found.push(partition_from_row(row)?);
                }
                scanned += 1;
                if found.len() == limit || scanned == MAX_NAMES_SCANNED {
                    return Ok((found, Some(name)));
                }
            }
            Ok((found, None))
        })
        .await
    }

    /// Returns a page of the partitions whose values may be in the ranges, in the order of their values, and the name
    /// after which the next page starts.
    pub(super) async fn partitions_within(
        &self,
        table: TableName,
        ranges: Vec<Option<Vec<KeyRange>>>,
        after: Option<String>,
        limit: usize,
    ) -> Result<(Vec<Partition>, Option<String>)> {
        self.transact(move |transaction, places| {
            let stored = find_table(transaction, places, &table)?;
            let layout = stored.layout()?;
            let resume = after.map(|name| (sort_key::of(&layout, &name), name)).unwrap_or_default();
            let mut query = transaction.prepare_cached(
                "SELECT name FROM partitions INDEXED BY partitions_by_value
                 WHERE table_number = ? AND (sort_key, name) > (?, ?) AND sort_key < ? ORDER BY sort_key, name",
            )?;
            let (mut found, mut scanned) = (Vec::new(), 0);
            for span in sort_key::spans(&ranges) {
                let (key, name) = (span.start, String::new()).max(resume.clone());
                for name in
                    query.query_map(params![stored.number, key, name, span.end], |row| row.get::<_, String>(0))?
                {
                    let name = name?;
                    if may_be_within(&layout, &name, &ranges) {
                        found.extend(find_partition(transaction, stored.number, &name)?);
                    }
                    scanned += 1;
                    if found.len() == limit || scanned == MAX_NAMES_SCANNED {
                        return Ok((found, Some(name)));
                    }
                }
            }
            Ok((found, None))
        })
        .await
    }

    pub(super) async fn partitions_named(&self, table: TableName, specs: Vec<Values>) -> Result<Vec<Partition>> {
        self.transact(move |transaction, places| {
            let stored = find_table(transaction, places, &table)?;
            let find = |spec| find_partition(transaction, stored.number, &stored.name_of(spec)?);
            specs.iter().map(find).filter_map(Result::transpose).collect()
        })
        .await
    }

    pub(super) async fn create_partitions(
        &self,
        table: TableName,
        request: Create<Values>,
        report: StatisticsUpdate,
    ) -> Result<ChangedPartitions> {
        self.transact(move |transaction, places| {
            let stored = find_table(transaction, places, &table)?;
            let mut editor = Editor { transaction, places, table: &stored, claims: None };
            let insert = "INSERT OR IGNORE INTO partitions (table_number, name, sort_key) VALUES (?, ?, ?)";
            let (mut insert, layout) = (transaction.prepare_cached(insert)?, stored.layout()?);
            let mut options = request.partition_options.into_iter().flatten();
            let (mut created, mut existed) = ChangedPartitions::default();
            for spec in &request.partition_specs {
                let name = stored.name_of(spec)?;
                let is_new = insert.execute(params![stored.number, name, sort_key::of(&layout, &name)])? == 1;
                if !is_new && request.ignore_if_exists == Some(false) {
                    return Err(err!(AlreadyExists, "partition {name} of {table} already exists")
                        .with_resource(Resource::Partition));
                }
                // `INSERT OVERWRITE` replaces the statistics, and points the partition back at its default directory.
                let may_change = is_new || !matches!(report, StatisticsUpdate::Added { .. });
                if let Some(options) = options.next().filter(|options| may_change && !options.is_empty()) {
                    editor.set_options(&name, options)?;
                }
                if is_new { &mut created } else { &mut existed }.push(name);
            }
            let mut unreported: HashSet<&String> = created.iter().chain(&existed).collect();
            for entry in request.partition_statistics.iter().flatten() {
                let name = stored.name_of(&entry.spec)?;
                if !unreported.remove(&name) {
                    bail!(Invalid, "the statistics of {name} are given twice, or it is not among partitionSpecs");
                }
                let before = editor.metadata(&name)?.statistics.unwrap_or_default();
                editor.set_statistics(&name, report.apply(&name, before, entry.statistics()))?;
            }
            Ok((created, existed))
        })
        .await
    }

    pub(super) async fn drop_partitions(&self, table: TableName, request: Drop<Values>) -> Result<ChangedPartitions> {
        self.transact(move |transaction, places| {
            let stored = find_table(transaction, places, &table)?;
            let mut delete =
                transaction.prepare_cached("DELETE FROM partitions WHERE table_number = ? AND name = ?")?;
            let (mut dropped, mut missing) = ChangedPartitions::default();
            for spec in &request.partition_specs {
                let name = stored.name_of(spec)?;
                let was_there = delete.execute(params![stored.number, name])? == 1;
                if !was_there && request.ignore_if_not_exists == Some(false) {
                    return Err(
                        err!(NotFound, "partition {name} of {table} does not exist").with_resource(Resource::Partition)
                    );
                }
                if was_there { &mut dropped } else { &mut missing }.push(name);
            }
            Ok((dropped, missing))
        })
        .await
    }
}

impl StoredTable {
    pub fn name_of(&self, spec: &Values) -> Result<String> {
        let keys = self.schema.partition_keys();
        let escaping = Conventions::of_embedded(self.schema.options()).escaping;
        let name = partition_name::of_spec(escaping, keys, spec).filter(|name| !name.is_empty());
        name.ok_or_else(|| err!(Invalid, "a partition needs a value for each of ({}), and no other", keys.join(", ")))
    }

    /// Returns a partition's `path` as readers will open it, which is decoded once. Returns `None` for the default
    /// directory, which Java sends unencoded and the `paimon` crate sends as a URL.
    pub fn custom_location(&self, name: &str, path: &str) -> Result<Option<String>> {
        let decoded = partition_name::unescape(path);
        if let Some(relative) = self.layout()?.path_of_name(name) {
            let default = Location::parse(&join(&self.location, &relative))?;
            if [path, &decoded].iter().any(|spelling| Location::parse(spelling).is_ok_and(|it| it == default)) {
                return Ok(None);
            }
        }
        Ok(Some(decoded.into_owned()))
    }
}

/// A value that does not parse may be in any range, because it is for the caller to report.
fn may_be_within(layout: &Layout, name: &str, levels: &[Option<Vec<KeyRange>>]) -> bool {
    layout.row(name).iter().zip(levels).all(|(value, ranges)| {
        let Some((value, ranges)) = value.as_ref().zip(ranges.as_ref()) else { return true };
        KeyValue::of(value).map_or(!value.is_null(), |value| ranges.iter().any(|range| range.contains(&value)))
    })
}

fn find_partition(transaction: &Transaction, table: i64, name: &str) -> Result<Option<Partition>> {
    let mut query =
        transaction.prepare_cached(&format!("SELECT {COLUMNS} FROM partitions WHERE table_number = ? AND name = ?"))?;
    query.query_and_then(params![table, name], partition_from_row)?.next().transpose()
}

fn partition_from_row(row: &Row) -> Result<Partition> {
    let figures = Statistics {
        record_count: row.get(1)?,
        file_size_in_bytes: row.get(2)?,
        file_count: row.get(3)?,
        last_file_creation_time: row.get(4)?,
    };
    let options = row.get::<_, Option<String>>(5)?.map(|options| from_json(&options)).transpose()?;
    let statistics = Some(figures).filter(|figures| *figures != Statistics::default());
    Ok(Partition::new(
        row.get(0)?,
        PartitionMetadata { options: options.unwrap_or_default(), statistics, ..PartitionMetadata::default() },
    ))
}

/// Changes the registered partitions of one table.
struct Editor<'a> {
    transaction: &'a Transaction<'a>,
    places: &'a LocationSettings,
    table: &'a StoredTable,
    /// The claimed locations, which are loaded only when a custom location has to be checked.
    claims: Option<Claims>,
}

impl Editor<'_> {
    fn metadata(&self, name: &str) -> Result<PartitionMetadata> {
        let found = find_partition(self.transaction, self.table.number, name)?;
        let found = found.ok_or_else(|| {
            err!(NotFound, "partition {name} of {} does not exist", self.table.name).with_resource(Resource::Partition)
        })?;
        Ok(found.metadata.map(|metadata| *metadata).unwrap_or_default())
    }

    /// Sets the options in `updates`, and keeps the partition's other options.
    fn set_options(&mut self, name: &str, mut updates: Options) -> Result<()> {
        let mut options = self.metadata(name)?.options;
        if let Some(path) = updates.remove(PATH_OPTION) {
            let before = options.remove(PATH_OPTION);
            // A default directory is not stored, because the partition would then look custom for ever.
            if let Some(custom) = self.table.custom_location(name, &path)? {
                options.insert(PATH_OPTION.to_owned(), self.claim(name, &custom)?.to_string());
            }
            if options.get(PATH_OPTION) != before.as_ref() {
                self.set_statistics(name, Statistics::default())?;
            }
        }
        secrets::update(&mut options, updates)?;
        options.retain(|key, value| key != LOCATION_OPTION || !value.is_empty());
        let options = Some(&options).filter(|options| !options.is_empty()).map(to_json).transpose()?;
        let mut update =
            self.transaction.prepare_cached("UPDATE partitions SET options = ? WHERE table_number = ? AND name = ?")?;
        update.execute(params![options, self.table.number, name])?;
        Ok(())
    }

    fn claim(&mut self, name: &str, decoded: &str) -> Result<Location> {
        let location = self.places.roots.admit(decoded)?;
        // Readers would decode a `%` once more, and so open a directory that was never checked.
        if location.path.contains('%') {
            bail!(Invalid, "Paimon readers cannot open the location of partition {name}. Choose one with no %.");
        }
        let claims = match &mut self.claims {
            Some(claims) => claims,
            unloaded => unloaded.insert(Claims::load(self.transaction, self.places)?),
        };
        let owner = Owner { table: Some(self.table.number), partition: Some(name.to_owned()) };
        claims.take(&self.table.name, owner, &location)?;
        Ok(location)
    }

    fn set_statistics(&self, name: &str, figures: Statistics) -> Result<()> {
        let mut update = self.transaction.prepare_cached(
            "UPDATE partitions SET record_count = ?, file_bytes = ?, file_count = ?, last_file_time = ?
             WHERE table_number = ? AND name = ?",
        )?;
        let Statistics { record_count, file_size_in_bytes, file_count, last_file_creation_time } = figures;
        let table = self.table.number;
        update.execute(params![record_count, file_size_in_bytes, file_count, last_file_creation_time, table, name])?;
        Ok(())
    }
}
