//! Selects partitions by comparisons, as `DROP PARTITION (dt < '2026-01-01')` does.

use std::fmt;
use std::sync::Arc;

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::{PhysicalExpr, conjunction};

use crate::error::{Result, bail, err};
use crate::model::{KeyValues, Layout, Partition, PartitionFilterHint, PartitionPredicate, PartitionSpec};
use crate::table::Table;
use crate::text::{printable, sql_string};

#[derive(Debug, Clone)]
pub struct Comparison {
    pub key: String,
    pub operator: Operator,
    /// The value as it was written, or `None` for NULL.
    pub value: Option<String>,
    /// Whether the value was a number, and not text in quotes.
    pub is_number: bool,
}

/// The comparisons of one `PARTITION` clause, all of which must hold.
#[derive(Debug, Clone)]
pub struct PartitionSelector(pub Vec<Comparison>);

impl fmt::Display for PartitionSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |it: &Comparison| {
            format!("{} {} {}", it.key, it.operator, it.value.as_deref().map_or_else(|| "NULL".to_owned(), sql_string))
        };
        f.write_str(&printable(&self.0.iter().map(text).collect::<Vec<_>>().join(", ")))
    }
}

impl Comparison {
    fn bind(&self, layout: &Layout) -> Result<Arc<dyn PhysicalExpr>> {
        let Self { key: name, operator, value, is_number } = self;
        let level = layout.level_of_key(name);
        let level = level.ok_or_else(|| {
            err!(Invalid, "{name} is not a partition key. The keys are {}.", layout.key_names().join(", "))
        })?;
        let key = &layout.keys[level];
        let typed = match value {
            None if *operator == Operator::Eq => key.null(),
            None => bail!(Invalid, "{name} {operator} NULL holds for no partition. Compare {name} with a value."),
            // As text 10 comes before 7, and a DATE would take a number for its days since 1970.
            Some(text) if *is_number && !key.arrow_type.is_numeric() => bail!(
                Invalid,
                "{name} is a {}, and is not compared as a number. Put {text} in quotes if that is meant.",
                key.column_type
            ),
            Some(text) if key.may_round(text) => bail!(
                Invalid,
                "{} would be rounded to the type of {name}, {}. Write a value of that type, with no exponent.",
                printable(text),
                key.column_type
            ),
            Some(text) => {
                let is_day_count = key.column_type == crate::model::ColumnType::Date && text.parse::<i64>().is_ok();
                let typed = key.parse(text).filter(|_| !is_day_count);
                typed.ok_or_else(|| {
                    err!(Invalid, "'{}' is not of the type of {name}, {}", printable(text), key.column_type)
                })?
            }
        };
        let operator = if typed.is_null() { Operator::IsNotDistinctFrom } else { *operator };
        Ok(Arc::new(BinaryExpr::new(Arc::new(Column::new(&key.name, level)), operator, Arc::new(Literal::new(typed)))))
    }
}

impl PartitionSelector {
    /// Returns the selector as a spec if it has only equalities, which match values as they are spelled.
    pub fn as_spec(&self) -> Option<PartitionSpec> {
        self.0.iter().map(|it| (it.operator == Operator::Eq).then(|| (it.key.clone(), it.value.clone()))).collect()
    }

    /// Compares typed values. A partition whose value does not parse matches no comparison.
    pub async fn matching(&self, table: &Table, layout: &Layout) -> Result<Vec<Partition>> {
        let comparisons = self.0.iter().map(|it| it.bind(layout)).collect::<Result<Vec<_>>>()?;
        let predicate = Arc::new(PartitionPredicate::new(layout, conjunction(comparisons)));
        let mut found = Vec::new();
        let take = |page: crate::model::PartitionPage| {
            let rows: Vec<KeyValues> = page.partitions.iter().map(|partition| layout.row(&partition.name)).collect();
            let answers = page.partitions.into_iter().zip(predicate.surely_holds(&rows)?);
            found.extend(answers.filter_map(|(partition, matches)| matches.then_some(partition)));
            Ok(())
        };
        table.read_partitions(&PartitionFilterHint::of(layout, Some(&predicate)), take).await?;
        Ok(found)
    }
}
