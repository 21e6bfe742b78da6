//! Evaluates a predicate on partition columns, even when only some of the values are known.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::common::cast::as_boolean_array;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::physical_expr::utils::{Guarantee, LiteralGuarantee, collect_columns};

use super::{KeyRange, KeyValue, Layout, allowed_by};
use crate::error::Result;

/// With more combinations of values than this, listing a level costs less than looking up each combination.
const MAX_PINNED: usize = 32;

/// The typed values of a partition's leading levels. `None` stands for a value that does not parse.
pub type KeyValues = Vec<Option<ScalarValue>>;

#[derive(Debug)]
pub struct PartitionPredicate {
    predicate: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    nulls: Vec<ScalarValue>,
    mentioned: Vec<usize>,
    /// The only values that can satisfy the predicate at each level, where it lists them with `=` or `IN`.
    listed: Vec<Option<Vec<ScalarValue>>>,
    /// The listed values of the leading text keys, up to [`MAX_PINNED`] combinations.
    pinned: Vec<Vec<String>>,
    ranges: Vec<Option<Vec<KeyRange>>>,
}

impl PartitionPredicate {
    /// Analyzes `predicate`, which must have been planned against [`Layout::key_schema`].
    pub fn new(layout: &Layout, predicate: Arc<dyn PhysicalExpr>) -> Self {
        let mut listed = vec![None; layout.keys.len()];
        for guarantee in LiteralGuarantee::analyze(&predicate) {
            let level = layout.keys.iter().position(|key| key.name == guarantee.column.name);
            if let (Some(level), Guarantee::In) = (level, guarantee.guarantee) {
                listed[level] = Some(guarantee.literals.into_iter().collect::<Vec<_>>());
            }
        }
        let (mut pinned, mut combinations) = (Vec::new(), 1);
        for (key, values) in layout.keys.iter().zip(&listed) {
            let Some(values) = values.as_ref().filter(|_| key.is_text()) else { break };
            let texts: BTreeSet<&str> = values.iter().filter_map(|value| value.try_as_str().flatten()).collect();
            combinations *= texts.len();
            if texts.len() != values.len() || combinations > MAX_PINNED {
                break;
            }
            pinned.push(texts.into_iter().map(str::to_owned).collect());
        }
        Self {
            schema: layout.key_schema(),
            nulls: layout.keys.iter().map(super::PartitionKey::null).collect(),
            mentioned: levels_in(&predicate),
            ranges: (0..layout.keys.len()).map(|level| allowed_by(&predicate, level)).collect(),
            predicate,
            listed,
            pinned,
        }
    }

    /// Returns, for each leading level, the few values whose directories can be looked up without a listing.
    pub fn pinned(&self) -> &[Vec<String>] {
        &self.pinned
    }

    /// Returns partial partition names, one of which starts every matching partition. An empty list sets no
    /// restriction.
    pub fn name_prefixes(&self, layout: &Layout) -> Vec<String> {
        let mut prefixes: Vec<String> = Vec::new();
        for (key, values) in layout.keys.iter().zip(&self.pinned) {
            let levels = || values.iter().map(|value| layout.conventions.escaping.join([(&key.name, value)]));
            prefixes = if prefixes.is_empty() {
                levels().collect()
            } else {
                prefixes.iter().flat_map(|above| levels().map(move |level| format!("{above}/{level}"))).collect()
            };
        }
        prefixes
    }

    /// Returns ranges that hold every value of a level for which the predicate can be true, if it sets any bound.
    pub fn ranges(&self, level: usize) -> Option<Vec<KeyRange>> {
        self.ranges[level].clone()
    }

    /// Returns whether the ranges show that the predicate is false for this value, whatever the other values are.
    pub fn rules_out(&self, level: usize, value: &ScalarValue) -> bool {
        let is_outside = |ranges: &Vec<KeyRange>| {
            KeyValue::of(value).is_some_and(|it| !ranges.iter().any(|range| range.contains(&it)))
        };
        self.ranges[level].as_ref().is_some_and(is_outside)
    }

    /// Works like [`Self::rules_out`] for all the values from `low` to `high`.
    pub fn rules_out_span(&self, level: usize, low: &ScalarValue, high: &ScalarValue) -> bool {
        let span = KeyRange { low: KeyValue::of(low), high: KeyValue::of(high) };
        let is_outside = |ranges: &Vec<KeyRange>| ranges.iter().all(|range| range.intersection(&span).is_none());
        span.low.is_some() && span.high.is_some() && self.ranges[level].as_ref().is_some_and(is_outside)
    }

