//! A catalog's options, under Paimon's own names.

use crate::error::{Result, bail};
use crate::metastore::{GLUE_OPTIONS, UNSUPPORTED_TRANSPORTS};
use crate::storage::{Options, S3_OPTIONS};

const KEYS: [&str; 7] = ["metastore", "uri", "warehouse", "prefix", "token", "token.provider", "data-token.enabled"];
const S3_PREFIXES: [&str; 3] = ["s3.", "s3a.", "fs.s3a."];
/// Families whose members the catalog or a library judges.
const FAMILIES: [&str; 9] =
    ["header.", "dlf.", "fs.oss.", "gcs.", "gs.", "fs.gs.", "azure.", "fs.azure.", "local-cache."];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CatalogKind {
    Embedded,
    Rest,
    Filesystem,
    Hive,
    Glue,
}

impl CatalogKind {
    /// Whether `warehouse` is the directory where the gateway makes its tables.
    pub fn has_own_warehouse(self) -> bool {
        matches!(self, Self::Embedded | Self::Filesystem)
    }
}

#[derive(Clone)]
pub struct CatalogSettings {
    pub kind: CatalogKind,
    pub options: Options,
}

/// A misspelled key must not pass: without `s3.endpoint`, say, requests would go to Amazon.
pub fn check_key(key: &str) -> Result<(), String> {
    if let Some(rest) = S3_PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix)) {
        if rest.starts_with("sse.") || S3_OPTIONS.iter().any(|(known, _)| *known == rest) {
            return Ok(());
        }
        let known: Vec<String> = S3_OPTIONS.iter().map(|(known, _)| format!("s3.{known}")).collect();
        return Err(format!("unknown catalog option {key}. The S3 options are {} and s3.sse.*", known.join(", ")));
    }
    if key.starts_with("glue.") && !GLUE_OPTIONS.contains(&key) {
        return Err(format!("unknown catalog option {key}. The Glue options are {}", GLUE_OPTIONS.join(", ")));
    }
    if ["kerberos", "sasl", "keytab", "principal"].iter().any(|word| key.to_ascii_lowercase().contains(word))
        && !key.starts_with("header.")
    {
        return Err(format!("unknown catalog option {key}. {}", UNSUPPORTED_TRANSPORTS.trim_end_matches('.')));
    }
    if KEYS.contains(&key) || GLUE_OPTIONS.contains(&key) || FAMILIES.iter().any(|family| key.starts_with(family)) {
        return Ok(());
    }
    Err(format!(
        "unknown catalog option {key}. The options are {}, and those under s3., glue., {}",
        KEYS.join(", "),
        FAMILIES.join(", ")
    ))
}

impl CatalogSettings {
    pub fn new(options: Options) -> Result<Self> {
        let kind = match options.get("metastore").map(|kind| kind.trim().to_ascii_lowercase()).as_deref() {
            None | Some("embedded") => CatalogKind::Embedded,
            Some("rest") => CatalogKind::Rest,
            Some("filesystem") => CatalogKind::Filesystem,
            Some("hive") => CatalogKind::Hive,
            Some("glue") => CatalogKind::Glue,
            Some(other) => {
                bail!(Invalid, "metastore={other} is not supported. Use embedded, rest, filesystem, hive or glue.")
            }
        };
        let needs: &[&str] = match kind {
            CatalogKind::Embedded if options.contains_key("uri") => {
                bail!(
                    Invalid,
                    "the option uri is set, but the catalog is the embedded one. Add metastore=rest, or metastore=hive."
                )
            }
            CatalogKind::Glue if options.contains_key("uri") => {
                bail!(Invalid, "the option uri is set, but Glue's address is glue.endpoint. Leave uri out.")
            }
            _ if kind != CatalogKind::Glue && GLUE_OPTIONS.iter().any(|key| options.contains_key(*key)) => {
                bail!(Invalid, "a glue.* option is set, but the catalog is not Glue. Set metastore=glue.")
            }
            CatalogKind::Embedded | CatalogKind::Glue => &[],
            CatalogKind::Hive => &["uri"],
            CatalogKind::Rest => &["uri", "warehouse", "token.provider"],
            CatalogKind::Filesystem => &["warehouse"],
        };
        if let Some(missing) = needs.iter().find(|key| options.get(**key).is_none_or(|value| value.trim().is_empty())) {
            bail!(Invalid, "the option {missing} is missing. This kind of catalog needs {}.", needs.join(", "));
        }
        let is_switch =
            |key: &str| [".enabled", "-access", "style.access", "anonymous"].iter().any(|end| key.ends_with(end));
        let is_boolean = |value: &str| value.eq_ignore_ascii_case("true") || value.eq_ignore_ascii_case("false");
        if let Some((key, _)) = options.iter().find(|(key, value)| is_switch(key) && !is_boolean(value)) {
            bail!(Invalid, "the option {key} must be true or false");
        }
        Ok(Self { kind, options })
    }
}
