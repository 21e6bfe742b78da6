//! Finds how a table's directories are laid out, by descending to its first data file.

use std::collections::BTreeMap;

use chrono::NaiveDate;

use crate::error::{Result, bail};
use crate::model::partition_name::unescape;
use crate::storage::{ListRequest, Store, is_data_file};

/// The most directories that are searched for a first data file, and the most pages that are read of each.
const MAX_DIRECTORIES: usize = 1000;
const MAX_PAGES: usize = 5;
const MAX_DEPTH: usize = 16;
/// The folders in which Firehose keeps the records that it could not deliver, beside the others.
const FIREHOSE_FAILURES: [&str; 6] = [
    "processing-failed",
    "format-conversion-failed",
    "elasticsearch-failed",
    "AmazonOpenSearchService-failed",
    "splunk-failed",
    "http-endpoint-failed",
];
pub const DATE_KEY: &str = "dt";

/// What the names at one level of directories are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Level {
    /// Each is `key=value`. This has the key as it is spelled.
    Key(String),
    /// There is only this name.
    Fixed(String),
    /// Each is a part of a date, in this format.
    Date(&'static str),
    /// Each is a value of a known meaning, for which this is the name of the key.
    Known(&'static str),
    /// Each is a value of unknown meaning.
    Unnamed,
}

struct Entries {
    directories: Vec<String>,
    files: Vec<String>,
}

async fn entries(store: &dyn Store, directory: &str) -> Result<Entries> {
    let mut listing = store.list(ListRequest { directory: directory.to_owned(), ..ListRequest::default() });
    let mut found = Entries { directories: Vec::new(), files: Vec::new() };
    for _ in 0..MAX_PAGES {
        let page = listing.next_page().await?;
        for path in page.paths {
            match path.strip_suffix('/') {
                Some(name) => found.directories.push(name.to_owned()),
                None => found.files.extend(Some(path).filter(|path| is_data_file(path))),
            }
        }
        if !page.more {
            break;
        }
    }
    found.directories.sort();
    Ok(found)
}

/// Refuses the directory of a table whose own metadata says which of its files count.
async fn check_plain(store: &dyn Store, directory: &str, names: &[String]) -> Result<()> {
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    let is_delta = |name: &String| {
        ["base_", "delta_"].iter().filter_map(|it| name.strip_prefix(it)).any(|it| is_number(it.get(..7).unwrap_or("")))
    };
    let format = if has("_delta_log") {
        "a Delta"
    } else if has(".hoodie") {
        "a Hudi"
    } else if has("_spark_metadata") {
        "a Spark streaming"
    } else if has("schema") && has("snapshot") {
        "a Paimon"
    } else if names.iter().any(is_delta) {
        "a transactional Hive"
    } else if has("metadata")
        && entries(store, &format!("{directory}metadata/")).await?.files.iter().any(|it| it.contains(".metadata.json"))
    {
        "an Iceberg"
    } else {
        return Ok(());
    };
    bail!(Refused, "it holds {format} table, whose own metadata says which of its files count")
}

pub async fn check_root(store: &dyn Store) -> Result<()> {
    check_plain(store, "", &entries(store, "").await?.directories).await
}

fn is_number(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_region(name: &str) -> bool {
    let parts: Vec<&str> = name.split('-').collect();
    matches!(parts[..], [area, _, .., number] if area.len() == 2 && !is_number(area) && number.len() == 1 && is_number(number))
}

/// Returns the level of a date or a time that a name would be below these levels.
fn time_level(above: &[Level], name: &str) -> Option<Level> {
    let within = |low: u32, high: u32| {
        name.len() == 2 && is_number(name) && name.parse().is_ok_and(|it| (low..=high).contains(&it))
    };
    match above.last() {
        Some(Level::Date("%Y")) => within(1, 12).then_some(Level::Date("%m")),
        Some(Level::Date("%m" | "%Y-%m")) => within(1, 31).then_some(Level::Date("%d")),
        Some(Level::Date(_)) => within(0, 23).then_some(Level::Known("hour")),
        Some(Level::Known("hour")) => within(0, 59).then_some(Level::Known("minute")),
        _ if above.iter().any(|level| matches!(level, Level::Date(_) | Level::Key(_))) => None,
        _ if !name.starts_with("19") && !name.starts_with("20") => None,
        _ => {
            let forms = [("%Y", "-01-01"), ("%Y-%m", "-01"), ("%Y-%m-%d", ""), ("%Y%m%d", "")];
            let fits = |(format, rest): &(&str, &str)| {
                let whole = if *format == "%Y%m%d" { format } else { "%Y-%m-%d" };
                NaiveDate::parse_from_str(&format!("{name}{rest}"), whole)
                    .is_ok_and(|day| day.format(format).to_string() == name)
            };
            forms.into_iter().find(fits).map(|(format, _)| Level::Date(format))
        }
    }
}

/// Chooses what a level is, and returns the directories that fit it.
fn next_level(above: &[Level], Entries { directories, files }: Entries) -> Option<(Level, Vec<String>)> {
    let mut by_key: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for name in directories.iter().filter(|name| !name.starts_with(['.', '='])) {
        if let Some((key, _)) = name.split_once('=') {
            by_key.entry(key.to_lowercase()).or_default().push(name.clone());
        }
    }
    // A name such as `_tmp.dt=1` is a writer's, unless there is nothing else.
    if let Some((_, mut names)) =
        by_key.into_iter().rev().max_by_key(|(key, names)| (!key.starts_with('_'), names.len()))
    {
        names.sort_by_key(|name| name.split('=').next().is_some_and(|key| key.contains(char::is_uppercase)));
        return Some((Level::Key(names[0].split('=').next()?.to_owned()), names));
    }
    let mut names: Vec<String> = directories
        .into_iter()
        .filter(|it| !it.starts_with(['_', '.']) && !FIREHOSE_FAILURES.contains(&it.as_str()))
        .collect();
    if let Some(level) = names.iter().find_map(|name| time_level(above, name)) {
        let fits = |name: &String| time_level(above, name).as_ref() == Some(&level);
        if names.iter().all(|name| fits(name) || !is_number(name)) {
            names.retain(fits);
            return Some((level, names));
        }
    }
    if names.is_empty()
        || !files.is_empty()
        || above.iter().any(|level| matches!(level, Level::Date(_) | Level::Key(_)))
    {
        return None;
    }
    let known = |key| Some(Level::Known(key)).filter(|level| !above.contains(level));
    // CloudTrail keeps digests and insights, which are no events, beside its logs.
    if above.last() == Some(&Level::Known("account")) && names.iter().any(|name| name == "CloudTrail") {
        names.retain(|name| name == "CloudTrail");
    }
    let level = match &names[..] {
        _ if names.iter().all(|name| name.len() == 12 && is_number(name)) => known("account"),
        _ if names.iter().all(|name| is_region(name)) => known("region"),
        [only] if !only.contains("${") => Some(Level::Fixed(only.clone())),
        _ => None,
    };
    Some((level.unwrap_or(Level::Unnamed), names))
}

/// Returns the levels above the first data file that is found, or none if there is no such file.
pub async fn levels(store: &dyn Store) -> Result<Vec<Level>> {
    let mut pending = vec![(String::new(), Vec::new())];
    for _ in 0..MAX_DIRECTORIES {
        let Some((directory, above)) = pending.pop() else { break };
        let found = entries(store, &directory).await?;
        check_plain(store, &directory, &found.directories).await?;
        let may_hold_data = !found.files.is_empty() || found.directories.iter().any(|name| is_data_file(name));
        match next_level(&above, found).filter(|_| above.len() < MAX_DEPTH) {
            Some((level, names)) => {
                let levels = [above, vec![level]].concat();
                pending.extend(names.into_iter().rev().map(|name| (format!("{directory}{name}/"), levels.clone())));
            }
            None if may_hold_data => return Ok(above),
            None => {}
        }
    }
    Ok(Vec::new())
}

/// Returns the keys of these levels and their path template. `rename` gives the name of a key that has none in its path.
pub fn template(levels: &[Level], rename: impl Fn(&str) -> String) -> (Vec<String>, String) {
    let (mut keys, mut names) = (Vec::<String>::new(), Vec::new());
    for (at, level) in levels.iter().enumerate() {
        let is_dated = |at: Option<usize>| matches!(at.and_then(|at| levels.get(at)), Some(Level::Date(_)));
        let (key, name) = match level {
            Level::Fixed(name) => (None, name.clone()),
            Level::Key(spelled) => {
                (Some(unescape(spelled).into_owned()), format!("{spelled}=${{{}}}", unescape(spelled)))
            }
            Level::Date(format) => {
                let key = rename(if *format == "%Y" && !is_dated(Some(at + 1)) { "year" } else { DATE_KEY });
                let (start, end) = (!is_dated(at.checked_sub(1)), !is_dated(Some(at + 1)));
                let open = if start { format!("${{{key}:") } else { String::new() };
                (start.then_some(key), format!("{open}{format}{}", if end { "}" } else { "" }))
            }
            Level::Known(_) | Level::Unnamed => {
                let key = if let Level::Known(key) = level {
                    rename(key)
                } else {
                    rename(&format!("partition_{}", keys.len()))
                };
                (Some(key.clone()), format!("${{{key}}}"))
            }
        };
        keys.extend(key);
        names.push(name);
    }
    (keys, names.join("/"))
}
