//! Parses the small parts that lakemend's own statements are made of.

use datafusion::sql::sqlparser::ast::{self, Ident};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::Parser;
use crate::error::{Error, Result, bail, err};
use crate::model::{LikePattern, Name, PartitionSpec};

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        match &error {
            ParserError::RecursionLimitExceeded => {
                err!(Exhausted, "the statement nests deeper than limits.statement_nesting. Flatten it.")
            }
            ParserError::TokenizerError(message) | ParserError::ParserError(message) => {
                err!(Invalid, "syntax error: {message}").with_source(error)
            }
        }
    }
}

/// Lower-cases an unquoted name, as DataFusion does in queries.
pub fn fold(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_ascii_lowercase() }
}

/// Returns a literal as it was written, so that `01` stays `01`. It returns `None` for NULL.
pub fn literal_text(literal: &ast::Expr) -> Result<Option<String>> {
    let of_value = |value: &ast::Value| match value {
        ast::Value::Null => Ok(None),
        ast::Value::Number(text, _) | ast::Value::SingleQuotedString(text) => Ok(Some(text.clone())),
        ast::Value::Boolean(flag) => Ok(Some(flag.to_string())),
        _ => Err(err!(Invalid, "{value} is not allowed here. Write a number, or text in single quotes.")),
    };
    match literal {
        ast::Expr::Value(value) => of_value(&value.value),
        ast::Expr::TypedString(typed) => of_value(&typed.value.value),
        ast::Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr } => {
            Ok(literal_text(expr)?.map(|digits| format!("-{digits}")))
        }
        _ => bail!(Invalid, "{literal} is not a plain value. Write a number, or text in single quotes."),
    }
}

impl Parser {
    /// Returns the word `ahead` tokens on in upper case, or `None` if that token is not an unquoted word.
    pub(crate) fn peek_word(&self, ahead: usize) -> Option<String> {
        match &self.inner.peek_nth_token_ref(ahead).token {
            Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_ascii_uppercase()),
            _ => None,
        }
    }

    /// Consumes the space-separated `words` if all of them come next, and returns whether it did.
    pub(crate) fn eat(&mut self, words: &str) -> bool {
        let found = words.split(' ').enumerate().all(|(ahead, word)| self.peek_word(ahead).as_deref() == Some(word));
        if found {
            words.split(' ').for_each(|_| self.inner.advance_token());
        }
        found
    }

    pub(crate) fn expect(&mut self, words: &str) -> Result<()> {
        if self.eat(words) { Ok(()) } else { Err(self.expected(words)) }
    }

    pub(crate) fn expected(&self, what: &str) -> Error {
        let found = self.inner.peek_token_ref();
        let message = match &found.token {
            Token::EOF => format!("expected {what}, but the statement ends"),
            token => format!("expected {what}, found {token}{}", found.span.start),
        };
        ParserError::ParserError(message).into()
    }

    pub(crate) fn at(&self, token: &Token) -> bool {
        self.inner.peek_token_ref().token == *token
    }

    pub(crate) fn at_end(&self) -> bool {
        self.at(&Token::EOF) || self.at(&Token::SemiColon)
    }

    pub(crate) fn finish(&self) -> Result<()> {
        if self.at(&Token::EOF) { Ok(()) } else { Err(self.expected("the end of the statement")) }
    }

    pub(crate) fn identifier(&mut self) -> Result<String> {
        self.name_as_written().map(|name| fold(&name))
    }

    pub(crate) fn name_as_written(&mut self) -> Result<Ident> {
        let name = match &self.inner.peek_token_ref().token {
            Token::Word(word) => Ident { quote_style: word.quote_style, ..Ident::new(&word.value) },
            // Hive's tokens do not tell a name in double quotes from text.
            Token::SingleQuotedString(text) if self.is_hive => Ident::with_quote('"', text),
            _ => return Err(self.expected("a name")),
        };
        self.inner.advance_token();
        Ok(name)
    }

    pub(crate) fn name(&mut self) -> Result<Name> {
        let mut parts = vec![self.identifier()?];
        while self.inner.consume_token(&Token::Period) {
            parts.push(self.identifier()?);
        }
        Ok(Name(parts))
    }

    pub(crate) fn string(&mut self) -> Result<String> {
        let Token::SingleQuotedString(text) = self.inner.peek_token().token else {
            return Err(self.expected("text in single quotes"));
        };
        self.inner.advance_token();
        Ok(text)
    }

    /// Parses `(item, ...)`.
    pub(crate) fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.inner.expect_token(&Token::LParen)?;
        let mut items = Vec::new();
        while !self.inner.consume_token(&Token::RParen) {
            if !items.is_empty() && !self.inner.consume_token(&Token::Comma) {
                return Err(self.expected(", or )"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Parses an option's value, which is a string, a number or a bare word.
    pub(crate) fn setting(&mut self) -> Result<String> {
        let sign = if self.inner.consume_token(&Token::Minus) { "-" } else { "" };
        let text = match self.inner.peek_token().token {
            Token::SingleQuotedString(text) | Token::Number(text, _) => text,
            Token::Word(word) => word.value,
            _ => return Err(self.expected("a value")),
        };
        self.inner.advance_token();
        let unit = if self.inner.consume_token(&Token::Mod) { "%" } else { "" };
        Ok(format!("{sign}{text}{unit}"))
    }

    pub(crate) fn option_key(&mut self) -> Result<String> {
        self.string().or_else(|_| Ok(self.name()?.0.join(".")))
    }

    /// Parses options in the form `(key = value, ...)`.
    pub(crate) fn options(&mut self) -> Result<Vec<(String, String)>> {
        self.list(|parser| {
            let key = parser.option_key()?;
            // DataFusion's OPTIONS clause has no equals sign.
            let _ = parser.inner.consume_token(&Token::Eq);
            Ok((key, parser.setting()?))
        })
    }

    /// Parses the `(key = value, ...)` that follows `PARTITION`.
    pub(crate) fn partition_spec(&mut self) -> Result<PartitionSpec> {
        let spec = self.list(|parser| {
            let key = parser.identifier()?;
            parser.inner.expect_token(&Token::Eq)?;
            Ok((key, literal_text(&parser.inner.parse_expr()?)?))
        })?;
        if spec.is_empty() {
            bail!(Invalid, "PARTITION () names no partition. Write PARTITION (key = 'value').");
        }
        Ok(spec)
    }

    /// Parses a `PARTITION` clause, and returns an empty spec if there is none.
    pub(crate) fn optional_partition(&mut self) -> Result<PartitionSpec> {
        if self.eat("PARTITION") { self.partition_spec() } else { Ok(Vec::new()) }
    }

    pub(crate) fn like(&mut self) -> Result<Option<LikePattern>> {
        let negated = self.eat("NOT LIKE");
        (negated || self.eat("LIKE")).then(|| Ok(LikePattern { pattern: self.string()?, negated })).transpose()
    }
}
