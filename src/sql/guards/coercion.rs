//! Lets a cancellation stop the coercion of types in a long chain of operators.
//!
//! DataFusion works out the type of the whole chain below each operator, which takes seconds for 2,000 of them. Only a
//! function is asked for its type on the way, so a few operands are put into one for as long as that step takes.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;

use super::QueryBudget;

const OPERATORS_PER_CHECKPOINT: usize = 64;

#[derive(Debug)]
pub struct InterruptibleCoercion;

impl AnalyzerRule for InterruptibleCoercion {
    fn name(&self) -> &'static str {
        "type_coercion"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let marked = plan.transform_up_with_subqueries(|node| {
            let names = NamePreserver::new(&node);
            node.map_expressions(|root| with_name_kept(root, &names))
        })?;
        let coerced = TypeCoercion::new().analyze(marked.data, config)?;
        if !marked.transformed {
            return Ok(coerced);
        }
        let unmark = |node: LogicalPlan| node.map_expressions(|root| root.transform_up(|it| Ok(unwrapped(it))));
        Ok(coerced.transform_up_with_subqueries(unmark)?.data)
    }
}

fn with_name_kept(root: Expr, names: &NamePreserver) -> Result<Transformed<Expr>> {
    // A grouping set has no name, and each of its members has one.
    if matches!(root, Expr::GroupingSet(_)) {
        return root.map_children(|member| with_name_kept(member, names));
    }
    if !root.exists(|expr| Ok(matches!(expr, Expr::BinaryExpr(_))))? {
        return Ok(Transformed::no(root));
    }
    let name = names.save(&root);
    Ok(with_checkpoints(root, 0)?.update_data(|expr| name.restore(expr)))
}

fn with_checkpoints(expr: Expr, operators_above: usize) -> Result<Transformed<Expr>> {
    let operators = operators_above + usize::from(matches!(expr, Expr::BinaryExpr(_)));
    let below = expr.map_children(|operand| with_checkpoints(operand, operators))?;
    below.transform_data(|expr| match expr {
        Expr::BinaryExpr(mut both) if operators.is_multiple_of(OPERATORS_PER_CHECKPOINT) => {
            *both.right = ScalarUDF::from(Checkpoint(Signature::any(1, Volatility::Immutable))).call(vec![*both.right]);
            Ok(Transformed::yes(Expr::BinaryExpr(both)))
        }
        other => Ok(Transformed::no(other)),
    })
}

fn unwrapped(expr: Expr) -> Transformed<Expr> {
    match expr {
        Expr::ScalarFunction(mut call) if call.func.inner().is::<Checkpoint>() => Transformed::yes(call.args.remove(0)),
        other => Transformed::no(other),
    }
}

/// A function that has the type of its argument, unless the query has been cancelled. It is never called.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checkpoint(Signature);

impl ScalarUDFImpl for Checkpoint {
    fn name(&self) -> &'static str {
        "checkpoint"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        QueryBudget::check_current()?;
        Ok(Arc::clone(&call.arg_fields[0]))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("a checkpoint was left in the plan")
    }
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionContext;

    use super::*;
    use crate::cancellation::Cancellation;
    use crate::error::err;
    use crate::query_threads::QueryThreads;
    use crate::quota::{Holder, Quota};

    #[tokio::test]
    async fn the_coercion_of_a_long_chain_ends_at_a_cancellation() {
        let coerce = |cancellation: Cancellation| async {
            let budget = QueryBudget::new(cancellation, 1, Quota::new(1), Holder::unlimited(), None);
            let work = async {
                let query = format!("SELECT value{} FROM range(1)", " + 1.5".repeat(100));
                let plan = SessionContext::new().state().create_logical_plan(&query).await?;
                Ok(InterruptibleCoercion.analyze(plan, &ConfigOptions::new())?.display_indent().to_string())
            };
            QueryThreads::new().run(Arc::new(budget), work).await
        };
        let cancellation = Cancellation::default().child();
        let plan = coerce(cancellation.clone()).await.unwrap();
        assert!(plan.contains("CAST(") && !plan.contains("checkpoint"), "{plan}");
        cancellation.cancel(err!(Cancelled, "it was cancelled"));
        assert!(coerce(cancellation).await.unwrap_err().message.contains("it was cancelled"));
    }
}
