//! Finds the one type that holds a column's values in several files.

use datafusion::arrow::datatypes::{DataType, Field};

use crate::catalog::paimon::column_type;
use crate::error::Result;
use crate::model::{Column, ColumnType};

/// Where a file's types come from, which decides how far they can be widened.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Typing {
    Schema,
    Json,
    Csv,
}

/// What a sample can show of a column short of its type. These are declared as text, unless they say otherwise.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Untyped {
    NoValues,
    /// The values are numbers that no numeric type would keep, such as `007`.
    Digits,
    /// The values are integers, and DOUBLE would not keep them all. They are declared as BIGINT.
    LongIntegers,
    /// The values are JSON that no one type describes.
    Json,
}

impl Untyped {
    fn name(self) -> &'static str {
        match self {
            Self::NoValues => "NULL",
            Self::Digits => "digits",
            Self::LongIntegers => "BIGINT",
            Self::Json => "JSON",
        }
    }

    pub fn is(self, column_type: &ColumnType) -> bool {
        matches!(column_type, ColumnType::Other { name, .. } if name == self.name())
    }
}

impl From<Untyped> for ColumnType {
    fn from(untyped: Untyped) -> Self {
        Self::Other { name: untyped.name().to_owned(), arrow: DataType::Null }
    }
}

/// Returns the type that can hold every value of a stored column. No catalog has unsigned integers.
pub fn of_stored(stored: &DataType) -> Result<ColumnType> {
    let column = |field: &Field| Ok(Column::new(field.name(), of_stored(field.data_type())?));
    Ok(match stored {
        DataType::Null => Untyped::NoValues.into(),
        DataType::UInt8 => ColumnType::SmallInt,
        DataType::UInt16 => ColumnType::Int,
        DataType::UInt32 => ColumnType::BigInt,
        DataType::UInt64 => ColumnType::Decimal { precision: 20, scale: 0 },
        DataType::Dictionary(_, values) => of_stored(values)?,
        DataType::List(item) => ColumnType::array(of_stored(item.data_type())?),
        DataType::Struct(fields) => ColumnType::Struct(fields.iter().map(|it| column(it)).collect::<Result<_>>()?),
        DataType::Map(entries, _) => match of_stored(entries.data_type())? {
            ColumnType::Struct(pair) if pair.len() == 2 => {
                ColumnType::map(pair[0].column_type.clone(), pair[1].column_type.clone())
            }
            _ => crate::error::bail!(Refused, "the entries of a map are not pairs"),
        },
        other => column_type(&paimon::arrow::arrow_to_paimon_type(other, true)?),
    })
}

/// Returns the type that keeps every digit of a number in text.
pub fn of_number(text: &str) -> ColumnType {
    fn significant(text: &str) -> String {
        let digits: String =
            text.chars().take_while(|c| !matches!(c, 'e' | 'E')).filter(char::is_ascii_digit).collect();
        digits.trim_matches('0').to_owned()
    }
    if let Ok(integer) = text.parse::<i64>() {
        return if integer.unsigned_abs() > 1 << f64::MANTISSA_DIGITS {
            Untyped::LongIntegers.into()
        } else {
            ColumnType::BigInt
        };
    }
    let digits = significant(text);
    // A writer prints a double either with the fewest digits that identify it, or with a fixed number of them.
    let is_kept = |value: f64| {
        digits.len() <= 40
            && (significant(&format!("{value:e}")) == digits
                || significant(&format!("{value:.*e}", digits.len().saturating_sub(1))) == digits)
    };
    if text.contains(['.', 'e', 'E']) && text.parse().is_ok_and(is_kept) {
        ColumnType::Double
    } else {
        Untyped::Digits.into()
    }
}

pub fn integer_rank(column_type: &ColumnType) -> Option<usize> {
    [ColumnType::TinyInt, ColumnType::SmallInt, ColumnType::Int, ColumnType::BigInt]
        .iter()
        .position(|it| it == column_type)
}

