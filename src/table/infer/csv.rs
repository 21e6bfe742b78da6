//! Infers the separator, the header and the columns of CSV files.

use chrono::{NaiveDate, NaiveDateTime};
use csv::{ReaderBuilder, StringRecord};

use super::files::{Expected, FileColumns};
use super::types::{Typing, Untyped, merge_column, merged, of_number};
use crate::error::{Result, bail, err};
use crate::model::{Column, ColumnType};
use crate::table::formats::COMMON_SEPARATORS;
use crate::text::printable;

const HIVE_NULL_TEXT: &str = r"\N";
/// What writers put in place of a missing value.
const NULL_WORDS: [&str; 10] = ["null", "na", "n/a", "#n/a", "<na>", "nan", "none", "nil", "-", "?"];

/// How one file is written.
#[derive(Debug, Clone, Copy)]
pub struct CsvStyle {
    pub separator: u8,
    pub escape: u8,
    pub has_line_break_in_value: bool,
    pub has_hive_nulls: bool,
}

fn type_of(text: &str) -> ColumnType {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let is_padded = matches!(digits.as_bytes(), [b'0', b'0'..=b'9', ..]);
    // An identifier such as `12e3` is not taken for a number.
    let is_number = digits.starts_with(|c: char| c.is_ascii_digit())
        && (digits.bytes().all(|byte| byte.is_ascii_digit()) || digits.contains(['.', '+', '-']))
        && text.parse::<f64>().is_ok();
    let is_time =
        |format: &str| text.as_bytes().get(10).is_some() && NaiveDateTime::parse_from_str(text, format).is_ok();
    if text.is_empty() || text == HIVE_NULL_TEXT {
        Untyped::NoValues.into()
    } else if ["true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        ColumnType::Boolean
    } else if is_number {
        if is_padded { Untyped::Digits.into() } else { of_number(text) }
    } else if text.len() == 10 && NaiveDate::parse_from_str(text, "%Y-%m-%d").is_ok() {
        ColumnType::Date
    } else if text.len() <= 26 && (is_time("%Y-%m-%d %H:%M:%S%.f") || is_time("%Y-%m-%dT%H:%M:%S%.f")) {
        ColumnType::Timestamp(6)
    } else {
        ColumnType::STRING
    }
}

/// Spark escapes a quote with a backslash, where other writers double it. It names its files `part-...-c000.csv`.
fn is_sparks(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.starts_with("part-") && (name.contains("-c0") || name.contains(".c0"))
}

/// Returns a file's columns, each named by its field in the first row and typed by the rows below.
pub fn columns(path: &str, lines: &str, is_whole: bool, expected: &Expected) -> Result<(Vec<Column>, CsvStyle)> {
    let escape = expected.escape.unwrap_or(if is_sparks(path) { b'\\' } else { expected.quote });
    let split = |separator: u8| {
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(separator).quote(expected.quote);
        let reader = builder.escape(Some(escape).filter(|it| *it != expected.quote)).from_reader(lines.as_bytes());
        let mut rows: Vec<StringRecord> = reader.into_records().flatten().collect();
        // Readers pass over a line of spaces.
        rows.retain(|row| row.len() > 1 || !row.as_slice().trim().is_empty());
        // The sample may end inside a quoted value.
        rows.truncate((rows.len() - usize::from(!is_whole && rows.len() > 1)).max(1));
        (separator, rows)
    };
    let (separator, rows) = if let Some(separator) = expected.separator {
        split(separator)
    } else {
        let mut found: Vec<_> =
            COMMON_SEPARATORS.into_iter().filter_map(|it| u8::try_from(it).ok()).map(split).collect();
        found.retain(|(_, rows)| rows.first().is_some_and(|first| first.len() > 1));
        let has_none = found.is_empty();
        found.retain(|(_, rows)| rows.iter().all(|row| row.len() == rows[0].len()));
        let is_csv = expected.format == Some("csv") || path.to_ascii_lowercase().contains(".csv");
        match found.len() {
            1 => found.remove(0),
            0 if has_none && is_csv => split(b','),
            0 => bail!(
                Refused,
                "it is not Parquet, ORC, Avro or JSON, and no usual separator gives its rows one number of fields"
            ),
            _ => bail!(Refused, "more than one separator fits it. Name the right one with the option sep."),
        }
    };
    let (mut rows, fields) = (rows.iter(), || rows.iter().flatten());
    let style = CsvStyle {
        separator,
        escape,
        has_line_break_in_value: fields().any(|field| field.contains(['\n', '\r'])),
        has_hive_nulls: fields().any(|field| field == HIVE_NULL_TEXT),
    };
    let mut columns: Vec<Column> =
        rows.next().into_iter().flatten().map(|name| Column::new(name.trim(), Untyped::NoValues.into())).collect();
    for row in rows {
        for (column, field) in columns.iter_mut().zip(row).filter(|(_, field)| *field != expected.null_text) {
            column.column_type =
                merged(&column.column_type, &type_of(field.trim()), Typing::Csv).unwrap_or(ColumnType::STRING);
        }
    }
    Ok((columns, style))
}

