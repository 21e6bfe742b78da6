//! Reads Hive's type names, such as `map<string,array<decimal(9,2)>>`, and Spark's schemas.

use paimon::spec::{ArrayType, DataField, DataType, MapType, RowType, VarCharType};
use serde_json::Value;

use super::Column;
use crate::metastore::plain_type;

const DEEPEST: usize = 32;

/// Field names come out in lower case, as Hive compares them. `None` if Arrow has no such type.
/// Each nested field takes the id after `last_id`.
pub fn parse(text: &str, last_id: &mut i32) -> Option<DataType> {
    nested(&text.to_lowercase(), last_id, DEEPEST)
}

fn nested(text: &str, last_id: &mut i32, depth: usize) -> Option<DataType> {
    let (text, depth) = (text.trim(), depth.checked_sub(1)?);
    let Some((kind, inside)) = text.strip_suffix('>').and_then(|text| text.split_once('<')) else { return plain(text) };
    Some(match (kind.trim(), members(inside).as_slice()) {
        ("array", [element]) => DataType::Array(ArrayType::new(nested(element, last_id, depth)?)),
        ("map", [key, value]) => DataType::Map(MapType::new(
            nested(key, last_id, depth)?.copy_with_nullable(false).ok()?,
            nested(value, last_id, depth)?,
        )),
        ("struct", members) => {
            let field = |member: &&str| {
                let member = member.trim();
                let quoted = member.strip_prefix('`').and_then(|rest| rest.split_once("`:"));
                let (name, kind) = quoted.or_else(|| member.split_once(':'))?;
                let kind = nested(kind, last_id, depth)?;
                *last_id += 1;
                Some(DataField::new(*last_id, name.trim().to_owned(), kind))
            };
            DataType::Row(RowType::new(members.iter().map(field).collect::<Option<_>>()?))
        }
        _ => return None,
    })
}

/// Splits at the commas that are in no brackets or quotes.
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

fn plain(text: &str) -> Option<DataType> {
    let (kind, size) = text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((text, ""));
    let size = size.replace(' ', "");
    // Into Paimon's spelling. The second names are Spark's.
    let spelled = match (kind.trim(), size.split_once(',')) {
        ("string" | "varchar", _) if size.is_empty() => return Some(DataType::VarChar(VarCharType::string_type())),
        ("boolean" | "float" | "date", _) => kind.trim().to_ascii_uppercase(),
        ("tinyint" | "byte", _) => "TINYINT".to_owned(),
        ("smallint" | "short", _) => "SMALLINT".to_owned(),
        ("int" | "integer", _) => "INT".to_owned(),
        ("bigint" | "long", _) => "BIGINT".to_owned(),
        ("double" | "double precision", _) => "DOUBLE".to_owned(),
        ("timestamp" | "timestamp_ntz", _) => "TIMESTAMP(6)".to_owned(),
        ("timestamp with local time zone", _) => "TIMESTAMP(6) WITH LOCAL TIME ZONE".to_owned(),
        ("binary", _) => format!("VARBINARY({})", i32::MAX),
        ("char" | "varchar", _) => format!("{}({size})", kind.trim().to_ascii_uppercase()),
        ("decimal" | "numeric", digits) => {
            let (precision, scale) = digits.unwrap_or((if size.is_empty() { "10" } else { &size }, "0"));
            format!("DECIMAL({precision}, {scale})")
        }
        _ => return None,
    };
    plain_type(&spelled).ok()
}

/// The columns of the JSON schema that Spark keeps among a table's parameters.
pub fn spark_columns(schema: &str) -> Option<Vec<Column>> {
    fields_of(&serde_json::from_str(schema).ok()?)
}

fn fields_of(row: &Value) -> Option<Vec<Column>> {
    let column = |field: &Value| {
        Some(Column {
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
    use crate::metastore::sql_type;

    fn read(text: &str) -> Option<String> {
        parse(text, &mut 0).map(|kind| sql_type(&kind))
    }

    #[test]
    fn nested_types_are_read_in_any_case_and_spacing() {
        assert_eq!(
            read("MAP<string, struct<userId:array<decimal(9, 2)>,`a,b`:varchar(3)>>").unwrap(),
            r#"MAP(STRING, STRUCT<userid ARRAY<DECIMAL(9, 2)>, "a,b" VARCHAR(3)>)"#
        );
        for text in ["boolean", "byte", "short", "binary", "char(2)", "decimal", "timestamp with local time zone"] {
            assert!(read(text).is_some(), "{text}");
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
