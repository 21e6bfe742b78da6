//! Reads and writes the statistics that a partition keeps among its parameters.

use super::Parameters;
use crate::model::Statistics;

/// The parameters for the counts of files, bytes and rows. Each has the name that Hive, Spark and Trino read, and then
/// the names that Spark's `ANALYZE` and Glue's crawlers write. Spark prefers its own, so those must be kept up to date
/// where they exist.
const NAMES: [(&str, &[&str]); 3] = [
    ("numFiles", &["objectCount"]),
    ("totalSize", &["spark.sql.statistics.totalSize", "sizeKey"]),
    ("numRows", &["spark.sql.statistics.numRows", "recordCount"]),
];
/// The parameters that become wrong when the files change. If `COLUMN_STATS_ACCURATE` is set, Hive answers some queries
/// without reading any file.
const DERIVED: [&str; 2] = ["COLUMN_STATS_ACCURATE", "rawDataSize"];

pub fn statistics_in(parameters: &Parameters) -> Option<Statistics> {
    let [file_count, file_size_in_bytes, record_count] =
        NAMES.map(|(name, _)| parameters.get(name).and_then(|text| text.trim().parse().ok()).unwrap_or(-1));
    let figures = Statistics { record_count, file_size_in_bytes, file_count, ..Statistics::default() };
    (figures != Statistics::default()).then_some(figures)
}

/// Replaces the statistics among the parameters, and returns whether that changed anything.
pub fn replace(parameters: &mut Parameters, statistics: Option<Statistics>) -> bool {
    let (before, figures) = (parameters.clone(), statistics.unwrap_or_default());
    let figures = [figures.file_count, figures.file_size_in_bytes, figures.record_count];
    let same_files = statistics.is_some()
        && statistics_in(&before).is_some_and(|old| [old.file_count, old.file_size_in_bytes] == figures[..2]);
    for ((usual, others), figure) in NAMES.into_iter().zip(figures) {
        for name in others.iter().copied().filter(|name| before.contains_key(*name)).chain([usual]) {
            if figure >= 0 {
                parameters.insert(name.to_owned(), figure.to_string());
            } else if !same_files {
                // An unknown count is kept while the files are the same, as another engine's row count still holds.
                parameters.remove(name);
            }
        }
    }
    let changed = *parameters != before || (statistics.is_none() && DERIVED.iter().any(|it| before.contains_key(*it)));
    if changed {
        parameters.retain(|name, _| !DERIVED.contains(&name.as_str()));
    }
    changed
}

/// Returns whether a table's parameter says what its files held, or when it last changed. Engines answer a count from
/// such a number, so it must not be copied to another table or location.
pub fn describes_files(key: &str) -> bool {
    let known = [
        "numFiles",
        "numFilesErasureCoded",
        "numPartitions",
        "numRows",
        "rawDataSize",
        "totalSize",
        "COLUMN_STATS_ACCURATE",
        "last_modified_by",
        "last_modified_time",
        "transient_lastDdlTime",
    ];
    known.contains(&key) || key.starts_with("spark.sql.statistics.")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parameters(text: &str) -> Parameters {
        text.split(' ').filter_map(|pair| pair.split_once('=')).map(|(key, value)| (key.into(), value.into())).collect()
    }

    #[test]
    fn figures_of_other_engines_stay_only_while_the_files_are_the_same() {
        let old = parameters("numFiles=1 totalSize=9 numRows=4 spark.sql.statistics.totalSize=9 rawDataSize=7 owner=x");
        let measured = |file_size_in_bytes| Statistics { file_count: 1, file_size_in_bytes, ..Statistics::default() };
        let mut now = old.clone();
        assert!(!replace(&mut now, Some(measured(9))));
        assert_eq!(now, old);
        assert!(replace(&mut now, Some(measured(5))));
        assert_eq!(now, parameters("numFiles=1 totalSize=5 spark.sql.statistics.totalSize=5 owner=x"));
        assert!(replace(&mut now, None));
        assert_eq!(now, parameters("owner=x"));
    }
}
