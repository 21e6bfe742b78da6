//! Lets a cancellation stop the optimizers, and sizes a query's batches by the width of its rows.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use datafusion::optimizer::{AnalyzerRule, ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::{PhysicalOptimizerContext, PhysicalOptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;

use super::budget::{FOLDED_BYTES, QueryBudget};
use super::coercion::InterruptibleCoercion;
use super::flow::Flow;
use super::projections::{DistinguishProjections, MERGING_RULE};
use super::sizes;
use crate::error::err;
use crate::query_threads::CORES;

/// A batch is kept to about this size, as far as the plan shows the width of its rows.
const BATCH_BYTES: usize = 8 << 20;
/// A repartitioning buffers a batch for each output, so with more partitions than this the batches are smaller.
const FULL_SIZE_PARTITIONS: usize = 4;
const COLUMN_BYTES: usize = 8;
/// The optimizer may put a copy of a constant in place of each use of a column. This bounds those copies.
const MAX_COPIED_BYTES: usize = 256 << 20;

pub fn with_guarded_rules(state: SessionState) -> SessionState {
    let mut logical: Vec<Arc<dyn OptimizerRule + Send + Sync>> = Vec::new();
    for rule in state.optimizers() {
        if rule.name() == MERGING_RULE {
            logical.push(Arc::new(DistinguishProjections));
        }
        logical.push(Arc::new(Interruptible(Arc::clone(rule))));
    }
    let physical = state.physical_optimizers().iter().map(|rule| Arc::new(Interruptible(Arc::clone(rule))) as _);
    let physical = physical.collect();
    let mut analyzers = state.analyzer().rules.clone();
    for rule in analyzers.iter_mut().filter(|rule| rule.name() == InterruptibleCoercion.name()) {
        *rule = Arc::new(InterruptibleCoercion);
    }
    SessionStateBuilder::new_from_existing(state)
        .with_analyzer_rules(analyzers)
        .with_optimizer_rules(logical)
        .with_physical_optimizer_rules(physical)
        .build()
}

#[derive(Debug)]
struct Interruptible<R: ?Sized>(Arc<R>);

impl OptimizerRule for Interruptible<dyn OptimizerRule + Send + Sync> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        QueryBudget::check_current()?;
        self.0.rewrite(plan, config)
    }
}

impl PhysicalOptimizerRule for Interruptible<dyn PhysicalOptimizerRule + Send + Sync> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        QueryBudget::check_current()?;
        self.0.optimize(plan, config)
    }

    fn optimize_with_context(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        context: &dyn PhysicalOptimizerContext,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        QueryBudget::check_current()?;
        self.0.optimize_with_context(plan, context)
    }
}

/// `LogicalPlan::max_rows` is not used, because it walks the whole plan below each time.
fn is_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::EmptyRelation(_) => true,
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        _ => false,
    }
}

fn constant_bytes(constant: &ScalarValue) -> usize {
    match constant.try_as_str() {
        Some(text) => text.map_or(0, str::len),
        None if constant.data_type().is_primitive() => 0,
        None => constant.to_array().map_or(0, |values| sizes::all_bytes(&values)),
    }
}

/// Bounds the constants that the optimizer may copy, by how often it could copy them.
pub fn limit_folding(plan: &LogicalPlan) -> Result<()> {
    let Some(budget) = QueryBudget::current() else { return Ok(()) };
    let PlanSize { column_uses, largest_constant, .. } = PlanSize::of(plan)?;
    let allowed = MAX_COPIED_BYTES / column_uses.max(1);
    if largest_constant > allowed {
        return Err(err!(
            Exhausted,
            "the query has a constant of {largest_constant} bytes and {column_uses} uses of columns, and the limit on \
             their product is {MAX_COPIED_BYTES}. Use a smaller constant."
        )
        .into());
    }
    budget.set_foldable_bytes(allowed.min(FOLDED_BYTES));
    Ok(())
}

