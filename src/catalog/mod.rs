//! Reads and changes the tables and partitions that catalogs have registered. Each kind of catalog has a folder here
//! and a line in [`registry`].
//!
//! Every catalog implements [`TableCatalog`], and implements the other traits only if it supports their calls.

mod glue;
mod hive;
mod hive_model;
mod outcome;
mod paging;
pub mod paimon;
pub mod registry;
mod traits;

use std::sync::Arc;

pub use outcome::WriteOutcome;
pub use registry::{CatalogSettings, Environment};
pub use traits::{BatchSizes, DdlCatalog, LocationCatalog, Pages, PartitionCatalog, StoredLocation, TableCatalog};

use self::paimon::PaimonCatalog;
use crate::error::{Error, Kind, Result, err};
use crate::model::Location;

/// An open catalog, with a handle for each trait that it implements.
pub struct Catalog {
    pub name: String,
    pub tables: Arc<dyn TableCatalog>,
    pub partitions: Option<Arc<dyn PartitionCatalog>>,
    pub ddl: Option<Arc<dyn DdlCatalog>>,
    pub locations: Option<Arc<dyn LocationCatalog>>,
    pub paimon: Option<Arc<dyn PaimonCatalog>>,
    /// The directory, with its links resolved, where the catalog puts a table that is created with no location.
    pub warehouse: Option<Location>,
}

impl Catalog {
    /// Makes a catalog that can only be browsed.
    pub fn new(name: &str, tables: Arc<dyn TableCatalog>) -> Self {
        let name = name.to_owned();
        Self { name, tables, partitions: None, ddl: None, locations: None, paimon: None, warehouse: None }
    }

    pub fn partitions(&self) -> Result<&dyn PartitionCatalog> {
        self.partitions.as_deref().ok_or_else(|| err!(Refused, "catalog {} registers no partitions", self.name))
    }

    /// Returns whether the catalog is Hive Metastore or Glue, whose names have no letter case.
    pub fn follows_hive(&self) -> bool {
        self.paimon.is_none()
    }

    pub fn ddl(&self) -> Result<&dyn DdlCatalog> {
        self.ddl
            .as_deref()
            .ok_or_else(|| err!(Unsupported, "lakemend cannot change the tables of catalog {}", self.name))
    }

    pub fn paimon(&self) -> Result<&dyn PaimonCatalog> {
        self.paimon.as_deref().ok_or_else(|| {
            err!(
                Unsupported,
                "in this catalog lakemend writes and empties no table. Do that with Spark, Trino or the like."
            )
        })
    }
}

/// Replaces a catalog's own "not found" error with `missing`, so that the message is the same for all catalogs.
fn or_missing(error: Error, missing: impl FnOnce() -> Error) -> Error {
    if error.kind == Kind::NotFound { missing() } else { error }
}

/// Does the same for an "already exists" error. `what` is the kind of thing that `name` names.
fn or_existing(error: Error, what: &str, name: impl std::fmt::Display) -> Error {
    if error.kind != Kind::AlreadyExists {
        return error;
    }
    err!(AlreadyExists, "{what} {name} already exists. Choose another name, or add IF NOT EXISTS.")
}
