//! Refuses a query that would write, or whose plan would be far larger or slower to make than its text suggests,
//! and recognizes one that is trivial.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};

use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query, Select, Statement, TableFactor, Visit, Visitor};

use super::refused;
use crate::error::{Error, Result, err};
use crate::extension::grammar::fold;

/// The most tables that a query may read. The tables of a `WITH` query count once for each reference to it, because the
/// plan repeats them.
const MAX_TABLES: usize = 1000;
/// The columns of a `CUBE` are limited, because each one doubles the number of groups.
const MAX_CUBED: usize = 12;
/// DataFusion walks the whole of an expression again for each level above it, and in a call's arguments it does so at
/// each level too. This bounds those steps. The longest chain of operators takes 4 million.
const MAX_TYPING_STEPS: usize = 10_000_000;

pub fn check(syntax: &impl Visit) -> Result<()> {
    syntax.visit(&mut Inspector::default()).break_value().map_or(Ok(()), Err)
}

#[derive(Default)]
struct Inspector {
    statements: usize,
    tables: usize,
    cubed: usize,
    /// The count of tables at the start of each query that is being visited.
    open: Vec<usize>,
    /// The names of `WITH` queries, keyed by address, because the visitor is not told whether a query is one of them.
    names: HashMap<usize, String>,
    sizes: HashMap<String, usize>,
    /// The depth of the expression that is being visited, and of the outermost call around it.
    depth: usize,
    call_depth: Option<usize>,
    typing_steps: usize,
}

impl Inspector {
    fn count(&mut self, tables: usize) -> ControlFlow<Error> {
        self.tables += tables;
        if self.tables > MAX_TABLES {
            return Break(err!(Exhausted, "the query reads more than {MAX_TABLES} tables, the limit. Split it."));
        }
        Continue(())
    }
}

impl Visitor for Inspector {
    type Break = Error;

    fn pre_visit_statement(&mut self, _: &Statement) -> ControlFlow<Error> {
        self.statements += 1;
        if self.statements > 1 { Break(refused("a write inside a query")) } else { Continue(()) }
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        let named = query.with.iter().flat_map(|with| &with.cte_tables);
        self.names.extend(named.map(|cte| (std::ptr::from_ref(&*cte.query).addr(), fold(&cte.alias.name))));
        self.open.push(self.tables);
        Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        if let Some((before, name)) = self.open.pop().zip(self.names.get(&std::ptr::from_ref(query).addr())) {
            let size = self.sizes.entry(name.clone()).or_default();
            *size = (self.tables - before).max(*size);
            self.tables = before;
        }
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        if select.into.is_some() {
            return Break(refused("SELECT INTO"));
        }
        self.cubed = 0;
        self.count(select.from.iter().map(|from| 1 + from.joins.len()).sum::<usize>().max(1))
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<Error> {
        let size = name.0.last().and_then(|part| self.sizes.get(&fold(part.as_ident()?)));
        self.count(size.copied().unwrap_or_default())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        self.cubed += if let Expr::Cube(columns) = expr { columns.len() } else { 0 };
        if self.cubed > MAX_CUBED {
            return Break(err!(Exhausted, "a CUBE has more than {MAX_CUBED} columns, the limit. Use GROUPING SETS."));
        }
        self.depth += 1;
        self.typing_steps += self.call_depth.map_or(self.depth, |call| call * (self.depth - call));
        if self.typing_steps > MAX_TYPING_STEPS {
            return Break(err!(
                Exhausted,
                "the statement's chains of operators pass the limit of {MAX_TYPING_STEPS} steps of typing. Use an IN \
                 list, group their terms in brackets, or split it."
            ));
        }
        self.call_depth = self.call_depth.or(matches!(expr, Expr::Function(_)).then_some(self.depth));
        Continue(())
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<Error> {
        self.call_depth.take_if(|call| *call == self.depth);
        self.depth -= 1;
        Continue(())
    }
}

/// Returns whether a statement is sure to be planned in next to no time. It has few parts, and no table function, whose
/// arguments planning would evaluate.
pub fn is_trivial(statement: &Statement) -> bool {
    statement.visit(&mut PartCounter(0)).is_continue()
}

struct PartCounter(usize);

impl PartCounter {
    const MAX_PARTS: usize = 16;

    fn count(&mut self, parts: usize) -> ControlFlow<()> {
        self.0 += parts;
        if self.0 > Self::MAX_PARTS { Break(()) } else { Continue(()) }
    }
}

impl Visitor for PartCounter {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        if query.with.is_some() || !query.pipe_operators.is_empty() { Break(()) } else { self.count(1) }
    }

    /// A `*` is no expression, so the items are counted too.
    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        self.count(1 + select.projection.len())
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<()> {
        if matches!(table, TableFactor::Table { args: None, .. }) { self.count(4) } else { Break(()) }
    }

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.count(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::extension::grammar::Parser;

    #[test]
    fn only_a_small_query_of_plain_tables_is_trivial() {
        let is_trivial = |text: &str| is_trivial(&Parser::new(text, 64).unwrap().inner.parse_statement().unwrap());
        assert!(is_trivial("SELECT count(*) FROM t") && is_trivial("SELECT * FROM t WHERE id = 7"));
        let long = format!("SELECT 1{}", " + 1".repeat(9));
        for text in ["SELECT * FROM range(9)", "SELECT * FROM unnest([1])", "WITH a AS (SELECT 1) SELECT 2", &long] {
            assert!(!is_trivial(text), "{text}");
        }
    }
}
