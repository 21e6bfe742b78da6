//! Parses `CREATE TABLE`, in lakemend's words and in those that Hive, Athena and Spark print.

use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::{Error, Kind, Result, bail, err};
use crate::extension::grammar::{Parser, fold};
use crate::model::{Buckets, FORMAT_OPTION, Name, PATH_OPTION};
use crate::sql::statement::{Ddl, NewTable, Statement};

/// The name that Spark prints for its session's catalog.
const SPARK_CATALOG: &str = "spark_catalog";
const DELIMITED_SERDE: &str = "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe";
/// Each clause of `ROW FORMAT DELIMITED`, with the SerDe's property that it sets.
const DELIMITERS: [(&str, &str); 6] = [
    ("FIELDS TERMINATED BY", "field.delim"),
    ("ESCAPED BY", "escape.delim"),
    ("COLLECTION ITEMS TERMINATED BY", "collection.delim"),
    ("MAP KEYS TERMINATED BY", "mapkey.delim"),
    ("LINES TERMINATED BY", "line.delim"),
    ("NULL DEFINED AS", "serialization.null.format"),
];
const REFUSED_CLAUSES: [&str; 6] =
    ["STORED BY", "SKEWED BY", "CLUSTER BY", "LIKE", "DEFAULT COLLATION", "PARTITIONED ON"];

/// The statement has a clause that only Hive's DDL has, so its strings must be read as Hive reads them.
#[derive(Debug, thiserror::Error)]
#[error("the statement is in Hive's syntax")]
struct HiveSyntax;

/// Parses as Hive's DDL a text that has failed with `error` as standard SQL. The two differ in what a backslash means.
pub fn parse_as_hive(text: &str, nesting: usize, error: Error) -> Result<(Statement, Parser)> {
    let (is_hives, has_escaped_quote) = (error.source_as::<HiveSyntax>().is_some(), text.contains(r"\'"));
    let mut is_table = false;
    let parsed = Parser::for_hive(text, nesting).and_then(|mut parser| {
        let statement = parser.only_statement(|parser| {
            let external = parser.eat("CREATE EXTERNAL TABLE");
            is_table = external || parser.eat("CREATE TABLE");
            if is_table { parser.create_table(external) } else { Err(parser.expected("CREATE TABLE")) }
        })?;
        Ok((statement, parser))
    });
    parsed.map_err(|own| {
        if is_hives || (is_table && (has_escaped_quote || own.kind == Kind::Unsupported)) { own } else { error }
    })
}

impl Parser {
    fn require_hive(&self) -> Result<()> {
        if self.is_hive { Ok(()) } else { Err(err!(Invalid, "{HiveSyntax}").with_source(HiveSyntax)) }
    }

    fn table_name(&mut self) -> Result<Name> {
        let Name(mut parts) = self.name()?;
        if parts.len() == 3 && parts[0] == SPARK_CATALOG && self.peek_clause("USING") {
            self.require_hive()?;
        }
        match &parts[..] {
            [catalog, _, _] if self.is_hive && catalog == SPARK_CATALOG => drop(parts.remove(0)),
            // Hive and Athena print the database and the table inside one pair of quotes.
            [whole] if self.is_hive => parts = whole.splitn(2, '.').map(str::to_owned).collect(),
            _ => {}
        }
        Ok(Name(parts))
    }

    /// Returns whether a word comes anywhere in the rest of the statement.
    fn peek_clause(&self, word: &str) -> bool {
        let rest = (self.inner.index()..).map(|at| &self.inner.token_at(at).token).take_while(|it| **it != Token::EOF);
        rest.into_iter().any(
            |token| matches!(token, Token::Word(it) if it.quote_style.is_none() && it.value.eq_ignore_ascii_case(word)),
        )
    }

