//! Implements Paimon's REST and filesystem catalogs, and converts between the `paimon` crate's types and ours.

mod definition;
mod filesystem;
mod format;
mod rest;
mod schema;
pub mod wire;

use std::sync::Arc;

use async_trait::async_trait;
pub use definition::{BUCKETS_OPTION, SERDE_OPTION, why_not_paimons};
pub use format::{
    ESCAPE_OPTION, HEADER_OPTION, NULL_TEXT_OPTION, SEPARATOR_OPTION, file_format, normalize_format_options,
};
pub use rest::open_embedded;
pub use schema::{column_type, has_blob, paimon_schema, paimon_type, table_schema};

use super::registry::{CatalogKind, Warehouse};
use crate::error::{Result, bail, err};
use crate::model::format::FileFormat;
use crate::model::{Options, ScanKind, TableInfo, TableName, is_format_table};

pub const EMBEDDED: CatalogKind = CatalogKind {
    name: "embedded",
    options: &["warehouse"],
    required: &[],
    warehouse: Warehouse::OwnDirectory,
    check_key: |_| Ok(()),
    check: check_embedded,
    // The gateway keeps this catalog in its data directory, and opens it with `open_embedded`.
    open: |_, _, _| {
        bail!(
            Unsupported,
            "only the gateway can open the embedded catalog. Set metastore to another kind, or serve it with \
             --catalog-listen and use metastore=rest."
        )
    },
};

pub const REST: CatalogKind = CatalogKind {
    name: "rest",
    options: &[
        "uri",
        "warehouse",
        "prefix",
        "token",
        "token.provider",
        "data-token.enabled",
        "header.",
        "dlf.",
        "local-cache.",
    ],
    required: &["uri", "warehouse", "token.provider"],
    warehouse: Warehouse::Name,
    check_key: |_| Ok(()),
    check: |_, _| Ok(()),
    open: rest::open,
};

pub const FILESYSTEM: CatalogKind = CatalogKind {
    name: "filesystem",
    options: &["warehouse", "local-cache."],
    required: &["warehouse"],
    warehouse: Warehouse::OwnDirectory,
    check_key: |_| Ok(()),
    check: |_, _| Ok(()),
    open: filesystem::open,
};

/// The options under `dlf.` and `local-cache.` that the `paimon` crate reads.
const LIBRARY_KEYS: [&str; 16] = [
    "dlf.access-key-id",
    "dlf.access-key-secret",
    "dlf.access-tracking.extended-info",
    "dlf.oss-endpoint",
    "dlf.region",
    "dlf.security-token",
    "dlf.signing-algorithm",
    "dlf.token-ecs-metadata-url",
    "dlf.token-ecs-role-name",
    "dlf.token-loader",
    "dlf.token-path",
    "local-cache.block-size",
    "local-cache.dir",
    "local-cache.enabled",
    "local-cache.max-size",
    "local-cache.whitelist",
];

/// Opens tables for the `paimon` crate, which reads, writes and compacts those that have snapshots.
#[async_trait]
pub trait PaimonCatalog: Send + Sync {
    async fn load(&self, table: &TableInfo) -> Result<paimon::Table>;
}

/// The record that a Paimon catalog puts in [`TableInfo::native`].
pub struct NativeTable {
    pub schema: paimon::spec::Schema,
    schema_id: i64,
}

impl NativeTable {
    pub fn of(table: &TableInfo) -> Result<&Self> {
        table.native.downcast_ref().ok_or_else(|| err!(Internal, "{} is not a Paimon table", table.name))
    }
}

fn scan_kind(options: &Options) -> ScanKind {
    if is_format_table(options) { ScanKind::Directories } else { ScanKind::Snapshots }
}

fn described_format(options: &Options) -> Arc<FileFormat> {
    Arc::new(FileFormat::or_unsupported(file_format(options)))
}

fn identifier(name: &TableName) -> paimon::catalog::Identifier {
    paimon::catalog::Identifier::new(&name.database, &name.table)
}

fn check_embedded(options: &Options, is_chosen: bool) -> Result<()> {
    if is_chosen && options.contains_key("uri") {
        bail!(
            Invalid,
            "the option uri is set, but the catalog is the embedded one. Add metastore=rest, or metastore=hive."
        );
    }
    Ok(())
}

/// Returns whether the option has one of the `paimon` crate's prefixes, although the crate does not read it.
pub fn is_ignored_option(key: &str) -> bool {
    ["dlf.", "local-cache."].iter().any(|prefix| key.starts_with(prefix)) && !LIBRARY_KEYS.contains(&key)
}
