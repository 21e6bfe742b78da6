//! Implements the default catalog, which is a SQLite database behind the Paimon REST protocol.
//!
//! Even the gateway uses that protocol, because the `paimon` crate knows no other. As a result, embedded and external
//! catalogs share one code path, and other engines can be served too.

mod alter;
mod claims;
mod databases;
mod filter;
mod locations;
mod partitions;
mod pattern;
mod routes;
mod rules;
mod secrets;
mod sort_key;
mod statistics;
mod tables;

use std::path::Path;

pub use routes::{router, served_router};

use crate::error::Result;
use crate::model::{Location, TableName};
use crate::sqlite::Database;
use crate::table::locations::AllowedRoots;

pub const FILE: &str = "catalog.db";
pub const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE databases (name TEXT PRIMARY KEY, options TEXT NOT NULL) STRICT;
    CREATE TABLE tables (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL,
        database TEXT NOT NULL REFERENCES databases,
        name TEXT NOT NULL,
        -- Relative if it lies in the data directory, so that the directory can move.
        location TEXT NOT NULL,
        schema TEXT NOT NULL,
        UNIQUE (database, name)
    ) STRICT;
    CREATE TABLE partitions (
        table_number INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
        name TEXT NOT NULL,
        -- A negative figure is unknown.
        record_count INTEGER NOT NULL DEFAULT -1,
        file_bytes INTEGER NOT NULL DEFAULT -1,
        file_count INTEGER NOT NULL DEFAULT -1,
        last_file_time INTEGER NOT NULL DEFAULT -1,
        options TEXT,
        PRIMARY KEY (table_number, name)
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX partitions_with_options ON partitions (table_number) WHERE options IS NOT NULL;
    INSERT INTO databases VALUES ('default', '{}');
",
    "
    -- Both columns are filled when the catalog is opened.
    ALTER TABLE partitions ADD COLUMN sort_key BLOB;
    CREATE INDEX partitions_by_value ON partitions (table_number, sort_key);
    -- The location with its links resolved, as they were when it was set.
    ALTER TABLE tables ADD COLUMN resolved_location TEXT;
    CREATE INDEX tables_by_location ON tables (resolved_location);
",
];

#[derive(Clone)]
pub struct Embedded {
    pub database: Database,
    places: std::sync::Arc<LocationSettings>,
}

/// The directories that decide where a table may be located, and how its location is stored.
struct LocationSettings {
    data_dir: Location,
    warehouse: Location,
    roots: AllowedRoots,
}

impl Embedded {
    pub async fn open(data_dir: &Path, warehouse: &Location, roots: AllowedRoots) -> Result<Self> {
        let places = LocationSettings {
            data_dir: Location::local(data_dir)?.resolved()?,
            warehouse: warehouse.resolved()?,
            roots,
        };
        let embedded = Self { database: Database::open(&data_dir.join(FILE), MIGRATIONS)?, places: places.into() };
        embedded.transact(fill_indexed_columns).await?;
        Ok(embedded)
    }

    /// Runs `work` in one transaction, which is on disk when this returns.
    async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&rusqlite::Transaction, &LocationSettings) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let places = std::sync::Arc::clone(&self.places);
        self.database
            .run(move |connection| {
                let transaction = connection.transaction()?;
                let outcome = work(&transaction, &places)?;
                transaction.commit()?;
                Ok(outcome)
            })
            .await
    }
}

/// Completes the second migration, whose columns SQL cannot compute. It is one transaction, and a table
/// that has a `resolved_location` is done.
fn fill_indexed_columns(transaction: &rusqlite::Transaction, places: &LocationSettings) -> Result<()> {
    let mut unfilled = transaction.prepare("SELECT database, name FROM tables WHERE resolved_location IS NULL")?;
    let names = unfilled.query_map([], |row| Ok(TableName::new(row.get::<_, String>(0)?, row.get::<_, String>(1)?)))?;
    for name in names.collect::<Result<Vec<_>, _>>()? {
        let table = tables::find_table(transaction, places, &name)?;
        let (layout, mut names) =
            (table.layout()?, transaction.prepare("SELECT name FROM partitions WHERE table_number = ?")?);
        let mut update =
            transaction.prepare("UPDATE partitions SET sort_key = ? WHERE table_number = ? AND name = ?")?;
        for name in names.query_map([table.number], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()? {
            update.execute((sort_key::of(&layout, &name), table.number, name))?;
        }
        let resolved = Location::parse(&table.location).map_or(table.location, |it| places.to_resolved(&it));
        transaction.execute("UPDATE tables SET resolved_location = ? WHERE number = ?", (resolved, table.number))?;
    }
    Ok(())
}

impl LocationSettings {
    fn to_resolved(&self, location: &Location) -> String {
        self.to_stored(location.resolved().as_ref().unwrap_or(location))
    }

    fn to_stored(&self, location: &Location) -> String {
        let inside = location.path.strip_prefix(&format!("{}/", self.data_dir.path));
        inside
            .filter(|_| self.data_dir.contains(location))
            .map_or_else(|| location.to_string(), |path| format!("./{path}"))
    }

    fn expand(&self, stored: String) -> String {
        stored.strip_prefix("./").map(|path| format!("{}/{path}", self.data_dir)).unwrap_or(stored)
    }
}
