//! `[MSCK] REPAIR`.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::Reader;
use crate::error::{Kind, Result, bail};
use crate::repair::{Mode, Options};
use crate::sql::statement::{Repair, RepairTarget, Statement};

const SYNTAX: &str =
    "The form is MSCK REPAIR TABLE name [ADD|DROP|SYNC PARTITIONS] [WHERE ...] [DRY RUN] [WITH (...)].";
const MOST_CONDITIONS: usize = 100;

impl Reader {
    pub(super) fn repair(&mut self) -> Result<Statement> {
        let _ = self.eat("MSCK");
        if !self.eat("REPAIR") {
            bail!(
                Invalid,
                "MSCK without REPAIR is not supported. Write MSCK REPAIR TABLE name, and add DRY RUN to only check."
            );
        }
        self.repair_clauses().map(|repair| Statement::Repair(Box::new(repair))).map_err(|error| {
            if error.kind == Kind::Invalid && error.message.starts_with("syntax") { error.then(SYNTAX) } else { error }
        })
    }

    fn repair_clauses(&mut self) -> Result<Repair> {
        let target = if self.eat("TABLE") {
            RepairTarget::Table(self.name()?)
        } else if self.eat("DATABASE") || self.eat("SCHEMA") {
            RepairTarget::Database(self.name()?, self.like()?)
        } else {
            return Err(self.expected("TABLE or DATABASE"));
        };
        let mode = [Mode::Add, Mode::Drop, Mode::Sync].into_iter().find(|mode| self.eat(mode.code()));
        if mode.is_some() {
            self.expect("PARTITIONS")?;
        }
        let predicate = if self.eat("WHERE") {
            Some(self.parser.parse_expr()?)
        } else if self.at(&Token::LParen) {
            Some(self.hive_filter()?)
        } else {
            None
        };
        let dry_run = self.eat("DRY RUN");
        let options = if self.eat("WITH") { self.options()? } else { Vec::new() };
        let dry_run = dry_run || self.eat("DRY RUN");
        if !self.at_end() {
            return Err(self.expected("the end of the statement"));
        }
        Ok(Repair { target, mode: mode.unwrap_or(Mode::Add), predicate, dry_run, options: Options::parse(options)? })
    }

    /// `(a >= 'b', c LIKE 'd%')`, where a comma means AND.
    fn hive_filter(&mut self) -> Result<Expr> {
        let conditions = self.list(|reader| Ok(Expr::Nested(Box::new(reader.parser.parse_expr()?))))?;
        let both =
            |left, right| Expr::BinaryOp { left: Box::new(left), op: BinaryOperator::And, right: Box::new(right) };
        match (conditions.len() <= MOST_CONDITIONS).then(|| conditions.into_iter().reduce(both)).flatten() {
            Some(filter) => Ok(filter),
            None => bail!(
                Invalid,
                "a filter in brackets has 1 to {MOST_CONDITIONS} conditions, such as (dt >= '2026-01-01')"
            ),
        }
    }
}
