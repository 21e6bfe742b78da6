//! Narrows a listing of partitions by the predicate that an engine sends.
//!
//! The protocol lets a catalog return partitions that do not match, because the client tests each one again. So a
//! partition is left out only if it certainly fails, and any unsupported part of the predicate counts as true.

use paimon::spec::{DataField, DataType, Datum, Predicate, PredicateOperator, Schema, VarCharType};
use paimon::table::parse_format_partition_value;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::error::{Result, err};
use crate::model::{Layout, partition_name};

pub struct Filter {
    predicate: Predicate,
    layout: Layout,
}

impl Filter {
    /// Parses `json`, which is a predicate over the partition columns in Java Paimon's JSON form.
    pub fn new(json: &str, schema: &Schema) -> Result<Self> {
        serde_json::from_str::<IgnoredAny>(json).map_err(|error| err!(Invalid, "the filter is not JSON: {error}"))?;
        let layout = super::rules::layout_of(schema)?;
        let keys = layout.keys.iter().map(|key| schema.fields().iter().find(|field| field.name() == key.name).cloned());
        let keys = keys.flatten();
        let keys: Vec<DataField> = keys.collect();
        // Java nests a long chain of ORs deeper than `serde_json` parses. Such a filter passes every partition.
        let predicate = serde_json::from_str(json).map_or(Predicate::AlwaysTrue, |tree| parse_predicate(&tree, &keys));
        Ok(Self { predicate, layout })
    }

    pub fn may_match(&self, partition: &str) -> bool {
        self.passes(&self.predicate, &partition_name::values(partition))
    }

    fn passes(&self, predicate: &Predicate, values: &[String]) -> bool {
        match predicate {
            Predicate::And(all) => all.iter().all(|part| self.passes(part, values)),
            Predicate::Or(any) => any.iter().any(|part| self.passes(part, values)),
            Predicate::AlwaysFalse => false,
            Predicate::AlwaysTrue | Predicate::Not(_) => true,
            Predicate::Leaf { index, data_type, op, literals, .. } => match values.get(*index) {
                Some(text) if *text == self.layout.null_name => *op == PredicateOperator::IsNull,
                Some(text) => typed(text, data_type).is_none_or(|value| holds(&value, *op, literals)),
                None => true,
            },
        }
    }
}

/// Converts the predicate, with true in place of each unsupported part. The protocol has no NOT, so this can only let
/// more partitions through.
fn parse_predicate(tree: &Value, keys: &[DataField]) -> Predicate {
    let children = tree["children"].as_array().filter(|children| !children.is_empty());
    let children = children.map(|children| children.iter().map(|child| parse_predicate(child, keys)).collect());
    match (tree["kind"].as_str(), tree["function"].as_str(), children) {
        (Some("COMPOUND"), Some("AND"), Some(children)) => Predicate::and(children),
        (Some("COMPOUND"), Some("OR"), Some(children)) => Predicate::or(children),
        (Some("LEAF"), ..) => Predicate::from_rest_json(&tree.to_string(), keys).unwrap_or(Predicate::AlwaysTrue),
        _ => Predicate::AlwaysTrue,
    }
}

/// Parses a partition value. Returns `None` where engines may read it differently: blank text may be NULL, and text
/// with a declared length may be truncated or padded.
fn typed(text: &str, data_type: &DataType) -> Option<Datum> {
    let is_certain = match data_type {
        DataType::VarChar(kind) => kind.length() == VarCharType::string_type().length() && !text.trim().is_empty(),
        DataType::Char(_) | DataType::Time(_) => false,
        _ => true,
    };
    parse_format_partition_value(text, data_type).filter(|_| is_certain)
}

fn holds(value: &Datum, operator: PredicateOperator, literals: &[Datum]) -> bool {
    use PredicateOperator as Is;
    match (operator, value, literals) {
        (Is::IsNull, ..) => false,
        (Is::Eq | Is::In, ..) => literals.contains(value),
        (Is::NotEq | Is::NotIn, ..) => !literals.contains(value),
        (Is::Lt, _, [bound]) => value < bound,
        (Is::LtEq, _, [bound]) => value <= bound,
        (Is::Gt, _, [bound]) => value > bound,
        (Is::GtEq, _, [bound]) => value >= bound,
        (Is::Between, _, [low, high]) => low <= value && value <= high,
        (Is::StartsWith, Datum::String(text), [Datum::String(start)]) => text.starts_with(start),
        _ => true,
    }
}
