//! Turns the column definitions of `CREATE TABLE` into columns.

use datafusion::sql::sqlparser::ast::{
    self, ArrayElemTypeDef, CharacterLength, ColumnOption, ExactNumberInfo, TimezoneInfo,
};

use crate::catalog::Catalog;
use crate::error::{Result, bail};
use crate::extension::grammar::fold;
use crate::model::{Column, ColumnType};

type Naming = fn(&ast::Ident) -> String;

/// Hive Metastore and Glue fold names themselves, and keep them as written for Spark. Other catalogs get them folded.
pub fn column(definition: &ast::ColumnDef, catalog: &Catalog) -> Result<Column> {
    let fold: Naming = if catalog.follows_hive() { |name| name.value.clone() } else { fold };
    let name = fold(&definition.name);
    let column_type =
        column_type(&definition.data_type, fold).map_err(|error| error.context(format!("column {name}")))?;
    let mut column = Column::new(name, column_type);
    for option in &definition.options {
        match &option.option {
            ColumnOption::Null => {}
            ColumnOption::NotNull => column.nullable = false,
            ColumnOption::Comment(comment) => column.comment = Some(comment.clone()),
            other => {
                bail!(Unsupported, "column {} has {other}, but only NOT NULL and COMMENT are supported", column.name)
            }
        }
    }
    Ok(column)
}

/// Converts a declared size. One that does not fit becomes `u32::MAX`, which [`ColumnType::checked`] refuses.
fn size(number: impl TryInto<u32>) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

fn column_type(sql: &ast::DataType, fold: Naming) -> Result<ColumnType> {
    use ast::DataType as Sql;
    let length = |length: &Option<CharacterLength>| match length {
        Some(CharacterLength::IntegerLength { length, .. }) => Some(size(*length)),
        _ => None,
    };
    let declared = match sql {
        Sql::Bool | Sql::Boolean => ColumnType::Boolean,
        Sql::TinyInt(_) => ColumnType::TinyInt,
        Sql::SmallInt(_) => ColumnType::SmallInt,
        Sql::Int(_) | Sql::Integer(_) => ColumnType::Int,
        Sql::BigInt(_) => ColumnType::BigInt,
        Sql::Float(_) | Sql::Real => ColumnType::Float,
        Sql::Double(_) | Sql::DoublePrecision => ColumnType::Double,
        Sql::Date => ColumnType::Date,
        Sql::Decimal(digits) | Sql::Numeric(digits) | Sql::Dec(digits) => match *digits {
            ExactNumberInfo::None => ColumnType::Decimal { precision: 10, scale: 0 },
            ExactNumberInfo::Precision(precision) => ColumnType::Decimal { precision: size(precision), scale: 0 },
            ExactNumberInfo::PrecisionAndScale(precision, scale) => {
                ColumnType::Decimal { precision: size(precision), scale: size(scale) }
            }
        },
        Sql::Char(it) | Sql::Character(it) => ColumnType::Char(length(it).unwrap_or(1)),
        Sql::Varchar(it) | Sql::CharacterVarying(it) => length(it).map_or(ColumnType::STRING, ColumnType::VarChar),
        Sql::Text | Sql::String(_) => ColumnType::STRING,
        Sql::Binary(Some(length)) => ColumnType::Binary(size(*length)),
        Sql::Varbinary(Some(ast::BinaryLength::IntegerLength { length })) => ColumnType::VarBinary(size(*length)),
        Sql::Binary(None) | Sql::Varbinary(_) | Sql::Bytes(_) | Sql::Bytea => ColumnType::BYTES,
        Sql::Time(digits, TimezoneInfo::None) => ColumnType::Time(digits.map_or(3, size)),
        Sql::Timestamp(digits, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            ColumnType::Timestamp(digits.map_or(6, size))
        }
        Sql::TimestampNtz(digits) => ColumnType::Timestamp(digits.map_or(6, size)),
        Sql::Timestamp(digits, _) => ColumnType::TimestampTz(digits.map_or(6, size)),
        Sql::Array(
            ArrayElemTypeDef::AngleBracket(item)
            | ArrayElemTypeDef::SquareBracket(item, _)
            | ArrayElemTypeDef::Parenthesis(item),
        ) => ColumnType::array(column_type(item, fold)?),
        Sql::Map(key, value) => ColumnType::map(column_type(key, fold)?, column_type(value, fold)?),
        Sql::Struct(fields, _) => {
            let field = |(position, field): (usize, &ast::StructField)| {
                let name = field.field_name.as_ref().map_or_else(|| format!("f{position}"), fold);
                Ok(Column::new(name, column_type(&field.field_type, fold)?))
            };
            ColumnType::Struct(fields.iter().enumerate().map(field).collect::<Result<_>>()?)
        }
        Sql::Blob(_) => {
            bail!(Unsupported, "BLOB is not allowed, because its values can name any file of the server. Use BINARY.")
        }
        other => bail!(
            Unsupported,
            "the type {other} is not supported. Use one such as STRING, BIGINT, DOUBLE, DATE or TIMESTAMP."
        ),
    };
    declared.checked().map_err(|error| error.context(format!("{sql} is not a valid type")))
}
