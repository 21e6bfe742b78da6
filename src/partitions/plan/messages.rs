//! Builds the sentences in a row's `detail` that say why a directory was skipped.

use crate::model::{DirectoryKind, HIVE_NULL_NAME, Layout, NULL_NAME_OPTION, PathTemplate, SkipReason};
use crate::partitions::diff::{Conflict, DuplicateDirectory};
use crate::storage::walk::level_of;
use crate::text::printable;

fn last_level(path: &str) -> (usize, &str) {
    (level_of(path), path.rsplit('/').next().unwrap_or(path))
}

/// Returns the name under which readers would find a misspelled directory, if they could use its value.
pub fn proper_name(layout: &Layout, path: &str) -> Option<String> {
    let (level, directory) = last_level(path);
    let DirectoryKind::Unusable(_, Some(value)) = layout.classify(level, directory) else { return None };
    layout.value_problem(level, &value).is_none().then(|| layout.directory(level, &layout.escape(&value)))
}

pub fn why_skipped(layout: &Layout, path: &str, reason: SkipReason) -> String {
    if let Some(detail) = layout.template.as_ref().and_then(|template| why_off_template(layout, template, path, reason))
    {
        return detail;
    }
    let (level, directory) = last_level(path);
    // A template may have more levels than the table has keys. The reasons that it leaves to this function name no key.
    let key = &layout.keys[level.min(layout.keys.len() - 1)];
    let rename = || {
        proper_name(layout, path)
            .map_or_else(|| "Give it another value.".to_owned(), |name| format!("Rename it to {name}."))
    };
    match reason {
        SkipReason::Hidden => "A name that starts with _ or . cannot be told from a staging directory. \
                           If it is a partition, register it with ALTER TABLE ... ADD PARTITION."
            .to_owned(),
        SkipReason::KeyCase => {
            format!("The table's key is {}, and readers look for that letter case only. {}", key.name, rename())
        }
        SkipReason::BadEscape => {
            format!("Readers rebuild a path from its values, and would not find this spelling. {}", rename())
        }
        SkipReason::BadValue => {
            let value = layout.read(level, directory).map(|(value, _)| value).unwrap_or_default();
            let problem = layout.value_problem(level, &value).unwrap_or_default();
            let null = layout.directory(level, &layout.escape(&layout.null_name));
            let remedy = if value == HIVE_NULL_NAME {
                format!("Set the table option {NULL_NAME_OPTION} to it, or rename it to {null}.")
            } else {
                format!("Rename the directory; the one for NULL is {null}.")
            };
            format!("The value '{}' of {} {problem}. {remedy}", printable(&value), key.name)
        }
        SkipReason::TooShallow => {
            let below = layout.keys.get(if path.is_empty() { 0 } else { level + 1 }).map_or("", |key| &key.name);
            format!(
                "It holds data files above the last level, and no query reads them. Move them into a directory for \
                 {below}. If they hold no data, list their names in the table option repair.ignore."
            )
        }
        SkipReason::BrokenLink => {
            "It is a symbolic link that leads nowhere, round a loop, or to a place that the server \
                               may not read. Mend or remove it, or list it in the table option repair.ignore."
                .to_owned()
        }
        _ => format!(
            "This level's directories are named {}<value>. Rename or move it, or list it in the table option repair.ignore.",
            key.prefix
        ),
    }
}

fn why_off_template(layout: &Layout, template: &PathTemplate, path: &str, reason: SkipReason) -> Option<String> {
    Some(match reason {
        SkipReason::OffLayout => format!(
            "By the path template, this level's directories are named {}. Move it, or list it in the table option \
             repair.ignore.",
            template.level_text(level_of(path))
        ),
        SkipReason::BadValue => {
            let problem = template.read(path).and_then(|values| layout.problem_in(template, &values));
            format!("{}. Rename the directory.", problem.as_deref().unwrap_or("There is no such date or time"))
        }
        SkipReason::TooShallow => "It holds data files above the last level of the path template, and no query reads \
                                   them. Move them, or list their names in the table option repair.ignore."
            .to_owned(),
        _ => return None,
    })
}

/// Returns the reason and detail for a duplicate directory. It returns `None` if queries read the directory with its
/// own values anyway, as they do when `month=01` is registered as 1.
pub fn why_duplicate(layout: &Layout, duplicate: &DuplicateDirectory) -> Option<(SkipReason, String)> {
    let detail = match &duplicate.conflict {
        Conflict::Partition(owner) if layout.row(owner) == layout.row(&duplicate.name) => return None,
        Conflict::Partition(owner) => format!(
            "It shares files with the location of partition {}, so adding it would show its rows twice. If those values are wrong, \
             drop that partition and repair again.",
            printable(owner)
        ),
        Conflict::Location(location) => format!(
            "The partition with these values is at '{}', so no query reads this directory. Merge the two; if that \
             location is gone, SYNC points the partition here, and WITH (on_elsewhere = 'move') does so in any case.",
            printable(location)
        ),
        Conflict::Version(location) => format!(
            "The partition's location, '{}', is gone or elsewhere. It lay below the partition's directory, as a version does, and \
             pointing the partition here would read every version. Choose one with ALTER TABLE ... PARTITION ... SET \
             LOCATION, or drop the partition.",
            printable(location)
        ),
    };
    let levels = duplicate.path.split('/').enumerate().filter(|_| layout.template.is_none());
    let flaws = levels.filter_map(|(level, directory)| layout.read(level, directory)?.1);
    Some((flaws.min().unwrap_or(SkipReason::Duplicate), detail))
}