/// Bounds the copies of the bound values, of which each use of a parameter makes one.
pub fn check_bound_values(plan: &LogicalPlan, bindings: &[Vec<ScalarValue>]) -> Result<()> {
    let mut bytes = 0_usize;
    let mut count = |expr: &Expr| {
        if let Expr::Placeholder(placeholder) = expr {
            let at = placeholder.id.trim_start_matches('$').parse::<usize>().unwrap_or_default().wrapping_sub(1);
            bytes =
                bindings.iter().filter_map(|row| row.get(at)).map(constant_bytes).fold(bytes, usize::saturating_add);
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|root| root.apply(&mut count)))?;
    if bytes > MAX_COPIED_BYTES {
        let uses = "counted once for each use of its parameter";
        return Err(err!(
            Exhausted,
            "the bound values, each {uses}, pass the limit of {MAX_COPIED_BYTES} bytes. Bind less."
        )
        .into());
    }
    Ok(())
}

/// What a plan shows of the memory that it will need.
#[derive(Default)]
pub struct PlanSize {
    /// The number of expressions, which is what the plan itself takes memory for.
    pub expressions: usize,
    /// The size of all the constants that may become a column.
    constant_bytes: usize,
    /// The size of the largest constant in a select list.
    largest_constant: usize,
    most_columns: usize,
    column_uses: usize,
}

impl PlanSize {
    pub fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut size = Self::default();
        size.add_node(plan, &Flow::default())?;
        Ok(size)
    }

    fn add_node(&mut self, node: &LogicalPlan, flow: &Flow) -> Result<TreeNodeRecursion> {
        self.most_columns = self.most_columns.max(node.schema().fields().len());
        self.expressions += node.schema().fields().len();
        let has_one_row = matches!(node, LogicalPlan::Projection(it) if is_one_row(&it.input));
        let (mut index, mut row_bytes) = (0, 0);
        node.apply_expressions(|root| {
            let bytes = self.add(root)?;
            if matches!(node, LogicalPlan::Projection(_)) {
                self.largest_constant = self.largest_constant.max(bytes);
            }
            if matches!(node, LogicalPlan::Values(_)) {
                // The constants of `VALUES` are rows already, and only a join multiplies them.
                row_bytes = row_bytes.max(if flow.repeats(node, index) { bytes } else { 0 });
            } else if !has_one_row || flow.repeats(node, index) {
                row_bytes += bytes;
            }
            index += 1;
            Ok(TreeNodeRecursion::Continue)
        })?;
        self.constant_bytes += row_bytes;
        let below = flow.below(node);
        node.apply_subqueries(|subquery| self.add_node(subquery, &below))?;
        node.apply_children(|input| self.add_node(input, &below))
    }

    /// Returns the size of the expression's constants.
    fn add(&mut self, root: &Expr) -> Result<usize> {
        let mut bytes = 0;
        root.apply(|expr| {
            self.expressions += 1;
            match expr {
                Expr::Column(_) => self.column_uses += 1,
                Expr::Literal(constant, _) => bytes += constant_bytes(constant),
                // A constant that a column is compared with stays one value.
                Expr::BinaryExpr(both)
                    if matches!(both.op, Operator::Eq | Operator::NotEq) && both.right.as_literal().is_some() =>
                {
                    bytes += self.add(&both.left)?;
                    return Ok(TreeNodeRecursion::Jump);
                }
                // A list of constants becomes a set, and never a column.
                Expr::InList(list) if list.list.iter().all(|item| item.as_literal().is_some()) => {
                    self.expressions += list.list.len();
                    bytes += self.add(&list.expr)?;
                    return Ok(TreeNodeRecursion::Jump);
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(bytes)
    }

    pub fn batch_rows(&self, config: &SessionConfig) -> usize {
        let buffers = (config.target_partitions() / CORES.max(FULL_SIZE_PARTITIONS)).max(1);
        let row_bytes = (self.constant_bytes + self.most_columns * COLUMN_BYTES).max(1);
        (BATCH_BYTES / row_bytes / buffers / buffers).clamp(1, config.batch_size())
    }
}