    /// Returns for each row whether it has every value that the predicate mentions, and the predicate is true for them.
    pub fn surely_holds(&self, rows: &[KeyValues]) -> Result<Vec<bool>> {
        let is_whole = |row: &&KeyValues| {
            self.mentions_a_key() && self.mentioned.iter().all(|&level| matches!(row.get(level), Some(Some(_))))
        };
        // The other keys do not matter, and as NULLs they let the predicate be evaluated in full.
        let filled = |row: &KeyValues| {
            let value =
                |(level, null): (usize, &ScalarValue)| row.get(level).cloned().flatten().or_else(|| Some(null.clone()));
            self.nulls.iter().enumerate().map(value).collect()
        };
        let mut answers = self.admits(&rows.iter().filter(is_whole).map(filled).collect::<Vec<_>>())?.into_iter();
        Ok(rows.iter().map(|row| is_whole(&row) && answers.next() == Some(true)).collect())
    }

    /// Returns whether the predicate lists this value among those that it wants at a level.
    pub fn lists(&self, level: usize, value: &ScalarValue) -> bool {
        self.listed[level].as_ref().is_some_and(|values| values.contains(value))
    }

    pub fn mentions_a_key(&self) -> bool {
        !self.mentioned.is_empty()
    }

    /// Returns whether the predicate depends on a value of this row that does not parse.
    pub fn is_undecidable(&self, row: &KeyValues) -> bool {
        self.mentioned.iter().any(|&level| row.get(level).is_some_and(Option::is_none))
    }

    /// Returns whether this row has a value that does not parse at a level where the predicate lists what it wants.
    pub fn wants_other_values(&self, row: &KeyValues) -> bool {
        row.iter().zip(&self.listed).any(|(value, listed)| value.is_none() && listed.is_some())
    }

    /// Returns for each row whether the predicate is true, or could be for some choice of the values that the row
    /// lacks.
    pub fn admits(&self, rows: &[KeyValues]) -> Result<Vec<bool>> {
        let mut alike: HashMap<Vec<bool>, Vec<usize>> = HashMap::new();
        for (index, row) in rows.iter().enumerate() {
            let known = (0..self.nulls.len()).map(|level| row.get(level).is_some_and(Option::is_some));
            alike.entry(known.collect()).or_default().push(index);
        }
        let mut admitted = vec![false; rows.len()];
        for (known, indexes) in alike {
            let column = |(level, null): (usize, &ScalarValue)| {
                let value = |&index: &usize| rows[index].get(level).and_then(Option::as_ref).unwrap_or(null).clone();
                ScalarValue::iter_to_array(indexes.iter().map(value))
            };
            let columns = self.nulls.iter().enumerate().map(column).collect::<Result<_, _>>()?;
            let batch = RecordBatch::try_new(Arc::clone(&self.schema), columns)?;
            let answers = if known.iter().all(|known| *known) {
                holds(&self.predicate, &batch)?
            } else {
                could_hold(&self.predicate, &batch, &known)
            };
            for (index, answer) in indexes.into_iter().zip(answers) {
                admitted[index] = answer;
            }
        }
        Ok(admitted)
    }
}

fn levels_in(predicate: &Arc<dyn PhysicalExpr>) -> Vec<usize> {
    collect_columns(predicate).iter().map(datafusion::physical_expr::expressions::Column::index).collect()
}

fn holds(predicate: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Result<Vec<bool>> {
    let answers = predicate.evaluate(batch)?.into_array(batch.num_rows())?;
    Ok(as_boolean_array(&answers)?.iter().map(|answer| answer == Some(true)).collect())
}

fn could_hold(predicate: &Arc<dyn PhysicalExpr>, batch: &RecordBatch, known: &[bool]) -> Vec<bool> {
    let undecided = || vec![true; batch.num_rows()];
    if levels_in(predicate).into_iter().all(|level| known[level]) {
        // A subexpression may fail on a value that the whole predicate would never pass to it. The row is kept, and is
        // decided once all its values are known.
        return holds(predicate, batch).unwrap_or_else(|_| undecided());
    }
    match predicate.downcast_ref::<BinaryExpr>() {
        Some(both) if matches!(both.op(), Operator::And | Operator::Or) => {
            let sides = could_hold(both.left(), batch, known).into_iter().zip(could_hold(both.right(), batch, known));
            sides.map(|(left, right)| if *both.op() == Operator::And { left && right } else { left || right }).collect()
        }
        _ => undecided(),
    }
}
