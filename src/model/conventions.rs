//! Describes how a catalog and its readers name partitions and find their directories.

use super::Options;
use super::partition_name::Escaping;

pub const HIVE_NULL_NAME: &str = "__HIVE_DEFAULT_PARTITION__";
pub const KEEP_PATHS_OPTION: &str = "repair.keep-paths";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Conventions {
    pub escaping: Escaping,
    /// The value that stands for NULL in a partition's name, unless the table sets its own.
    pub null_name: &'static str,
    /// Whether readers use the location that the catalog stores for a partition, so that its directory may be spelled
    /// in any way. Otherwise they rebuild the path from the values.
    pub stores_locations: bool,
    /// Whether Paimon's readers parse the values. They read a number in a `DATE` key as days since the epoch.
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

    /// Returns the conventions of a table of the embedded catalog that has these options.
    pub fn of_embedded(options: &Options) -> Self {
        let keeps_paths = options.get(KEEP_PATHS_OPTION).is_some_and(|it| it.trim().eq_ignore_ascii_case("true"));
        if keeps_paths { Self::HIVE } else { Self::PAIMON }
    }
}
