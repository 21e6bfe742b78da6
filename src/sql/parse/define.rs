//! `CREATE`, `DROP`, `ALTER`, `ANALYZE` and `TRUNCATE`.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::{Reader, fold, refused};
use crate::error::{Error, Result, bail};
use crate::metastore::{FORMAT_OPTION, PATH_OPTION};
use crate::repair::{Mode, Options};
use crate::sql::statement::{Define, Maintain, NewTable, Repair, RepairTarget, Statement};

impl Reader {
    /// Names the form by `start` and the next words.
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
        let define = if self.eat("DATABASE") || self.eat("SCHEMA") {
            let if_not_exists = self.eat("IF NOT EXISTS");
            Define::CreateDatabase { name: self.name()?, if_not_exists }
        } else if self.eat("EXTERNAL TABLE") {
            Define::CreateTable(self.new_table(true)?)
        } else if self.eat("TABLE") {
            Define::CreateTable(self.new_table(false)?)
        } else {
            return Err(self.refuse_form("CREATE", if self.peek_word(0).as_deref() == Some("OR") { 3 } else { 1 }));
        };
        Ok(Statement::Define(Box::new(define)))
    }

    fn new_table(&mut self, external: bool) -> Result<NewTable> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let mut table = NewTable {
            name: self.name()?,
            if_not_exists,
            external,
            columns: None,
            partition_keys: Vec::new(),
            primary_key: Vec::new(),
            comment: None,
            options: Vec::new(),
        };
        if self.at(&Token::LParen) {
            let columns = self.list(|reader| {
                if !reader.eat("PRIMARY KEY") {
                    return Ok(Some(reader.parser.parse_column_def()?));
                }
                table.primary_key = reader.list(Self::identifier)?;
                let _ = reader.eat("NOT ENFORCED");
                Ok(None)
            })?;
            table.columns = Some(columns.into_iter().flatten().collect());
        }
        while !self.at_end() {
            if self.eat("PARTITIONED BY") {
                table.partition_keys.extend(self.list(|reader| {
                    if matches!(reader.parser.peek_nth_token_ref(1).token, Token::Comma | Token::RParen) {
                        return Ok((reader.identifier()?, None));
                    }
                    let column = reader.parser.parse_column_def()?;
                    Ok((fold(&column.name), Some(column)))
                })?);
            } else if self.eat("STORED AS") || self.eat("USING") {
                table.options.push((FORMAT_OPTION.to_owned(), self.identifier()?));
            } else if self.eat("LOCATION") {
                table.options.push((PATH_OPTION.to_owned(), self.string()?));
            } else if self.eat("WITH") || self.eat("TBLPROPERTIES") || self.eat("OPTIONS") {
                table.options.extend(self.options()?);
            } else if self.eat("COMMENT") {
                table.comment = Some(self.string()?);
            } else if self.eat("AS") {
                bail!(
                    Unsupported,
                    "CREATE TABLE AS is not allowed. Create the table with a column list, and then INSERT into it."
                );
            } else {
                return Err(self.expected("PARTITIONED BY, STORED AS, LOCATION, WITH or COMMENT"));
            }
        }
        Ok(table)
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
        let define = if is_database {
            Define::DropDatabase { name, if_exists }
        } else {
            Define::DropTable { name, if_exists, purge: self.eat("PURGE") }
        };
        Ok(Statement::Define(Box::new(define)))
    }

    pub(super) fn alter(&mut self) -> Result<Statement> {
        self.expect("ALTER")?;
        if !self.eat("TABLE") {
            return Err(self.refuse_form("ALTER", 1));
        }
        let name = self.name()?;
        if self.eat("RECOVER PARTITIONS") {
            let target = RepairTarget::Table(name);
            let repair =
                Repair { target, mode: Mode::Add, predicate: None, dry_run: false, options: Options::default() };
            return Ok(Statement::Repair(Box::new(repair)));
        }
        if self.eat("SET LOCATION") {
            return Ok(Statement::Define(Box::new(Define::SetLocation { name, location: self.string()? })));
        }
        let on_partitions = matches!(self.peek_word(1).as_deref(), Some("PARTITION" | "IF"));
        let change = if self.eat("PARTITION") {
            let spec = self.partition_spec()?;
            self.expect("SET LOCATION")?;
            Maintain::SetLocation(spec, self.string()?)
        } else if on_partitions && self.eat("ADD") {
            let if_not_exists = self.eat("IF NOT EXISTS");
            let partitions = self.each_partition(|reader| {
                Ok((reader.partition_spec()?, reader.eat("LOCATION").then(|| reader.string()).transpose()?))
            })?;
            Maintain::Add { partitions, if_not_exists }
        } else if on_partitions && self.eat("DROP") {
            let if_exists = self.eat("IF EXISTS");
            Maintain::Drop {
                partitions: self.each_partition(Self::partition_spec)?,
                if_exists,
                purge: self.eat("PURGE"),
            }
        } else {
            return Err(self.refuse_form("ALTER TABLE ...", 2));
        };
        Ok(Statement::Maintain(name, change))
    }

    /// `PARTITION ... [,] PARTITION ...`
    fn each_partition<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut all = Vec::new();
        while all.is_empty()
            || self.parser.consume_token(&Token::Comma)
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
        if analyze {
            let _ = self.eat("COMPUTE STATISTICS");
            if !self.at_end() {
                return Err(self.refuse_form("ANALYZE TABLE ...", 2));
            }
        }
        Ok(Statement::Maintain(name, if analyze { Maintain::Analyze(spec) } else { Maintain::Truncate(spec) }))
    }
}
