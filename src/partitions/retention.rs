//! Decides which partitions a table's `repair.retain` has expired.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::Dialect;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{self as logical, ExprSchemable};
use datafusion::sql::sqlparser::ast::Expr;

use super::UnboundPredicate;
use crate::error::{Error, Result, bail, err};
use crate::model::{KeyValues, Layout, Options, Partition, PartitionPredicate};

pub const RETAIN_OPTION: &str = "repair.retain";
/// Any client of the catalog can set the option, and a short text cannot take long to plan.
const MAX_BYTES: usize = 2000;

pub struct Retention {
    /// This is true where the option's predicate is false.
    expired: PartitionPredicate,
}

impl Retention {
    /// `now()` and `current_date` are fixed here, so that the whole run agrees on what has expired.
    pub fn of_table(options: &Options, layout: &Layout, state: &SessionState) -> Result<Option<Self>> {
        let bind = |text: &String| {
            if text.len() > MAX_BYTES || layout.keys.is_empty() {
                bail!(Invalid, "it needs a table with partition keys, and at most {MAX_BYTES} bytes");
            }
            let kept =
                UnboundPredicate { predicate: state.sql_to_expr(text, &Dialect::Generic)?, parameters: Vec::new() };
            if !kept.bind(layout, state)?.mentions_a_key() {
                bail!(Invalid, "it is the same for every partition. Compare a key, as in dt >= '2026-01-01'.");
            }
            let (planned, schema) = kept.plan(layout, state)?;
            check_numbers(&planned, &schema)?;
            let predicate = Expr::IsFalse(Box::new(Expr::Nested(Box::new(kept.predicate))));
            Ok(Self { expired: UnboundPredicate { predicate, parameters: Vec::new() }.bind(layout, state)? })
        };
        options.get(RETAIN_OPTION).map(bind).transpose().map_err(|error: Error| {
            error.with_kind(crate::error::Kind::Invalid).context(format!("{RETAIN_OPTION} is not valid"))
        })
    }

    /// Returns for each row whether all partitions with its values have expired. One whose value does not parse has not.
    pub fn has_expired(&self, rows: &[KeyValues]) -> Result<Vec<bool>> {
        self.expired.surely_holds(rows).map_err(|error| error.context(format!("cannot apply {RETAIN_OPTION}")))
    }

    /// Removes the expired partitions from the list, and returns them.
    pub fn take_expired(&self, layout: &Layout, partitions: &mut Vec<Partition>) -> Result<Vec<Partition>> {
        const BATCH_ROWS: usize = 8192;
        let mut answers = Vec::with_capacity(partitions.len());
        for batch in partitions.chunks(BATCH_ROWS) {
            answers.extend(self.has_expired(&batch.iter().map(|it| layout.row(&it.name)).collect::<Vec<_>>())?);
        }
        let mut answers = answers.into_iter();
        Ok(partitions.extract_if(.., |_| answers.next() == Some(true)).collect())
    }
}

/// Refuses to compare a number with a date or with text. DataFusion would take 20260601 for the days since 1970, and
/// every partition would be older than that.
fn check_numbers(predicate: &logical::Expr, schema: &DFSchema) -> Result<()> {
    predicate.apply(|expr| {
        let converted = match expr {
            logical::Expr::Cast(logical::Cast { expr: from, .. }) | logical::Expr::TryCast(logical::TryCast { expr: from, .. }) => Some(&**from),
            logical::Expr::ScalarFunction(call) if call.name() == "to_date" => call.args.first(),
            _ => None,
        };
        if let Some(from) = converted {
            let types = [from.get_type(schema)?, expr.get_type(schema)?];
            if types.iter().any(DataType::is_numeric) && types.iter().any(|it| matches!(it, DataType::Date32 | DataType::Date64)) {
                let remedy = "Write the date in quotes, as in '2026-06-01'.";
                return Err(err!(Invalid, "it converts between a date and a number, which counts days since 1970. {remedy}").into());
            }
        }
        let compared: Vec<&logical::Expr> = match expr {
            logical::Expr::BinaryExpr(it)
                if !it.op.is_numerical_operators() && it.op != logical::Operator::StringConcat =>
            {
                vec![&it.left, &it.right]
            }
            logical::Expr::Between(it) => vec![&it.expr, &it.low, &it.high],
            logical::Expr::InList(it) => it.list.iter().chain([&*it.expr]).collect(),
            _ => Vec::new(),
        };
        let (mut has_number, mut other) = (false, None);
        for side in compared {
            let data_type = side.get_type(schema)?;
            has_number |= data_type.is_numeric();
            // Text in quotes is read as the number that it spells.
            let is_text = data_type.is_string() && side.as_literal().is_none();
            other = other.or((is_text || data_type.is_temporal()).then_some(side));
        }
        match other.filter(|_| has_number) {
            Some(other) => Err(err!(
                Invalid,
                "it compares {} with a number. Write the value in quotes, as the partitions spell it, such as '2026-06-01'.",
                other.human_display()
            )
            .into()),
            None => Ok(TreeNodeRecursion::Continue),
        }
    })?;
    Ok(())
}
