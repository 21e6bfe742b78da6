//! Bounds the memory and the time of a query where DataFusion does not.
//!
//! DataFusion counts the memory of sorts, joins and aggregates, and stops a query only when it yields. These guards also
//! count the large values that expressions build, and check for a cancellation inside long computations.

mod budget;
mod coercion;
mod costs;
mod flow;
mod functions;
mod operators;
mod planning;
mod plans;
mod projections;
mod sizes;
mod tasks;
mod windows;

use std::sync::Arc;

pub use budget::QueryBudget;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{FunctionRegistry, SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::execute_stream;
use flow::Flow;
use functions::Bounds;
pub use functions::is_guarded_function;
pub use planning::{PlanSize, check_bound_values, with_guarded_rules};
pub use tasks::suspend_cancelled_tasks;

use crate::table::rewrite_aggregates;

/// Replaces the session's costly functions with guarded ones, so that the folding of constants is guarded too.
pub fn guard_functions(state: &mut SessionState, value_bytes: usize) -> Result<()> {
    let all = state.scalar_functions().values();
    for function in
        all.filter_map(|function| functions::guarded(function, Bounds { value_bytes, repeats: 1 })).collect::<Vec<_>>()
    {
        state.register_udf(function)?;
    }
    Ok(())
}

/// Optimizes a plan and starts it. On a query's threads, it runs under that query's budget.
pub async fn execute(mut state: SessionState, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
    let budget = QueryBudget::current().filter(|_| !matches!(plan, LogicalPlan::Explain(_)));
    planning::limit_folding(plan)?;
    let plan = rewrite_aggregates(state.optimize(plan)?)?;
    let Some(budget) = budget else {
        return execute_stream(state.query_planner().create_physical_plan(&plan, &state).await?, state.task_ctx());
    };
    let batch_rows = PlanSize::of(&plan)?.batch_rows(state.config());
    state.config_mut().options_mut().execution.batch_size = batch_rows;
    budget.end_planning();

    let plan = guard_node(plan, &Flow::default(), budget.value_bytes, batch_rows)?.data;
    let plan = state.query_planner().create_physical_plan(&plan, &state).await?;
    let runtime = RuntimeEnv { memory_pool: budget.memory_pool(), ..RuntimeEnv::clone(state.runtime_env()) };
    let context = datafusion::execution::TaskContext::from(&state).with_runtime(Arc::new(runtime));
    execute_stream(plans::guarded(plan, &budget)?, Arc::new(context))
}

/// Guards what the session's registry cannot: operators, windows, and the functions that the planner makes itself. It also
/// tells each function how often its value may be repeated.
fn guard_node(
    node: LogicalPlan,
    flow: &Flow,
    value_bytes: usize,
    batch_rows: usize,
) -> Result<Transformed<LogicalPlan>> {
    // A scan's filters must keep their form, because readers prune by them.
    if matches!(node, LogicalPlan::TableScan(_)) {
        return Ok(Transformed::no(node));
    }
    let (names, schema, below) = (NamePreserver::new(&node), merge_schema(&node.inputs()), flow.below(&node));
    let mut repeats = Vec::new();
    node.apply_expressions(|_| {
        repeats.push(if flow.repeats(&node, repeats.len()) { batch_rows } else { 1 });
        Ok(TreeNodeRecursion::Continue)
    })?;
    let mut repeats = repeats.into_iter();
    let guard_root = |root: Expr| {
        let bounds = Bounds { value_bytes, repeats: repeats.next().unwrap_or(1) };
        let guard_named = |expr: Expr| {
            let name = expr.exists(|expr| Ok(operators::is_costly(expr)))?.then(|| names.save(&expr));
            let guarded = expr.transform_up(|expr| Ok(guard_expression(expr, &schema, bounds)))?;
            Ok(guarded.update_data(|expr| if let Some(name) = name { name.restore(expr) } else { expr }))
        };
        // A grouping set has no name, and each of its members has one.
        if matches!(root, Expr::GroupingSet(_)) { root.map_children(guard_named) } else { guard_named(root) }
    };
    let guard_below = |input| guard_node(input, &below, value_bytes, batch_rows);
    let node = node.map_expressions(guard_root)?.data.map_subqueries(guard_below)?.data.map_children(guard_below)?.data;
    Ok(Transformed::yes(node))
}

fn guard_expression(expr: Expr, schema: &DFSchema, bounds: Bounds) -> Transformed<Expr> {
    match expr {
        Expr::ScalarFunction(mut call) => {
            call.func = functions::guarded(&call.func, bounds).unwrap_or(call.func);
            Transformed::yes(Expr::ScalarFunction(call))
        }
        Expr::WindowFunction(window) => Transformed::yes(windows::guarded(*window)),
        other => operators::guarded(other, schema, bounds),
    }
}
