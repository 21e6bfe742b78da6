//! What a repair is asked to do, whichever statement asked.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast;

use super::Options;
use crate::error::{Error, Result, bail, err};
use crate::lake::TablePath;
use crate::partition::{Layout, Scope};
use crate::text::{sql_name, sql_string};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Add,
    Drop,
    Sync,
}

impl Mode {
    /// `FULL` is Trino's word for SYNC.
    pub fn parse(word: &str) -> Result<Self> {
        Ok(match word.trim().to_ascii_uppercase().as_str() {
            "ADD" => Self::Add,
            "DROP" => Self::Drop,
            "SYNC" | "FULL" => Self::Sync,
            _ => bail!(Invalid, "'{word}' is not a mode. Use ADD, DROP or SYNC (FULL)."),
        })
    }

    pub fn code(self) -> &'static str {
        match self {
            Self::Add => "ADD",
            Self::Drop => "DROP",
            Self::Sync => "SYNC",
        }
    }

    pub fn adds(self) -> bool {
        self != Self::Drop
    }

    pub fn drops(self) -> bool {
        self != Self::Add
    }
}

#[derive(Debug, Clone)]
pub enum Target {
    Table(TablePath),
    Database { catalog: String, database: String, like: Option<Like> },
}

#[derive(Debug, Clone)]
pub struct Like {
    pub pattern: String,
    pub negated: bool,
}

impl Like {
    pub fn admits(&self, name: &str) -> bool {
        crate::text::like(&self.pattern, name) != self.negated
    }
}

#[derive(Debug, Clone)]
pub struct Request {
    pub target: Target,
    pub mode: Mode,
    pub filter: Option<Filter>,
    pub dry_run: bool,
    pub options: Options,
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Target::Table(path) => write!(f, "table={path}")?,
            Target::Database { catalog, database, like } => {
                write!(f, "database={catalog}.{database}")?;
                if let Some(Like { pattern, negated }) = like {
                    write!(f, " {}LIKE {}", if *negated { "NOT " } else { "" }, sql_string(pattern))?;
                }
            }
        }
        let scope = self.filter.as_ref().map_or_else(|| "all".to_owned(), Filter::to_string);
        write!(f, ", mode={}, scope=[{scope}], dry_run={}, options=[{}]", self.mode.code(), self.dry_run, self.options)
    }
}

/// A `WHERE` clause. It stays SQL until it meets a table, because each table of a database types it differently.
#[derive(Debug, Clone)]
pub struct Filter {
    pub predicate: ast::Expr,
    pub parameters: Vec<ScalarValue>,
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.predicate)?;
        (1..).zip(&self.parameters).try_for_each(|(number, value)| write!(f, "; ${number} = {value}"))
    }
}

impl Filter {
    /// With its placeholders typed from what they are compared with.
    pub fn plan(&self, layout: &Layout, state: &SessionState) -> Result<(Expr, DFSchema)> {
        let schema = DFSchema::try_from(layout.key_schema())?;
        let aliased = ast::ExprWithAlias { expr: self.predicate.clone(), alias: None };
        let planned = state.create_logical_expr_from_sql_expr(aliased, &schema).map_err(|error| {
            let keys: Vec<String> = layout.key_names().into_iter().map(sql_name).collect();
            Error::from(error).then(format!("WHERE may name only the partition columns: {}.", keys.join(", ")))
        })?;
        Ok((planned.infer_placeholder_types(&schema)?.0, schema))
    }

    pub fn scope(&self, layout: &Layout, state: &SessionState) -> Result<Scope> {
        let (predicate, schema) = self.plan(layout, state)?;
        let bind = |expr: Expr| {
            let Expr::Placeholder(placeholder) = &expr else { return Ok(Transformed::no(expr)) };
            let number = placeholder.id.trim_start_matches('$').parse::<usize>().ok();
            let value = number.and_then(|number| self.parameters.get(number.checked_sub(1)?));
            Ok(Transformed::yes(lit(value
                .ok_or_else(|| err!(Invalid, "no value is bound to {}", placeholder.id))?
                .clone())))
        };
        let predicate = predicate.transform(bind)?.data;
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
        Ok(Scope::new(layout, state.create_physical_expr(simplified, &schema)?))
    }
}
