//! Holds what a client has chosen with `USE` and `SET`, and resolves names against it.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::config::ConfigOptions;

use crate::error::{Error, Result, bail, err};
use crate::model::{DEFAULT_DATABASE, Name, Namespace, TablePath};

pub const TIME_ZONE: &str = "datafusion.execution.time_zone";
/// The settings that `SET` allows, with the maximum of each numeric one. Others could name files or lift limits.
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
    /// This is `None` until the client chooses a database.
    pub database: Option<String>,
    pub settings: BTreeMap<String, String>,
    /// The catalogs that a listing across catalogs covers, if the call's `catalogs` header names them.
    pub listed_catalogs: Option<Vec<String>>,
    caseless_catalogs: Arc<[String]>,
}

impl Session {
    pub fn new(catalog: &str, caseless_catalogs: Arc<[String]>) -> Self {
        Self {
            catalog: catalog.to_owned(),
            database: None,
            settings: BTreeMap::new(),
            listed_catalogs: None,
            caseless_catalogs,
        }
    }

    pub fn database(&self) -> &str {
        self.database.as_deref().unwrap_or(DEFAULT_DATABASE)
    }

    pub fn namespace(&self) -> Namespace {
        Namespace {
            catalog: self.catalog.clone(),
            database: self.database().to_owned(),
            caseless: Arc::clone(&self.caseless_catalogs),
        }
    }

    pub fn table(&self, name: &Name) -> Result<TablePath> {
        self.namespace().table(name)
    }

    /// Returns the catalog and the database that `name` refers to.
    pub fn database_of(&self, name: &Name) -> Result<(String, String)> {
        self.namespace().database_of(name)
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
