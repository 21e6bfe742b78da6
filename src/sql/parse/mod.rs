//! Parses text, once, into a [`Statement`]. sqlparser does the queries; the rest is built from its parts.

mod bounds;
mod call;
mod define;
mod inspect;
mod repair;
mod show;
mod words;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
pub use words::{fold, literal_text};

use super::statement::{Name, Statement};
use crate::config::Limits;
use crate::error::{Error, Result, bail, err};
use crate::text::without_bom;

const ALLOWED: &str =
    "lakemend runs repairs, queries, INSERT, SHOW, DESCRIBE, and DDL on databases, tables and partitions";

#[derive(Debug, Clone)]
pub struct Parsed {
    pub statement: Statement,
    pub parameter_count: usize,
    pub text: String,
}

pub fn parse(text: &str, limits: &Limits) -> Result<Parsed> {
    if text.len() > limits.statement_bytes {
        bail!(
            Exhausted,
            "the statement has {} bytes, above limits.statement_bytes = {}. Split it.",
            text.len(),
            limits.statement_bytes
        );
    }
    let mut reader = Reader::new(text, limits.statement_nesting)?;
    while reader.parser.consume_token(&Token::SemiColon) {}
    let statement = reader.statement()?;
    let ended = reader.parser.peek_token_ref().token == Token::SemiColon;
    while reader.parser.consume_token(&Token::SemiColon) {}
    if ended && !reader.at_end() {
        bail!(Invalid, "the text holds more than one statement. Send them one at a time, or use `lakemend sql -f`.");
    }
    reader.finish()?;
    Ok(Parsed { statement, parameter_count: reader.parameter_count, text: without_bom(text).trim().to_owned() })
}

/// A dotted name that was given as a string.
pub fn parse_name(text: &str) -> Result<Name> {
    let read = |mut reader: Reader| reader.name().and_then(|name| reader.finish().map(|()| name));
    Reader::new(text, 1)
        .and_then(read)
        .map_err(|_| err!(Invalid, "'{text}' is not a name. Write db.table, with double quotes around odd parts."))
}

struct Reader {
    parser: Parser<'static>,
    nesting: usize,
    parameter_count: usize,
}

impl Reader {
    fn new(text: &str, nesting: usize) -> Result<Self> {
        let tokens = Tokenizer::new(&GenericDialect, without_bom(text)).tokenize_with_location();
        let mut tokens = tokens.map_err(|error| err!(Invalid, "syntax error: {error}"))?;
        bounds::check(&tokens, nesting)?;
        let parameter_count = number_parameters(&mut tokens)?;
        // A level of nesting takes a few of the parser's own.
        let parser =
            Parser::new(&GenericDialect).with_recursion_limit(nesting * 3 + 8).with_tokens_with_locations(tokens);
        Ok(Self { parser, nesting, parameter_count })
    }

    fn statement(&mut self) -> Result<Statement> {
        if self.at_end() {
            bail!(Invalid, "the statement is empty. Send one, such as SHOW TABLES.");
        }
        if self.eat("EXPLAIN") {
            return self.explain();
        }
        let first = self.peek_word(0).unwrap_or_default();
        match first.as_str() {
            "MSCK" | "REPAIR" => self.repair(),
            "CALL" => self.call(),
            "ALTER" => self.alter(),
            "CREATE" => self.create(),
            "DROP" => self.drop_object(),
            "ANALYZE" | "TRUNCATE" => self.analyze_or_truncate(),
            "SHOW" | "DESCRIBE" | "DESC" => self.show(),
            "USE" | "SET" => self.session(),
            "SELECT" | "WITH" | "VALUES" | "INSERT" | "FROM" | "" => self.query_or_insert(),
            "BEGIN" | "START" | "COMMIT" | "ROLLBACK" => {
                bail!(Unsupported, "{first} is not allowed: each statement commits by itself")
            }
            "COPY" | "UPDATE" | "DELETE" | "MERGE" | "REPLACE" | "PREPARE" | "EXECUTE" | "DEALLOCATE" | "GRANT"
            | "REVOKE" | "RESET" | "LOAD" | "UNLOAD" | "ATTACH" | "INSTALL" | "PRAGMA" | "CACHE" | "OPTIMIZE"
            | "VACUUM" => Err(refused(&first)),
            _ => Err(self.expected("a statement, such as SELECT or MSCK REPAIR TABLE")),
        }
    }

    fn explain(&mut self) -> Result<Statement> {
        let (analyze, verbose) = (self.eat("ANALYZE"), self.eat("VERBOSE"));
        if self.peek_word(0).as_deref() != Some("EXPLAIN")
            && let statement @ (Statement::Query(_) | Statement::Insert(_) | Statement::Repair(_)) = self.statement()?
        {
            return Ok(Statement::Explain { analyze, verbose, statement: Box::new(statement) });
        }
        bail!(Unsupported, "EXPLAIN applies to a query, an INSERT or a repair")
    }

    fn query_or_insert(&mut self) -> Result<Statement> {
        let statement = self.parser.parse_statement()?;
        inspect::check(&statement)?;
        match statement {
            ast::Statement::Insert(insert) => Ok(Statement::Insert(Box::new(insert))),
            ast::Statement::Query(_) | ast::Statement::ShowVariable { .. } | ast::Statement::ShowFunctions { .. } => {
                Ok(Statement::Query(Box::new(statement)))
            }
            _ => Err(refused("this statement")),
        }
    }
}

fn refused(what: &str) -> Error {
    err!(Unsupported, "{what} is not allowed. {ALLOWED}.")
}

/// Turns each `?` into `$n`, and gives the highest number.
fn number_parameters(tokens: &mut [TokenWithSpan]) -> Result<usize> {
    const MOST: usize = 65_535;
    let (mut unnumbered, mut highest) = (0, 0);
    for token in tokens {
        let Token::Placeholder(text) = &mut token.token else { continue };
        if text == "?" {
            unnumbered += 1;
            *text = format!("${unnumbered}");
            continue;
        }
        let number =
            text.strip_prefix('$').and_then(|digits| digits.parse().ok()).filter(|number| (1..=MOST).contains(number));
        let number = number.ok_or_else(|| err!(Invalid, "{text} is not a parameter. Write ? or $1, $2 and so on."))?;
        (*text, highest) = (format!("${number}"), highest.max(number));
    }
    if unnumbered > 0 && highest > 0 {
        bail!(Invalid, "the statement mixes ? with $1. Use one kind.");
    }
    Ok(unnumbered.max(highest))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const WORDS: &str = "MSCK REPAIR TABLE DATABASE t . ( ) , = => 'x' 1 WITH WHERE SYNC PARTITIONS PARTITION ALTER ADD DROP \
                         CREATE EXTERNAL CALL sys.repair_partitions SHOW EXPLAIN ? ; NULL - LOCATION SET USE BY PARTITIONED";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, cases: 3000, ..Default::default() })]

        #[test]
        fn any_words_parse_or_get_a_users_error(
            start in prop::sample::select(vec!["", "MSCK REPAIR TABLE t", "ALTER TABLE t", "CREATE TABLE t", "CALL", "SHOW"]),
            words in prop::collection::vec(prop::sample::select(WORDS.split_whitespace().collect::<Vec<_>>()), 0..9),
        ) {
            if let Err(error) = parse(&format!("{start} {}", words.join(" ")), &Limits::default()) {
                prop_assert!(matches!(error.kind, crate::error::Kind::Invalid | crate::error::Kind::Unsupported), "{error}");
            }
        }
    }
}
