//! The embedded catalog's partitions.

use std::collections::BTreeMap;

use rusqlite::{Row, Transaction, params};

use super::tables::{Owner, StoredTable, check_vacant, find_table};
use super::{Embedded, Places};
use crate::error::{Result, bail, err};
use crate::metastore::wire::{Create, Drop, Values};
use crate::metastore::{Details, PATH_OPTION, Registration, Statistics, TableName};
use crate::partition::{Conventions, Layout, name};
use crate::sqlite::{from_json, to_json};
use crate::storage::{Location, join};

const COLUMNS: &str = "name, record_count, file_bytes, file_count, last_file_time, options";

/// The names that a call changed, and those that were already so.
pub type Outcome = (Vec<String>, Vec<String>);

impl Embedded {
    /// In name order. In `pattern`, `%` is any text.
    pub(super) async fn partitions(
        &self,
        table: TableName,
        pattern: Option<String>,
        after: String,
        limit: u32,
    ) -> Result<Vec<Registration>> {
        let pattern = pattern.unwrap_or_else(|| "%".to_owned());
        self.transact(move |transaction, places| {
            let number = find_table(transaction, places, &table)?.number;
            let start = pattern.split('%').next().unwrap_or_default();
            let glob = pattern.replace('[', "[[]").replace('*', "[*]").replace('?', "[?]").replace('%', "*");
            let mut query = transaction.prepare_cached(&format!(
                "SELECT {COLUMNS} FROM partitions
                 WHERE table_number = ?1 AND name >= max(?2, ?3) AND name <> ?2 AND name <= ?4 AND name GLOB ?5
                 ORDER BY name LIMIT ?6"
            ))?;
            let end = format!("{start}{0}{0}", char::MAX);
            query.query_and_then(params![number, after, start, end, glob, limit], registration)?.collect()
        })
        .await
    }

    pub(super) async fn partitions_named(&self, table: TableName, specs: Vec<Values>) -> Result<Vec<Registration>> {
        self.transact(move |transaction, places| {
            let stored = find_table(transaction, places, &table)?;
            let mut query = transaction
                .prepare_cached(&format!("SELECT {COLUMNS} FROM partitions WHERE table_number = ? AND name = ?"))?;
            let mut found = Vec::new();
            for spec in &specs {
                let row = query.query_and_then(params![stored.number, stored.name_of(spec)?], registration)?.next();
                found.extend(row.transpose()?);
            }
            Ok(found)
        })
        .await
    }

    pub(super) async fn create_partitions(&self, table: TableName, request: Create<Values>) -> Result<Outcome> {
        self.transact(move |transaction, places| {
            let stored = find_table(transaction, places, &table)?;
            let replace = request.replace_statistics == Some(true);
            let mut insert =
                transaction.prepare_cached("INSERT OR IGNORE INTO partitions (table_number, name) VALUES (?, ?)")?;
            let mut options = request.partition_options.into_iter().flatten();
            let (mut created, mut existed) = Outcome::default();
            for spec in &request.partition_specs {
                let name = stored.name_of(spec)?;
                let is_new = insert.execute(params![stored.number, name])? == 1;
                if !is_new && request.ignore_if_exists == Some(false) {
                    bail!(AlreadyExists, "partition {name} of {table} already exists");
                }
                // INSERT OVERWRITE replaces the figures, and points the partition back at its default directory.
                if let Some(options) = options.next().filter(|options| !options.is_empty() && (is_new || replace)) {
                    set_options(transaction, places, &stored, &name, options)?;
                }
                if is_new { &mut created } else { &mut existed }.push(name);
            }
            for entry in request.partition_statistics.iter().flatten() {
                let name = stored.name_of(&entry.spec)?;
                set_statistics(transaction, stored.number, &name, entry.statistics(), replace)?;
            }
            Ok((created, existed))
        })
        .await
    }

    pub(super) async fn drop_partitions(&self, table: TableName, request: Drop<Values>) -> Result<Outcome> {
        self.transact(move |transaction, places| {
            let stored = find_table(transaction, places, &table)?;
            let mut delete =
                transaction.prepare_cached("DELETE FROM partitions WHERE table_number = ? AND name = ?")?;
            let (mut dropped, mut missing) = Outcome::default();
            for spec in &request.partition_specs {
                let name = stored.name_of(spec)?;
                let was_there = delete.execute(params![stored.number, name])? == 1;
                if !was_there && request.ignore_if_not_exists == Some(false) {
                    bail!(NotFound, "partition {name} of {table} does not exist");
                }
                if was_there { &mut dropped } else { &mut missing }.push(name);
            }
            Ok((dropped, missing))
        })
        .await
    }

