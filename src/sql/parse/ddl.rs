//! Parses `CREATE`, `DROP`, `ALTER`, `ANALYZE` and `TRUNCATE`.

use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::refused;
use crate::error::{Error, Result, bail};
use crate::extension::grammar::{Parser, RepairStatement, StatementTarget, literal_text};
use crate::jobs::{DropPartitions, ManualChange};
use crate::partitions::selector::{Comparison, PartitionSelector};
use crate::partitions::{Mode, RepairOptions};
use crate::sql::statement::{AlterPartitions, Alteration, Ddl, Statement};
use crate::table::statistics::RowCounting;

impl Parser {
    /// Returns the error for an unsupported form of statement, which it names by `start` and the next `words` words.
    fn refuse_form(&self, start: &str, words: usize) -> Error {
        let next: Vec<String> = (0..words).map_while(|ahead| self.peek_word(ahead)).collect();
        if next.is_empty() {
            self.expected(&format!("more after {start}"))
        } else {
            refused(&format!("{start} {}", next.join(" ")))
        }
    }

    pub(super) fn create(&mut self) -> Result<Statement> {
        self.expect("CREATE")?;
        if self.eat("DATABASE") || self.eat("SCHEMA") {
            let if_not_exists = self.eat("IF NOT EXISTS");
            Ok(Statement::Ddl(Box::new(Ddl::CreateDatabase { name: self.name()?, if_not_exists })))
        } else if self.eat("EXTERNAL TABLE") {
            self.create_table(true)
        } else if self.eat("TABLE") {
            self.create_table(false)
        } else {
            Err(self.refuse_form("CREATE", if self.peek_word(0).as_deref() == Some("OR") { 3 } else { 1 }))
        }
    }

    pub(super) fn drop_object(&mut self) -> Result<Statement> {
        self.expect("DROP")?;
        let is_database = self.eat("DATABASE") || self.eat("SCHEMA");
        if !is_database && !self.eat("TABLE") {
            return Err(self.refuse_form("DROP", 1));
        }
        let (if_exists, name) = (self.eat("IF EXISTS"), self.name()?);
        if self.eat("CASCADE") {
            bail!(Unsupported, "CASCADE is not allowed. Drop each table by name.");
        }
        let _ = self.eat("RESTRICT");
        let ddl = if is_database {
            Ddl::DropDatabase { name, if_exists }
        } else {
            Ddl::DropTable { name, if_exists, purge: self.eat("PURGE") }
        };
        Ok(Statement::Ddl(Box::new(ddl)))
    }

    pub(super) fn alter(&mut self) -> Result<Statement> {
        self.expect("ALTER")?;
        if !self.eat("TABLE") {
            return Err(self.refuse_form("ALTER", 1));
        }
        let name = self.name()?;
        if self.eat("RECOVER PARTITIONS") {
            let target = StatementTarget::Table(name);
            let repair = RepairStatement {
                target,
                mode: Mode::Add,
                predicate: None,
                dry_run: false,
                options: RepairOptions::default(),
            };
            return Ok(Statement::Repair(Box::new(repair)));
        }
        if let Some(change) = self.table_alteration()? {
            return Ok(Statement::Ddl(Box::new(Ddl::AlterTable { name, change })));
        }
        let on_partitions = matches!(self.peek_word(1).as_deref(), Some("PARTITION" | "IF"));
        let change = if self.eat("PARTITION") {
            let spec = self.partition_spec()?;
            self.expect("SET LOCATION")?;
            ManualChange::SetLocation(spec, self.string()?)
        } else if on_partitions && self.eat("ADD") {
            let if_not_exists = self.eat("IF NOT EXISTS");
            let partitions = self.each_partition(|parser| {
                Ok((parser.partition_spec()?, parser.eat("LOCATION").then(|| parser.string()).transpose()?))
            })?;
            ManualChange::Add { partitions, if_not_exists }
        } else if on_partitions && self.eat("DROP") {
            ManualChange::Drop(self.drop_partitions()?)
        } else {
            return Err(self.refuse_form("ALTER TABLE ...", 2));
        };
        Ok(Statement::AlterPartitions(name, AlterPartitions::Change(change)))
    }

