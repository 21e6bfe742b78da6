//! What a client has chosen with `USE` and `SET`, and the names that follow from it.

use std::collections::BTreeMap;

use datafusion::config::ConfigOptions;

use super::statement::Name;
use crate::error::{Error, Result, bail, err};
use crate::lake::TablePath;
use crate::metastore::TableName;

pub const TIME_ZONE: &str = "datafusion.execution.time_zone";
const DEFAULT_DATABASE: &str = "default";
/// With the highest value of each number. Other settings name files, or lift limits.
const SETTABLE: [(&str, Option<usize>); 6] = [
    (TIME_ZONE, None),
    ("datafusion.execution.batch_size", Some(65_536)),
    ("datafusion.execution.target_partitions", Some(256)),
    ("datafusion.explain.logical_plan_only", None),
    ("datafusion.explain.physical_plan_only", None),
    ("datafusion.explain.show_schema", None),
];

#[derive(Debug, Clone)]
pub struct Session {
    pub catalog: String,
    /// `None` until the client chooses one.
    pub database: Option<String>,
    pub settings: BTreeMap<String, String>,
}

impl Session {
    pub fn new(catalog: &str) -> Self {
        Self { catalog: catalog.to_owned(), database: None, settings: BTreeMap::new() }
    }

    pub fn database(&self) -> &str {
        self.database.as_deref().unwrap_or(DEFAULT_DATABASE)
    }

    pub fn table(&self, Name(parts): &Name) -> Result<TablePath> {
        let (catalog, database, table) = match parts.as_slice() {
            [table] => (self.catalog.as_str(), self.database(), table),
            [database, table] => (self.catalog.as_str(), database.as_str(), table),
            [catalog, database, table] => (catalog.as_str(), database.as_str(), table),
            _ => bail!(Invalid, "{} has too many parts. Write [catalog.][database.]table.", parts.join(".")),
        };
        crate::metastore::check_name("table", table)?;
        Ok(TablePath { catalog: catalog.to_owned(), name: TableName::new(database, table) })
    }

    /// The catalog and the database.
    pub fn database_of(&self, Name(parts): &Name) -> Result<(String, String)> {
        let (catalog, database) = match parts.as_slice() {
            [database] => (&self.catalog, database),
            [catalog, database] => (catalog, database),
            _ => bail!(Invalid, "{} has too many parts. Write [catalog.]database.", parts.join(".")),
        };
        crate::metastore::check_name("database", database)?;
        Ok((catalog.clone(), database.clone()))
    }

    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let key = key.to_ascii_lowercase();
        let Some((_, highest)) = SETTABLE.iter().find(|(known, _)| *known == key) else {
            bail!(
                Unsupported,
                "SET {key} is not allowed. The settings are {}.",
                SETTABLE.map(|(known, _)| known).join(", ")
            );
        };
        if let Some(highest) =
            highest.filter(|highest| !value.parse().is_ok_and(|number| (1..=*highest).contains(&number)))
        {
            bail!(Invalid, "{key} must be from 1 to {highest}");
        }
        if key == TIME_ZONE {
            let zone = value.parse::<datafusion::arrow::array::timezone::Tz>();
            zone.map_err(|_| {
                err!(Invalid, "'{value}' is not a time zone. Write one such as '+02:00' or 'Europe/Paris'.")
            })?;
        }
        ConfigOptions::new().set(&key, value).map_err(|error| Error::from(error).context(&key))?;
        self.settings.insert(key, value.to_owned());
        Ok(())
    }
}
