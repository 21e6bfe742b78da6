//! Parses `SHOW`, `DESCRIBE`, `USE` and `SET`.

use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, Ident, LimitClause, SetExpr, Value};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser as SqlParser;
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::Result;
use crate::extension::grammar::Parser;
use crate::model::{Name, PartitionSpec};
use crate::sql::session::TIME_ZONE;
use crate::sql::statement::{Show, Statement};
use crate::text::sql_name;

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

impl Parser {
    fn eat_from(&mut self) -> bool {
        self.eat("FROM") || self.eat("IN")
    }

    pub(super) fn show(&mut self) -> Result<Statement> {
        let show =
            if self.eat("DESCRIBE") || self.eat("DESC") || self.eat("SHOW COLUMNS FROM") || self.eat("SHOW COLUMNS IN")
            {
                let _ = self.eat("TABLE");
                Show::Columns(self.name()?)
            } else if self.eat("SHOW CATALOGS") {
                Show::Catalogs
            } else if self.eat("SHOW DATABASES") || self.eat("SHOW SCHEMAS") {
                Show::Databases { catalog: self.eat_from().then(|| self.identifier()).transpose()?, like: self.like()? }
            } else if self.eat("SHOW TABLES") {
                Show::Tables { database: self.eat_from().then(|| self.name()).transpose()?, like: self.like()? }
            } else if self.eat("SHOW PARTITIONS") {
                let (name, spec) = (self.name()?, self.optional_partition()?);
                if !self.at_end() {
                    return self.partitions_query(name, spec);
                }
                Show::Partitions(name, spec)
            } else if self.eat("SHOW TBLPROPERTIES") {
                let name = self.name()?;
                let keys = if self.at(&Token::LParen) { Some(self.list(Self::option_key)?) } else { None };
                Show::Properties(name, keys)
            } else if self.eat("SHOW CREATE TABLE") {
                Show::CreateTable(self.name()?)
            } else {
                return self.query_or_insert();
            };
        Ok(Statement::Show(show))
    }

    /// Turns the rest of a `SHOW PARTITIONS` into a query of the table's `$partitions`.
    fn partitions_query(&mut self, Name(mut name): Name, spec: PartitionSpec) -> Result<Statement> {
        let mut conditions = Vec::from_iter(self.eat("WHERE").then(|| self.inner.parse_expr()).transpose()?);
        let order = self.inner.parse_optional_order_by()?;
        let limit = self.eat("LIMIT").then(|| self.inner.parse_expr()).transpose()?;
        for (key, value) in spec {
            let key = Box::new(Expr::Identifier(Ident::with_quote('"', key)));
            conditions.push(match value {
                Some(text) => binary(*key, BinaryOperator::Eq, Expr::value(Value::SingleQuotedString(text))),
                None => Expr::IsNull(key),
            });
        }
        name.last_mut().into_iter().for_each(|table| table.push_str("$partitions"));
        let table = name.iter().map(|part| sql_name(part)).collect::<Vec<_>>().join(".");
        let text = format!(r#"SELECT partition_name AS "partition" FROM {table} ORDER BY 1"#);
        let mut query = SqlParser::new(&GenericDialect).try_with_sql(&text)?.parse_query()?;
        if let SetExpr::Select(select) = &mut *query.body {
            let nested = conditions.into_iter().map(|condition| Expr::Nested(Box::new(condition)));
            select.selection = nested.reduce(|left, right| binary(left, BinaryOperator::And, right));
        }
        query.order_by = order.or(query.order_by);
        query.limit_clause =
            limit.map(|it| LimitClause::LimitOffset { limit: Some(it), offset: None, limit_by: Vec::new() });
        let statement = ast::Statement::Query(query);
        super::inspect::check(&statement).map(|()| Statement::Query(Box::new(statement)))
    }

    pub(super) fn session(&mut self) -> Result<Statement> {
        if self.eat("USE") {
            // A database may itself be called `catalog` or `schema`.
            let has_keyword =
                self.peek_word(0).is_some() && matches!(self.inner.peek_nth_token_ref(1).token, Token::Word(_));
            if has_keyword && self.eat("CATALOG") {
                return Ok(Statement::UseCatalog(self.identifier()?));
            }
            let _ = has_keyword && (self.eat("DATABASE") || self.eat("SCHEMA"));
            return Ok(Statement::Use(self.name()?));
        }
        self.expect("SET")?;
        let key = if self.eat("TIME ZONE") || self.eat("TIMEZONE") { TIME_ZONE.to_owned() } else { self.option_key()? };
        let _ = self.inner.consume_token(&Token::Eq) || self.eat("TO");
        Ok(Statement::Set { key, value: self.setting()? })
    }
}
