//! Infers columns from lines of JSON.

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::types::{MAX_JSON_FIELDS, Typing, Untyped, merge_column, merged, of_number, position_of};
use crate::error::{Result, bail, err};
use crate::model::{Column, ColumnType};
use crate::table::formats::json_members;
use crate::text::printable;

/// A value that is nested deeper than this is kept as its text.
const MAX_DEPTH: usize = 12;
const MAX_COLUMNS: usize = 2000;

pub fn columns(lines: &str) -> Result<Vec<Column>> {
    let mut columns: Vec<Column> = Vec::new();
    for line in lines.split(['\n', '\r']).filter(|line| !line.trim().is_empty()) {
        let Some(members) = json_members(line) else {
            bail!(Refused, "it is not JSON with one whole object on each line");
        };
        let mut spellings = HashMap::new();
        for (key, value) in members {
            if let Some(other) = spellings.insert(key.to_lowercase(), key.clone()).filter(|other| *other != key) {
                let (other, key) = (printable(&other), printable(&key));
                bail!(Refused, "an object has the keys '{other}' and '{key}', and one column cannot hold both");
            }
            let column = Column::new(key, type_of(value, MAX_DEPTH));
            match position_of(&columns, &column.name) {
                Some(at) => {
                    merge_column(&mut columns[at], &column, Typing::Json).map_err(|it| err!(Refused, "its {it}"))?;
                }
                None if columns.len() < MAX_COLUMNS => columns.push(column),
                None => bail!(Refused, "its objects have more than {MAX_COLUMNS} different keys, the limit"),
            }
        }
    }
    Ok(columns)
}

fn type_of(raw: &str, depth: usize) -> ColumnType {
    match raw.bytes().next() {
        Some(b'"') => ColumnType::STRING,
        Some(b't' | b'f') => ColumnType::Boolean,
        Some(b'n') => Untyped::NoValues.into(),
        Some(b'[' | b'{') => nested_type(raw, depth).unwrap_or_else(|| Untyped::Json.into()),
        _ => of_number(raw),
    }
}

/// Returns `None` for a value that the types of the catalogs cannot describe.
fn nested_type(raw: &str, depth: usize) -> Option<ColumnType> {
    let depth = depth.checked_sub(1)?;
    let Some(members) = json_members(raw) else {
        let mut items = serde_json::from_str::<Vec<&RawValue>>(raw).ok()?.into_iter();
        let item = items.try_fold(Untyped::NoValues.into(), |known, item| {
            merged(&known, &type_of(item.get(), depth), Typing::Json)
        });
        return Some(ColumnType::array(item.unwrap_or_else(|| Untyped::Json.into())));
    };
    let mut fields: Vec<Column> = Vec::new();
    for (key, value) in members {
        let is_plain = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_plain || fields.len() == MAX_JSON_FIELDS || position_of(&fields, &key).is_some() {
            return None;
        }
        fields.push(Column::new(key, type_of(value, depth)));
    }
    Some(if fields.is_empty() { Untyped::NoValues.into() } else { ColumnType::Struct(fields) })
}