    /// Moves no file. The figures of the old directory become unknown.
    pub async fn set_partition_location(&self, table: TableName, name: String, location: Location) -> Result<()> {
        self.transact(move |transaction, places| {
            let stored = find_table(transaction, places, &table)?;
            set_statistics(transaction, stored.number, &name, Statistics::default(), true)?;
            set_options(transaction, places, &stored, &name, [(PATH_OPTION.to_owned(), location.to_string())].into())
        })
        .await
    }
}

impl StoredTable {
    fn name_of(&self, spec: &Values) -> Result<String> {
        let keys = self.schema.partition_keys();
        let name = name::of_spec(keys, spec).filter(|name| !name.is_empty());
        name.ok_or_else(|| err!(Invalid, "a partition needs a value for each of ({}), and no other", keys.join(", ")))
    }

    /// The `paimon` crate spells a local default directory as a percent-encoded URL.
    fn is_default_directory(&self, name: &str, path: &str) -> Result<bool> {
        let Some(relative) = Layout::new(&self.schema, Conventions::PAIMON)?.path_of_name(name) else {
            return Ok(false);
        };
        let default = Location::parse(&join(&self.location, &relative))?;
        Ok([path, &name::unescape(path)].iter().any(|spelling| Location::parse(spelling).is_ok_and(|it| it == default)))
    }
}

fn registration(row: &Row) -> Result<Registration> {
    let figures = Statistics {
        record_count: row.get(1)?,
        file_size_in_bytes: row.get(2)?,
        file_count: row.get(3)?,
        last_file_creation_time: row.get(4)?,
    };
    let options = row.get::<_, Option<String>>(5)?.map(|options| from_json(&options)).transpose()?;
    let statistics = Some(figures).filter(|figures| *figures != Statistics::default());
    Ok(Registration::new(
        row.get(0)?,
        Details { options: options.unwrap_or_default(), statistics, ..Details::default() },
    ))
}

fn set_options(
    transaction: &Transaction,
    places: &Places,
    table: &StoredTable,
    name: &str,
    mut options: BTreeMap<String, String>,
) -> Result<()> {
    // Stored as it came, a default directory would make the partition look custom for ever.
    if let Some(path) = options.remove(PATH_OPTION)
        && !table.is_default_directory(name, &path)?
    {
        let location = places.roots.admit(&path)?;
        check_vacant(transaction, places, &location, Owner::Partition(table.number, name))?;
        options.insert(PATH_OPTION.to_owned(), location.to_string());
    }
    let options = Some(&options).filter(|options| !options.is_empty()).map(to_json).transpose()?;
    let mut update =
        transaction.prepare_cached("UPDATE partitions SET options = ? WHERE table_number = ? AND name = ?")?;
    update.execute(params![options, table.number, name])?;
    Ok(())
}

/// Unless `replace`, the figures are those of new files, and are added; an unknown one changes nothing.
fn set_statistics(transaction: &Transaction, table: i64, name: &str, figures: Statistics, replace: bool) -> Result<()> {
    let mut update = transaction.prepare_cached(if replace {
        "UPDATE partitions SET record_count = ?1, file_bytes = ?2, file_count = ?3, last_file_time = ?4
         WHERE table_number = ?5 AND name = ?6"
    } else {
        "UPDATE partitions SET
             record_count = iif(?1 < 0, record_count, max(record_count, 0) + ?1),
             file_bytes = iif(?2 < 0, file_bytes, max(file_bytes, 0) + ?2),
             file_count = iif(?3 < 0, file_count, max(file_count, 0) + ?3),
             last_file_time = max(last_file_time, ?4)
         WHERE table_number = ?5 AND name = ?6"
    })?;
    let Statistics { record_count, file_size_in_bytes, file_count, last_file_creation_time } = figures;
    update.execute(params![record_count, file_size_in_bytes, file_count, last_file_creation_time, table, name])?;
    Ok(())
}
