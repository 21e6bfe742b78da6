//! Looks through a query for what would make it write, or make its plan far larger than its text.

use std::collections::HashMap;
use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query, Select, Statement, Visit, Visitor};

use super::{fold, refused};
use crate::error::{Error, Result, err};

/// Counted with each `WITH` query written out wherever it is named, as the plan has it.
const MOST_TABLES: usize = 1000;
/// Each column of a `CUBE` doubles its groups.
const MOST_CUBED: usize = 12;

pub fn check(statement: &Statement) -> Result<()> {
    statement.visit(&mut Inspector::default()).break_value().map_or(Ok(()), Err)
}

#[derive(Default)]
struct Inspector {
    statements: usize,
    tables: usize,
    cubed: usize,
    /// The count of tables at the start of each query that is being visited.
    open: Vec<usize>,
    /// The names of `WITH` queries, by their address: the visitor is not told which query is one.
    names: HashMap<usize, String>,
    sizes: HashMap<String, usize>,
}

impl Inspector {
    fn count(&mut self, tables: usize) -> ControlFlow<Error> {
        self.tables += tables;
        if self.tables > MOST_TABLES {
            return Break(err!(Exhausted, "the query reads more than {MOST_TABLES} tables, the limit. Split it."));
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
        if self.cubed > MOST_CUBED {
            return Break(err!(Exhausted, "a CUBE has more than {MOST_CUBED} columns, the limit. Use GROUPING SETS."));
        }
        Continue(())
    }
}