    pub(super) fn create_table(&mut self, external: bool) -> Result<Statement> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let mut table = NewTable { if_not_exists, external, ..NewTable::named(self.table_name()?) };
        if self.at(&Token::LParen) {
            let columns = self.list(|parser| {
                if parser.eat("CONSTRAINT") {
                    bail!(Unsupported, "CONSTRAINT is not supported. Leave it out.");
                }
                if !parser.eat("PRIMARY KEY") {
                    return parser.column_definition().map(Some);
                }
                table.primary_key = parser.list(Self::identifier)?;
                let _ = parser.eat("NOT ENFORCED");
                Ok(None)
            })?;
            table.columns = Some(columns.into_iter().flatten().collect());
        }
        while !self.at_end() {
            self.table_clause(&mut table)?;
        }
        Ok(Statement::Ddl(Box::new(Ddl::CreateTable(Box::new(table)))))
    }

    fn table_clause(&mut self, table: &mut NewTable) -> Result<()> {
        if self.eat("PARTITIONED BY") {
            table.partition_keys.extend(self.list(|parser| {
                match parser.inner.peek_nth_token_ref(1).token {
                    Token::Comma | Token::RParen => return Ok((parser.identifier()?, None)),
                    Token::LParen => {
                        bail!(Unsupported, "PARTITIONED BY takes columns, and no transform such as days(ts)")
                    }
                    _ => {}
                }
                let column = parser.column_definition()?;
                Ok((fold(&column.name), Some(column)))
            })?);
        } else if self.hive_clause(table)? {
            return Ok(());
        } else if let Some(clause) = ["STORED AS", "USING"].into_iter().find(|clause| self.eat(clause)) {
            table.storage.is_data_source = clause == "USING";
            table.options.push((FORMAT_OPTION.to_owned(), self.name()?.0.join(".")));
        } else if self.eat("LOCATION") {
            table.options.push((PATH_OPTION.to_owned(), self.string()?));
        } else if self.eat("OPTIONS") {
            let options = self.options()?;
            table.storage.reader_options.extend(options.iter().map(|(key, _)| key.clone()));
            table.options.extend(options);
        } else if self.eat("WITH") || self.eat("TBLPROPERTIES") {
            table.options.extend(self.options()?);
        } else if self.eat("COMMENT") {
            table.comment = Some(self.string()?);
        } else if self.eat("AS") {
            bail!(
                Unsupported,
                "CREATE TABLE AS is not allowed. Create the table with a column list, and then INSERT into it."
            );
        } else if let Some(clause) = REFUSED_CLAUSES.into_iter().find(|clause| self.eat(clause)) {
            bail!(
                Unsupported,
                "lakemend cannot honour the clause {clause}. Leave it out, or create the table with Hive or Spark."
            );
        } else {
            return Err(self.expected("PARTITIONED BY, ROW FORMAT, STORED AS, LOCATION, WITH or COMMENT"));
        }
        Ok(())
    }

    /// Parses a clause that only Hive's DDL has, and returns whether one came next.
    fn hive_clause(&mut self, NewTable { storage, .. }: &mut NewTable) -> Result<bool> {
        let clauses = [
            "ROW FORMAT SERDE",
            "ROW FORMAT DELIMITED",
            "WITH SERDEPROPERTIES",
            "STORED AS INPUTFORMAT",
            "CLUSTERED BY",
        ];
        let Some(clause) = clauses.into_iter().find(|clause| self.eat(clause)) else { return Ok(false) };
        self.require_hive()?;
        match clause {
            "ROW FORMAT SERDE" => storage.serde = Some(self.string()?),
            "WITH SERDEPROPERTIES" => storage.serde_options.extend(self.options()?),
            "ROW FORMAT DELIMITED" => {
                storage.serde = Some(DELIMITED_SERDE.to_owned());
                while let Some((_, key)) = DELIMITERS.into_iter().find(|(clause, _)| self.eat(clause)) {
                    storage.serde_options.insert(key.to_owned(), self.string()?);
                }
                if storage.serde_options.get("line.delim").is_some_and(|end| end != "\n" && end != "10") {
                    bail!(Unsupported, r"LINES TERMINATED BY can only be '\n', as in Hive");
                }
                // Hive 2 looks for the first of these under a misspelled key.
                for (key, also) in [("collection.delim", "colelction.delim"), ("field.delim", "serialization.format")] {
                    let value = storage.serde_options.get(key).cloned();
                    storage.serde_options.extend(value.map(|value| (also.to_owned(), value)));
                }
            }
            "STORED AS INPUTFORMAT" => {
                let input = self.string()?;
                self.expect("OUTPUTFORMAT")?;
                storage.file_classes = Some([input, self.string()?]);
            }
            _ => storage.buckets = Some(self.buckets()?),
        }
        Ok(true)
    }

    fn buckets(&mut self) -> Result<Buckets> {
        let columns = self.list(Self::identifier)?;
        let sorted = |parser: &mut Self| Ok((parser.identifier()?, parser.eat("ASC") || !parser.eat("DESC")));
        let order = if self.eat("SORTED BY") { self.list(sorted)? } else { Vec::new() };
        self.expect("INTO")?;
        let count = self.setting()?.parse().ok().filter(|count| *count > 0 && !columns.is_empty());
        self.expect("BUCKETS")?;
        let count = count.ok_or_else(|| err!(Invalid, "CLUSTERED BY needs a column, and one or more BUCKETS"))?;
        Ok(Buckets { count, columns, order })
    }
}