/// Returns the narrowest type that holds the values of both, if there is one.
pub fn merged(left: &ColumnType, right: &ColumnType, typing: Typing) -> Option<ColumnType> {
    use ColumnType::{Array, BigInt, Decimal, Double, Float, Map, Struct, Timestamp, TimestampTz};
    // Inside a JSON value, parts that disagree are kept as their text.
    let inner = |left: &Column, right: &Column| {
        merged(&left.column_type, &right.column_type, typing).or((typing == Typing::Json).then(|| Untyped::Json.into()))
    };
    let is_number =
        |it: &ColumnType| matches!(it, BigInt | Double) || Untyped::Digits.is(it) || Untyped::LongIntegers.is(it);
    Some(match (left, right) {
        _ if left == right || Untyped::NoValues.is(right) || Untyped::Json.is(left) => left.clone(),
        _ if Untyped::NoValues.is(left) || Untyped::Json.is(right) => right.clone(),
        _ if integer_rank(left).zip(integer_rank(right)).is_some() => {
            std::cmp::max_by_key(left, right, |it| integer_rank(it)).clone()
        }
        (BigInt, long) | (long, BigInt) if Untyped::LongIntegers.is(long) => long.clone(),
        (Float, Double) | (Double, Float) => Double,
        (BigInt, Double) | (Double, BigInt) if typing != Typing::Schema => Double,
        _ if typing != Typing::Schema && is_number(left) && is_number(right) => Untyped::Digits.into(),
        _ if typing == Typing::Csv => ColumnType::STRING,
        (Decimal { precision: a, scale: s }, Decimal { precision: b, scale: t }) => {
            let scale = *s.max(t);
            Decimal { precision: a.saturating_sub(*s).max(b.saturating_sub(*t)) + scale, scale }.checked().ok()?
        }
        (Timestamp(a), Timestamp(b)) => Timestamp(*a.max(b)),
        (TimestampTz(a), TimestampTz(b)) => TimestampTz(*a.max(b)),
        (Array(left), Array(right)) => ColumnType::array(inner(left, right)?),
        (Map { key: a, value: v }, Map { key: b, value: w }) => ColumnType::map(inner(a, b)?, inner(v, w)?),
        (Struct(left), Struct(right)) => {
            let mut fields = left.clone();
            for field in right {
                match position_of(&fields, &field.name) {
                    Some(at) => fields[at].column_type = inner(&fields[at], field)?,
                    None => fields.push(field.clone()),
                }
            }
            if typing == Typing::Json && fields.len() > MAX_JSON_FIELDS { Untyped::Json.into() } else { Struct(fields) }
        }
        _ => return None,
    })
}

/// An object with more keys than this most likely has data for keys.
pub const MAX_JSON_FIELDS: usize = 200;

/// Finds a column as readers do, by its exact name or else in any letter case.
pub fn position_of(columns: &[Column], name: &str) -> Option<usize> {
    let in_any_case = || columns.iter().position(|it| it.name.to_lowercase() == name.to_lowercase());
    columns.iter().position(|it| it.name == name).or_else(in_any_case)
}

/// Widens `known` so that it holds `other` too. The error says how the two differ.
pub fn merge_column(known: &mut Column, other: &Column, typing: Typing) -> Result<(), String> {
    let Some(both) = merged(&known.column_type, &other.column_type, typing) else {
        return Err(format!(
            "column {} is {} in one place and {} in another",
            known.name, known.column_type, other.column_type
        ));
    };
    known.column_type = both;
    Ok(())
}

/// Returns the type to declare for one that was inferred. Hive's engines read every timestamp through one type.
pub fn declared_type(inferred: &ColumnType, follows_hive: bool) -> ColumnType {
    let of = |column: &Column| declared_type(&column.column_type, follows_hive);
    match inferred {
        _ if Untyped::LongIntegers.is(inferred) => ColumnType::BigInt,
        ColumnType::Other { arrow: DataType::Null, .. } => ColumnType::STRING,
        ColumnType::TimestampTz(digits) if follows_hive => ColumnType::Timestamp(*digits),
        ColumnType::Array(element) => ColumnType::array(of(element)),
        ColumnType::Map { key, value } => ColumnType::map(of(key), of(value)),
        ColumnType::Struct(fields) => {
            ColumnType::Struct(fields.iter().map(|it| Column::new(&it.name, of(it))).collect())
        }
        other => other.clone(),
    }
}
