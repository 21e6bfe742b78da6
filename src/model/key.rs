//! Describes a partition column, and parses its values as readers do.

use bigdecimal::BigDecimal;
use chrono::NaiveDate;
use datafusion::arrow::datatypes::{DataType, Date32Type};
use datafusion::common::ScalarValue;

use super::{ColumnType, Conventions};

#[derive(Debug, Clone)]
pub struct PartitionKey {
    pub name: String,
    /// The `key=` with which the name of a directory starts.
    pub prefix: String,
    pub column_type: ColumnType,
    pub arrow_type: DataType,
    paimon_values: bool,
}

impl PartitionKey {
    pub fn new(name: &str, column_type: ColumnType, conventions: Conventions) -> Self {
        Self {
            name: name.to_owned(),
            prefix: format!("{}=", conventions.escaping.escape(name)),
            arrow_type: column_type.to_arrow(),
            column_type,
            paimon_values: conventions.paimon_values,
        }
    }

    /// Returns whether the key is text, whose values have one spelling. Other values have many, such as `7` and `07`.
    pub fn is_text(&self) -> bool {
        matches!(self.column_type, ColumnType::Char(_) | ColumnType::VarChar(_))
    }

    /// Returns whether the `paimon` crate can read a format table with this key.
    pub fn is_readable(&self) -> bool {
        use ColumnType::{BigInt, Boolean, Date, Int, SmallInt, Time, TinyInt};
        self.is_text() || matches!(self.column_type, Boolean | TinyInt | SmallInt | Int | BigInt | Date | Time(_))
    }

    /// Parses a partition value, or returns `None` if the text is not of the column's type.
    pub fn parse(&self, text: &str) -> Option<ScalarValue> {
        Some(match self.column_type {
            ColumnType::Char(_) | ColumnType::VarChar(_) => ScalarValue::Utf8(Some(text.to_owned())),
            ColumnType::Boolean => match text.to_ascii_lowercase().as_str() {
                "true" | "t" | "yes" | "y" | "1" => true.into(),
                "false" | "f" | "no" | "n" | "0" => false.into(),
                _ => return None,
            },
            ColumnType::TinyInt => text.parse::<i8>().ok()?.into(),
            ColumnType::SmallInt => text.parse::<i16>().ok()?.into(),
            ColumnType::Int => text.parse::<i32>().ok()?.into(),
            ColumnType::BigInt => text.parse::<i64>().ok()?.into(),
            ColumnType::Date => {
                let epoch_days = text.parse().ok().filter(|_| self.paimon_values);
                // Hive registers a date that came from a timestamp with its midnight. Paimon's readers refuse that.
                let day = text.strip_suffix(" 00:00:00").filter(|_| !self.paimon_values).unwrap_or(text);
                let date = || NaiveDate::parse_from_str(day, "%Y-%m-%d").ok().map(Date32Type::from_naive_date);
                ScalarValue::Date32(Some(epoch_days.or_else(date)?))
            }
            ColumnType::Time(_) => ScalarValue::Time32Millisecond(Some(text.parse().ok()?)),
            _ => {
                let cast = |text: String| ScalarValue::try_from_string(text, &self.arrow_type).ok();
                // Java leaves the seconds out of a timestamp when they are zero.
                cast(text.to_owned()).or_else(|| cast(format!("{text}:00")))?
            }
        })
    }

    /// Returns whether [`Self::parse`] may round the text, because it is finer than the column's type.
    pub fn may_round(&self, text: &str) -> bool {
        let differs =
            |parsed: Option<String>| parsed.is_some_and(|it| it.parse::<BigDecimal>().ok() != text.parse().ok());
        let digits = match self.column_type {
            ColumnType::Decimal { .. } | ColumnType::Float | ColumnType::Double if text.contains(['e', 'E']) => {
                return true;
            }
            ColumnType::Float => return differs(text.parse::<f32>().ok().map(|it| it.to_string())),
            ColumnType::Double => return differs(text.parse::<f64>().ok().map(|it| it.to_string())),
            ColumnType::Decimal { scale, .. } => u64::from(scale),
            ColumnType::Timestamp(digits) | ColumnType::TimestampTz(digits) => u64::from(digits),
            _ => return false,
        };
        let fraction = text.split_once('.').map_or("", |(_, rest)| rest).chars().take_while(char::is_ascii_digit);
        (0..).zip(fraction).any(|(at, digit)| at >= digits && digit != '0')
    }

    pub fn null(&self) -> ScalarValue {
        ScalarValue::try_from(&self.arrow_type).unwrap_or(ScalarValue::Null)
    }
}
