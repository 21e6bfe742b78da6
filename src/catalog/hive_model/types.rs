//! Reads and writes Hive's type names, such as `map<string,array<decimal(9,2)>>`, and Spark's types.

use serde_json::{Value, json};

use super::HiveColumn;
use crate::error::{Result, bail};
use crate::model::{Column, ColumnType};

const MAX_DEPTH: usize = 32;

/// Parses a Hive type name, or returns `None` if lakemend does not know the type. Field names come out in lower case,
/// because Hive ignores their case.
pub fn parse(text: &str) -> Option<ColumnType> {
    nested(&text.to_lowercase(), MAX_DEPTH)
}

fn nested(text: &str, depth: usize) -> Option<ColumnType> {
    let (text, depth) = (text.trim(), depth.checked_sub(1)?);
    let Some((kind, inside)) = text.strip_suffix('>').and_then(|text| text.split_once('<')) else { return plain(text) };
    Some(match (kind.trim(), members(inside).as_slice()) {
        ("array", [element]) => ColumnType::array(nested(element, depth)?),
        ("map", [key, value]) => ColumnType::map(nested(key, depth)?, nested(value, depth)?),
        ("struct", members) => {
            let field = |member: &&str| {
                let member = member.trim();
                let quoted = member.strip_prefix('`').and_then(|rest| rest.split_once("`:"));
                let (name, kind) = quoted.or_else(|| member.split_once(':'))?;
                Some(Column::new(name.trim(), nested(kind, depth)?))
            };
            ColumnType::Struct(members.iter().map(field).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

/// Splits the text at the commas that are outside brackets and quotes.
fn members(text: &str) -> Vec<&str> {
    let (mut depth, mut quoted) = (0_isize, false);
    let divides = |c: char| {
        match c {
            '`' => quoted = !quoted,
            '<' | '(' if !quoted => depth += 1,
            '>' | ')' if !quoted => depth -= 1,
            _ => {}
        }
        c == ',' && depth == 0 && !quoted
    };
    text.split(divides).collect()
}

fn plain(text: &str) -> Option<ColumnType> {
    let (kind, size) = text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((text, ""));
    let size = size.replace(' ', "");
    // Where a type has two names, the second is Spark's.
    let column_type = match kind.trim() {
        "string" | "varchar" if size.is_empty() => ColumnType::STRING,
        "boolean" => ColumnType::Boolean,
        "tinyint" | "byte" => ColumnType::TinyInt,
        "smallint" | "short" => ColumnType::SmallInt,
        "int" | "integer" => ColumnType::Int,
        "bigint" | "long" => ColumnType::BigInt,
        "float" => ColumnType::Float,
        "double" | "double precision" => ColumnType::Double,
        "date" => ColumnType::Date,
        "timestamp" | "timestamp_ntz" => ColumnType::Timestamp(6),
        "timestamp with local time zone" => ColumnType::TimestampTz(6),
        "binary" => ColumnType::BYTES,
        "char" => ColumnType::Char(size.parse().ok()?),
        "varchar" => ColumnType::VarChar(size.parse().ok()?),
        "decimal" | "numeric" => {
            let (precision, scale) = size.split_once(',').unwrap_or((if size.is_empty() { "10" } else { &size }, "0"));
            ColumnType::Decimal { precision: precision.parse().ok()?, scale: scale.parse().ok()? }
        }
        _ => return None,
    };
    column_type.checked().ok()
}

/// Returns Hive's name for a type. `field_name` writes the name of a struct's field.
pub fn spell(column_type: &ColumnType, field_name: &dyn Fn(&str) -> String) -> Result<String> {
    let of = |column: &Column| spell(&column.column_type, field_name);
    Ok(match column_type {
        ColumnType::Array(element) => format!("array<{}>", of(element)?),
        ColumnType::Map { key, value } => format!("map<{},{}>", of(key)?, of(value)?),
        ColumnType::Struct(fields) => {
            let field = |field: &Column| {
                if field.name.contains([',', ':', '<', '>']) {
                    bail!(Unsupported, "Hive's types cannot hold a field that is named '{}'", field.name);
                }
                Ok(format!("{}:{}", field_name(&field.name), of(field)?))
            };
            format!("struct<{}>", fields.iter().map(field).collect::<Result<Vec<_>>>()?.join(","))
        }
        ColumnType::Binary(_) | ColumnType::VarBinary(_) => "binary".to_owned(),
        ColumnType::Timestamp(_) => "timestamp".to_owned(),
        ColumnType::TimestampTz(_) => "timestamp with local time zone".to_owned(),
        ColumnType::Time(_) | ColumnType::Other { .. } => {
            bail!(Unsupported, "Hive Metastore and Glue have no type {column_type}. Leave the column out.")
        }
        plain => plain.to_string().to_lowercase().replace(' ', ""),
    })
}

/// Returns a column as a field of Spark's JSON schema. Names keep their letter case, by which Spark finds JSON's keys.
pub fn spark_field(column: &Column) -> Result<Value> {
    let metadata = column.comment.as_ref().map_or_else(|| json!({}), |comment| json!({"comment": comment}));
    Ok(json!({"name": column.name, "type": spark_type(&column.column_type)?, "nullable": true, "metadata": metadata}))
}

fn spark_type(column_type: &ColumnType) -> Result<Value> {
    let of = |column: &Column| spark_type(&column.column_type);
    Ok(match column_type {
        ColumnType::Array(element) => json!({"type": "array", "elementType": of(element)?, "containsNull": true}),
        ColumnType::Map { key, value } => {
            json!({"type": "map", "keyType": of(key)?, "valueType": of(value)?, "valueContainsNull": true})
        }
        ColumnType::Struct(fields) => {
            json!({"type": "struct", "fields": fields.iter().map(spark_field).collect::<Result<Vec<_>>>()?})
        }
        ColumnType::TinyInt => "byte".into(),
        ColumnType::SmallInt => "short".into(),
        ColumnType::Int => "integer".into(),
        ColumnType::BigInt => "long".into(),
        ColumnType::TimestampTz(_) => "timestamp".into(),
        plain => spell(plain, &str::to_owned)?.into(),
    })
}

/// Returns the columns of the JSON schema that Spark keeps among a table's parameters.
pub fn spark_columns(schema: &str) -> Option<Vec<HiveColumn>> {
    fields_of(&serde_json::from_str(schema).ok()?)
}

fn fields_of(row: &Value) -> Option<Vec<HiveColumn>> {
    let column = |field: &Value| {
        Some(HiveColumn {
            name: field["name"].as_str()?.to_owned(),
            type_name: hive_name(&field["type"])?,
            comment: field["metadata"]["comment"].as_str().map(str::to_owned),
        })
    };
    row["fields"].as_array()?.iter().map(column).collect()
}

fn hive_name(kind: &Value) -> Option<String> {
    Some(match kind.as_str().or_else(|| kind["type"].as_str())? {
        "array" => format!("array<{}>", hive_name(&kind["elementType"])?),
        "map" => format!("map<{},{}>", hive_name(&kind["keyType"])?, hive_name(&kind["valueType"])?),
        "struct" => {
            let fields = fields_of(kind)?.into_iter().map(|field| format!("`{}`:{}", field.name, field.type_name));
            format!("struct<{}>", fields.collect::<Vec<_>>().join(","))
        }
        other => other.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<String> {
        parse(text).map(|kind| kind.to_string())
    }

    #[test]
    fn nested_types_are_read_in_any_case_and_spacing() {
        assert_eq!(
            read("MAP<string, struct<userId:array<decimal(9, 2)>,`a,b`:varchar(3)>>").unwrap(),
            r#"MAP(STRING, STRUCT<userid ARRAY<DECIMAL(9, 2)>, "a,b" VARCHAR(3)>)"#
        );
        for (text, expected) in [
            ("boolean", "BOOLEAN"),
            ("byte", "TINYINT"),
            ("short", "SMALLINT"),
            ("binary", "VARBINARY(2147483647)"),
            ("char(2)", "CHAR(2)"),
            ("decimal", "DECIMAL(10, 0)"),
            ("timestamp with local time zone", "TIMESTAMP(6) WITH TIME ZONE"),
        ] {
            assert_eq!(read(text).as_deref(), Some(expected));
        }
    }

    #[test]
    fn what_is_no_type_is_unknown() {
        let deep = format!("{}int{}", "array<".repeat(9999), ">".repeat(9999));
        for text in
            ["uniontype<int,string>", "void", "", "array<int", "map<int>", "struct<>", "decimal(99)", "char", &deep]
        {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
