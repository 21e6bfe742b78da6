//! The embedded catalog's databases and tables.

use std::collections::{BTreeMap, HashMap};

use paimon::spec::Schema;
use rusqlite::{OptionalExtension, Transaction, params};

use super::{Embedded, Places, rules};
use crate::error::{Result, bail};
use crate::metastore::{PATH_OPTION, TableName, check_name, database_not_found};
use crate::sqlite::{from_json, to_json};
use crate::storage::{Location, join};

pub struct StoredTable {
    pub number: i64,
    pub id: String,
    pub location: String,
    pub schema: Schema,
}

impl Embedded {
    pub(super) async fn databases(&self) -> Result<Vec<String>> {
        self.transact(|transaction, _| {
            let mut query = transaction.prepare_cached("SELECT name FROM databases ORDER BY name")?;
            Ok(query.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
        })
        .await
    }

    pub(super) async fn database_options(&self, database: String) -> Result<HashMap<String, String>> {
        self.transact(move |transaction, _| from_json(&find_database(transaction, &database)?)).await
    }

    pub(super) async fn create_database(&self, database: String, options: HashMap<String, String>) -> Result<()> {
        check_new_name("database", &database)?;
        if database == "information_schema" {
            bail!(Invalid, "the name information_schema is reserved. Choose another.");
        }
        self.transact(move |transaction, _| {
            let insert = "INSERT OR IGNORE INTO databases VALUES (?, ?)";
            if transaction.execute(insert, params![database, to_json(&options)?])? == 0 {
                bail!(AlreadyExists, "database {database} already exists. Choose another name, or add IF NOT EXISTS.");
            }
            Ok(())
        })
        .await
    }

    pub(super) async fn drop_database(&self, database: String) -> Result<()> {
        self.transact(move |transaction, _| {
            if !table_names(transaction, &database)?.is_empty() {
                bail!(Refused, "database {database} still has tables. Drop them first.");
            }
            transaction.execute("DELETE FROM databases WHERE name = ?", [&database])?;
            Ok(())
        })
        .await
    }

    pub(super) async fn tables(&self, database: String) -> Result<Vec<String>> {
        self.transact(move |transaction, _| table_names(transaction, &database)).await
    }

    pub(super) async fn table(&self, name: TableName) -> Result<StoredTable> {
        self.transact(move |transaction, places| find_table(transaction, places, &name)).await
    }

    pub(super) async fn create_table(&self, name: TableName, schema: Schema) -> Result<()> {
        check_new_name("table", &name.table)?;
        self.transact(move |transaction, places| {
            if table_names(transaction, &name.database)?.contains(&name.table) {
                bail!(AlreadyExists, "table {name} already exists. Choose another name, or add IF NOT EXISTS.");
            }
            let location = match schema.options().get(PATH_OPTION) {
                Some(path) => places.roots.admit(path)?,
                None => Location::parse(&join(
                    &places.warehouse.to_string(),
                    &format!("{}.db/{}", name.database, name.table),
                ))?,
            };
            let schema = to_json(&rules::admit(&schema)?)?;
            check_vacant(transaction, places, &location, Owner::Nobody)?;
            transaction.execute(
                "INSERT INTO tables (id, database, name, location, schema) VALUES (?, ?, ?, ?, ?)",
                params![
                    uuid::Uuid::new_v4().to_string(),
                    name.database,
                    name.table,
                    places.to_stored(&location),
                    schema
                ],
            )?;
            Ok(())
        })
        .await
    }

    pub(super) async fn drop_table(&self, name: TableName) -> Result<()> {
        self.transact(move |transaction, places| {
            transaction
                .execute("DELETE FROM tables WHERE number = ?", [find_table(transaction, places, &name)?.number])?;
            Ok(())
        })
        .await
    }

    /// Moves no file, and keeps the registrations.
    pub async fn set_table_location(&self, name: TableName, location: Location) -> Result<()> {
        self.transact(move |transaction, places| {
            let number = find_table(transaction, places, &name)?.number;
            check_vacant(transaction, places, &location, Owner::Table(number))?;
            transaction.execute(
                "UPDATE tables SET location = ? WHERE number = ?",
                params![places.to_stored(&location), number],
            )?;
            Ok(())
        })
        .await
    }
}

fn check_new_name(what: &str, name: &str) -> Result<()> {
    check_name(what, name)?;
    // Paimon reads `t$x` as a system table of `t`, and cannot open a path with the others.
    if name.contains(['$', '?', '#']) || name.trim() != name {
        bail!(Invalid, "'{name}' cannot name a {what}. Leave out $, ?, # and outer spaces.");
    }
    Ok(())
}

fn find_database(transaction: &Transaction, database: &str) -> Result<String> {
    let options = transaction.query_row("SELECT options FROM databases WHERE name = ?", [database], |row| row.get(0));
    options.optional()?.ok_or_else(|| database_not_found(database))
}

fn table_names(transaction: &Transaction, database: &str) -> Result<Vec<String>> {
    find_database(transaction, database)?;
    let mut query = transaction.prepare_cached("SELECT name FROM tables WHERE database = ? ORDER BY name")?;
    Ok(query.query_map([database], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

pub fn find_table(transaction: &Transaction, places: &Places, name: &TableName) -> Result<StoredTable> {
    let mut query = transaction
        .prepare_cached("SELECT number, id, location, schema FROM tables WHERE database = ? AND name = ?")?;
    let row = query.query_row([&name.database, &name.table], |row| <(i64, String, String, String)>::try_from(row));
    let (number, id, location, schema) = row.optional()?.ok_or_else(|| name.not_found())?;
    Ok(StoredTable { number, id, location: places.expand(location), schema: from_json(&schema)? })
}

/// Whose present location a new one replaces.
#[derive(PartialEq, Eq, Clone, Copy)]
pub enum Owner<'a> {
    Nobody,
    Table(i64),
    Partition(i64, &'a str),
}

/// No directory belongs to two owners, or a purge of one would delete the other's files.
pub fn check_vacant(transaction: &Transaction, places: &Places, location: &Location, owner: Owner) -> Result<()> {
    let mut query = transaction.prepare_cached(
        "SELECT number, database || '.' || name, NULL, location FROM tables
         UNION ALL SELECT number, database || '.' || t.name, p.name, p.options
         FROM partitions p INDEXED BY partitions_with_options JOIN tables t ON number = table_number
         WHERE p.options IS NOT NULL",
    )?;
    for row in query.query_map([], |row| <(i64, String, Option<String>, String)>::try_from(row))? {
        let (number, table, partition, stored) = row?;
        let (holder, place) = match &partition {
            None => (Owner::Table(number), Some(places.expand(stored))),
            Some(name) => {
                (Owner::Partition(number, name), from_json::<BTreeMap<String, String>>(&stored)?.remove(PATH_OPTION))
            }
        };
        let taken = place.and_then(|place| Location::parse(&place).ok()).map(|place| place.resolved().unwrap_or(place));
        if let Some(taken) = taken.filter(|taken| holder != owner && taken.overlaps(location)) {
            let part = partition.map(|name| format!("partition {name} of ")).unwrap_or_default();
            bail!(
                Refused,
                "{location} overlaps {taken}, the location of {part}table {table}. Choose a directory of its own."
            );
        }
    }
    Ok(())
}
