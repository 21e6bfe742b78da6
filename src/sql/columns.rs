//! Turns the column definitions of `CREATE TABLE` into Paimon's.

use datafusion::sql::sqlparser::ast::{
    self, ArrayElemTypeDef, CharacterLength, ColumnOption, ExactNumberInfo, TimezoneInfo,
};
use paimon::spec::{ArrayType, DataField, DataType, MapType, RowType, VarCharType};

use super::parse::fold;
use crate::error::{Result, bail};
use crate::metastore::plain_type;

pub struct Column {
    pub name: String,
    pub data_type: DataType,
    pub comment: Option<String>,
}

impl Column {
    pub fn new(definition: &ast::ColumnDef) -> Result<Self> {
        let name = fold(&definition.name);
        let data_type = paimon_type(&definition.data_type).map_err(|error| error.context(format!("column {name}")))?;
        let mut column = Self { name, data_type, comment: None };
        for option in &definition.options {
            match &option.option {
                ColumnOption::Null => {}
                ColumnOption::NotNull => column.data_type = column.data_type.copy_with_nullable(false)?,
                ColumnOption::Comment(comment) => column.comment = Some(comment.clone()),
                other => bail!(
                    Unsupported,
                    "column {} has {other}, but only NOT NULL and COMMENT are supported",
                    column.name
                ),
            }
        }
        Ok(column)
    }
}

fn paimon_type(sql: &ast::DataType) -> Result<DataType> {
    use ast::DataType as Sql;
    let length = |length: &Option<CharacterLength>| match length {
        Some(CharacterLength::IntegerLength { length, .. }) => Some(*length),
        _ => None,
    };
    let string = || DataType::VarChar(VarCharType::string_type());
    // Into Paimon's spelling.
    let spelled = match sql {
        Sql::Bool | Sql::Boolean => "BOOLEAN".to_owned(),
        Sql::TinyInt(_) => "TINYINT".to_owned(),
        Sql::SmallInt(_) => "SMALLINT".to_owned(),
        Sql::Int(_) | Sql::Integer(_) => "INT".to_owned(),
        Sql::BigInt(_) => "BIGINT".to_owned(),
        Sql::Float(_) | Sql::Real => "FLOAT".to_owned(),
        Sql::Double(_) | Sql::DoublePrecision => "DOUBLE".to_owned(),
        Sql::Date => "DATE".to_owned(),
        Sql::Decimal(digits) | Sql::Numeric(digits) | Sql::Dec(digits) => match digits {
            ExactNumberInfo::None => "DECIMAL(10, 0)".to_owned(),
            ExactNumberInfo::Precision(precision) => format!("DECIMAL({precision}, 0)"),
            ExactNumberInfo::PrecisionAndScale(precision, scale) => format!("DECIMAL({precision}, {scale})"),
        },
        Sql::Char(size) | Sql::Character(size) => format!("CHAR({})", length(size).unwrap_or(1)),
        Sql::Varchar(size) | Sql::CharacterVarying(size) => match length(size) {
            Some(length) => format!("VARCHAR({length})"),
            None => return Ok(string()),
        },
        Sql::Text | Sql::String(_) => return Ok(string()),
        Sql::Binary(Some(length)) => format!("BINARY({length})"),
        Sql::Varbinary(Some(ast::BinaryLength::IntegerLength { length })) => format!("VARBINARY({length})"),
        Sql::Binary(None) | Sql::Varbinary(_) | Sql::Bytes(_) | Sql::Bytea => format!("VARBINARY({})", i32::MAX),
        Sql::Time(precision, TimezoneInfo::None) => format!("TIME({})", precision.unwrap_or(3)),
        Sql::Timestamp(precision, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            format!("TIMESTAMP({})", precision.unwrap_or(6))
        }
        Sql::Timestamp(precision, _) => format!("TIMESTAMP({}) WITH LOCAL TIME ZONE", precision.unwrap_or(6)),
        Sql::Array(
            ArrayElemTypeDef::AngleBracket(item)
            | ArrayElemTypeDef::SquareBracket(item, _)
            | ArrayElemTypeDef::Parenthesis(item),
        ) => {
            return Ok(DataType::Array(ArrayType::new(paimon_type(item)?)));
        }
        Sql::Map(key, value) => {
            return Ok(DataType::Map(MapType::new(paimon_type(key)?.copy_with_nullable(false)?, paimon_type(value)?)));
        }
        Sql::Struct(fields, _) => {
            let field = |(id, field): (i32, &ast::StructField)| {
                let name = field.field_name.as_ref().map_or_else(|| format!("f{id}"), fold);
                Ok(DataField::new(id, name, paimon_type(&field.field_type)?))
            };
            return Ok(DataType::Row(RowType::new((0..).zip(fields).map(field).collect::<Result<_>>()?)));
        }
        Sql::Blob(_) => {
            bail!(Unsupported, "BLOB is not allowed, because its values can name any file of the server. Use BINARY.")
        }
        other => bail!(
            Unsupported,
            "the type {other} is not supported. Use one such as STRING, BIGINT, DOUBLE, DATE or TIMESTAMP."
        ),
    };
    plain_type(&spelled).map_err(|error| error.context(format!("{sql} is not a valid type")))
}
