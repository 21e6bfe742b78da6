//! A partition column, and how readers parse its values.

use chrono::NaiveDate;
use datafusion::arrow::datatypes::{DataType as ArrowType, Date32Type};
use datafusion::common::ScalarValue;
use paimon::spec::{DataField, DataType, Datum};
use paimon::table::parse_format_partition_value;

use super::Conventions;
use crate::error::Result;

#[derive(Debug, Clone)]
pub struct Key {
    pub name: String,
    /// `key=`, as a directory name starts.
    pub prefix: String,
    pub data_type: DataType,
    pub arrow_type: ArrowType,
    paimon_values: bool,
}

impl Key {
    pub fn new(field: &DataField, conventions: Conventions) -> Result<Self> {
        Ok(Self {
            name: field.name().to_owned(),
            prefix: format!("{}=", conventions.escaping.escape(field.name())),
            data_type: field.data_type().clone(),
            arrow_type: paimon::arrow::paimon_type_to_arrow(field.data_type())?,
            paimon_values: conventions.paimon_values,
        })
    }

    /// A text value has one spelling. Any other has many, such as `7` and `07`.
    pub fn is_text(&self) -> bool {
        matches!(self.data_type, DataType::Char(_) | DataType::VarChar(_))
    }

    /// Whether the `paimon` crate can read a format table with this key.
    pub fn is_readable(&self) -> bool {
        self.is_text() || parse_format_partition_value("1", &self.data_type).is_some()
    }

    /// `None` if the text is not of the column's type.
    pub fn parse(&self, text: &str) -> Option<ScalarValue> {
        if !self.paimon_values && matches!(self.data_type, DataType::Date(_)) {
            return NaiveDate::parse_from_str(text, "%Y-%m-%d")
                .ok()
                .map(|date| ScalarValue::Date32(Some(Date32Type::from_naive_date(date))));
        }
        if !self.is_readable() {
            let cast = |text: String| ScalarValue::try_from_string(text, &self.arrow_type).ok();
            // Java leaves the seconds out of a timestamp when they are zero.
            return cast(text.to_owned()).or_else(|| cast(format!("{text}:00")));
        }
        Some(match parse_format_partition_value(text, &self.data_type)? {
            Datum::Bool(value) => value.into(),
            Datum::TinyInt(value) => value.into(),
            Datum::SmallInt(value) => value.into(),
            Datum::Int(value) => value.into(),
            Datum::Long(value) => value.into(),
            Datum::String(value) => ScalarValue::Utf8(Some(value)),
            Datum::Date(days) => ScalarValue::Date32(Some(days)),
            Datum::Time(millis) => ScalarValue::Time32Millisecond(Some(millis)),
            _ => return None,
        })
    }

    pub fn null(&self) -> ScalarValue {
        ScalarValue::try_from(&self.arrow_type).unwrap_or(ScalarValue::Null)
    }

    /// The type's name in SQL.
    pub fn type_name(&self) -> String {
        crate::metastore::sql_type(&self.data_type)
    }
}