    fn table_alteration(&mut self) -> Result<Option<Alteration>> {
        Ok(Some(if self.eat("SET LOCATION") {
            Alteration::SetLocation(self.string()?)
        } else if self.eat("SET TBLPROPERTIES") {
            Alteration::SetOptions(self.options()?)
        } else if self.eat("UNSET TBLPROPERTIES") {
            Alteration::UnsetOptions { if_exists: self.eat("IF EXISTS"), keys: self.list(Self::option_key)? }
        } else if self.eat("ADD COLUMNS") || self.eat("ADD COLUMN") {
            let columns = if self.at(&Token::LParen) {
                self.list(Self::column_definition)?
            } else {
                vec![self.column_definition()?]
            };
            if self.eat("CASCADE") {
                bail!(
                    Unsupported,
                    "CASCADE is not allowed. lakemend and Spark read a new column in every partition without it."
                );
            }
            let _ = self.eat("RESTRICT");
            Alteration::AddColumns(columns)
        } else {
            return Ok(None);
        }))
    }

    fn drop_partitions(&mut self) -> Result<DropPartitions> {
        let if_exists = self.eat("IF EXISTS");
        let selectors = self.each_partition(|parser| parser.list(Self::comparison).map(PartitionSelector))?;
        if selectors.iter().any(|selector| selector.0.is_empty()) {
            bail!(Invalid, "PARTITION () names no partition. Write PARTITION (key = 'value').");
        }
        let (purge, dry_run) = (self.eat("PURGE"), self.eat("DRY RUN"));
        let options = if self.eat("WITH") { self.options()? } else { Vec::new() };
        if let Some((key, _)) = options.iter().find(|(key, _)| !key.eq_ignore_ascii_case("max_drops")) {
            bail!(Invalid, "DROP PARTITION has no option {key}. Its only option is max_drops.");
        }
        let dry_run = dry_run || self.eat("DRY RUN");
        Ok(DropPartitions { selectors, if_exists, purge, dry_run, options: RepairOptions::parse(options)? })
    }

    fn comparison(&mut self) -> Result<Comparison> {
        let key = self.identifier()?;
        let operator = match self.inner.peek_token_ref().token {
            Token::Eq => Operator::Eq,
            Token::Neq => Operator::NotEq,
            Token::Lt => Operator::Lt,
            Token::LtEq => Operator::LtEq,
            Token::Gt => Operator::Gt,
            Token::GtEq => Operator::GtEq,
            _ => return Err(self.expected("a comparison, such as = or <")),
        };
        self.inner.advance_token();
        let is_number = matches!(self.inner.peek_token_ref().token, Token::Number(..) | Token::Minus);
        Ok(Comparison { key, operator, is_number, value: literal_text(&self.inner.parse_expr()?)? })
    }

    /// Parses one or more `PARTITION ...` clauses, with optional commas between them.
    fn each_partition<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut all = Vec::new();
        while all.is_empty()
            || self.inner.consume_token(&Token::Comma)
            || self.peek_word(0).as_deref() == Some("PARTITION")
        {
            self.expect("PARTITION")?;
            all.push(read(self)?);
        }
        Ok(all)
    }

    pub(super) fn analyze_or_truncate(&mut self) -> Result<Statement> {
        let analyze = self.eat("ANALYZE");
        let _ = (self.eat("TRUNCATE"), self.eat("TABLE"));
        let (name, spec) = (self.name()?, self.optional_partition()?);
        if !analyze {
            return Ok(Statement::AlterPartitions(name, AlterPartitions::Truncate(spec)));
        }
        let _ = self.eat("COMPUTE STATISTICS");
        let counting = if self.eat("NOSCAN") { RowCounting::Never } else { RowCounting::Always };
        if !self.at_end() {
            return Err(self.refuse_form("ANALYZE TABLE ...", 2));
        }
        Ok(Statement::AlterPartitions(name, AlterPartitions::Analyze(spec, counting)))
    }
}
