//! Binds the `WHERE` clause of a repair to a table's partition keys.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, LikeExpr, Literal};
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt};
use datafusion::sql::sqlparser::ast;

use crate::error::{Error, Result, bail, err};
use crate::model::{Layout, PartitionPredicate, partition_name};
use crate::text::{like_literal, like_prefix, sql_name};

/// A `WHERE` clause. It stays SQL until it is bound to a table, because each table of a database may type it
/// differently.
#[derive(Debug, Clone)]
pub struct UnboundPredicate {
    pub predicate: ast::Expr,
    pub parameters: Vec<ScalarValue>,
}

impl fmt::Display for UnboundPredicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.predicate)?;
        (1..).zip(&self.parameters).try_for_each(|(number, value)| write!(f, "; ${number} = {value}"))
    }
}

impl UnboundPredicate {
    /// Plans the clause against the partition keys. Each placeholder gets the type of what it is compared with.
    pub fn plan(&self, layout: &Layout, state: &SessionState) -> Result<(Expr, DFSchema)> {
        let schema = DFSchema::try_from(layout.key_schema())?;
        let aliased = ast::ExprWithAlias { expr: self.predicate.clone(), alias: None };
        let planned = state.create_logical_expr_from_sql_expr(aliased, &schema).map_err(|error| {
            let keys: Vec<String> = layout.key_names().into_iter().map(sql_name).collect();
            Error::from(error).then(format!("WHERE may name only the partition columns: {}.", keys.join(", ")))
        })?;
        let needs_rows = |expr: &Expr| {
            use Expr::{AggregateFunction, Exists, InSubquery, ScalarSubquery, WindowFunction};
            Ok(matches!(expr, AggregateFunction(_) | WindowFunction(_) | ScalarSubquery(_) | Exists(_) | InSubquery(_)))
        };
        if planned.exists(needs_rows)? {
            bail!(Invalid, "the condition is tested on one partition at a time. Leave out aggregates and subqueries.");
        }
        Ok((planned.infer_placeholder_types(&schema)?.0, schema))
    }

    pub fn bind(&self, layout: &Layout, state: &SessionState) -> Result<PartitionPredicate> {
        let (predicate, schema) = self.plan(layout, state)?;
        let bind_parameter = |expr: Expr| {
            let Expr::Placeholder(placeholder) = &expr else { return Ok(Transformed::no(expr)) };
            let number = placeholder.id.trim_start_matches('$').parse::<usize>().ok();
            let value = number.and_then(|number| self.parameters.get(number.checked_sub(1)?));
            Ok(Transformed::yes(lit(value
                .ok_or_else(|| err!(Invalid, "no value is bound to {}", placeholder.id))?
                .clone())))
        };
        let predicate = predicate.transform(bind_parameter)?.data;
        if predicate.is_volatile() {
            bail!(
                Invalid,
                "WHERE must give the same answer for storage and catalog. Leave out functions such as random()."
            );
        }
        if !matches!(predicate.get_type(&schema)?, datafusion::arrow::datatypes::DataType::Boolean) {
            bail!(Invalid, "WHERE needs a condition, such as {} = '...'", sql_name(&layout.keys[0].name));
        }
        let schema = Arc::new(schema);
        let context = SimplifyContext::builder()
            .with_schema(Arc::clone(&schema))
            .with_config_options(Arc::clone(state.config_options()))
            .with_query_execution_start_time(state.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        let simplified = simplifier.simplify(simplifier.coerce(predicate, &schema)?)?;
        Ok(PartitionPredicate::new(layout, state.create_physical_expr(simplified, &schema)?))
    }
}

/// Returns a predicate that holds for every partition whose name matches one of these `LIKE` patterns, if they say
/// anything of its values.
pub fn predicate_for_names(layout: &Layout, patterns: &[String]) -> Option<PartitionPredicate> {
    let any = |left, right| Arc::new(BinaryExpr::new(left, Operator::Or, right)) as Arc<dyn PhysicalExpr>;
    let conditions = patterns.iter().map(|pattern| conjunction_opt(conditions_of(layout, pattern)));
    Some(PartitionPredicate::new(layout, conditions.collect::<Option<Vec<_>>>()?.into_iter().reduce(any)?))
}

fn conditions_of(layout: &Layout, pattern: &str) -> Vec<Arc<dyn PhysicalExpr>> {
    let mut conditions: Vec<Arc<dyn PhysicalExpr>> = Vec::new();
    for (level, (key, part)) in layout.keys.iter().zip(pattern.split('/')).enumerate() {
        // A wildcard `_` in the key's name can match only that character, as every name starts with the key.
        let value = part
            .strip_prefix(&like_literal(&key.prefix))
            .or_else(|| part.strip_prefix(&key.prefix).filter(|_| !key.prefix.contains('%')));
        let Some(value) = value else { break };
        let (column, start) = (Arc::new(Column::new(&key.name, level)), like_prefix(value));
        if like_literal(&start) != value {
            // The start of an escaped name is not the start of its value, and the name of NULL is no value.
            if key.is_text()
                && !start.is_empty()
                && !start.contains('%')
                && !layout.escape(&layout.null_name).starts_with(&start)
            {
                let pattern = Arc::new(Literal::new(format!("{}%", like_literal(&start)).into()));
                conditions.push(Arc::new(LikeExpr::new(false, false, column, pattern)));
            }
            break;
        }
        if let Some(value) = layout.typed(level, &partition_name::unescape(&start)).filter(|value| !value.is_null()) {
            conditions.push(Arc::new(BinaryExpr::new(column, Operator::Eq, Arc::new(Literal::new(value)))));
        }
    }
    conditions
}
