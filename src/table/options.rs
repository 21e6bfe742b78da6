//! Checks the table options that a caller sets through SQL or the served catalog.

use std::collections::HashMap;

use crate::catalog::paimon::SERDE_OPTION;
use crate::error::{Result, bail};
use crate::model::{ATHENA_TEMPLATE_OPTION, KEEP_PATHS_OPTION, PATH_OPTION, TEMPLATE_OPTION, VALUE_ONLY_OPTION};
use crate::storage::is_data_file;

const FILE_PREFIX_OPTION: &str = "data-file.prefix";

/// Refuses the options through which a table could reach files outside its location, or hide its own.
/// The option `path` is left to [`super::locations`].
pub fn check(options: &HashMap<String, String>) -> Result<()> {
    if let Some((key, _)) = options.iter().find(|(key, value)| can_name_other_files(key, value)) {
        bail!(
            Denied,
            "the option {key} is not allowed, because it can name files outside the table. Give the table's place as 'path'."
        );
    }
    check_file_prefix(options)
}

/// Refuses a file prefix that would hide files from readers. A table that another engine made may have any prefix, so
/// each write checks it again.
pub fn check_file_prefix(options: &HashMap<String, String>) -> Result<()> {
    let Some(prefix) = options.get(FILE_PREFIX_OPTION) else { return Ok(()) };
    let is_one_name = !prefix.contains(|c: char| matches!(c, '/' | '\\') || c.is_control());
    if !is_one_name || !is_data_file(&format!("{prefix}0")) {
        bail!(
            Invalid,
            "with {FILE_PREFIX_OPTION} = '{prefix}', readers would not find the files. Choose a prefix that does not \
             start with _ or . and has no slash or control character."
        );
    }
    Ok(())
}

fn can_name_other_files(key: &str, value: &str) -> bool {
    let lower = key.to_ascii_lowercase();
    let names_a_place = lower
        .split(['.', '-', '_'])
        .any(|word| matches!(word, "path" | "paths" | "location" | "dir" | "directory" | "uri"));
    // A template is followed only under the root, and a SerDe's properties only say how text is split.
    let stays_inside =
        [PATH_OPTION, VALUE_ONLY_OPTION, KEEP_PATHS_OPTION, TEMPLATE_OPTION, ATHENA_TEMPLATE_OPTION].contains(&key);
    if key.starts_with(SERDE_OPTION) || key.starts_with("projection.") || key == "serialization.null.format" {
        return false;
    }
    let is_name_part =
        ["prefix", "suffix", "branch", "format", "compression", "tag-name"].iter().any(|end| lower.ends_with(end));
    (names_a_place && !stays_inside)
        || lower.starts_with("blob")
        || (is_name_part && (value.contains(['/', '\\']) || value.contains("..")))
        || (lower == "type" && value.trim().eq_ignore_ascii_case("object-table"))
}
