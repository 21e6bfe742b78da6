//! Splits lines of JSON. Values stay text until their column's type is known, so a long number loses no digit.

use std::borrow::Cow;
use std::fmt;

use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::ScalarValue;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::lines::{Line, Lines};
use super::values::ValueSyntax;
use super::{Cells, RowSplitter};
use crate::error::{Result, err};
use crate::model::format::JsonSyntax;
use crate::table::formats::ReadRequest;
use crate::table::formats::columns::{find_name, no_common_column};

/// Collects the keys and values of an object, as they are written.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(&'de str, &'de str)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            members.push((key.get(), value.get()));
        }
        Ok(members)
    }
}

fn members(text: &str) -> serde_json::Result<Vec<(&str, &str)>> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let members = deserializer.deserialize_map(Members)?;
    deserializer.end().map(|()| members)
}

/// Returns the content of a string, and any other value as it is written.
fn unquoted(raw: &str) -> Option<Cow<'_, str>> {
    match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if inner.contains('\\') => serde_json::from_str::<String>(raw).ok().map(Cow::Owned),
        inner => Some(inner.unwrap_or(raw).into()),
    }
}

/// An object's members, last first, because a repeated key takes its last value.
struct Object<'a>(Vec<(Cow<'a, str>, &'a str)>);

impl<'a> Object<'a> {
    fn parse(text: &'a str) -> serde_json::Result<Self> {
        let named = |(key, value)| (unquoted(key).unwrap_or_default(), value);
        Ok(Self(members(text)?.into_iter().rev().map(named).collect()))
    }

    fn keys(&self) -> impl DoubleEndedIterator<Item = &str> + Clone {
        self.0.iter().map(|(key, _)| key.as_ref())
    }

    fn get(&self, name: &str, is_declared: impl Fn(&str) -> bool) -> Option<&'a str> {
        find_name(name, self.keys(), is_declared).map(|at| self.0[at].1)
    }
}

/// Returns the keys of an object in their order, each with its value as it is written. Any other text gives `None`.
pub fn json_members(text: &str) -> Option<Vec<(Cow<'_, str>, &str)>> {
    Some(Object::parse(text).ok()?.0.into_iter().rev().collect())
}

pub struct JsonRows {
    /// The key of each of the table's columns.
    keys: Vec<String>,
    /// Whether some object has had one of those keys. It starts true if no column is wanted.
    has_known_key: bool,
    /// The keys of the first object that has any.
    first_keys: Vec<String>,
}

impl JsonRows {
    pub fn new(syntax: &JsonSyntax, request: &ReadRequest) -> Self {
        let key =
            |name: &String| syntax.renamed.iter().find(|(column, _)| column == name).map_or(name, |it| &it.1).clone();
        let keys = request.columns.iter().map(|column| key(&column.name)).collect();
        Self { keys, has_known_key: request.wanted.is_empty(), first_keys: Vec::new() }
    }
}

impl RowSplitter for JsonRows {
    fn split(&mut self, line: &Line, _: &mut Lines, cells: &mut Cells) -> Result<bool> {
        if line.text().trim().is_empty() {
            return Ok(false);
        }
        let object = Object::parse(line.text()).map_err(|error| {
            err!(
                Refused,
                "line {} is not one whole JSON object (see its character {})",
                line.number,
                error.column().max(1)
            )
        })?;
        for (column, key) in self.keys.iter().enumerate() {
            if (cells.is_wanted(column) || !self.has_known_key)
                && let Some(value) = object.get(key, |name| self.keys.iter().any(|key| key == name))
            {
                cells.set(column, value);
                self.has_known_key = true;
            }
        }
        if !self.has_known_key && self.first_keys.is_empty() {
            self.first_keys = object.keys().rev().map(str::to_owned).collect();
        }
        Ok(true)
    }

    fn finish(&self) -> Result<()> {
        if self.has_known_key || self.first_keys.is_empty() {
            return Ok(());
        }
        Err(no_common_column(self.first_keys.iter().map(String::as_str)))
    }
}

impl ValueSyntax for JsonSyntax {
    fn is_null(&self, raw: &str) -> bool {
        raw == "null"
    }

    fn scalar<'a>(&self, raw: &'a str, data_type: &DataType) -> Option<Cow<'a, str>> {
        match raw.parse::<i64>() {
            Ok(count) if data_type.is_temporal() => {
                let count = ScalarValue::from(Some(count).filter(|_| self.numbers_are_epochs)?);
                // Arrow casts to a time of day only from a 32-bit number.
                let count =
                    if data_type.primitive_width() == Some(4) { count.cast_to(&DataType::Int32).ok()? } else { count };
                array_value_to_string(&count.cast_to(data_type).ok()?.to_array().ok()?, 0).ok().map(Cow::Owned)
            }
            _ => unquoted(raw),
        }
    }

    fn items<'a>(&self, raw: &'a str, _: usize) -> Option<Vec<&'a str>> {
        Some(serde_json::from_str::<Vec<&RawValue>>(raw).ok()?.into_iter().map(RawValue::get).collect())
    }

    fn entries<'a>(&self, raw: &'a str, _: usize) -> Option<Vec<(&'a str, Option<&'a str>)>> {
        Some(members(raw).ok()?.into_iter().map(|(key, value)| (key, Some(value))).collect())
    }

    fn fields<'a>(&self, raw: &'a str, fields: &Fields, _: usize) -> Option<Vec<Option<&'a str>>> {
        let object = Object::parse(raw).ok()?;
        Some(fields.iter().map(|field| object.get(field.name(), |name| fields.find(name).is_some())).collect())
    }
}
