//! Converts between the `paimon` crate's schemas and ours.

use datafusion::arrow::datatypes::DataType as ArrowType;
use paimon::spec::{ArrayType, DataField, DataType, MapType, RowType, Schema, VarCharType};

use crate::error::{Result, err};
use crate::model::{Column, ColumnType, TableSchema};

pub fn table_schema(schema: &Schema) -> TableSchema {
    TableSchema {
        columns: schema.fields().iter().map(column_of_field).collect(),
        partition_keys: schema.partition_keys().to_vec(),
        primary_keys: schema.primary_keys().to_vec(),
        options: schema.options().clone(),
        comment: schema.comment().map(str::to_owned),
    }
}

fn column_of_field(field: &DataField) -> Column {
    Column { comment: field.description().map(str::to_owned), ..column(field.name(), field.data_type()) }
}

fn column(name: &str, data_type: &DataType) -> Column {
    Column { nullable: data_type.is_nullable(), ..Column::new(name, column_type(data_type)) }
}

pub fn column_type(data_type: &DataType) -> ColumnType {
    let length = |length: usize| u32::try_from(length).unwrap_or(u32::MAX);
    match data_type {
        DataType::Boolean(_) => ColumnType::Boolean,
        DataType::TinyInt(_) => ColumnType::TinyInt,
        DataType::SmallInt(_) => ColumnType::SmallInt,
        DataType::Int(_) => ColumnType::Int,
        DataType::BigInt(_) => ColumnType::BigInt,
        DataType::Float(_) => ColumnType::Float,
        DataType::Double(_) => ColumnType::Double,
        DataType::Decimal(it) => ColumnType::Decimal { precision: it.precision(), scale: it.scale() },
        DataType::Char(it) => ColumnType::Char(length(it.length())),
        DataType::VarChar(it) => ColumnType::VarChar(it.length()),
        DataType::Binary(it) => ColumnType::Binary(length(it.length())),
        DataType::VarBinary(it) => ColumnType::VarBinary(it.length()),
        DataType::Date(_) => ColumnType::Date,
        DataType::Time(it) => ColumnType::Time(it.precision()),
        DataType::Timestamp(it) => ColumnType::Timestamp(it.precision()),
        DataType::LocalZonedTimestamp(it) => ColumnType::TimestampTz(it.precision()),
        DataType::Array(it) => ColumnType::Array(Box::new(column("element", it.element_type()))),
        DataType::Map(it) => ColumnType::Map {
            key: Box::new(column("key", it.key_type())),
            value: Box::new(column("value", it.value_type())),
        },
        DataType::Row(it) => ColumnType::Struct(it.fields().iter().map(column_of_field).collect()),
        DataType::Variant(_) | DataType::Blob(_) | DataType::Multiset(_) | DataType::Vector(_) => ColumnType::Other {
            name: data_type.to_string().trim_end_matches(" NOT NULL").to_owned(),
            // A repair needs no column's type. If the crate cannot convert this one, a query fails when it reads.
            arrow: paimon::arrow::paimon_type_to_arrow(data_type).unwrap_or(ArrowType::Null),
        },
    }
}

/// Converts our schema to Paimon's. The crate's builder checks the schema, and assigns the field ids.
pub fn paimon_schema(schema: &TableSchema) -> Result<Schema> {
    let mut builder = Schema::builder();
    for column in &schema.columns {
        builder = builder.column_with_description(&column.name, type_of_column(column)?, column.comment.clone());
    }
    let builder = builder.partition_keys(schema.partition_keys.clone()).primary_key(schema.primary_keys.clone());
    Ok(builder.options(schema.options.clone()).comment(schema.comment.clone()).build()?)
}

pub fn type_of_column(column: &Column) -> Result<DataType> {
    Ok(paimon_type(&column.column_type)?.copy_with_nullable(column.nullable)?)
}

