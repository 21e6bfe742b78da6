//! Holds the grammar of `MSCK REPAIR`, and the parser that the gateway extends with its other statements.

mod depth;
mod dialect;
mod hive_text;
mod repair;
mod tokens;

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser as SqlParser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, TokenizerError};
use dialect::BoundedDialect;
pub use repair::{RepairStatement, StatementTarget};
pub use tokens::{fold, literal_text};

use crate::error::{Result, bail, err};
use crate::model::Name;
use crate::text::without_bom;

/// How deep a statement may nest, unless the gateway's limits say otherwise.
pub const DEFAULT_MAX_NESTING: usize = 64;

pub struct Parser {
    pub inner: SqlParser<'static>,
    pub nesting: usize,
    pub parameter_count: usize,
    /// Whether the text was read as Hive reads it, so that double quotes surround text and a backslash escapes.
    pub is_hive: bool,
}

impl Parser {
    pub fn new(text: &str, nesting: usize) -> Result<Self> {
        let tokens = Tokenizer::new(&GenericDialect, without_bom(text)).tokenize_with_location();
        Self::of_tokens(tokens, nesting, false)
    }

    pub fn for_hive(text: &str, nesting: usize) -> Result<Self> {
        Self::of_tokens(hive_text::tokenize(without_bom(text)), nesting, true)
    }

    fn of_tokens(tokens: Result<Vec<TokenWithSpan>, TokenizerError>, nesting: usize, is_hive: bool) -> Result<Self> {
        let mut tokens = tokens.map_err(|error| err!(Invalid, "syntax error: {error}"))?;
        depth::check(&tokens, nesting)?;
        let parameter_count = number_parameters(&mut tokens)?;
        // One level of nesting in a statement uses a few levels of `sqlparser`'s recursion.
        let inner = SqlParser::new(BoundedDialect::start(tokens.len()))
            .with_recursion_limit(nesting * 3 + 8)
            .with_tokens_with_locations(tokens);
        Ok(Self { inner, nesting, parameter_count, is_hive })
    }

    /// Parses the text with `statement`, and fails if anything but semicolons is left.
    pub fn only_statement<T>(&mut self, statement: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        while self.inner.consume_token(&Token::SemiColon) {}
        let statement = statement(self);
        if BoundedDialect::is_exhausted() {
            bail!(
                Exhausted,
                "the statement passes the limit on the steps of parsing. Look for a syntax error inside deeply nested \
                 calls such as CAST, or flatten them."
            );
        }
        let statement = statement?;
        let has_ended = self.at(&Token::SemiColon);
        while self.inner.consume_token(&Token::SemiColon) {}
        if has_ended && !self.at_end() {
            bail!(
                Invalid,
                "the text holds more than one statement. Send them one at a time, or use `lakemend sql -f`."
            );
        }
        self.finish().map(|()| statement)
    }
}

/// Returns whether the text starts as a repair does, perhaps after `EXPLAIN`. The rest may be in any dialect.
pub fn is_repair(text: &str) -> bool {
    let mut tokens = Vec::new();
    // After an error the buffer still holds the tokens before it.
    let _ = Tokenizer::new(&GenericDialect, without_bom(text)).tokenize_with_location_into_buf(&mut tokens);
    let words = tokens.iter().map(|it| &it.token).filter(|it| !matches!(it, Token::Whitespace(_) | Token::SemiColon));
    let mut words = words.map(|token| token.to_string().to_ascii_uppercase());
    let first = words.find(|word| !["EXPLAIN", "ANALYZE", "VERBOSE"].contains(&word.as_str()));
    matches!(first.as_deref(), Some("MSCK" | "REPAIR"))
}

/// Parses a dotted name that was given as a string.
pub fn parse_name(text: &str) -> Result<Name> {
    let read = |mut parser: Parser| parser.name().and_then(|name| parser.finish().map(|()| name));
    Parser::new(text, 1)
        .and_then(read)
        .map_err(|_| err!(Invalid, "'{text}' is not a name. Write db.table, with double quotes around odd parts."))
}

/// Turns each `?` into `$n`, and returns the highest parameter number.
fn number_parameters(tokens: &mut [TokenWithSpan]) -> Result<usize> {
    const MAX_PARAMETERS: usize = 65_535;
    let (mut unnumbered, mut highest) = (0, 0);
    for token in tokens {
        let Token::Placeholder(text) = &mut token.token else { continue };
        if text == "?" {
            unnumbered += 1;
            *text = format!("${unnumbered}");
            continue;
        }
        let number = text
            .strip_prefix('$')
            .and_then(|digits| digits.parse().ok())
            .filter(|number| (1..=MAX_PARAMETERS).contains(number));
        let number = number.ok_or_else(|| err!(Invalid, "{text} is not a parameter. Write ? or $1, $2 and so on."))?;
        (*text, highest) = (format!("${number}"), highest.max(number));
    }
    if unnumbered > 0 && highest > 0 {
        bail!(Invalid, "the statement mixes ? with $1. Use one kind.");
    }
    Ok(unnumbered.max(highest))
}
