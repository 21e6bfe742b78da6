//! Compares the columns of a file with those of its table.

use super::files::FileColumns;
use super::types::{Typing, Untyped, integer_rank, merged, position_of};
use crate::model::format::{FileFormat, RowSyntax, TextFormat};
use crate::model::{Column, ColumnType, TableSchema};
use crate::text::printable;

pub enum Difference {
    /// The table lacks this column. If the file is read by position, `offset` says how far past the table's last it is.
    Missing {
        column: Column,
        offset: Option<usize>,
    },
    /// The table lacks the field of a struct at this path.
    MissingField(String),
    Conflict {
        column: String,
        detail: String,
    },
}

/// Returns why a file of this format cannot show which of its columns are new, if it cannot.
pub fn why_columns_have_no_names(format: &FileFormat) -> Option<&str> {
    match format {
        FileFormat::Unsupported(reason) => Some(reason.trim_end_matches('.')),
        FileFormat::Parquet { by_position: true } | FileFormat::Orc { by_position: true } => {
            Some("the table matches its columns by position")
        }
        FileFormat::Text(TextFormat { syntax: RowSyntax::Csv(csv), header_lines: 0, .. }) if csv.has_header => None,
        FileFormat::Text(
            TextFormat { syntax: RowSyntax::Json(_), header_lines: 0, .. }
            | TextFormat { syntax: RowSyntax::Csv(_) | RowSyntax::Delimited(_), header_lines: 1, .. },
        )
        | FileFormat::Parquet { .. }
        | FileFormat::Orc { .. }
        | FileFormat::Avro => None,
        FileFormat::Text(_) => Some("the table's files have no header of one line"),
    }
}

pub fn differences(table: &TableSchema, file: &FileColumns) -> Vec<Difference> {
    let known: Vec<Column> = table.data_columns().cloned().collect();
    let is_numbered = |column: &Column| column.name.strip_prefix("_col").is_some_and(|it| it.parse::<usize>().is_ok());
    // Old Hive wrote no names into ORC, so such a file is read by position and has none to add.
    let has_no_names = file.format == "orc" && file.columns.iter().all(is_numbered) && !known.iter().any(is_numbered);
    let mut found = Vec::new();
    for (at, column) in file.columns.iter().enumerate() {
        let by_name = position_of(&known, &column.name);
        let position =
            if file.is_by_position() || has_no_names { Some(at).filter(|at| *at < known.len()) } else { by_name };
        let conflict = |detail: String| Difference::Conflict {
            column: column.name.clone(),
            detail: printable(&detail).into_owned(),
        };
        match position {
            _ if by_name.is_some_and(|named| Some(named) != position) => {
                let (name, number) = (&column.name, at + 1);
                return vec![conflict(format!(
                    "{} has {name} as field {number}, and the table has it in another place. CSV is read by position, so \
                     queries would take its values for another column's.",
                    file.location
                ))];
            }
            Some(at) if file.is_by_position() && !is_header_of(&column.name, &known[at].name) => {
                return vec![conflict(format!(
                    "{} has {} as field {}, where the table has {}. CSV is read by position, so queries take the one for \
                     the other.",
                    file.location,
                    column.name,
                    at + 1,
                    known[at].name
                ))];
            }
            Some(at) => {
                let Column { name, column_type, .. } = &known[at];
                if !fits(&column.column_type, column_type, file.typing, name, &mut found) {
                    found.push(conflict(format!(
                        "Column {name} is {column_type} in the table and {} in {}, so a query of it may fail.",
                        column.column_type, file.location
                    )));
                }
            }
            None if file.is_by_position() => {
                let name =
                    free_name(table, if column.name.is_empty() { format!("col{at}") } else { column.name.clone() });
                found.push(Difference::Missing {
                    column: Column { name, ..column.clone() },
                    offset: Some(at - known.len()),
                });
            }
            None if has_no_names || table.column_in_any_case(&column.name).is_some() => {}
            None => found.push(Difference::Missing { column: column.clone(), offset: None }),
        }
    }
    found
}

/// Returns whether a field of a header can stand for a column, as `Order ID` does for `order_id`.
fn is_header_of(field: &str, column: &str) -> bool {
    let letters = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let in_file = column.strip_suffix(super::IN_FILE_SUFFIX).unwrap_or(column);
    field.is_empty() || [column, in_file].iter().any(|name| letters(name) == letters(field))
}

/// A file of CSV may repeat a partition key, and that field needs a column too, because it takes up a position.
fn free_name(table: &TableSchema, name: String) -> String {
    if table.column_in_any_case(&name).is_some() { format!("{name}{}", super::IN_FILE_SUFFIX) } else { name }
}

/// Returns whether a column of the type `declared` can hold what a file has. It notes the fields that it would leave out.
fn fits(stored: &ColumnType, declared: &ColumnType, typing: Typing, path: &str, found: &mut Vec<Difference>) -> bool {
    use ColumnType::{Array, BigInt, Date, Double, Map, Struct, Timestamp, TimestampTz};
    let (from, to) = (stored.to_arrow(), declared.to_arrow());
    let is_bytes = |kind: &datafusion::arrow::datatypes::DataType| kind.is_string() || kind.is_binary();
    let mut inner = |stored: &Column, declared: &Column, path: &str| {
        fits(&stored.column_type, &declared.column_type, typing, path, found)
    };
    match (stored, declared) {
        _ if Untyped::NoValues.is(stored) => true,
        _ if Untyped::LongIntegers.is(stored) => fits(&BigInt, declared, typing, path, found),
        (Array(stored), Array(declared)) => inner(stored, declared, path),
        (Map { key: a, value: v }, Map { key: b, value: w }) => inner(a, b, path) && inner(v, w, path),
        (Struct(stored), Struct(declared)) => stored.iter().all(|field| {
            let path = format!("{path}.{}", field.name);
            let Some(at) = position_of(declared, &field.name) else {
                found.push(Difference::MissingField(path));
                return true;
            };
            fits(&field.column_type, &declared[at].column_type, typing, &path, found)
        }),
        (Timestamp(_) | TimestampTz(_), Timestamp(_) | TimestampTz(_)) => true,
        _ if typing == Typing::Schema => {
            from == to
                || (is_bytes(&from) && is_bytes(&to))
                || merged(declared, stored, typing).as_ref() == Some(declared)
        }
        // Text says little of its type, so only a value that surely does not parse is a conflict.
        _ if is_bytes(&to) || (typing == Typing::Csv && to.is_nested()) => true,
        _ if Untyped::Json.is(stored) => to.is_nested(),
        (Struct(_), Map { .. }) => true,
        (BigInt, _) => to.is_numeric() || to.is_temporal(),
        (Double, _) => to.is_numeric() && integer_rank(declared).is_none(),
        (Date, _) => to.is_temporal(),
        _ if Untyped::Digits.is(stored) => to.is_numeric(),
        _ => from == to || (from.is_string() && (to.is_temporal() || to.is_decimal())),
    }
}