/// Converts our type to the nullable form of Paimon's.
pub fn paimon_type(column_type: &ColumnType) -> Result<DataType> {
    let parse = |spelled: String| serde_json::from_value(spelled.into()).map_err(|error| err!(Invalid, "{error}"));
    Ok(match column_type {
        text if *text == ColumnType::STRING => DataType::VarChar(VarCharType::string_type()),
        ColumnType::TimestampTz(digits) => parse(format!("TIMESTAMP({digits}) WITH LOCAL TIME ZONE"))?,
        ColumnType::Array(element) => DataType::Array(ArrayType::new(type_of_column(element)?)),
        ColumnType::Map { key, value } => DataType::Map(MapType::new(type_of_column(key)?, type_of_column(value)?)),
        ColumnType::Struct(fields) => {
            let field = |(id, field): (i32, &Column)| {
                Ok(DataField::new(id, field.name.clone(), type_of_column(field)?)
                    .with_description(field.comment.clone()))
            };
            DataType::Row(RowType::new((0..).zip(fields).map(field).collect::<Result<_>>()?))
        }
        // Paimon spells the other types as we do.
        other => parse(other.to_string())?,
    })
}

/// Returns whether the type contains a `BLOB`. Such a value may refer to any file or URL, which the `paimon` crate
/// would then open with the server's rights.
pub fn has_blob(data_type: &DataType) -> bool {
    match data_type {
        DataType::Blob(_) => true,
        DataType::Array(array) => has_blob(array.element_type()),
        DataType::Multiset(set) => has_blob(set.element_type()),
        DataType::Map(map) => has_blob(map.key_type()) || has_blob(map.value_type()),
        DataType::Row(row) => row.fields().iter().any(|field| has_blob(field.data_type())),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use datafusion::common::ScalarValue;
    use paimon::spec::Datum;
    use paimon::table::parse_format_partition_value;

    use super::*;
    use crate::model::{Conventions, PartitionKey};

    fn plain_types() -> Vec<DataType> {
        let spelled = "BOOLEAN;TINYINT;SMALLINT;INT;BIGINT;FLOAT;DOUBLE;DECIMAL(9, 2);CHAR(2);VARCHAR(3);BINARY(4);\
                       VARBINARY(5);VARBINARY(2147483647);DATE;TIME(0);TIME(9);TIMESTAMP(0);TIMESTAMP(3);TIMESTAMP(4);\
                       TIMESTAMP(9);VARIANT";
        spelled.split(';').map(|text| serde_json::from_value(text.into()).unwrap()).collect()
    }

    #[test]
    fn types_keep_the_crates_names_and_arrow_types_and_convert_back() {
        for data_type in plain_types() {
            assert_eq!(column_type(&data_type).to_string(), data_type.to_string());
        }
        let required = Column { nullable: false, ..Column::new("a b", ColumnType::TimestampTz(6)) };
        let nested = ColumnType::map(ColumnType::STRING, ColumnType::array(ColumnType::Struct(vec![required])));
        for data_type in plain_types().into_iter().chain([paimon_type(&nested).unwrap()]) {
            let ours = column_type(&data_type);
            assert_eq!(ours.to_arrow(), paimon::arrow::paimon_type_to_arrow(&data_type).unwrap());
            assert_eq!(paimon_type(&ours).unwrap(), data_type);
        }
        assert_eq!(column_type(&paimon_type(&nested).unwrap()), nested);
    }

    #[test]
    fn partition_values_are_parsed_as_the_crate_parses_them() {
        let texts = "0;1;07;+7;-128;128;32768;2147483648;9223372036854775808;1.0; 1;T;yes;No;on;;2026-01-02;2026-1-2;\
                     2026-02-30;0001-01-01;+12026-01-02;01:02:03";
        for data_type in plain_types() {
            let key = PartitionKey::new("k", column_type(&data_type), Conventions::PAIMON);
            assert_eq!(key.is_readable(), parse_format_partition_value("1", &data_type).is_some(), "{data_type}");
            for text in texts.split(';').filter(|_| key.is_readable()) {
                let theirs = parse_format_partition_value(text, &data_type).map(|datum| match datum {
                    Datum::Bool(value) => value.into(),
                    Datum::TinyInt(value) => value.into(),
                    Datum::SmallInt(value) => value.into(),
                    Datum::Int(value) => value.into(),
                    Datum::Long(value) => value.into(),
                    Datum::String(value) => ScalarValue::Utf8(Some(value)),
                    Datum::Date(days) => ScalarValue::Date32(Some(days)),
                    Datum::Time(millis) => ScalarValue::Time32Millisecond(Some(millis)),
                    other => panic!("{other:?}"),
                });
                assert_eq!(key.parse(text), theirs, "'{text}' as {data_type}");
            }
        }
    }
}
