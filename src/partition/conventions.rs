//! How a catalog and its readers name partitions, and find their directories.

use super::name::Escaping;

pub const HIVE_NULL_NAME: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Conventions {
    pub escaping: Escaping,
    /// Unless a table sets its own.
    pub null_name: &'static str,
    /// Readers go to the location that the catalog holds for a partition, so a directory may be spelled in any way.
    /// Otherwise they rebuild the path from the values.
    pub stores_locations: bool,
    /// Values are parsed by Paimon's readers, which take a number on a DATE key for epoch days.
    pub paimon_values: bool,
}

impl Conventions {
    pub const PAIMON: Self = Self {
        escaping: Escaping::Paimon,
        null_name: "__DEFAULT_PARTITION__",
        stores_locations: false,
        paimon_values: true,
    };
    pub const HIVE: Self =
        Self { escaping: Escaping::Hive, null_name: HIVE_NULL_NAME, stores_locations: true, paimon_values: false };
}
