//! Describes the values that a predicate allows for each partition key, as ranges that a catalog can look up.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, InListExpr, LikeExpr, Literal};
use serde::{Deserialize, Serialize};

/// More ranges than this are replaced by one that spans them all.
const MAX_RANGES: usize = 32;

/// A value of a key whose type has an order that catalogs know.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum KeyValue {
    /// An integer, or a date as its days since 1970.
    Number(i64),
    Text(String),
}

impl KeyValue {
    /// Returns `None` for NULL, and for a value of any other type.
    pub fn of(value: &ScalarValue) -> Option<Self> {
        Some(Self::Number(match *value {
            ScalarValue::Int8(number) => number?.into(),
            ScalarValue::Int16(number) => number?.into(),
            ScalarValue::Int32(number) | ScalarValue::Date32(number) => number?.into(),
            ScalarValue::Int64(number) => number?,
            _ => return Some(Self::Text(value.try_as_str()??.to_owned())),
        }))
    }

    /// Turns an exclusive bound into an inclusive one. Text has no neighbour, so its range gains the bound itself.
    fn shifted(self, by: i64) -> Self {
        match self {
            Self::Number(number) => Self::Number(number.saturating_add(by)),
            text @ Self::Text(_) => text,
        }
    }
}

/// The values from `low` to `high`, both included. An end that is `None` is open. NULL is in no range.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    pub low: Option<KeyValue>,
    pub high: Option<KeyValue>,
}

impl KeyRange {
    pub fn only(value: KeyValue) -> Self {
        Self { low: Some(value.clone()), high: Some(value) }
    }

    pub fn single_value(&self) -> Option<&KeyValue> {
        self.low.as_ref().filter(|_| self.low == self.high)
    }

    pub fn contains(&self, value: &KeyValue) -> bool {
        self.low.as_ref().is_none_or(|low| low <= value) && self.high.as_ref().is_none_or(|high| value <= high)
    }

    fn starting_with(start: &str) -> Option<Self> {
        let mut end = start.to_owned();
        let next = char::from_u32(u32::from(end.pop()?) + 1)?;
        end.push(next);
        Some(Self { low: Some(KeyValue::Text(start.to_owned())), high: Some(KeyValue::Text(end)) })
    }

    pub(super) fn intersection(&self, other: &Self) -> Option<Self> {
        let low = self.low.clone().max(other.low.clone());
        let high = self.high.iter().chain(&other.high).min().cloned();
        (high.is_none() || low <= high).then_some(Self { low, high })
    }
}

/// Sorts ranges and merges those that overlap.
pub fn union(mut ranges: Vec<KeyRange>) -> Vec<KeyRange> {
    ranges.sort_by(|left, right| left.low.cmp(&right.low));
    let merge_where = |ranges: &mut Vec<KeyRange>, always: bool| {
        ranges.dedup_by(|next, kept| {
            let overlaps = always || kept.high.is_none() || next.low <= kept.high;
            if overlaps {
                kept.high = kept.high.take().zip(next.high.take()).map(|(kept, next)| kept.max(next));
            }
            overlaps
        });
    };
    merge_where(&mut ranges, false);
    if ranges.len() > MAX_RANGES {
        merge_where(&mut ranges, true);
    }
    ranges
}

/// Returns ranges that hold every value of a level for which the predicate can be true, or `None` if it sets no bound.
pub fn allowed_by(predicate: &Arc<dyn PhysicalExpr>, level: usize) -> Option<Vec<KeyRange>> {
    let is_key = |expr: &Arc<dyn PhysicalExpr>| expr.downcast_ref::<Column>().is_some_and(|it| it.index() == level);
    let constant = |expr: &Arc<dyn PhysicalExpr>| KeyValue::of(expr.downcast_ref::<Literal>()?.value());
    if let Some(list) = predicate.downcast_ref::<InListExpr>().filter(|list| is_key(list.expr()) && !list.negated()) {
        return list.list().iter().map(|item| constant(item).map(KeyRange::only)).collect::<Option<_>>().map(union);
    }
    if let Some(like) = predicate.downcast_ref::<LikeExpr>() {
        let is_plain = is_key(like.expr()) && !like.negated() && !like.case_insensitive();
        let KeyValue::Text(pattern) = constant(like.pattern()).filter(|_| is_plain)? else { return None };
        return Some(vec![KeyRange::starting_with(&crate::text::like_prefix(&pattern))?]);
    }
    let both = predicate.downcast_ref::<BinaryExpr>()?;
    let (left, right) = (both.left(), both.right());
    let (operator, value) = match both.op() {
        Operator::Or => return Some(union([allowed_by(left, level)?, allowed_by(right, level)?].concat())),
        Operator::And => {
            return [left, right].into_iter().filter_map(|side| allowed_by(side, level)).reduce(|left, right| {
                union(left.iter().flat_map(|it| right.iter().filter_map(|other| it.intersection(other))).collect())
            });
        }
        operator if is_key(left) => (*operator, constant(right)?),
        operator if is_key(right) => (operator.swap()?, constant(left)?),
        _ => return None,
    };
    Some(vec![match operator {
        Operator::Eq => KeyRange::only(value),
        Operator::GtEq => KeyRange { low: Some(value), high: None },
        Operator::Gt => KeyRange { low: Some(value.shifted(1)), high: None },
        Operator::LtEq => KeyRange { low: None, high: Some(value) },
        Operator::Lt => KeyRange { low: None, high: Some(value.shifted(-1)) },
        _ => return None,
    }])
}