fn is_text(column_type: &ColumnType) -> bool {
    *column_type == ColumnType::STRING || Untyped::NoValues.is(column_type)
}

/// Returns whether the files start with a header, and whether their contents show that.
fn finds_header(files: &[FileColumns]) -> (bool, bool) {
    let is_name = |text: &str| {
        type_of(text) == ColumnType::STRING && !NULL_WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
    };
    // pandas leaves the name of its index empty.
    let could_be_names = |file: &FileColumns| {
        let mut names = file.columns.iter().enumerate().filter(|(at, it)| *at > 0 || !it.name.is_empty());
        names.all(|(_, column)| is_name(&column.name))
    };
    // A name such as `2025` is a number too, so one name over values of another type is enough, though not certain.
    let shows_names = |file: &FileColumns| file.columns.iter().any(|it| !is_text(&it.column_type) && is_name(&it.name));
    if files.iter().any(shows_names) {
        return (true, files.iter().all(could_be_names));
    }
    if !files.iter().all(could_be_names) {
        return (false, true);
    }
    let starts_alike = files.iter().all(|file| file.columns[0].name == files[0].columns[0].name);
    let shares_a_field = files
        .iter()
        .skip(1)
        .any(|file| file.columns.iter().all(|it| files[0].columns.iter().any(|own| own.name == it.name)));
    (starts_alike || shares_a_field, starts_alike && files.len() > 1)
}

/// Merges the columns of files by position. It also returns whether they have a header, and whether that is certain.
pub fn merge(files: &[FileColumns], declared_header: Option<bool>) -> Result<(Vec<Column>, bool, bool)> {
    let (has_header, is_certain) = declared_header.map_or_else(|| finds_header(files), |it| (it, true));
    let mut columns: Vec<Column> = Vec::new();
    for file in files {
        for (at, found) in file.columns.iter().enumerate() {
            let mut column = found.clone();
            if !has_header {
                column.column_type =
                    merged(&found.column_type, &type_of(&found.name), Typing::Csv).unwrap_or(ColumnType::STRING);
            }
            if !has_header || column.name.is_empty() {
                column.name = format!("col{at}");
            }
            match columns.get_mut(at) {
                None => columns.push(column),
                Some(known) if known.name.to_lowercase() != column.name.to_lowercase() => bail!(
                    Refused,
                    "field {} of the header is '{}' in one file and '{}' in {}, and CSV is read by position",
                    at + 1,
                    printable(&known.name),
                    printable(&column.name),
                    file.location
                ),
                Some(known) => merge_column(known, &column, Typing::Csv).map_err(|it| err!(Refused, "{it}"))?,
            }
        }
    }
    Ok((columns, has_header, is_certain))
}
