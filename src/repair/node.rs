//! The repair as a node of a DataFusion logical plan, and the planner that makes it executable.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{DFSchema, DFSchemaRef, Result, internal_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};

use super::exec::RepairExec;
use super::{Call, Repairs, Request};
use crate::report;

#[derive(Debug, Clone)]
pub struct RepairNode {
    request: Arc<Request>,
    /// Says all that the request does, so nodes are compared by it.
    description: String,
    schema: DFSchemaRef,
}

impl RepairNode {
    pub fn plan(request: Request) -> Result<LogicalPlan> {
        let schema = Arc::new(DFSchema::try_from(Arc::clone(&report::SCHEMA))?);
        let node = Self { description: request.to_string(), request: Arc::new(request), schema };
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(node) }))
    }
}

impl PartialEq for RepairNode {
    fn eq(&self, other: &Self) -> bool {
        self.description == other.description
    }
}

impl Eq for RepairNode {}

impl PartialOrd for RepairNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.description.partial_cmp(&other.description)
    }
}

impl Hash for RepairNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.description.hash(state);
    }
}

impl UserDefinedLogicalNodeCore for RepairNode {
    fn name(&self) -> &'static str {
        "Repair"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Repair: {}", self.description)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        Ok(self.clone())
    }
}

/// Plans [`RepairNode`]s, and leaves the rest to DataFusion. The session's config carries the [`Call`].
#[derive(Clone)]
pub struct RepairPlanner(pub Arc<Repairs>);

impl fmt::Debug for RepairPlanner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RepairPlanner")
    }
}

#[async_trait]
impl QueryPlanner for RepairPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, state: &SessionState) -> Result<Arc<dyn ExecutionPlan>> {
        DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(self.clone())])
            .create_physical_plan(plan, state)
            .await
    }
}

#[async_trait]
impl ExtensionPlanner for RepairPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        _: &[Arc<dyn ExecutionPlan>],
        state: &SessionState,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(node) = node.as_any().downcast_ref::<RepairNode>() else { return Ok(None) };
        let call = state
            .config()
            .get_extension::<Call>()
            .ok_or_else(|| internal_datafusion_err!("a repair needs a caller"))?;
        Ok(Some(Arc::new(RepairExec::new(Arc::clone(&self.0), Arc::clone(&node.request), call, state.clone()))))
    }
}
